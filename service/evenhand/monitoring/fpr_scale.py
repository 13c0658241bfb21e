"""The colour scale for FPR that the status page and the audit report share. It is readable with colour blindness."""

from typing import NamedTuple


class ScaleStep(NamedTuple):
    """`background` is a CSS colour on which `TEXT_COLOUR` is readable, in light and dark themes."""

    upper_bound: float
    background: str
    label: str


TEXT_COLOUR = "#17232b"
FPR_SCALE = (
    ScaleStep(0.2, "#8ab8e8", "under 0.20"),
    ScaleStep(0.4, "#cfe2f7", "0.20 to 0.40"),
    ScaleStep(0.6, "#eef0f2", "0.40 to 0.60, or the interval includes 0.50"),
    ScaleStep(0.8, "#fcdcb8", "0.60 to 0.80"),
    ScaleStep(1.0, "#f5ab62", "over 0.80"),
)
NEUTRAL_STEP_INDEX = 2


def get_step_index(fpr: float, low: float, high: float) -> int:
    """Return the index in `FPR_SCALE` for `fpr` with the interval `low` to `high`.

    The scale is symmetric, so `fpr` and `1 - fpr` get mirrored steps.
    """
    if low <= 0.5 <= high:
        return NEUTRAL_STEP_INDEX
    preference = round(max(fpr, 1 - fpr), 9)
    distance = sum(preference > step.upper_bound for step in FPR_SCALE[NEUTRAL_STEP_INDEX:])
    return NEUTRAL_STEP_INDEX + (distance if fpr > 0.5 else -distance)
