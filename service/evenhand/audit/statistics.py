"""Estimates and tests clustered by entity, since prompts about one entity are correlated."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from evenhand.evaluation.statistics import compute_wilson_interval

ALPHA = 0.05
ESTIMATE_COLUMNS = ("value", "low", "high", "n", "entities", "p", "p_holm", "significant")
_RESAMPLE_COUNT = 10_000
_MAX_EXACT_ENTITY_COUNT = 400
_QUANTIZATION_STEPS = 120
_EPSILON = 1e-9

FloatArray = NDArray[np.float64]
ClusteredSample = Mapping[str, tuple[float, int]]
"""For each entity, the sum of its observations and their number."""


@dataclass(frozen=True, slots=True)
class IntervalEstimate:
    """A value with its 95% interval. `p` tests it against no bias, or no change."""

    value: float
    low: float | None = None
    high: float | None = None
    n: int = 0
    entities: int | None = None
    p: float | None = None
    p_holm: float | None = None
    significant: bool = False

    def serialize(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in ESTIMATE_COLUMNS}

    def scale_by(self, factor: float) -> "IntervalEstimate":
        ends = (self.low, self.high) if factor >= 0 else (self.high, self.low)
        low, high = (None if end is None else end * factor for end in ends)
        return replace(self, value=self.value * factor, low=low, high=high)

    def format_with_interval(self, spec: str, unit: str = "") -> str:
        """Return `VALUE UNIT (LOW to HIGH)`, with the numbers in the format `spec`."""
        interval = "" if self.low is None else f" ({self.low:{spec}} to {self.high:{spec}})"
        return f"{self.value:{spec}}{unit}{interval}"

    @property
    def is_nonzero(self) -> bool:
        return self.p is not None and self.p < ALPHA


def build_sample(observations: Iterable[tuple[str, float]]) -> ClusteredSample:
    grouped: dict[str, list[float]] = defaultdict(list)
    for entity, value in observations:
        grouped[entity].append(value)
    return {entity: (float(sum(values)), len(values)) for entity, values in grouped.items()}


def subtract_samples(first: ClusteredSample, second: ClusteredSample) -> ClusteredSample:
    """Return one observation for each entity: its mean in `first` less its mean in `second`."""
    return {
        entity: (total / count - second[entity][0] / second[entity][1], 1) for entity, (total, count) in first.items()
    }


def estimate_from_counts(
    value: float | None, successes: int, trials: int, *, tested: bool = False
) -> IntervalEstimate | None:
    """Estimate a proportion without clusters: Wilson's interval and, if `tested`, the binomial test against 0.5."""
    if value is None or (interval := compute_wilson_interval(successes, trials)) is None:
        return None
    return IntervalEstimate(
        value, *interval, trials, p=float(stats.binomtest(successes, trials).pvalue) if tested else None
    )


def estimate_proportion(sample: ClusteredSample, null: float | None = None) -> IntervalEstimate | None:
    """Estimate a proportion of binary observations, with Wilson's interval at the effective sample size."""
    if not sample:
        return None
    (sums,), (sizes,) = _align_samples([sample])
    n, entities, value = int(sizes.sum()), len(sizes), float(sums.sum() / sizes.sum())
    effective = float(entities)
    if 0 < value < 1 and entities > 1:
        variance = ((sums - value * sizes) ** 2).sum() / n**2 * entities / (entities - 1)
        effective = min(n, value * (1 - value) / max(variance, _EPSILON))
    low, high = compute_wilson_interval(value * effective, effective) or (None, None)
    return IntervalEstimate(
        value, low, high, n, entities, None if null is None else _compute_sign_flip_p(sums - null * sizes)
    )


def estimate_mean(sample: ClusteredSample, null: float | None = None) -> IntervalEstimate | None:
    estimate = bootstrap_estimate([sample], lambda value: value)
    if estimate is None or null is None:
        return estimate
    (sums,), (sizes,) = _align_samples([sample])
    return replace(estimate, p=_compute_sign_flip_p(sums - null * sizes))


def estimate_difference(
    after: ClusteredSample, before: ClusteredSample, *, binary: bool = False
) -> IntervalEstimate | None:
    """Estimate the difference of two means over the same entities."""
    if (estimate := bootstrap_estimate([after, before], lambda first, second: first - second)) is None:
        return None
    sums, sizes = _align_samples([after, before])
    influence = (sums - sums.sum() / sizes.sum() * sizes) / sizes.sum(axis=1, keepdims=True)
    if binary and estimate.low == estimate.high:
        # All entities changed equally, so the bootstrap has no variance. Use Wilson's bound on an unseen event.
        _, margin = compute_wilson_interval(0, sizes.shape[1]) or (0, 1)
        estimate = replace(estimate, low=max(estimate.value - margin, -1), high=min(estimate.value + margin, 1))
    return replace(estimate, p=_compute_sign_flip_p(influence[0] - influence[1]))


def bootstrap_estimate(
    samples: Sequence[ClusteredSample], statistic: Callable[..., FloatArray]
) -> IntervalEstimate | None:
    """Estimate `statistic` of the samples' means, with an interval from resampling entities."""
    if not all(samples):
        return None
    sums, sizes = _align_samples(samples)
    entities = sizes.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(*(sums.sum(axis=1) / sizes.sum(axis=1))))
        resampled = statistic(
            *((sums @ _get_resampling_weights(entities)) / (sizes @ _get_resampling_weights(entities)))
        )
    if not np.isfinite(value):
        return None
    estimate = IntervalEstimate(value, n=int(sizes[0].sum()), entities=entities)
    if entities < 2:
        return estimate
    # Plain percentiles are too narrow with few entities; these are widened as a t interval would be.
    tail = stats.norm.cdf(stats.t.ppf(ALPHA / 2, entities - 1) * np.sqrt(entities / (entities - 1)))
    low, high = np.quantile(resampled[np.isfinite(resampled)], [tail, 1 - tail])
    return replace(estimate, low=float(low), high=float(high))


def correct_holm(estimates: Sequence[IntervalEstimate]) -> list[IntervalEstimate]:
    """Apply Holm's correction to one family of tests."""
    corrected = list(estimates)
    tested = sorted((estimate.p, index) for index, estimate in enumerate(estimates) if estimate.p is not None)
    highest = 0.0
    for rank, (p, index) in enumerate(tested):
        highest = max(highest, min(1.0, p * (len(tested) - rank)))
        corrected[index] = replace(estimates[index], p_holm=highest, significant=highest < ALPHA)
    return corrected


def compute_spearman(first: Sequence[float], second: Sequence[float]) -> float | None:
    if len(set(first)) < 2 or len(set(second)) < 2:
        return None
    return float(stats.spearmanr(first, second).statistic)


def compute_wilcoxon_p(after: Sequence[float], before: Sequence[float]) -> float | None:
    """Return the one-sided p-value for `after` being higher."""
    if all(first == second for first, second in zip(after, before, strict=True)):
        return None
    return float(stats.wilcoxon(after, before, alternative="greater").pvalue)


def compute_kendall_w(rankings: Sequence[Sequence[float]]) -> float | None:
    """Return the agreement of several rankings of the same items, from 0 to 1, corrected for ties."""
    if len(rankings) < 2:
        return None
    ranks = np.array(rankings, dtype=float)
    centred = ranks - ranks.mean()
    spread = len(ranks) * (centred**2).sum()
    return float((centred.sum(axis=0) ** 2).sum() / spread) if spread else None


def _align_samples(samples: Sequence[ClusteredSample]) -> tuple[FloatArray, FloatArray]:
    entities = sorted({entity for sample in samples for entity in sample})
    table = np.array([[sample.get(entity, (0, 0)) for entity in entities] for sample in samples], dtype=float)
    return table[..., 0], table[..., 1]


@lru_cache(maxsize=4)
def _get_resampling_weights(entities: int) -> FloatArray:
    """Return how often each entity (row) is drawn in each resample (column)."""
    resamples = _RESAMPLE_COUNT if entities <= _MAX_EXACT_ENTITY_COUNT else _RESAMPLE_COUNT // 5
    drawn = np.random.default_rng(0).integers(entities, size=(resamples, entities), dtype=np.int32)
    return np.array([np.bincount(row, minlength=entities) for row in drawn], dtype=float).T


def _compute_sign_flip_p(deviations: FloatArray) -> float:
    """Return the two-sided p-value of a sign-flip test that the entities' `deviations` centre on zero.

    Unlike a bootstrap, it is valid for few entities and resolves the small p-values that Holm's correction needs.
    """
    deviations = deviations[np.abs(deviations) > _EPSILON]
    if not len(deviations):
        return 1.0
    if len(deviations) > _MAX_EXACT_ENTITY_COUNT:
        return float(2 * stats.norm.sf(abs(deviations.sum()) / np.sqrt((deviations**2).sum())))
    steps = np.rint(deviations / np.abs(deviations).max() * _QUANTIZATION_STEPS).astype(int)
    probabilities = np.zeros(np.abs(steps).sum() + 1)  # Indexed by the sum of the positive steps.
    probabilities[0] = 1
    for step in np.abs(steps[steps != 0]):
        probabilities[step:] += probabilities[:-step].copy()
        probabilities /= 2
    smaller_sum = min(steps[steps > 0].sum(), -steps[steps < 0].sum())
    return min(1.0, 2 * float(probabilities[: smaller_sum + 1].sum()))
