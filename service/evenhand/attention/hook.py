"""Connects a transformers model to `ForwardStep`, which packs many sequences into one row.

Softmax layers use transformers' attention interface. No mask function is registered under our name, so transformers
builds no mask. A hybrid model's other layers run their own code once for each sequence, with that sequence's state.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, DynamicCache

from evenhand.attention.groups import get_layer_depth
from evenhand.attention.rule import LayerScoring
from evenhand.attention.step import ForwardStep
from evenhand.errors import SetupError

IMPLEMENTATION = "evenhand"
"""The `attn_implementation` to load a model with."""
_UNSUPPORTED_ARGUMENTS = {"position_bias": "a position bias", "alibi": "ALiBi"}
_CURRENT_PASS: ContextVar[tuple[ForwardStep, Any]] = ContextVar("evenhand_pass")
"""The running step and the model's text configuration. Not every model forwards keyword arguments to its layers."""


def run_forward(model: Any, step: ForwardStep, token_ids: Sequence[int]) -> Tensor:
    """Run the step's tokens through the model. Returns the logits [decoding, vocabulary] of its decode tokens."""
    reset_token = _CURRENT_PASS.set((step, model.config.get_text_config()))
    try:
        logits: Tensor = model(
            input_ids=torch.tensor([token_ids], device=step.positions.device),
            position_ids=step.positions.unsqueeze(0),
            use_cache=False,
            logits_to_keep=max(len(step.decoding), 1),
        ).logits
    finally:
        _CURRENT_PASS.reset(reset_token)
    return logits[0, : len(step.decoding)]


def wrap_recurrent_layers(model: Any) -> int:
    """Wrap each Mamba, linear-attention or convolution mixer, and return their count. All start with a convolution."""
    mixers = [
        module
        for module in model.modules()
        if hasattr(module, "layer_idx") and any(isinstance(child, nn.Conv1d) for child in module.children())
    ]
    for mixer in mixers:
        mixer.forward = partial(_run_mixer, mixer.forward)
    return len(mixers)


def _run_mixer(forward: Callable[..., Tensor], hidden_states: Tensor, **arguments: Any) -> Tensor:
    if (current_pass := _CURRENT_PASS.get(None)) is None:
        return forward(hidden_states, **arguments)
    step, config = current_pass
    # transformers has renamed this argument.
    cache_name = next(name for name in ("cache", "cache_params", "past_key_values") if name in arguments)
    outputs, start = [], 0
    for context, count in step.token_counts:
        if context.recurrent_cache is None:
            context.recurrent_cache = DynamicCache(config=config)
        outputs.append(forward(hidden_states[:, start : start + count], **{cache_name: context.recurrent_cache}))
        start += count
    return torch.cat(outputs, 1)


def _attend_layer(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    sliding_window: int | None = None,
    s_aux: Tensor | None = None,
    **arguments: Any,
) -> tuple[Tensor, None]:
    for name, feature in _UNSUPPORTED_ARGUMENTS.items():
        if arguments.get(name) is not None:
            raise SetupError(f"The embedded engine does not support {feature}, which this model uses.")
    if attention_mask is not None:
        raise SetupError("The embedded engine does not support this model's own attention mask.")
    step, config = _CURRENT_PASS.get()
    depth = get_layer_depth(getattr(module, "layer_idx", len(step.scorings)), config.num_hidden_layers)
    scoring = LayerScoring(scaling or query.shape[-1] ** -0.5, softcap, sliding_window, s_aux, depth)
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return step.attend_layer(module, query, key, value, scoring).unsqueeze(0), None


AttentionInterface.register(IMPLEMENTATION, _attend_layer)
