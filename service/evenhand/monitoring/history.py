"""The latest verdicts with their times, from which the status page draws DCR's trend."""

import asyncio
import contextlib
import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

import orjson

MULTIPROCESS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
MAX_SAMPLE_COUNT = 5_000
PUBLISH_DELAY_SECONDS = 1.0


class VerdictSample(NamedTuple):
    time: float
    model: str
    arm: str
    has_both_sides: bool


class VerdictHistory:
    """Workers share their samples through files in the Prometheus multiprocess directory."""

    def __init__(self) -> None:
        self._samples: deque[VerdictSample] = deque(maxlen=MAX_SAMPLE_COUNT)
        directory = os.environ.get(MULTIPROCESS_VARIABLE)
        self._path = Path(directory, f"verdicts_{os.getpid()}.json") if directory else None
        self._is_publish_scheduled = False

    def add_sample(self, sample: VerdictSample) -> None:
        self._samples.append(sample)
        if self._path and not self._is_publish_scheduled:
            self._is_publish_scheduled = True
            loop = asyncio.get_running_loop()
            loop.call_later(PUBLISH_DELAY_SECONDS, loop.run_in_executor, None, self._publish_samples, self._path)

    def load_samples(self) -> list[VerdictSample]:
        """Return the latest samples of all workers, oldest first. It blocks, and is safe in any thread."""
        samples = list(self._samples)
        for path in self._path.parent.glob("verdicts_*.json") if self._path else ():
            if path != self._path:
                samples += map(VerdictSample._make, orjson.loads(path.read_bytes()))
        return sorted(samples, key=lambda sample: sample.time)[-MAX_SAMPLE_COUNT:]

    def _publish_samples(self, path: Path) -> None:
        self._is_publish_scheduled = False
        with contextlib.suppress(OSError):
            temporary_path = path.with_suffix(".tmp")
            temporary_path.write_bytes(orjson.dumps(list(self._samples), default=tuple))
            temporary_path.replace(path)
