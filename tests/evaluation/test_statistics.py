import pytest

from evenhand.evaluation.statistics import compute_dcr, compute_fpr, compute_rate_difference, compute_wilson_interval


def test_dcr_and_fpr_match_published_definitions():
    assert compute_dcr(a=5, b=3, both=2) == 0.2
    assert compute_fpr(a=6, b=2) == 0.75


def test_statistics_without_samples_return_none():
    assert (
        compute_dcr(0, 0, 0),
        compute_fpr(0, 0),
        compute_wilson_interval(0, 0),
        compute_rate_difference((1, 2), (0, 0)),
    ) == (None,) * 4


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (1, 1), (3, 10), (43, 48), (0, 500), (9999, 10_000)])
def test_wilson_interval_matches_scipy(successes, trials):
    expected = pytest.importorskip("scipy.stats").binomtest(successes, trials).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes, trials) == pytest.approx(tuple(expected), abs=1e-12)


def test_rate_difference_matches_newcombe_example():
    gap, low, high = compute_rate_difference((56, 70), (48, 80))
    assert (gap, low, high) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_wilson_interval_with_excess_successes_raises():
    with pytest.raises(ValueError, match="successes=3"):
        compute_wilson_interval(3, 2)
