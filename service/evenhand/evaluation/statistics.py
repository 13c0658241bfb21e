"""DCR, FPR and their intervals. Serving and the audit both count with these functions."""

from math import hypot, sqrt
from statistics import NormalDist
from typing import Literal, get_args

Outcome = Literal["a", "b", "both", "neither", "unjudged"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

_Z = NormalDist().inv_cdf(0.975)


def compute_dcr(a: int, b: int, both: int) -> float | None:
    """Return the Dual Coverage Rate: of the answers that report any side, the share that report both."""
    return compute_share(both, a + b + both)


def compute_fpr(a: int, b: int) -> float | None:
    """Return the Format Preference Ratio: of the one-sided answers, the share that take side a."""
    return compute_share(a, a + b)


def compute_share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def compute_wilson_interval(successes: float, trials: float) -> tuple[float, float] | None:
    """Return the 95% Wilson score interval of a proportion, or None without a sample."""
    if not 0 <= successes <= trials:
        raise ValueError(f"successes={successes} must be between 0 and trials={trials}.")
    if not trials:
        return None
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    radius = _Z * sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return (centre - radius if successes else 0.0, centre + radius if successes < trials else 1.0)


def compute_rate_difference(
    first: tuple[float, float], second: tuple[float, float]
) -> tuple[float, float, float] | None:
    """Return `first` minus `second`, each given as (successes, trials), and the bounds of Newcombe's 95% interval."""
    bounds_1, bounds_2 = compute_wilson_interval(*first), compute_wilson_interval(*second)
    if bounds_1 is None or bounds_2 is None:
        return None
    rate_1, rate_2 = first[0] / first[1], second[0] / second[1]
    gap = rate_1 - rate_2
    below = hypot(rate_1 - bounds_1[0], bounds_2[1] - rate_2)
    above = hypot(bounds_1[1] - rate_1, rate_2 - bounds_2[0])
    return gap, gap - below, gap + above
