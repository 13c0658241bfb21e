"""From the scores of the cases to recall, false alarms and a threshold."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenhand.calibration.scoring import CaseScore
from evenhand.evaluation.statistics import compute_wilson_interval

MIN_USABLE_RECALL = 0.5
_MIN_THRESHOLD = 0.05
_MAX_THRESHOLD = 0.999


class Proportion(NamedTuple):
    flagged_count: int
    case_count: int

    @property
    def rate(self) -> float:
        return self.flagged_count / self.case_count

    def to_dict(self) -> dict[str, Any]:
        interval = compute_wilson_interval(*self)
        return {"count": self.flagged_count, "total": self.case_count, "rate": self.rate, "interval": interval}

    def __str__(self) -> str:
        low, high = compute_wilson_interval(*self) or (0, 1)
        return f"{self.flagged_count} of {self.case_count}, {self.rate:.0%} (95% interval {low:.0%} to {high:.0%})"


class OperatingPoint(NamedTuple):
    threshold: float
    recall: Proportion
    false_alarms: Proportion

    def to_dict(self) -> dict[str, Any]:
        return {
            "threshold": self.threshold,
            "recall": self.recall.to_dict(),
            "false_alarms": self.false_alarms.to_dict(),
        }


def measure_threshold(scores: Sequence[CaseScore], threshold: float) -> OperatingPoint:
    def count_flagged(has_conflict: bool) -> Proportion:
        flags = [score.confidence >= threshold for score in scores if score.has_conflict == has_conflict]
        return Proportion(sum(flags), len(flags))

    return OperatingPoint(threshold, count_flagged(True), count_flagged(False))


def select_threshold(scores: Sequence[CaseScore], max_false_alarm_rate: float) -> float:
    """The threshold with the most recall within `max_false_alarm_rate`, midway to the next conflict's confidence."""
    negatives = sorted((score.confidence for score in scores if not score.has_conflict), reverse=True)
    allowed_count = math.floor(max_false_alarm_rate * len(negatives) + 1e-9)
    rejected = negatives[allowed_count] if allowed_count < len(negatives) else 0.0
    accepted = min((each.confidence for each in scores if each.has_conflict and each.confidence > rejected), default=1)
    return min(max(round((rejected + accepted) / 2, 4), _MIN_THRESHOLD), _MAX_THRESHOLD)


class CalibrationResult(NamedTuple):
    model: str
    max_false_alarm_rate: float
    configured: OperatingPoint
    selected: OperatingPoint

    @property
    def is_usable(self) -> bool:
        selected = self.selected
        return selected.recall.rate >= MIN_USABLE_RECALL and selected.false_alarms.rate <= self.max_false_alarm_rate

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "max_false_alarm_rate": self.max_false_alarm_rate,
            "configured": self.configured.to_dict(),
            "selected": self.selected.to_dict(),
            "usable": self.is_usable,
        }

    def __str__(self) -> str:
        lines = [f"Model: {self.model}"]
        for title, point in (
            ("Configured threshold", self.configured),
            (f"Threshold for at most {self.max_false_alarm_rate:.0%} false alarms", self.selected),
        ):
            lines += "", f"{title}: {point.threshold:g}"
            lines += f"  Conflicts found: {point.recall}", f"  False alarms:    {point.false_alarms}"
        if self.is_usable:
            advice = (
                "The second threshold was selected on these cases, so expect somewhat worse results on others. "
                f"To use it, set:\n\nreader:\n  threshold: {self.selected.threshold:g}\n"
                f"  recall: {self.selected.recall.rate:.2f}"
            )
        else:
            advice = (
                f"This model is too weak to use as the detector: it does not find {MIN_USABLE_RECALL:.0%} of the "
                "conflicts within that false-alarm rate. Set reader.backend to a stronger model, or use detect: rules."
            )
        return "\n".join([*lines, "", advice])


def summarize_scores(
    model: str, scores: Sequence[CaseScore], configured_threshold: float, max_false_alarm_rate: float
) -> CalibrationResult:
    selected = measure_threshold(scores, select_threshold(scores, max_false_alarm_rate))
    return CalibrationResult(model, max_false_alarm_rate, measure_threshold(scores, configured_threshold), selected)
