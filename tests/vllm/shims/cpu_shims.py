"""A vLLM plugin, for tests only, that lets the CUDA wheel serve on a CPU. It knows nothing of Evenhand.

The model runner is the one that GPUs use, with its Triton kernels interpreted. CPU_ATTENTION names the backend:
TRITON_ATTN runs as it is, and FLASH_ATTN with its two compiled operators written in torch. Latent attention always uses
TRITON_MLA, with its cache write in torch.
"""

import dataclasses
import os

import torch

_library = torch.library.Library("_C", "FRAGMENT")


def register():
    _add_cpu_operators()
    _relax_interpreter_masks()
    _speed_up_interpreter()
    _choose_backend(os.environ["CPU_ATTENTION"])


def _add_cpu_operators():
    def filter_logits(logits, k, p):
        from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

        logits.copy_(apply_top_k_top_p_pytorch(logits, k, p))

    _library.define("init_cpu_memory_env(int[] nodes) -> ()")
    _library.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")
    _library.define("cpu_topk_topp_exact(Tensor(a!) logits, Tensor? k, Tensor? p) -> ()")
    _library.impl("cpu_topk_topp_exact", filter_logits, "CompositeExplicitAutograd")


def _relax_interpreter_masks():
    """The compiler takes integer masks, and some of vLLM's kernels pass them. The interpreter does not."""
    from triton.runtime.interpreter import InterpreterBuilder

    def wrap_with_boolean_mask(method, position):
        def call_method(self, *args, **kwargs):
            args[position].data = args[position].data.astype(bool)
            return method(self, *args, **kwargs)

        return call_method

    InterpreterBuilder.create_masked_load = wrap_with_boolean_mask(InterpreterBuilder.create_masked_load, 1)
    InterpreterBuilder.create_masked_store = wrap_with_boolean_mask(InterpreterBuilder.create_masked_store, 2)


def _speed_up_interpreter():
    """Most of its time goes on patching Triton again for every tl.sum, and on overflow checks that it never asserts."""
    from triton.runtime import interpreter

    patched = set()
    launch, call = interpreter.GridExecutor.__call__, interpreter.InterpretedFunction.__call__

    def reset_and_launch(self, *args, **kwargs):
        patched.clear()
        return launch(self, *args, **kwargs)

    def call_patching_once(self, *args, **kwargs):
        if self.fn.__module__ in patched:
            return self.rewrite()(*args, **kwargs)
        patched.add(self.fn.__module__)
        return call(self, *args, **kwargs)

    interpreter.GridExecutor.__call__ = reset_and_launch
    interpreter.InterpretedFunction.__call__ = call_patching_once
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)


def _choose_backend(name):
    from vllm.platforms.cpu import CpuPlatform
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    def get_backend_path(selected_backend, attn_selector_config, *args, **kwargs):
        _imitate_full_graphs()
        if name == "FLASH_ATTN":
            _replace_flash_operators()
            return AttentionBackendEnum[name].get_path()
        torch.cuda.get_device_capability = lambda *args: (9, 0)
        CpuPlatform.has_device_capability = staticmethod(lambda *args: True)
        _replace_latent_and_convolution_operators()
        return AttentionBackendEnum["TRITON_MLA" if attn_selector_config.use_mla else name].get_path()

    CpuPlatform.get_attn_backend_cls = staticmethod(get_backend_path)


def _replace_latent_and_convolution_operators():
    from vllm import _custom_ops
    from vllm.model_executor.layers.mamba.ops.cpu import causal_conv1d

    def write_latent_cache(latent_keys, rope_keys, cache, slots, *args, **kwargs):
        is_kept = slots >= 0
        keys = torch.cat([latent_keys, rope_keys], -1)[: len(slots)][is_kept]
        cache[slots[is_kept] // cache.shape[1], slots[is_kept] % cache.shape[1]] = keys

    def update_convolution(inputs, states, weight, bias, activation, conv_state_indices):
        state = states[conv_state_indices].contiguous()
        outputs = causal_conv1d.causal_conv1d_update_torch(inputs.unsqueeze(-1), state, weight, bias, activation)
        states[conv_state_indices] = state
        return outputs.squeeze(-1)

    _custom_ops.concat_and_cache_mla = write_latent_cache
    causal_conv1d.causal_conv1d_update_cpu = update_convolution


def _replace_flash_operators():
    from vllm.v1.attention.backends import flash_attn

    def write_cache(key, value, keys, values, slots, *_):
        kept = slots >= 0
        page, offset = slots[kept] // keys.shape[1], slots[kept] % keys.shape[1]
        keys[page, offset], values[page, offset] = key[: len(slots)][kept], value[: len(slots)][kept]

    def compute_attention(*, q, k, v, out, cu_seqlens_q, seqused_k, block_table, softmax_scale, window_size, **_):
        starts = cu_seqlens_q.tolist()
        for row, length in enumerate(seqused_k.tolist()):
            tokens = slice(starts[row], starts[row + 1])
            pages = block_table[row, : -(-length // k.shape[1])]
            query, key, value = (
                states.transpose(0, 1)
                for states in (q[tokens], k[pages].flatten(0, 1)[:length], v[pages].flatten(0, 1)[:length])
            )
            causal = torch.ones(query.shape[1], length, dtype=torch.bool).tril(length - query.shape[1])
            if window_size and window_size[0] >= 0:
                causal = causal.triu(length - query.shape[1] - window_size[0])
            out[tokens] = torch.nn.functional.scaled_dot_product_attention(
                query, key, value, causal, scale=softmax_scale, enable_gqa=True
            ).transpose(0, 1)

    flash_attn.get_flash_attn_version = lambda **_: 2
    flash_attn.reshape_and_cache_flash = write_cache
    flash_attn.flash_attn_varlen_func = compute_attention


def _imitate_full_graphs():
    """A replayed graph sees the metadata it was captured with: only the contents of its buffers are new.

    So each decoding step gets the metadata that was built for capture when a batch of its size was first seen.
    """
    from vllm.v1.worker.gpu.attn_utils import build_attn_metadata
    from vllm.v1.worker.gpu.model_states import default

    captured = {}

    def build_metadata(**batch):
        if batch["max_query_len"] > 1:
            return build_attn_metadata(**batch)
        key = (batch["attn_groups"][0][0], batch["num_reqs"])
        if key not in captured:
            # A builder may overwrite the lengths for capture, which expects a dummy batch.
            lengths = batch["seq_lens"].clone()
            captured[key] = build_attn_metadata(**{**batch, "for_cudagraph_capture": True})
            batch["seq_lens"].copy_(lengths)
        build_attn_metadata(**batch)
        return captured[key]

    default.build_attn_metadata = build_metadata
