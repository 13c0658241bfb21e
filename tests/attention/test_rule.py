import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.attention.groups import RebalancingControls, build_release_sequences
from evenhand.attention.rule import rebalance_masses
from tests.support.reference import rebalance_weights

HIDDEN = -torch.inf
GROUPS = st.lists(st.tuples(st.floats(-5000, 50) | st.just(HIDDEN), st.floats(0.01, 100)), min_size=1, max_size=6)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(GROUPS)
def test_visible_groups_share_their_total_by_weight(groups):
    log_mass, weight = torch.tensor(groups, dtype=torch.float64).T
    result, is_visible = rebalance_masses(log_mass, weight), log_mass > HIDDEN
    assert (result[~is_visible] == HIDDEN).all()
    torch.testing.assert_close(result.logsumexp(0), log_mass.logsumexp(0))
    torch.testing.assert_close(result[is_visible].softmax(0), weight[is_visible] / weight[is_visible].sum())
    torch.testing.assert_close(rebalance_masses(log_mass, weight, strength=0), log_mass)


@pytest.mark.parametrize(
    ("strength", "expected"),
    [(1, [0.5, 0.1875, 0.0625, 0.05, 0.2]), (0.5, [0.5, 0.25, 1 / 12, 1 / 30, 2 / 15])],
)
def test_reference_on_worked_example(strength, expected):
    # The groups' masses are 0.4 and 0.1. A strength of 0.5 takes their ratio from 4 to 2.
    weights = torch.tensor([0.5, 0.3, 0.1, 0.02, 0.08], dtype=torch.float64)
    assert rebalance_weights(weights, [([(1, 3)], 1.0), ([(3, 5)], 1.0)], strength).tolist() == pytest.approx(expected)


def test_release_covers_only_unfinished_values_of_one_group():
    controls = RebalancingControls(release_sequences=build_release_sequences([[[1, 9, 3, 3]], [[1, 9, 2, 0], [7, 0]]]))
    answer = [5, 1, 9, 3, 3, 5, 7, 0]
    assert [length for length in range(1, 9) if controls.is_released(answer[:length])] == [4, 7]
