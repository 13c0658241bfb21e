"""Random paged batches, and the kernel's outputs beside the reference's."""

from itertools import accumulate
from typing import NamedTuple

import torch

from evenhand.attention.arguments import Rebalancing
from evenhand.attention.groups import PAPER_RULE, RebalancingControls, TokenGroup
from evenhand.attention.paged import KernelTuning, PagedRebalancer, PagedStates, find_queries
from evenhand.attention.rule import LayerScoring
from tests.support import reference

UNTOUCHED = 77.0
SMALL_PARTS = KernelTuning(
    programs_per_processor=3, parts_per_program=16, min_part_size=16, merge_programs_per_processor=2
)
"""Splits even a short test row into many parts."""


class BatchRow(NamedTuple):
    length: int
    query_count: int = 1
    groups: tuple | None = None
    """(spans, weight) pairs, or None for a row without spans."""
    start: int | None = None
    """By default, the row's first query."""
    overestimate: int = 0
    """How much the host's length bound exceeds the length."""
    controls: RebalancingControls = PAPER_RULE
    is_released: bool = False

    def build_rebalancing(self):
        start = self.length - self.query_count if self.start is None else self.start
        groups = tuple(TokenGroup(tuple(spans), weight) for spans, weight in self.groups)
        return Rebalancing(groups, start, controls=self.controls)


class PagedBatch:
    """Fixed buffers, as under a CUDA graph. Every slot that no row can see is NaN, so a stray read fails the test."""

    def __init__(
        self,
        device,
        *,
        head_count=4,
        kv_head_count=2,
        head_size=64,
        rope_size=0,
        page_size=16,
        dtype=torch.float32,
        cache_dtype=None,
        query_dtype=None,
        scales=(None, None, None),
        order=(0, 2, 1, 3),
        max_row_count=8,
        max_length=320,
        graph_token_count=48,
        tuning=SMALL_PARTS,
        has_sinks=False,
        **scoring,
    ):
        row_page_count, key_size = -(-max_length // page_size), head_size + rope_size
        shape = (max_row_count * row_page_count + 1, kv_head_count, page_size, head_size + (rope_size or head_size))
        self.cache = torch.empty_permuted(shape, order, dtype=cache_dtype or dtype, device=device)
        keys, values = (self.cache, self.cache[..., :head_size]) if rope_size else self.cache.split(head_size, -1)
        self.states = PagedStates(
            keys,
            values,
            page_table=torch.zeros(max_row_count, row_page_count, dtype=torch.int32, device=device),
            lengths=torch.zeros(max_row_count, dtype=torch.int32, device=device),
            scales=tuple(scale and torch.tensor(scale, device=device) for scale in scales),
        )
        # As in a model, the queries are a slice of the joint projection.
        projection_shape = (48, head_count + 2 * kv_head_count, key_size)
        self.query = torch.empty(projection_shape, dtype=query_dtype or dtype, device=device)[:, :head_count]
        self.output = torch.empty(48, head_count, head_size, dtype=dtype, device=device)
        sinks = torch.linspace(2, 9, head_count, device=device) if has_sinks else None
        self.scoring = LayerScoring(1.3 * key_size**-0.5, sinks=sinks, **scoring)
        self.rebalancer = PagedRebalancer(
            head_count=head_count,
            kv_head_count=kv_head_count,
            value_size=head_size,
            max_row_count=max_row_count,
            graph_token_count=graph_token_count,
            device=device,
            window=self.scoring.window,
            tuning=tuning,
        )

    def fill_rows(self, rows, seed=0):
        torch.manual_seed(seed)
        self.rows, self.query_starts = rows, [0, *accumulate(row.query_count for row in rows)]
        page_table, lengths = self.states.page_table, self.states.lengths
        self.cache.fill_(torch.nan)
        self.query.copy_(2 * torch.randn(self.query.shape))
        self.output.fill_(UNTOUCHED)
        page_table.copy_(1 + torch.randperm(page_table.numel()).view_as(page_table))
        lengths.copy_(torch.tensor([row.length for row in rows] + [0] * (len(lengths) - len(rows))))
        for index, row in enumerate(rows):
            slots = self.get_slots(index, max(0, row.length - row.query_count + 1 - (self.scoring.window or 2**30)))
            self.cache[slots] = torch.randn(self.cache[slots].shape, device=self.cache.device).to(self.cache.dtype)

    def get_slots(self, row_index, first_position=0):
        positions = torch.arange(first_position, self.rows[row_index].length, device=self.cache.device)
        page_size = self.cache.shape[2]
        return self.states.page_table[row_index, positions // page_size].long(), slice(None), positions % page_size

    def schedule_step(self):
        """Return the stock kernel's lengths."""
        spans = {index: row.build_rebalancing() for index, row in enumerate(self.rows) if row.groups is not None}
        queries = find_queries(spans, self.query_starts, [row.length + row.overestimate for row in self.rows])
        is_released = [self.rows[query.row_index].is_released for query in queries]
        mask = torch.tensor(is_released, device=self.cache.device) if any(is_released) else None
        self.rebalancer.schedule_queries(queries, mask)
        return self.rebalancer.get_stock_lengths(queries, self.query_starts, self.states.lengths)

    def run_kernels(self):
        self.rebalancer.overwrite_output(self.query, self.states, self.scoring, self.output)

    def compute_expected(self):
        expected = torch.full_like(self.output, UNTOUCHED, dtype=torch.float64)
        for index, row in enumerate(self.rows):
            if row.groups is None or (count := min(row.query_count, row.length - row.build_rebalancing().start)) <= 0:
                continue
            tokens, slots = (
                slice(self.query_starts[index + 1] - count, self.query_starts[index + 1]),
                self.get_slots(index),
            )
            stored = self.query[tokens], self.states.keys[slots], self.states.values[slots]
            dequantized = (
                tensor.double().nan_to_num().transpose(0, 1) * (1 if scale is None else scale.view(-1, 1, 1))
                for tensor, scale in zip(stored, self.states.scales, strict=True)
            )
            first_depth, end_depth = row.controls.depth_range
            strength = row.controls.strength * (first_depth <= self.scoring.depth < end_depth and not row.is_released)
            output = reference.compute_attention(*dequantized, row.groups, strength=strength, **self.scoring._asdict())
            expected[tokens] = output.transpose(0, 1)
        return expected

    def assert_matches_reference(self):
        tolerance = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 3e-2}[self.output.dtype]
        torch.testing.assert_close(self.output.double(), self.compute_expected(), atol=tolerance, rtol=0)

    def check_rows(self, rows, seed=0):
        self.fill_rows(rows, seed)
        self.schedule_step()
        self.run_kernels()
        self.assert_matches_reference()
