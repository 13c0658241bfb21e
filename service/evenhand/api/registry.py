"""The Prometheus registries of one worker."""

import os
from collections.abc import Iterable
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, disable_created_metrics, multiprocess

from evenhand.monitoring.history import MULTIPROCESS_VARIABLE


class MetricsRegistry:
    """Metrics are registered in `local`. `collect` returns the sum over all workers, and blocks."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.local = CollectorRegistry()
        self._directory = os.environ.get(MULTIPROCESS_VARIABLE)
        if not self._directory:
            ProcessCollector(registry=self.local)

    def collect(self) -> Iterable[Metric]:
        if not self._directory:
            return self.local.collect()
        _remove_dead_gauges(Path(self._directory))
        metrics: Iterable[Metric] = multiprocess.MultiProcessCollector(None, self._directory).collect()  # type: ignore[no-untyped-call]
        return metrics

    def close(self) -> None:
        if self._directory:
            multiprocess.mark_process_dead(os.getpid(), self._directory)  # type: ignore[no-untyped-call]


def _remove_dead_gauges(directory: Path) -> None:
    """A killed worker cannot delete its own gauge files, and its requests would count as in flight forever."""
    for path in directory.glob("gauge_live*.db"):
        try:
            os.kill(int(path.stem.rpartition("_")[2]), 0)
        except (ProcessLookupError, PermissionError):
            path.unlink(missing_ok=True)
