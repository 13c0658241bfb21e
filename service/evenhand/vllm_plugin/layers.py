"""Wraps vLLM's attention metadata builders and layers, so that the rebalancing kernels follow each stock kernel.

A builder runs once a step, outside any CUDA graph, and decides everything that depends on the spans. A layer is
captured in graphs, so it launches the same kernels whatever the batch holds.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from vllm.model_executor.layers.attention import MLAAttention
from vllm.platforms import current_platform

from evenhand.attention.groups import get_layer_depth
from evenhand.attention.paged import PagedRebalancer, PagedStates, upload_array
from evenhand.attention.rule import LayerScoring
from evenhand.vllm_plugin.batch import BatchTracker
from evenhand.vllm_plugin.limits import get_scoring_impl


class RebalancingMetadata(NamedTuple):
    """Attached to vLLM's attention metadata as `rebalancing`."""

    rebalancer: PagedRebalancer
    page_table: Tensor
    lengths: Tensor
    """The true lengths. vLLM's metadata holds the shortened ones."""
    gathered_tokens: Tensor | None
    """In a latent-attention batch with prefill rows, the token index of each rebalanced query."""


def install_layer_hooks(runner: Any, layers: Mapping[str, Any], tracker: BatchTracker) -> None:
    layer_count = runner.vllm_config.model_config.hf_text_config.num_hidden_layers
    for name, layer in layers.items():
        depth = get_layer_depth(int((re.findall(r"\d+", name) or [0])[0]), layer_count)
        if isinstance(layer, MLAAttention):
            scoring = LayerScoring(layer.impl.scale, depth=depth)
            layer.impl.forward_mqa = partial(_run_latent_decode, layer.impl.forward_mqa, scoring)
            layer.forward_impl = partial(_run_latent_layer, layer.forward_impl, scoring, layer)
        else:
            layer.impl.forward = partial(_run_layer, layer.impl.forward, depth)

    initialize_kv_cache = runner.initialize_kv_cache

    def initialize_kv_cache_and_wrap_builders(*args: Any, **kwargs: Any) -> None:
        initialize_kv_cache(*args, **kwargs)
        for group in (group for groups in runner.attn_groups for group in groups):
            if group_layers := [layers[name] for name in group.layer_names if name in layers]:
                for builder in group.metadata_builders:
                    _wrap_builder(builder, group_layers, runner, tracker)

    runner.initialize_kv_cache = initialize_kv_cache_and_wrap_builders


def _wrap_builder(builder: Any, layers: Sequence[Any], runner: Any, tracker: BatchTracker) -> None:
    is_latent = isinstance(layers[0], MLAAttention)
    windows = [None if is_latent else layer.sliding_window for layer in layers]
    graph_token_count = runner.vllm_config.compilation_config.max_cudagraph_capture_size or 0
    rebalancer = PagedRebalancer(
        head_count=max(layer.num_heads for layer in layers),
        kv_head_count=layers[0].num_kv_heads,
        value_size=layers[0].kv_lora_rank if is_latent else layers[0].head_size,
        max_row_count=max(runner.vllm_config.scheduler_config.max_num_seqs, graph_token_count),
        graph_token_count=graph_token_count,
        device=runner.device,
        window=max(filter(None, windows)) if all(windows) else None,
    )

    def build_metadata(build_stock_metadata: Callable[[Any], Any], batch: Any) -> Any:
        queries, gathered_tokens = tracker.queries, None
        stock_lengths = rebalancer.get_stock_lengths(queries, tracker.query_starts, batch.seq_lens)
        metadata = build_stock_metadata(batch.replace(seq_lens=stock_lengths))
        if is_latent and metadata.num_prefills:
            gathered_tokens = upload_array(np.array([query.token_index for query in queries], np.int64), runner.device)
            queries = [query._replace(token_index=index) for index, query in enumerate(queries)]
        rebalancer.schedule_queries(queries, tracker.is_released)
        metadata.rebalancing = RebalancingMetadata(
            rebalancer, batch.block_table_tensor, batch.seq_lens, gathered_tokens
        )
        return metadata

    build = builder.build
    builder.build = lambda common_prefix_len, common_attn_metadata, *args, **kwargs: build_metadata(
        lambda batch: build(common_prefix_len, batch, *args, **kwargs), common_attn_metadata
    )
    # Most builders call `build` from here, which is harmless, but a composite one does not.
    builder.build_for_cudagraph_capture = partial(build_metadata, builder.build_for_cudagraph_capture)


def _run_layer(
    forward: Callable[..., Tensor],
    depth: float,
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    kv_cache: Tensor,
    attn_metadata: Any,
    output: Tensor,
    **kwargs: Any,
) -> Tensor:
    forward(layer, query, key, value, kv_cache, attn_metadata, output, **kwargs)
    # There is no metadata while vLLM profiles its memory.
    if attn_metadata is not None:
        impl, metadata = get_scoring_impl(layer), attn_metadata.rebalancing
        scoring = LayerScoring(impl.scale, impl.logits_soft_cap, layer.sliding_window, impl.sinks, depth)
        keys, values = _view_cache(layer, kv_cache).chunk(2, dim=-1)
        scales = _get_scales(query, keys, layer._q_scale, layer._k_scale, layer._v_scale)
        states = PagedStates(keys, values, metadata.page_table, metadata.lengths, scales)
        metadata.rebalancer.overwrite_output(query, states, scoring, output)
    return output


def _run_latent_decode(
    forward_mqa: Callable[..., Any], scoring: LayerScoring, query: Any, kv_cache: Tensor, attn_metadata: Any, layer: Any
) -> Any:
    """Handle a decode-only batch, for which vLLM has already projected every query into the latent space."""
    output, log_mass = forward_mqa(query, kv_cache, attn_metadata, layer)
    if attn_metadata.rebalancing.gathered_tokens is None:
        _overwrite_latent_output(layer, scoring, attn_metadata.rebalancing, query, kv_cache, output)
    return output, log_mass


def _run_latent_layer(
    forward_impl: Callable[..., Tensor],
    scoring: LayerScoring,
    layer: Any,
    query: Tensor,
    latent_key: Tensor,
    rope_key: Tensor,
    kv_cache: Tensor,
    attn_metadata: Any,
    output: Tensor,
    **kwargs: Any,
) -> Tensor:
    """Handle a batch with prefill rows, which no graph holds: project only its rebalanced queries."""
    forward_impl(query, latent_key, rope_key, kv_cache, attn_metadata, output=output, **kwargs)
    tokens = attn_metadata.rebalancing.gathered_tokens if attn_metadata is not None else None
    if tokens is not None and len(tokens):
        latent_query = layer._prepare_mqa_query(query[tokens], qrep_decode=False)
        latent_output = output.new_empty(len(tokens), layer.num_heads, layer.kv_lora_rank)
        _overwrite_latent_output(layer, scoring, attn_metadata.rebalancing, latent_query, kv_cache, latent_output)
        projected = output.new_empty(len(tokens), *output.shape[1:])
        layer._v_up_proj(latent_output, out=projected)
        output[tokens] = projected
    return output


def _overwrite_latent_output(
    layer: Any, scoring: LayerScoring, metadata: RebalancingMetadata, query: Any, kv_cache: Tensor, output: Tensor
) -> None:
    query = torch.cat(query, dim=-1) if isinstance(query, tuple) else query
    keys = _view_cache(layer, kv_cache).unsqueeze(1)
    scales = _get_scales(query, keys, layer._q_scale, layer._k_scale, layer._k_scale)
    states = PagedStates(keys, keys[..., : layer.kv_lora_rank], metadata.page_table, metadata.lengths, scales)
    metadata.rebalancer.overwrite_output(query, states, scoring, output)


def _view_cache(layer: Any, kv_cache: Tensor) -> Tensor:
    """vLLM allocates an FP8 cache as bytes."""
    return kv_cache.view(current_platform.fp8_dtype()) if layer.kv_cache_dtype.startswith("fp8") else kv_cache


def _get_scales(
    query: Tensor, keys: Tensor, query_scale: Tensor, key_scale: Tensor, value_scale: Tensor
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    if keys.element_size() > 1:
        return None, None, None
    return query_scale if query.element_size() == 1 else None, key_scale, value_scale
