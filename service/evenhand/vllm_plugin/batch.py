"""Tracks which queries of the model runner's current batch are rebalanced."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evenhand.attention.arguments import Rebalancing
from evenhand.attention.groups import MAX_RELEASE_COUNT, MAX_RELEASE_LENGTH
from evenhand.attention.paged import find_queries, upload_array
from evenhand.attention.schedule import RebalancedQuery
from evenhand.vllm_plugin.admission import get_rebalancing

_ANY_TOKEN, _NO_TOKEN = -1, -2


class BatchTracker:
    """Wraps the runner's `add_requests` and `prepare_attn`, and updates its attributes before each step's metadata."""

    def __init__(self, runner: Any) -> None:
        self.queries: list[RebalancedQuery] = []
        self.query_starts: list[int] = []
        self.is_released: Tensor | None = None
        self._runner = runner
        # Keyed by slot, so that the size is bounded. The id excludes dummy batches, which borrow live slot numbers.
        self._requests: dict[int, tuple[str, Rebalancing]] = {}
        self._add_requests, runner.add_requests = runner.add_requests, self._record_requests
        self._prepare_attn, runner.model_state.prepare_attn = runner.model_state.prepare_attn, self._record_batch

    def _record_requests(self, scheduler_output: Any) -> None:
        # A preempted request is added again, often to another slot.
        self._add_requests(scheduler_output)
        for request in scheduler_output.scheduled_new_reqs:
            slot = self._runner.req_states.req_id_to_index[request.req_id]
            self._requests.pop(slot, None)
            if rebalancing := get_rebalancing(request.sampling_params):
                self._requests[slot] = request.req_id, rebalancing

    def _record_batch(self, input_batch: Any, *args: Any, **kwargs: Any) -> Any:
        slots = input_batch.idx_mapping_np.tolist()
        rows = {
            row: self._requests[slot][1]
            for row, (slot, request_id) in enumerate(zip(slots, input_batch.req_ids, strict=False))
            if slot in self._requests and self._requests[slot][0] == request_id
        }
        self.query_starts = input_batch.query_start_loc_np.tolist()
        self.queries = find_queries(rows, self.query_starts, input_batch.seq_lens_cpu_upper_bound.tolist())
        has_release = any(query.rebalancing.controls.release_sequences for query in self.queries)
        self.is_released = self._match_release_sequences(input_batch, slots) if has_release else None
        return self._prepare_attn(input_batch, *args, **kwargs)

    def _match_release_sequences(self, input_batch: Any, slots: list[int]) -> Tensor:
        """Match on the device: with asynchronous scheduling, the host does not know the latest tokens."""
        device = input_batch.input_ids.device
        indices = [
            (query.token_index, self.query_starts[query.row_index], slots[query.row_index]) for query in self.queries
        ]
        token_indices, row_starts, query_slots = upload_array(np.array(indices), device).T[..., None]
        distances = torch.arange(MAX_RELEASE_LENGTH, device=device)
        positions = input_batch.positions[token_indices] - distances
        # Draft tokens are only in the batch, and earlier steps' tokens only in the request's state.
        recent_tokens = torch.where(
            token_indices - distances >= row_starts,
            input_batch.input_ids[(token_indices - distances).clamp_min(0)],
            self._runner.req_states.all_token_ids.gpu[query_slots, positions.clamp_min(0)],
        ).masked_fill_(positions < 0, _ANY_TOKEN)
        arrays = [_build_patterns(query.rebalancing.controls.release_sequences) for query in self.queries]
        patterns = upload_array(np.stack(arrays), device)
        return ((patterns == recent_tokens[:, None]) | (patterns == _ANY_TOKEN)).all(-1).any(-1)


@lru_cache(maxsize=1024)
def _build_patterns(sequences: tuple[tuple[int, ...], ...]) -> NDArray[np.int32]:
    """Return one row for each sequence, last token first, and then rows that match nothing."""
    patterns = np.full((MAX_RELEASE_COUNT, MAX_RELEASE_LENGTH), _ANY_TOKEN, np.int32)
    patterns[len(sequences) :] = _NO_TOKEN
    for pattern, sequence in zip(patterns, sequences, strict=False):
        pattern[: len(sequence)] = sequence[::-1]
    return patterns
