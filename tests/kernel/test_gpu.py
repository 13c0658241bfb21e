"""What only a GPU can show. scripts/gpu-checks runs these, and the other kernel tests compiled."""

import os

import pytest
import torch

from evenhand.attention.paged import KernelTuning
from tests.kernel.batches import BatchRow, PagedBatch
from tests.kernel.test_kernel import LAYER_KINDS, STEPS, WEIGHTED

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(os.environ["TRITON_INTERPRET"] == "1", reason="needs a GPU: run scripts/gpu-checks"),
]
SHAPE_8B = {"head_count": 32, "kv_head_count": 8, "head_size": 128, "dtype": torch.bfloat16, "tuning": KernelTuning()}


def test_graph_replay_with_changed_spans(device):
    batch = PagedBatch(device, **SHAPE_8B)
    batch.check_rows([BatchRow(1)])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        batch.run_kernels()
    for seed, step in enumerate(STEPS):
        batch.fill_rows(step, seed)
        batch.schedule_step()
        graph.replay()
        batch.assert_matches_reference()


def test_step_without_host_synchronization(device):
    batch = PagedBatch(device, **SHAPE_8B)
    batch.check_rows(STEPS[0])
    batch.fill_rows(STEPS[1])
    torch.cuda.set_sync_debug_mode("error")
    try:
        batch.schedule_step()
        batch.run_kernels()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    batch.assert_matches_reference()


def test_long_rows_in_cache_past_32_bit_offsets(device):
    spans = tuple(([(37 + 1500 * number, 1501 + 1500 * number)], 1) for number in range(20))
    batch = PagedBatch(device, **SHAPE_8B, max_row_count=40, max_length=32768)
    assert batch.cache.numel() > 2**31
    batch.check_rows([BatchRow(32768, groups=spans), BatchRow(2048), BatchRow(31000, query_count=4, groups=spans)])


@pytest.mark.parametrize("kind", LAYER_KINDS)
def test_layer_kinds_in_bfloat16(device, kind):
    batch = PagedBatch(device, **{"dtype": torch.bfloat16, "tuning": KernelTuning()} | LAYER_KINDS[kind])
    batch.check_rows([BatchRow(101, groups=WEIGHTED), BatchRow(120, query_count=3, groups=WEIGHTED)])


def test_latent_attention_at_deepseek_shapes(device):
    shape = {"head_count": 128, "kv_head_count": 1, "head_size": 512, "rope_size": 64, "page_size": 64}
    batch = PagedBatch(device, **SHAPE_8B | shape, max_length=4096)
    batch.check_rows([BatchRow(4000, groups=(([(37, 1500)], 1), ([(1500, 3900)], 1))), BatchRow(101, groups=WEIGHTED)])
