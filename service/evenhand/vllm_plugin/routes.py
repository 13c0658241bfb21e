"""The plugin's routes on vLLM's API server."""

import hashlib
from collections import Counter
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from vllm.entrypoints.anthropic.api_router import create_messages
from vllm.entrypoints.anthropic.protocol import AnthropicMessagesRequest
from vllm.entrypoints.openai.chat_completion.api_router import create_chat_completion
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.api_router import create_completion
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.openai.responses.api_router import create_responses
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.entrypoints.serve.utils.api_utils import validate_json_request
from vllm.entrypoints.serve.utils.fingerprint import build_system_fingerprint
from vllm.exceptions import VLLMValidationError

from evenhand.attention.arguments import KEY, RENDER_PATH, STATUS_PATH, VERSION, hash_token_ids
from evenhand.vllm_plugin.offsets import compute_mistral_offsets


class Routes:
    name = KEY
    required_tasks = ("generate",)

    def attach_router(self, app: FastAPI) -> None:
        app.add_api_route(f"/v1/{STATUS_PATH}", get_status)
        dependencies = [Depends(_require_supported_model), Depends(validate_json_request)]
        for path, handler in {
            RENDER_PATH: render_chat,
            f"{RENDER_PATH}/completions": render_completion,
            f"{RENDER_PATH}/responses": render_response,
            f"{RENDER_PATH}/messages": render_messages,
            # vLLM's own handlers. A server without the plugin answers 404 here, where it would ignore the spans.
            f"{KEY}/chat/completions": create_chat_completion,
            f"{KEY}/completions": create_completion,
            f"{KEY}/responses": create_responses,
            f"{KEY}/messages": create_messages,
        }.items():
            app.add_api_route(f"/v1/{path}", handler, methods=["POST"], dependencies=dependencies)

    async def init_state(self, engine_client: Any, state: Any, args: Any) -> None:
        # This also stops a server whose workers, perhaps on other machines, lack the plugin.
        workers = await engine_client.collective_rpc("evenhand_status")
        config = engine_client.vllm_config
        status = {
            "version": VERSION,
            "evenhand": version("evenhand"),
            "vllm": version("vllm"),
            "model": state.openai_serving_models.model_name(),
            "layers": dict(Counter(name for worker in workers for name in worker["layers"])),
            "unsupported": sorted({reason for worker in workers for reason in worker["unsupported"]}),
        }
        # Equal for replicas and restarts that behave the same, so the proxy need not check each of them.
        fingerprint = hashlib.sha256(f"{status}{build_system_fingerprint(config)}".encode()).hexdigest()[:16]
        state.evenhand_status = {**status, "fingerprint": fingerprint}


class _ResponsesRequestWithOffsets(ResponsesRequest):  # type: ignore[misc]
    def build_tok_params(self, model_config: Any) -> Any:
        return replace(super().build_tok_params(model_config), return_token_offsets=True)


async def _require_supported_model(raw_request: Request) -> None:
    """Answer like a server without the plugin, so that spans are never silently ignored."""
    if raw_request.app.state.evenhand_status["unsupported"]:
        raise HTTPException(404, f"This model is served without rebalancing. See /v1/{STATUS_PATH}.")


async def get_status(raw_request: Request) -> JSONResponse:
    return JSONResponse(raw_request.app.state.evenhand_status)


async def render_chat(request: ChatCompletionRequest, raw_request: Request) -> JSONResponse:
    return await _render_chat(raw_request.app.state.openai_serving_chat, request, raw_request)


async def render_messages(request: AnthropicMessagesRequest, raw_request: Request) -> JSONResponse:
    serving = raw_request.app.state.anthropic_serving_messages
    chat_request = serving.to_chat_completion_request(
        request,
        merge_inline_system=serving._merge_inline_system,
        disabled_thinking_effort=await serving.disabled_thinking_effort_resolver.resolve_for(request),
    )
    return await _render_chat(serving, chat_request, raw_request)


async def render_completion(request: CompletionRequest, raw_request: Request) -> JSONResponse:
    request.return_token_offsets = True
    prompts = await raw_request.app.state.openai_serving_completion.render_completion_request(request)
    return _describe_prompt(prompts, raw_request)


async def render_response(request: _ResponsesRequestWithOffsets, raw_request: Request) -> JSONResponse:
    serving = raw_request.app.state.openai_serving_responses
    result = await serving._render_resolved_response_inputs(
        request, serving.response_store.get(request.previous_response_id)
    )
    return _describe_prompt(result if isinstance(result, ErrorResponse) else [result.engine_input], raw_request)


async def _render_chat(serving: Any, request: ChatCompletionRequest, raw_request: Request) -> JSONResponse:
    request.return_token_offsets = True
    result = await serving.render_chat_request(request)
    return _describe_prompt(result if isinstance(result, ErrorResponse) else result[1], raw_request)


def _describe_prompt(prompts: Any, raw_request: Request) -> JSONResponse:
    """Return the text of the one rendered prompt, its tokens' ids and character offsets, and the ids' hash."""
    if isinstance(prompts, ErrorResponse):
        return JSONResponse(prompts.model_dump(), prompts.error.code)
    if len(prompts) != 1 or prompts[0]["type"] != "token":
        raise VLLMValidationError("Only a request with one prompt, without media, has token offsets.")
    state = raw_request.app.state
    renderer, token_ids = state.openai_serving_chat.renderer, prompts[0]["prompt_token_ids"]
    text, offsets = prompts[0].get("prompt"), prompts[0].get("prompt_token_offsets")
    if renderer.is_mistral_tokenizer:
        text, offsets = compute_mistral_offsets(renderer.tokenizer, token_ids)
    elif text is None or offsets is None:
        text, offsets = _recover_offsets(renderer.tokenizer, token_ids)
    fingerprint = state.evenhand_status["fingerprint"]
    tokens = {"token_ids": list(token_ids), "offsets": offsets, "prompt": hash_token_ids(token_ids)}
    return JSONResponse({"text": text, **tokens, "fingerprint": fingerprint})


def _recover_offsets(tokenizer: Any, token_ids: list[int]) -> tuple[str, list[tuple[int, int]]]:
    """Decode and encode again, for a renderer that produces only token ids, such as Harmony."""
    text = tokenizer.decode(token_ids, skip_special_tokens=False)
    encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    if encoding["input_ids"] != list(token_ids) or "offset_mapping" not in encoding:
        raise VLLMValidationError("This tokenizer gives no offsets for the prompt's tokens.")
    return text, encoding["offset_mapping"]
