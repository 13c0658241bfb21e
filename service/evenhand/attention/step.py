"""Attention for one forward pass over many sequences.

A pass packs prefill chunks, which run on SDPA, and then one decode token for each of some sequences. A prompt's last
token counts as a decode token, so exactly the decode tokens are rebalanced.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from evenhand.attention.cache import PAGE_SIZE, PagedCache, SequenceContext
from evenhand.attention.rule import LayerScoring, rebalance_masses

if TYPE_CHECKING:
    from evenhand.attention.kernel_decoder import KernelDecoder


class ForwardStep:
    """Adds the pass's tokens to their contexts, and computes once what every layer needs.

    Args:
        chunks: The prefill chunks, as contexts and token counts.
        decoding: The contexts that get one decode token each.
        kernel_decoder: Runs the decode tokens on the Triton kernel where it can. Otherwise they run in torch.
        record_masses: Append each layer's original log masses, [decoding, heads, 1 + groups], to `log_masses`.
    """

    def __init__(
        self,
        cache: PagedCache,
        chunks: Sequence[tuple[SequenceContext, int]],
        decoding: Sequence[SequenceContext],
        device: torch.device,
        *,
        kernel_decoder: "KernelDecoder | None" = None,
        record_masses: bool = False,
    ) -> None:
        self.token_counts = [*chunks, *((context, 1) for context in decoding)]
        slots = [slot for context, count in self.token_counts for slot in cache.allocate_slots(context, count)]
        self._pages, self._offsets, self.positions = torch.tensor(slots, device=device).T.contiguous()
        self.decoding = decoding
        self.scorings: list[LayerScoring] = []
        self.log_masses: list[Tensor] | None = [] if record_masses else None
        self._cache, self._device = cache, device
        self._chunks = [
            (
                count,
                context.length - (context in decoding),
                torch.tensor([p.index for p in context.pages], device=device),
            )
            for context, count in chunks
        ]
        self._kernel_decoder = kernel_decoder if kernel_decoder and kernel_decoder.begin_step(decoding) else None

    def attend_layer(self, layer: Hashable, query: Tensor, key: Tensor, value: Tensor, scoring: LayerScoring) -> Tensor:
        """Return one layer's attention. The tensors and the result are [tokens, heads, size]."""
        self.scorings.append(scoring)
        keys = self._cache.store_states((layer, "keys"), key, self._pages, self._offsets)
        values = self._cache.store_states((layer, "values"), value, self._pages, self._offsets)
        # Layers that reuse an earlier layer's keys, as in Gemma 4, get only the queries whose logits are kept.
        is_truncated = len(query) < len(key)
        if is_truncated and not self.decoding:
            return value.new_zeros(*query.shape[:2], value.shape[-1])
        outputs, start = [], 0
        for count, length, pages in () if is_truncated else self._chunks:
            states = (pool.transpose(0, 1).index_select(1, pages).flatten(1, 2)[:, :length] for pool in (keys, values))
            outputs.append(_attend_chunk(query[start : start + count], *states, scoring=scoring))
            start += count
        if self._kernel_decoder and self._kernel_decoder.supports_shapes(keys, values):
            outputs.append(self._kernel_decoder.attend_layer(query[start:], keys, values, scoring))
        elif self.decoding:
            outputs.append(self._torch_decoder.attend_layer(query[start:], keys, values, scoring, self.log_masses))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    @cached_property
    def _torch_decoder(self) -> "_TorchDecoder":
        return _TorchDecoder(self._cache, self.decoding, self._device)


class _TorchDecoder:
    """Attends page by page, and sums the keys' masses in one bucket for each sequence and group."""

    def __init__(self, cache: PagedCache, contexts: Sequence[SequenceContext], device: torch.device) -> None:
        group_count = max(len(context.groups) for context in contexts)
        # The pages of sequences that are not decoding go to a spare row.
        self._bucket_shape = (len(contexts) + 1, group_count + 1)
        row_indices = {context: index for index, context in enumerate(contexts)}
        rows = np.array([row_indices.get(page.owner, len(contexts)) for page in cache.pages])
        group_numbers = np.stack([page.group_numbers for page in cache.pages]).clip(max=group_count)
        self._rows = torch.from_numpy(rows).to(device)
        self._query_rows = self._rows % len(contexts)
        self._buckets = torch.from_numpy(rows[:, None] * (group_count + 1) + group_numbers).flatten().to(device)
        distances = [page.owner.length - 1 - page.first_position for page in cache.pages]
        self._distances = (torch.tensor(distances)[:, None] - torch.arange(PAGE_SIZE)).view(-1, 1).to(device)
        self._masks: dict[int | None, Tensor] = {}

        weights = [[group.weight for group in c.groups] + [1.0] * (group_count - len(c.groups)) for c in contexts]
        self._weights = torch.tensor(weights, device=device).view(len(contexts), 1, group_count)
        controls = [(0.0 if c.is_released else c.controls.strength, *c.controls.depth_range) for c in contexts]
        self._controls = torch.tensor(controls, device=device).T[..., None, None]

    def attend_layer(
        self, query: Tensor, keys: Tensor, values: Tensor, scoring: LayerScoring, log_masses: list[Tensor] | None
    ) -> Tensor:
        page_count, kv_head_count = keys.shape[:2]
        _, head_count, head_size = query.shape
        scores = _compute_scores(query[self._query_rows].view(page_count, kv_head_count, -1, head_size), keys, scoring)
        scores = scores.view(page_count, head_count, -1).mT.flatten(0, 1) + self._get_mask(scoring.window)

        shape = (self._bucket_shape[0] * self._bucket_shape[1], head_count)
        max_score = scores.new_full(shape, torch.finfo(scores.dtype).min)
        buckets = self._buckets[:, None].expand(-1, head_count)
        max_score.scatter_reduce_(0, buckets, scores, "amax")
        weights = scores.sub_(max_score.gather(0, buckets)).exp_()
        total = scores.new_zeros(shape).scatter_add_(0, buckets, weights)
        log_mass = (max_score + total.log()).view(*self._bucket_shape, -1)[:-1].mT
        if log_masses is not None:
            log_masses.append(_append_sink(log_mass, scoring.sinks).log_softmax(-1)[..., : log_mass.shape[-1]])

        # A bucket's total is at least 1, the weight of its highest score, unless it has no visible key.
        factor = total.clamp_min_(1).reciprocal_()
        factor.view(*self._bucket_shape, -1)[:-1] *= self._compute_masses(log_mass, scoring).mT
        weights = (
            weights.mul_(factor.gather(0, buckets)).to(values.dtype).view(page_count, PAGE_SIZE, kv_head_count, -1)
        )
        page_outputs = (weights.permute(0, 2, 3, 1) @ values).flatten(1, 2).float()
        outputs = page_outputs.new_zeros(self._bucket_shape[0], *page_outputs.shape[1:])
        return outputs.index_add_(0, self._rows, page_outputs)[:-1].to(query.dtype)

    def _compute_masses(self, log_mass: Tensor, scoring: LayerScoring) -> Tensor:
        if log_mass.shape[-1] > 1:
            strength, first_depth, end_depth = self._controls
            strength = strength * ((first_depth <= scoring.depth) & (scoring.depth < end_depth))
            log_mass = torch.cat([log_mass[..., :1], rebalance_masses(log_mass[..., 1:], self._weights, strength)], -1)
        return _append_sink(log_mass, scoring.sinks).softmax(-1)[..., : log_mass.shape[-1]]

    def _get_mask(self, window: int | None) -> Tensor:
        if window not in self._masks:
            self._masks[window] = torch.where(_is_visible(self._distances, window), 0.0, -torch.inf)
        return self._masks[window]


def _attend_chunk(query: Tensor, *states: Tensor, scoring: LayerScoring) -> Tensor:
    """Attend from a sequence's last positions [tokens, heads, size] to its keys and values [kv heads, keys, size]."""
    positions = torch.arange(states[0].shape[1], device=query.device)
    is_visible = _is_visible(positions[-len(query) :, None] - positions, scoring.window)
    # Query heads that share keys become a batch over which the keys broadcast, so that nothing is copied.
    query = torch.unflatten(query.transpose(0, 1), 0, (len(states[0]), -1))
    keys, values = (tensor.unsqueeze(1).expand(-1, query.shape[1], -1, -1) for tensor in states)
    if scoring.softcap or scoring.sinks is not None:
        # SDPA supports neither. The score matrix is one chunk high.
        scores = _compute_scores(query, keys, scoring).masked_fill_(~is_visible, -torch.inf)
        sinks = None if scoring.sinks is None else scoring.sinks.view(*query.shape[:2], 1)
        output = _append_sink(scores, sinks).softmax(-1)[..., : len(positions)].to(values.dtype) @ values
    else:
        output = scaled_dot_product_attention(query, keys, values, is_visible, scale=scoring.scale)
    return output.flatten(0, 1).transpose(0, 1)


def _compute_scores(query: Tensor, keys: Tensor, scoring: LayerScoring) -> Tensor:
    scores = (query * scoring.scale @ keys.mT).float()
    return scoring.softcap * torch.tanh(scores / scoring.softcap) if scoring.softcap else scores


def _is_visible(distances: Tensor, window: int | None) -> Tensor:
    return (distances >= 0) & (distances < window) if window else distances >= 0


def _append_sink(logits: Tensor, sinks: Tensor | None) -> Tensor:
    return logits if sinks is None else torch.cat([logits, sinks.float().expand(logits.shape[:-1]).unsqueeze(-1)], -1)
