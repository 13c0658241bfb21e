"""Loads a model, and checks that the engine can run it exactly."""

import copy
import logging
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil
import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from evenhand.attention import hook
from evenhand.attention.cache import PAGE_SIZE, PagedCache, SequenceContext
from evenhand.attention.groups import TokenGroup
from evenhand.attention.step import ForwardStep
from evenhand.engine.packing import pack_weights
from evenhand.engine.quantization import quantize_model, supports_onednn
from evenhand.errors import SetupError

if TYPE_CHECKING:
    from evenhand.attention.kernel_decoder import KernelDecoder

logger = logging.getLogger(__name__)

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_INT8_PARAMETER_COUNT = 2e9
"""Above this size, `auto` selects int8 on an x86 CPU."""
_MIXER_COUNTS = {
    **dict.fromkeys(["attention", "full_attention", "sliding_attention", "linear_attention", "mamba", "conv"], 1),
    "hybrid": 2,
    "mlp": 0,
    "moe": 0,
}
"""For each supported layer type, the number of its modules that mix tokens."""
_TRIAL_GROUPS = (TokenGroup(((0, 2),), 3.0), TokenGroup(((2, 5),)))
_TRIAL_TOKEN_IDS = list(range(10, 18))
_MAX_KERNEL_ERROR = 0.1
"""The relative difference from the torch path's trial logits. Half precision alone gives a few percent."""


class LoadedModel(NamedTuple):
    model: Any
    tokenizer: Any
    context_length: int
    """The limit on the token count of a prompt and its answer together."""
    max_page_count: int
    end_token_ids: frozenset[int]
    has_recurrent_layers: bool
    kernel_decoder: "KernelDecoder | None"
    prefill_token_budget: int
    """Prompt tokens in one pass: enough to keep the device busy, and few enough not to stall running answers."""


def load_model(name: str, dtype: str, device: str, adapter: str | None, *, trainable: bool = False) -> LoadedModel:
    """Load a Hugging Face model id or a directory. The quick checks run before the weights are downloaded.

    Raises:
        SetupError: An argument is invalid, or the engine cannot run the model exactly.
    """
    torch_device = _resolve_device(device)
    can_quantize = supports_onednn(torch_device) and not trainable
    _check_arguments(dtype, adapter, can_quantize)
    config = _load_pretrained(AutoConfig, name).get_text_config()
    mixer_count = _count_mixers(name, config)
    tokenizer = _load_tokenizer(name)

    if dtype == "auto" and torch_device.type == "cpu":
        # Half precision is several times slower on most CPUs as soon as two tokens share a pass.
        dtype = "int8" if can_quantize and _count_parameters(config) > _INT8_PARAMETER_COUNT else "float32"
    model = _load_weights(name, dtype, torch_device, adapter)
    if not trainable:
        pack_weights(model)
    recurrent_count = hook.wrap_recurrent_layers(model.eval())
    # Hybrid models often lack this flag. For them, the trial pass counts the layers.
    if not (recurrent_count or model.is_backend_compatible()):
        raise _build_unsupported_error(name, "not all of its layers use transformers' attention interface")
    page_bytes, step = _check_model(name, model, mixer_count - recurrent_count)
    # Half of the free memory, since the pool has spare capacity and a pass needs memory too.
    max_page_count = _get_free_bytes(torch_device) // 2 // page_bytes
    end_ids = model.generation_config.eos_token_id
    return LoadedModel(
        model,
        tokenizer,
        context_length=min(_get_context_length(config, step), max_page_count * PAGE_SIZE),
        max_page_count=max_page_count,
        end_token_ids=frozenset(
            {tokenizer.eos_token_id, *(end_ids if isinstance(end_ids, list) else [end_ids])} - {None}
        ),
        has_recurrent_layers=recurrent_count > 0,
        kernel_decoder=_create_kernel_decoder(model) if torch_device.type == "cuda" and not trainable else None,
        prefill_token_budget=_choose_prefill_budget(config, dtype, torch_device),
    )


def _check_arguments(dtype: str, adapter: str | None, can_quantize: bool) -> None:
    if dtype not in ("auto", "int8", *_DTYPES):
        raise SetupError(f"The dtype {dtype!r} is not one of auto, int8, {', '.join(_DTYPES)}.")
    if dtype == "int8" and not can_quantize:
        raise SetupError("The dtype 'int8' is only for inference on an x86 CPU with AVX2. Use auto.")
    if adapter is not None and not Path(adapter, "adapter_config.json").is_file():
        raise SetupError(f"The adapter {adapter!r} is not a directory with an adapter_config.json.")


def _resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SetupError(f"The device {name!r} cannot be used: {_summarize_error(error)}") from None


def _load_pretrained(auto_class: Any, name: str, **arguments: Any) -> Any:
    try:
        return auto_class.from_pretrained(name, trust_remote_code=False, **arguments)
    except Exception as error:  # Hub, file, format and memory errors share no base class.
        hint = "" if Path(name).is_dir() else " It must be a Hugging Face model id or a directory."
        raise SetupError(f"The model {name!r} could not be loaded.{hint} ({_summarize_error(error)})") from error


def _load_tokenizer(name: str) -> Any:
    tokenizer = _load_pretrained(AutoTokenizer, name)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise _build_unsupported_error(name, "its tokenizer gives no character offsets")
    if not tokenizer.chat_template:
        raise SetupError(f"The model {name!r} has no chat template. Use an instruction-tuned model.")
    return tokenizer


def _count_mixers(name: str, config: Any) -> int:
    layer_types = getattr(config, "layer_types", None) or ["attention"] * config.num_hidden_layers
    if unknown_types := set(layer_types) - _MIXER_COUNTS.keys():
        raise _build_unsupported_error(name, f"it has layers of type {', '.join(sorted(unknown_types))}")
    return sum(_MIXER_COUNTS[layer_type] for layer_type in layer_types)


def _count_parameters(config: Any) -> int:
    """Return 0 if transformers has no such causal model, which loading the weights then reports."""
    with suppress(ValueError), torch.device("meta"):
        return int(AutoModelForCausalLM.from_config(copy.deepcopy(config), trust_remote_code=False).num_parameters())
    return 0


def _load_weights(name: str, dtype: str, device: torch.device, adapter: str | None) -> Any:
    # For int8, the checkpoint's own dtype keeps the weights memory-mapped. Merging an adapter needs more precision.
    torch_dtype = torch.float32 if dtype == "int8" and adapter else _DTYPES.get(dtype, "auto")
    model = _load_pretrained(
        AutoModelForCausalLM, name, dtype=torch_dtype, device_map=device, attn_implementation=hook.IMPLEMENTATION
    )
    if adapter is not None:
        model = _merge_adapter(model, adapter)
    if dtype == "int8":
        quantize_model(model)
    return model


def _choose_prefill_budget(config: Any, dtype: str, device: torch.device) -> int:
    if device.type != "cpu":
        return 1024
    if config.hidden_size < 1024:
        return 512
    return 384 if dtype == "int8" else 256


def _merge_adapter(model: Any, adapter: str) -> Any:
    from peft import PeftModel

    try:
        with warnings.catch_warnings():
            # peft only warns, and would serve the base model under the adapter's name.
            warnings.filterwarnings("error", "Found missing adapter keys")
            return PeftModel.from_pretrained(model, adapter).merge_and_unload()
    except Exception as error:
        raise SetupError(f"The adapter {adapter!r} does not fit this model. ({_summarize_error(error)})") from error


@torch.inference_mode()
def _run_trial(model: Any, kernel_decoder: "KernelDecoder | None" = None) -> tuple[PagedCache, ForwardStep, Tensor]:
    cache, context = PagedCache(), SequenceContext(_TRIAL_GROUPS)
    chunks = [(context, len(_TRIAL_TOKEN_IDS) - 1)]
    step = ForwardStep(cache, chunks, [context], model.device, kernel_decoder=kernel_decoder)
    return cache, step, hook.run_forward(model, step, _TRIAL_TOKEN_IDS).float()


def _check_model(name: str, model: Any, softmax_layer_count: int) -> tuple[int, ForwardStep]:
    """Return the page size in bytes, and a finished step. Sequences share a pass, so only our hooks may mix tokens."""
    if softmax_layer_count < 1:
        raise _build_unsupported_error(name, "it has no softmax attention to rebalance")
    try:
        cache, step, _ = _run_trial(model)
    except (TypeError, RuntimeError, StopIteration) as error:
        raise _build_unsupported_error(name, f"a trial pass failed ({_summarize_error(error)})") from error
    if len(step.scorings) != softmax_layer_count:
        raise _build_unsupported_error(name, "some of its layers are neither attention nor a known recurrent layer")
    return cache.page_bytes, step


def _create_kernel_decoder(model: Any) -> "KernelDecoder | None":
    """Compile the Triton kernel and compare it with the torch path. Returns None if the torch path must serve."""
    try:
        from evenhand.attention.kernel_decoder import KernelDecoder

        decoder = KernelDecoder(model.device)
        expected, actual = _run_trial(model)[2], _run_trial(model, decoder)[2]
        if (relative_error := float((actual - expected).norm() / expected.norm())) < _MAX_KERNEL_ERROR:
            return decoder
        reason = f"its trial logits have a relative error of {relative_error:.2g}"
    except Exception as error:  # noqa: BLE001
        # Triton may be missing, or lack a C compiler or support for the GPU. These errors share no base class.
        reason = _summarize_error(error)
    logger.warning("Decoding uses torch, which is slower, in place of the Triton kernel: %s", reason)
    return None


def _get_context_length(config: Any, step: ForwardStep) -> int:
    limits = [config.max_position_embeddings]
    # LongRoPE changes every position's encoding once the longest sequence of a pass crosses this length.
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        limits.append(rope["original_max_position_embeddings"])
    # A window that is only in the model's masks never reaches the hook. It hides nothing in a shorter sequence.
    window = getattr(config, "sliding_window", None)
    is_sliding = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    if window and is_sliding and not any(scoring.window for scoring in step.scorings):
        limits.append(window)
    return int(min(limits))


def _get_free_bytes(device: torch.device) -> int:
    return int(torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available)


def _build_unsupported_error(name: str, reason: str) -> SetupError:
    return SetupError(f"The embedded engine cannot run {name!r}: {reason}. Serve it elsewhere and use --upstream.")


def _summarize_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
