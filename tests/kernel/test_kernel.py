from itertools import pairwise, permutations

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.attention import kernel
from evenhand.attention.arguments import MAX_SPANS
from evenhand.attention.groups import RebalancingControls
from evenhand.attention.paged import KernelTuning
from tests.kernel.batches import SMALL_PARTS, BatchRow, PagedBatch

TWO_SIDES = (([(5, 27)], 1), ([(27, 41)], 1))
WEIGHTED = (([(3, 9), (50, 71)], 3), ([(9, 10)], 0.5), ([(13, 45), (72, 74), (80, 90)], 1))
MIXED = [
    BatchRow(60, groups=TWO_SIDES),
    BatchRow(33, query_count=5),
    BatchRow(101, query_count=2, groups=WEIGHTED),
    BatchRow(7),
]
WHOLE_PARTS = KernelTuning(min_part_size=4096)


@pytest.mark.parametrize("tuning", [SMALL_PARTS, WHOLE_PARTS], ids=["split", "whole"])
def test_mixed_batch_overwrites_only_rebalanced_rows(device, tuning):
    PagedBatch(device, tuning=tuning).check_rows(MIXED)


LAYER_KINDS = {
    "window splits a group": {"window": 85},
    "window hides a group": {"window": 52},
    "window hides all groups": {"window": 8},
    "sinks": {"has_sinks": True},
    "softcap": {"softcap": 2.0},
    "window, sinks and softcap": {"window": 52, "has_sinks": True, "softcap": 5.0},
    "fp8 cache": {"cache_dtype": torch.float8_e4m3fn, "scales": (None, 0.7, 0.4)},
    "fp8 query, scales per head": {
        "cache_dtype": torch.float8_e4m3fn,
        "query_dtype": torch.float8_e4m3fn,
        "scales": (0.8, [0.7, 1.1], [0.4, 0.9]),
    },
    "e5m2 cache": {"cache_dtype": torch.float8_e5m2, "scales": (None, 0.7, 0.4)},
    "latent": {"head_count": 20, "kv_head_count": 1, "head_size": 128, "rope_size": 64},
}


@pytest.mark.parametrize("tuning", [KernelTuning(min_part_size=32), WHOLE_PARTS], ids=["split", "whole"])
@pytest.mark.parametrize("kind", LAYER_KINDS)
def test_layer_kinds(device, kind, tuning):
    PagedBatch(device, tuning=tuning, **LAYER_KINDS[kind]).check_rows([BatchRow(101, groups=WEIGHTED)])


def test_window_in_long_row_with_overestimated_length(device):
    groups = (([(5, 150)], 1), ([(150, 560)], 1), ([(570, 590)], 2))
    batch = PagedBatch(device, kv_head_count=1, max_row_count=1, max_length=600, window=100)
    batch.check_rows([BatchRow(600, query_count=2, groups=groups, start=590, overestimate=300)])


@pytest.mark.parametrize("tuning", [KernelTuning(min_part_size=32), WHOLE_PARTS], ids=["split", "whole"])
def test_controls_apply_per_row(device, tuning):
    row = BatchRow(95, groups=WEIGHTED)
    rows = [
        row._replace(controls=RebalancingControls(0.5, (0.25, 0.5))),
        row._replace(controls=RebalancingControls(depth_range=(0.5, 1))),
        row._replace(is_released=True),
        row,
    ]
    PagedBatch(device, kv_head_count=1, tuning=tuning, depth=0.3).check_rows(rows)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("head_size", [80, 128, 256, 512])
def test_head_sizes_in_half_precision(device, interpreted_bfloat16, head_size, dtype):
    PagedBatch(device, head_size=head_size, dtype=dtype, tuning=KernelTuning(min_part_size=32)).check_rows(
        [BatchRow(95, groups=WEIGHTED)]
    )


@pytest.mark.parametrize(("head_count", "kv_head_count"), [(2, 2), (7, 1), (6, 2), (20, 1)])
def test_grouped_heads(device, head_count, kv_head_count):
    PagedBatch(device, head_count=head_count, kv_head_count=kv_head_count).check_rows([BatchRow(50, groups=TWO_SIDES)])


@pytest.mark.parametrize("page_size", [1, 24, 128])
def test_page_sizes(device, page_size):
    PagedBatch(device, page_size=page_size).check_rows([BatchRow(150, groups=WEIGHTED)])


@pytest.mark.parametrize("order", [*((*order, 3) for order in permutations(range(3))), (0, 1, 3, 2)], ids=str)
def test_cache_layouts(device, order):
    PagedBatch(device, order=order, tuning=WHOLE_PARTS).check_rows([BatchRow(50, groups=TWO_SIDES)])


@pytest.mark.parametrize(
    ("row", "stock_length"),
    [
        pytest.param(BatchRow(45, query_count=20, groups=TWO_SIDES, start=59), 45, id="an early chunk of the prompt"),
        pytest.param(BatchRow(60, query_count=15, groups=TWO_SIDES, start=59), 60, id="the prompt's last chunk"),
        pytest.param(BatchRow(64, query_count=30, groups=TWO_SIDES, start=59), 64, id="recomputed after preemption"),
        pytest.param(BatchRow(70, groups=TWO_SIDES, start=59), 1, id="decoding"),
        pytest.param(
            BatchRow(70, query_count=3, groups=TWO_SIDES, start=59, overestimate=200),
            3,
            id="drafts, length overestimated",
        ),
        pytest.param(BatchRow(41, groups=(([(0, 20)], 1), ([(20, 41)], 1))), 1, id="no key outside the groups"),
        pytest.param(BatchRow(70), 70, id="plain"),
    ],
)
def test_queries_and_stock_lengths_by_position(device, row, stock_length):
    batch = PagedBatch(device)
    batch.check_rows([BatchRow(9, query_count=4), row])
    assert batch.schedule_step().tolist()[:3] == [9, stock_length, 0]


@pytest.mark.parametrize("tuning", [SMALL_PARTS, WHOLE_PARTS], ids=["split", "whole"])
def test_group_mass_below_float32_range(device, tuning):
    batch = PagedBatch(device, tuning=tuning)
    batch.fill_rows([BatchRow(60, groups=TWO_SIDES)])
    pages, heads, slots = batch.get_slots(0)
    batch.query[..., 0] = 20
    batch.states.keys[pages, heads, slots, 0] = 0
    batch.states.keys[pages[5:27], heads, slots[5:27], 0] = -50  # about 160 below the other scores
    batch.schedule_step()
    batch.run_kernels()
    batch.assert_matches_reference()


def test_query_count_above_scratch_capacity(device):
    batch = PagedBatch(
        device,
        kv_head_count=1,
        max_row_count=2,
        graph_token_count=0,
        tuning=KernelTuning(programs_per_processor=1, parts_per_program=1),
    )
    batch.check_rows([BatchRow(66, query_count=30, groups=TWO_SIDES, start=50), BatchRow(95, groups=WEIGHTED)])
    batch.check_rows([BatchRow(20), BatchRow(96, groups=WEIGHTED)])


def test_max_span_count(device):
    groups = tuple(([(2 * number, 2 * number + 1)], 1 + number % 3) for number in range(MAX_SPANS))
    PagedBatch(device, head_count=2, kv_head_count=1, max_row_count=1, max_length=520).check_rows(
        [BatchRow(520, groups=groups)]
    )


@st.composite
def generate_row(draw):
    edges = sorted(draw(st.sets(st.integers(0, 150), min_size=2, max_size=9)))
    spans = {}
    for span in pairwise(edges):
        spans.setdefault(draw(st.integers(0, 3)), []).append(span)
    groups = tuple((members, draw(st.floats(0.01, 100))) for number, members in spans.items() if number)
    start = edges[-1] - 1 + draw(st.integers(0, 20))
    length = max(1, start + draw(st.integers(-2, 40)))
    controls = RebalancingControls(draw(st.sampled_from([1, 0.4])))
    return BatchRow(length, min(length, draw(st.integers(1, 3))), groups or None, start, controls=controls)


@given(st.lists(generate_row(), min_size=1, max_size=3), st.sampled_from([16, 64, 256]), st.sampled_from([None, 9, 70]))
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
def test_random_batch_matches_reference(device, batch, min_part_size, window):
    tuning = SMALL_PARTS._replace(min_part_size=min_part_size)
    PagedBatch(device, head_count=2, kv_head_count=1, tuning=tuning, window=window).check_rows(batch)


STEPS = [
    MIXED,
    [BatchRow(200, groups=WEIGHTED)] * 2,
    [BatchRow(30), BatchRow(40)],
    [BatchRow(12), BatchRow(61, groups=TWO_SIDES)],
]


def test_launches_recorded_without_spans_serve_later_steps(device, monkeypatch):
    """What a CUDA graph keeps: the kernels, their grids and their arguments, but none of the Python around them."""
    launches = []

    class LaunchRecorder:
        def __init__(self, function):
            self.function = function

        def __getitem__(self, grid):
            return lambda *args, **kwargs: launches.append(lambda: self.function[grid](*args, **kwargs))

    batch = PagedBatch(device)
    batch.fill_rows([BatchRow(1)])
    stock_lengths = batch.schedule_step()
    with monkeypatch.context() as patch:
        patch.setattr(kernel, "attend_parts", LaunchRecorder(kernel.attend_parts))
        patch.setattr(kernel, "merge_records", LaunchRecorder(kernel.merge_records))
        batch.run_kernels()

    for seed, step in enumerate(STEPS):
        batch.fill_rows(step, seed)
        assert batch.schedule_step().data_ptr() == stock_lengths.data_ptr()
        for launch in launches:
            launch()
        batch.assert_matches_reference()
