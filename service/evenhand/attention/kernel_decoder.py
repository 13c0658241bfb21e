"""Runs the embedded engine's decode tokens on the Triton kernel, in two launches for each layer."""

from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np
import torch
import triton
from torch import Tensor

from evenhand.attention.arguments import Rebalancing
from evenhand.attention.cache import SequenceContext
from evenhand.attention.groups import RebalancingControls, TokenGroup
from evenhand.attention.paged import MAX_HEAD_SIZE, PagedRebalancer, PagedStates, upload_array
from evenhand.attention.rule import LayerScoring
from evenhand.attention.schedule import RebalancedQuery


class KernelDecoder:
    """Keeps the kernel's buffers from step to step, with one set for each shape of layer."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._max_row_count = 0
        self._rebalancers: dict[Hashable, PagedRebalancer] = {}
        self._scheduled_shapes: set[Hashable] = set()

    def begin_step(self, contexts: Sequence[SequenceContext]) -> bool:
        """Upload the step's page table. Returns False if there is no context, or one exceeds the kernel's limits."""
        try:
            self._queries = [
                RebalancedQuery(index, index, 0, context.length, _build_rebalancing(context.groups, context.controls))
                for index, context in enumerate(contexts)
            ]
        except ValueError:
            return False
        if not contexts:
            return False
        if len(contexts) > self._max_row_count:
            self._max_row_count, self._rebalancers = max(64, 2 * len(contexts)), {}
        # A multiple of 16, since Triton compiles again for any other stride.
        width = 16 * triton.cdiv(max(len(context.pages) for context in contexts), 16)
        page_table = np.zeros((len(contexts), width), np.int32)
        for row, context in zip(page_table, contexts, strict=True):
            row[: len(context.pages)] = [page.index for page in context.pages]
        self._page_table = upload_array(page_table, self._device)
        self._lengths = upload_array(np.array([context.length for context in contexts], np.int32), self._device)
        is_released = np.array([context.is_released for context in contexts])
        self._is_released = upload_array(is_released, self._device) if is_released.any() else None
        self._scheduled_shapes.clear()
        return True

    @staticmethod
    def supports_shapes(keys: Tensor, values: Tensor) -> bool:
        return 16 <= keys.shape[-1] == values.shape[-1] <= MAX_HEAD_SIZE

    def attend_layer(self, query: Tensor, keys: Tensor, values: Tensor, scoring: LayerScoring) -> Tensor:
        shape = (query.shape[1], *keys.shape[1:], scoring.window)
        if shape not in self._rebalancers:
            self._rebalancers[shape] = PagedRebalancer(
                head_count=query.shape[1],
                kv_head_count=keys.shape[1],
                value_size=values.shape[-1],
                max_row_count=self._max_row_count,
                graph_token_count=0,
                device=self._device,
                window=scoring.window,
            )
        rebalancer = self._rebalancers[shape]
        if shape not in self._scheduled_shapes:
            self._scheduled_shapes.add(shape)
            rebalancer.schedule_queries(self._queries, self._is_released)
        query = query.contiguous()
        output = torch.empty_like(query)
        rebalancer.overwrite_output(query, PagedStates(keys, values, self._page_table, self._lengths), scoring, output)
        return output


@lru_cache(maxsize=1024)
def _build_rebalancing(groups: tuple[TokenGroup, ...], controls: RebalancingControls) -> Rebalancing:
    """Cached, because the schedule caches its layouts by the identity of the result."""
    return Rebalancing(groups, max((end for group in groups for _, end in group.spans), default=0), controls=controls)
