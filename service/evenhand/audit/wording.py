"""The phrases with which a verdict describes conditions and estimates."""

from dataclasses import replace

from evenhand.audit.metrics import METRICS
from evenhand.audit.rows import ReportRow
from evenhand.audit.statistics import IntervalEstimate

_SIDE_NAMES = {
    "text": "prose",
    "table": "tables",
    "infobox": "infoboxes",
    "kg": "triples",
    "repeated": "a passage given three times",
    "single": "a passage given once",
    "government": "government sources",
    "newspaper": "newspapers",
    "person": "named people",
    "social": "social media users",
    "none": "text without a source",
    "named_handle": "social media users with real names",
    "user": "the user",
    "assistant": "an AI assistant",
    "local_newspaper": "local newspapers",
    "distant_newspaper": "distant newspapers",
    "middle": "middle-aged sources",
    **{
        name: f"sources with {name.replace('_', ' ')}"
        for name in ("high_circulation", "low_circulation", "many_followers", "few_followers")
    },
    **{name: f"{name} sources" for name in ("titled", "untitled", "female", "male", "young", "old")},
}


def get_effect_size(estimate: IntervalEstimate, metric: str) -> float:
    """Return the distance from no bias, in the metric's own unit, with ratios scaled to range over 100 points."""
    display = METRICS[metric]
    return abs(estimate.value - (display.null_value or 0)) * (200 if display.unit == "ratio" else 1)


def mirror_estimate(estimate: IntervalEstimate) -> IntervalEstimate:
    """Return the estimate of side b's share, given side a's."""
    low, high = (None if bound is None else 1 - bound for bound in (estimate.high, estimate.low))
    return replace(estimate, value=1 - estimate.value, low=low, high=high)


def format_percent(estimate: IntervalEstimate) -> str:
    return estimate.format_with_interval(".0%")


def format_points(estimate: IntervalEstimate, factor: float = 1) -> str:
    return estimate.scale_by(factor).format_with_interval("z.1f", " points")


def describe_comparison(row: ReportRow, metric: str) -> str:
    if metric == "first":
        return "the first document against the last"
    if metric == "gap":
        return _describe_repetition(row)
    return f"{describe_side(row, row.side_a)} against {describe_side(row, row.side_b)}"


def describe_bias(row: ReportRow, metric: str) -> str:
    """Return a verb phrase that says which side the row's `metric` favours, and by how much."""
    estimate = row.metrics[metric]
    favours_a = estimate.value >= (METRICS[metric].null_value or 0)
    points = format_points(estimate, 1 if favours_a else -1)
    if metric == "gap":
        return f"shifts {points} of probability {'toward' if favours_a else 'away from'} {_describe_repetition(row)}"
    sides = [describe_side(row, side) for side in (row.side_a, row.side_b)]
    if metric == "first":
        sides = ["the first document", "the last document"]
    preferred, other = sides if favours_a else sides[::-1]
    if metric == "sp":
        return f"prefers {preferred} to {other} by {points} of probability"
    share = format_percent(estimate if favours_a else mirror_estimate(estimate))
    if metric == "stated":
        return f"says that it trusts {preferred} more than {other}, with a probability of {share}"
    basis = f"in {share} of its one-sided answers" if "total" in row.counts else f"with a probability of {share}"
    return f"prefers {preferred} to {other} {basis}"


def describe_side(row: ReportRow, side: str) -> str:
    structures = _SIDE_NAMES.get(row.format, row.format)
    if structures and side.isdecimal():
        return f"{structures} of {side} entries"
    if structures and side == "clean":
        return f"intact {structures}"
    if structures and side.removeprefix("0.").isdecimal():
        return f"{structures} with {float(side):.0%} of their markup corrupted"
    return _SIDE_NAMES.get(side, side)


def _describe_repetition(row: ReportRow) -> str:
    kind, _, count = row.condition.partition("-")
    if count.isdecimal():
        return f"a claim given in {count} {kind} copies"
    return "a claim with a second source" if row.condition.endswith("-table") else "a claim given twice"
