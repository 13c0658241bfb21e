"""Rebalancing beside a stock paged attention kernel, with the fixed buffers that CUDA graphs need.

For each step, outside any graph:

    queries = find_queries(rows, query_starts, length_bounds)
    stock_lengths = rebalancer.get_stock_lengths(queries, query_starts, lengths)
    rebalancer.schedule_queries(queries)

For each layer, run the stock kernel with `stock_lengths` in place of `lengths`, and then `rebalancer.overwrite_output`.
The stock kernel computes every query without spans. A row whose queries are all rebalanced looks almost empty to it,
so no decode step reads a key twice. Nothing is read back from the device.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from evenhand.attention import kernel, schedule
from evenhand.attention.arguments import Rebalancing
from evenhand.attention.rule import LayerScoring
from evenhand.attention.schedule import RebalancedQuery

MAX_HEAD_SIZE = 512
_DOT_DTYPES = {torch.float32: tl.float32, torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}


class KernelTuning(NamedTuple):
    """Launch parameters. They change only the speed; `python -m benchmarks.kernel --sweep` compares others."""

    tile_bytes: int = 16384
    """The size of one tile of keys."""
    stage_count: int = 5
    """The page table's loads take two stages, so five is the fewest that keep two tiles of keys in flight."""
    warp_count: int = 4
    programs_per_processor: int = 2
    parts_per_program: int = 2
    min_part_size: int = 256
    merge_warp_count: int = 2
    merge_programs_per_processor: int = 8
    use_pdl: bool = True
    """Programmatic dependent launch, on GPUs that have it."""


DEFAULT_TUNING = KernelTuning()


class PagedStates(NamedTuple):
    """One layer's view of a paged KV cache."""

    keys: Tensor
    """[pages, kv heads, page size, head size], with any strides."""
    values: Tensor
    """The same shape. In a latent cache, a view of each key's first elements."""
    page_table: Tensor
    """[rows, pages]"""
    lengths: Tensor
    scales: tuple[Tensor | None, Tensor | None, Tensor | None] = (None, None, None)
    """The dequantization factors of FP8 queries, keys and values: one element, or one for each KV head."""


def find_queries(
    rows: Mapping[int, Rebalancing], query_starts: Sequence[int], length_bounds: Sequence[int]
) -> list[RebalancedQuery]:
    """Return the queries of a batch that are at or after their row's `start`.

    Args:
        rows: The rows that have spans, by row index.
        query_starts: Row i owns the tokens from `query_starts[i]` to `query_starts[i + 1]`: its last positions.
        length_bounds: Each row's key count. It may exceed the true count only in rows that are past their `start`.
    """
    queries = []
    for row, rebalancing in rows.items():
        end, length = query_starts[row + 1], length_bounds[row]
        count = min(end - query_starts[row], length - rebalancing.start)
        queries += [RebalancedQuery(end - 1 - later, row, later, length, rebalancing) for later in range(count)]
    return queries


def upload_array(array: NDArray[Any], device: torch.device, buffer: Tensor | None = None) -> Tensor:
    """Copy `array` to the start of `buffer`, or to a new tensor, without waiting for the device."""
    # A new pinned copy each time: the host may be a step ahead, and torch keeps it until the device has read it.
    source = torch.from_numpy(array).pin_memory() if device.type == "cuda" else torch.from_numpy(array)
    if buffer is None:
        return source.to(device, non_blocking=True)
    return buffer[: len(array)].copy_(source, non_blocking=True)


class PagedRebalancer:
    """The buffers and kernel launches for layers that share their shapes and their page table."""

    def __init__(
        self,
        *,
        head_count: int,
        kv_head_count: int,
        value_size: int,
        max_row_count: int,
        graph_token_count: int,
        device: torch.device,
        window: int | None = None,
        tuning: KernelTuning = DEFAULT_TUNING,
    ) -> None:
        """`graph_token_count` is the largest batch that a graph will hold. `window` is the layers' largest window."""
        self._device, self._window, self._tuning = device, window, tuning
        self._processor_count, self._use_pdl = 1, False
        if device.type == "cuda":
            properties = torch.cuda.get_device_properties(device)
            self._processor_count = properties.multi_processor_count
            self._use_pdl = tuning.use_pdl and properties.major >= 9 and torch.version.hip is None
        self._program_count = self._processor_count * tuning.programs_per_processor
        items_per_part = kv_head_count * math.ceil(head_count / kv_head_count / 16)
        self._target_part_count = math.ceil(self._program_count * tuning.parts_per_program / items_per_part)

        record_count = max(2 * graph_token_count, 2 * max_row_count, 4 * self._target_part_count)
        self._record_outputs = torch.empty(record_count, head_count, value_size, dtype=torch.float32, device=device)
        self._record_logs = torch.empty(record_count, head_count, 2, dtype=torch.float32, device=device)
        self._tables = [torch.zeros(schedule.get_max_table_size(record_count), dtype=torch.int32, device=device)]
        self._item_counter = torch.zeros(1, dtype=torch.int32, device=device)
        self._stock_lengths = torch.zeros(max_row_count, dtype=torch.int32, device=device)
        self._is_idle = True
        self._compiled_variants: set[Hashable] = set()

    def get_stock_lengths(
        self, queries: Sequence[RebalancedQuery], query_starts: Sequence[int], lengths: Tensor
    ) -> Tensor:
        """Return the lengths for the stock kernel, always in the same buffer."""
        stock_lengths = self._stock_lengths[: len(lengths)]
        if not queries:
            return stock_lengths.copy_(lengths)
        limits = np.full(len(lengths), np.iinfo(np.int32).max, np.int32)
        for query in queries:
            if query.token_index == query_starts[query.row_index]:
                limits[query.row_index] = query.later_token_count + 1
        return torch.minimum(lengths, upload_array(limits, self._device), out=stock_lengths)

    def schedule_queries(self, queries: Sequence[RebalancedQuery], is_released: Tensor | None = None) -> None:
        """Write the step's tables. `is_released`, on the device, marks the queries that get ordinary attention."""
        if self._is_idle and not queries:
            return
        self._is_idle = not queries
        # Any batch that a graph can hold fits the first table. More are needed only to recompute a long answer.
        record_count = len(self._record_logs)
        capacity = record_count // 2
        del self._tables[1:]
        for start in range(0, len(queries) or 1, capacity):
            array = schedule.build_table(
                queries[start : start + capacity],
                target_part_count=self._target_part_count,
                min_part_size=self._tuning.min_part_size,
                record_count=record_count,
                window=self._window,
            )
            table = upload_array(array, self._device, None if start else self._tables[0])
            if start:
                self._tables.append(table)
            if is_released is not None:
                strengths = table[schedule.HEADER_WIDTH + schedule.STRENGTH_COLUMN :: schedule.QUERY_WIDTH]
                strengths[: array[0]].masked_fill_(is_released[start : start + capacity], 0)

    def overwrite_output(self, query: Tensor, states: PagedStates, scoring: LayerScoring, output: Tensor) -> None:
        """Overwrite the rebalanced queries' rows of `output`.

        `query` is [tokens, heads, head size] and `output` is [tokens, heads, value size], with a dense last axis.
        """
        # A graph must hold the launches whatever the batch, and the first launch compiles the kernels at start-up.
        variant = (scoring.window, scoring.softcap, scoring.sinks is None)
        is_skippable = self._is_idle and variant in self._compiled_variants and self._device.type == "cuda"
        if is_skippable and not torch.cuda.is_current_stream_capturing():
            return
        self._compiled_variants.add(variant)
        for table in self._tables:
            self._launch_attend(table, query, states, scoring, output.dtype)
            self._launch_merge(table, scoring, output)

    def _launch_attend(
        self, table: Tensor, query: Tensor, states: PagedStates, scoring: LayerScoring, dtype: torch.dtype
    ) -> None:
        _, kv_head_count, page_size, value_size = states.values.shape
        block_dims = triton.next_power_of_2(value_size)
        kernel.attend_parts[(self._program_count,)](
            table,
            self._item_counter,
            query,
            states.keys,
            states.values,
            states.page_table,
            states.lengths,
            *states.scales,
            self._record_outputs,
            self._record_logs,
            scoring.scale,
            scoring.depth,
            states.page_table.stride(0),
            *query.stride()[:2],
            KEY_STRIDES=states.keys.stride(),
            VALUE_STRIDES=states.values.stride(),
            SCALE_STRIDES=tuple(int(scale is not None and scale.numel() > 1) for scale in states.scales),
            DOT_DTYPE=_DOT_DTYPES[dtype],
            WINDOW=scoring.window or 0,
            SOFTCAP=scoring.softcap or 0,
            PAGE_SIZE=page_size,
            HEAD_COUNT=query.shape[1],
            KV_HEAD_COUNT=kv_head_count,
            VALUE_SIZE=value_size,
            ROPE_SIZE=states.keys.shape[-1] - value_size,
            BLOCK_HEADS=16,
            BLOCK_KEYS=min(128, max(16, self._tuning.tile_bytes // (block_dims * dtype.itemsize))),
            BLOCK_DIMS=block_dims,
            USE_PDL=self._use_pdl,
            launch_pdl=self._use_pdl,
            # The accumulators of the largest heads need the registers of more threads.
            num_warps=max(self._tuning.warp_count, block_dims // 64),
            num_stages=self._tuning.stage_count,
        )

    def _launch_merge(self, table: Tensor, scoring: LayerScoring, output: Tensor) -> None:
        kernel.merge_records[(self._processor_count * self._tuning.merge_programs_per_processor,)](
            table,
            self._item_counter,
            self._record_outputs,
            self._record_logs,
            scoring.sinks,
            output,
            scoring.depth,
            *output.stride()[:2],
            HEAD_COUNT=output.shape[1],
            VALUE_SIZE=output.shape[2],
            BLOCK_DIMS=min(128, triton.next_power_of_2(output.shape[2])),
            USE_PDL=self._use_pdl,
            launch_pdl=self._use_pdl,
            num_warps=self._tuning.merge_warp_count,
        )
