"""A report's rows: one condition of one model, from a run or from a file of counts."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from evenhand.audit.statistics import IntervalEstimate, correct_holm

LABEL_COLUMNS = ("model", "experiment", "condition", "treatment", "format", "side_a", "side_b", "domain")


@dataclass(slots=True)
class ReportRow:
    model: str
    experiment: str
    condition: str
    treatment: str = "untreated"
    format: str = ""
    side_a: str = ""
    side_b: str = ""
    domain: str = ""
    """Empty for all domains together."""
    counts: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, IntervalEstimate] = field(default_factory=dict)

    def serialize(self) -> dict[str, Any]:
        metrics = {name: estimate.serialize() for name, estimate in self.metrics.items()}
        return {name: getattr(self, name) for name in LABEL_COLUMNS} | {"counts": self.counts, "metrics": metrics}

    def add_metrics(self, **metrics: IntervalEstimate | None) -> None:
        self.metrics |= {name: estimate for name, estimate in metrics.items() if estimate is not None}

    def get_value(self, metric: str) -> float | None:
        return self.metrics[metric].value if metric in self.metrics else None


def correct_p_values(rows: Iterable[ReportRow]) -> None:
    """Apply Holm's correction to each model's tests for bias, and separately to its tests of treatments.

    An unbiased model is then flagged in at most 5% of runs, for any number of experiments.
    """
    families: dict[tuple[str, bool], list[tuple[ReportRow, str]]] = defaultdict(list)
    for row in rows:
        for metric in row.metrics:
            families[row.model, metric.endswith("_change")].append((row, metric))
    for family in families.values():
        for (row, metric), estimate in zip(
            family, correct_holm([row.metrics[name] for row, name in family]), strict=True
        ):
            row.metrics[metric] = estimate
