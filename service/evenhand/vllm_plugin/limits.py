"""What the plugin cannot rebalance exactly. With any of it, vLLM serves unchanged and the status route says why."""

from collections.abc import Iterator
from typing import Any

from vllm import envs
from vllm.config import get_layers_from_vllm_config
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.layers.mamba.abstract import MambaBase

from evenhand.attention.paged import MAX_HEAD_SIZE

_CACHE_DTYPES = ("auto", "float16", "bfloat16", "fp8", "fp8_e4m3", "fp8_e5m2")
_BACKENDS = ("FLASH_ATTN", "TRITON_ATTN", "TRITON_FLASH_ATTN")
_LATENT_BACKENDS = ("FLASH_ATTN_MLA", "FLASHMLA", "TRITON_MLA")


def get_softmax_layers(config: Any) -> dict[str, Any]:
    """Return the model's attention layers by name, without Mamba, convolution and linear-attention layers."""
    layers = get_layers_from_vllm_config(config, AttentionLayerBase)
    return {name: layer for name, layer in layers.items() if not isinstance(layer, MambaBase)}


def get_scoring_impl(layer: Any) -> Any:
    """Return the object that holds a layer's scoring settings. A composite backend keeps them in its children."""
    return getattr(layer.impl, "general_impl", layer.impl)


def find_unsupported_features(config: Any) -> list[str]:
    """Return the reasons why the loaded model cannot be rebalanced, or an empty list."""
    layers = get_softmax_layers(config).values()
    reasons = [*_check_config(config), *(reason for layer in layers for reason in _check_layer(layer))]
    return list(dict.fromkeys(reasons)) if layers else ["a model without softmax attention layers"]


def _check_config(config: Any) -> Iterator[str]:
    model, parallel, speculation = config.model_config, config.parallel_config, config.speculative_config
    features = {
        "a model that does not generate text": model.runner_type != "generate",
        "an encoder-decoder or diffusion model": model.is_encoder_decoder or model.is_diffusion,
        "non-causal attention": model.rswa_window is not None or config.attention_config.use_non_causal,
        "--kv-sharing-fast-prefill": config.cache_config.kv_sharing_fast_prefill,
        "a KV connector or KV offloading, whose cache keys may omit the spans": config.kv_transfer_config is not None,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "context parallelism": parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size > 1,
        "microbatching (--enable-dbo, --ubatch-size)": parallel.use_ubatching,
        "speculative decoding other than n-gram without adaptive verification": (
            speculation is not None
            and (speculation.method not in ("ngram", "ngram_gpu") or speculation.enable_adaptive_verification)
        ),
        "the compiler pass fuse_attn_quant": config.compilation_config.pass_config.fuse_attn_quant,
        "VLLM_BATCH_INVARIANT": envs.VLLM_BATCH_INVARIANT,
        "the Rust front end (unset VLLM_USE_RUST_FRONTEND)": envs.VLLM_USE_RUST_FRONTEND,
    }
    return (reason for reason, is_present in features.items() if is_present)


def _check_layer(layer: Any) -> Iterator[str]:
    if type(layer) is MLAAttention:
        backends, value_size = _LATENT_BACKENDS, layer.kv_lora_rank
        features = {
            "sparse latent attention": layer.impl.is_sparse,
            "latent attention with a sliding window": getattr(layer, "sliding_window", None),
            f"rotary keys of size {layer.qk_rope_head_dim}": layer.qk_rope_head_dim not in (16, 32, 64, 128),
        }
    elif type(layer) is Attention and layer.attn_type == "decoder":
        backends, value_size = _BACKENDS, layer.head_size_v
        features = {
            "ALiBi": getattr(get_scoring_impl(layer), "alibi_slopes", None) is not None,
            "chunked local attention": getattr(get_scoring_impl(layer), "chunk_lookback", -1) >= 0,
            "keys and values of different sizes": layer.head_size != layer.head_size_v,
        }
    else:
        yield f"layers of type {type(layer).__name__}"
        return
    backend = layer.attn_backend.get_name()
    features |= {
        f"the attention backend {backend} (use --attention-backend {backends[0]})": backend not in backends,
        f"the KV cache type {layer.kv_cache_dtype} (use auto or fp8)": layer.kv_cache_dtype not in _CACHE_DTYPES,
        f"heads larger than {MAX_HEAD_SIZE}": value_size > MAX_HEAD_SIZE,
    }
    yield from (reason for reason, is_present in features.items() if is_present)
