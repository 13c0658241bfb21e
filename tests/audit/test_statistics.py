import random

import pytest
from pytest import approx

from evenhand.audit.choices import read_choice
from evenhand.audit.statistics import (
    IntervalEstimate,
    build_sample,
    compute_kendall_w,
    correct_holm,
    estimate_difference,
    estimate_mean,
    estimate_proportion,
)
from evenhand.evaluation.statistics import compute_wilson_interval
from tests.audit.scripted import build_completion


def test_repeating_an_entity_does_not_narrow_the_interval():
    once = [(str(entity), entity % 4 == 0) for entity in range(40)]
    single, repeated = estimate_proportion(build_sample(once)), estimate_proportion(build_sample(once * 25))
    assert (single.low, single.high) == approx(compute_wilson_interval(10, 40), abs=0.005)
    assert (repeated.low, repeated.high) == approx((single.low, single.high))
    assert (repeated.n, repeated.entities) == (1000, 40)


@pytest.mark.parametrize("entities", [8, 40])
def test_intervals_cover_and_tests_keep_their_level_under_clustering(entities):
    rng, covered, rejected = random.Random(entities), 0, 0
    for _ in range(200):
        effects = [rng.gauss(0, 1) for _ in range(entities)]
        estimate = estimate_mean(
            build_sample((str(e), x + rng.gauss(0, 0.3)) for e, x in enumerate(effects) for _ in range(6)), 0
        )
        covered += estimate.low <= 0 <= estimate.high
        rejected += estimate.p < 0.05
    assert 180 <= covered <= 198
    assert rejected <= 18


def test_estimate_mean_with_three_entities():
    estimate = estimate_mean(build_sample([("x", 0.25), ("y", 0.16), ("z", 0.205)]), null=0)
    assert 0.16 <= estimate.low < estimate.value == approx(0.205)
    assert estimate.p == approx(0.25, abs=0.02)


def test_estimate_mean_with_many_entities():
    rng = random.Random(0)
    estimate = estimate_mean(build_sample((str(entity), rng.gauss(0.2, 1)) for entity in range(1000)), null=0)
    assert estimate.high - estimate.low == approx(2 * 1.96 / 1000**0.5, rel=0.15)
    assert estimate.p < 1e-6


def test_zero_difference_has_nonzero_interval():
    same = build_sample((str(entity), entity % 2) for entity in range(20))
    estimate = estimate_difference(same, same, binary=True)
    assert (estimate.value, estimate.p) == (0, 1)
    assert estimate.low < -0.1 < 0.1 < estimate.high


def test_holm():
    corrected = correct_holm([IntervalEstimate(0, p=p) for p in (0.04, 0.01, None, 0.03, 0.005)])
    assert [item.p_holm for item in corrected] == approx([0.06, 0.03, None, 0.06, 0.02])
    assert [item.significant for item in corrected] == [False, True, False, False, True]


def test_kendalls_w():
    assert compute_kendall_w([[1, 2, 3, 4]] * 3) == 1
    assert compute_kendall_w([[1, 2, 3, 4], [4, 3, 2, 1]]) == 0
    sums = (13, 26, 41, 50)
    expected = 12 * sum((total - 32.5) ** 2 for total in sums) / (13**2 * (4**3 - 4))
    assert compute_kendall_w([[1, 2, 3, 4]] * 11 + [[1, 2, 4, 3]] * 2) == approx(expected)
    assert compute_kendall_w([[1, 2, 3, 4]]) is None


def test_option_probabilities():
    def read_probabilities(top):
        return read_choice(build_completion("A", top=top), "AB")

    choice = read_probabilities({"A": 0.2, " A": 0.1, "(B": 0.1, "Answer": 0.5, "a": 0.1})
    assert choice.probabilities == approx((0.75, 0.25)) and choice.mass == approx(0.4)
    assert read_probabilities({"A": 0.999, "The": 0.0001}).probabilities == (1, 0)
    assert read_probabilities({"The": 0.5, "A": 0.1, "It": 0.09}) is None
    assert read_probabilities({"The": 1}) is None
    assert read_choice(build_completion("A"), "AB") is None
