"""Before a request is scheduled, validates its spans and adds them to its prefix cache keys."""

import hashlib
from functools import wraps
from typing import Any

from vllm.exceptions import VLLMValidationError
from vllm.v1.core import block_pool, kv_cache_utils
from vllm.v1.engine.input_processor import InputProcessor

from evenhand.attention.arguments import KEY, Rebalancing, decode_rebalancing


def install_admission_hooks() -> None:
    InputProcessor.process_inputs = _wrap_process_inputs(InputProcessor.process_inputs)
    extra_keys = _wrap_extra_keys(kv_cache_utils.generate_block_hash_extra_keys)
    kv_cache_utils.generate_block_hash_extra_keys = block_pool.generate_block_hash_extra_keys = extra_keys


def get_rebalancing(sampling_params: Any) -> Rebalancing | None:
    """Never raises, since an exception in the engine ends every request. Invalid spans were rejected earlier."""
    argument = _get_argument(sampling_params)
    try:
        return None if argument is None else decode_rebalancing(argument)
    except ValueError:
        return None


def _get_argument(sampling_params: Any) -> object:
    return sampling_params and (sampling_params.extra_args or {}).get(KEY)


def _wrap_process_inputs(process_inputs: Any) -> Any:
    @wraps(process_inputs)
    def validate_inputs(*args: Any, **kwargs: Any) -> Any:
        request = process_inputs(*args, **kwargs)
        if (argument := _get_argument(request.sampling_params)) is not None:
            try:
                decode_rebalancing(argument).check_prompt(request.prompt_token_ids or ())
            except ValueError as error:
                raise VLLMValidationError(f"Invalid vllm_xargs.{KEY}: {error}.", parameter="vllm_xargs") from None
        return request

    return validate_inputs


def _wrap_extra_keys(extra_keys: Any) -> Any:
    """From `start` on, the cached keys and values depend on the spans. The blocks before it are still shared."""

    @wraps(extra_keys)
    def generate_keys(request: Any, start_token_idx: int, end_token_idx: int, start_mm_idx: int) -> Any:
        keys, mm_index = extra_keys(request, start_token_idx, end_token_idx, start_mm_idx)
        rebalancing = get_rebalancing(request.sampling_params)
        if rebalancing is not None and end_token_idx > rebalancing.start:
            keys = (*(keys or ()), (KEY, hashlib.sha256(rebalancing.encode().encode()).hexdigest()))
        return keys, mm_index

    return generate_keys
