"""Providers that do not speak the OpenAI protocol, through litellm."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Mapping
from importlib import import_module
from typing import Any

from evenhand.backends.base import CHAT, STREAM_HEADERS, Backend, Call, Reply, ServerHealth
from evenhand.backends.compatibility import UNKNOWN_PARAMETER
from evenhand.backends.single_model import build_models_reply, is_models_call
from evenhand.errors import BadRequest, NotFound, SetupError, UpstreamError, UpstreamTimeout, require_extras
from evenhand.protocol.registry import PROTOCOLS
from evenhand.protocol.serialization import JsonObject, encode_json
from evenhand.protocol.sse import DONE_EVENT, encode_event

_SAMPLING_FIELDS = "stream stream_options temperature top_p n stop seed max_tokens presence_penalty frequency_penalty"
_ACCOUNT_FIELDS = (
    "user store service_tier safety_identifier prompt_cache_key prompt_cache_retention prompt_cache_options"
)
# litellm obeys arguments such as api_base, mock_response and metadata, so only these fields of a client's reach it.
_CLIENT_FIELDS = {
    CHAT: f"{_SAMPLING_FIELDS} {_ACCOUNT_FIELDS} messages documents max_completion_tokens logit_bias logprobs "
    "top_logprobs response_format tools tool_choice parallel_tool_calls functions function_call reasoning_effort "
    "thinking verbosity modalities audio prediction web_search_options",
    "completions": f"{_SAMPLING_FIELDS} prompt suffix echo best_of logit_bias logprobs user",
    "responses": f"{_ACCOUNT_FIELDS} input instructions stream stream_options temperature top_p top_logprobs include "
    "max_output_tokens max_tool_calls tools tool_choice parallel_tool_calls text reasoning truncation prompt "
    "previous_response_id conversation background",
    "messages": "messages system stream temperature top_p top_k max_tokens stop_sequences tools tool_choice thinking "
    "output_config output_format cache_control service_tier context_management",
    "embeddings": "input dimensions encoding_format user",
}
_SELF_HOSTED_FIELDS = (
    "top_k min_p repetition_penalty chat_template_kwargs cache_salt continue_final_message add_generation_prompt"
)
_FUNCTION_NAMES = {
    CHAT: "acompletion",
    "completions": "atext_completion",
    "responses": "aresponses",
    "messages": "anthropic_messages",
    "embeddings": "aembedding",
}
# Otherwise the import downloads price lists and reads a .env file.
OFFLINE_IMPORT = {"LITELLM_MODE": "PRODUCTION"} | {
    f"LITELLM_LOCAL_{name}": "True"
    for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
}


class LiteLLMBackend(Backend):
    kind = "litellm"

    def __init__(
        self, model: str, *, api_key: str | None = None, timeout: float = 600.0, params: Mapping[str, Any] | None = None
    ) -> None:
        self._model = model
        self._params = {"api_key": api_key, "timeout": timeout, "max_retries": 0, **(params or {}), "model": model}
        self._litellm: Any = None
        self._provider = ""
        self._failure: str | None = None

    @property
    def _is_self_hosted(self) -> bool:
        has_own_address = "api_base" in self._params or "base_url" in self._params
        return self._provider in ("hosted_vllm", "llamafile") or (self._provider == "openai" and has_own_address)

    async def start(self) -> None:
        self._litellm = await asyncio.to_thread(import_litellm)
        try:
            self._provider = self._litellm.get_llm_provider(self._model, self._params.get("custom_llm_provider"))[1]
        except self._litellm.BadRequestError:
            raise SetupError(f"litellm knows no provider for {self._model}. Write it as PROVIDER/MODEL.") from None
        if self._is_self_hosted:
            # For a model that it does not know, litellm waits for a complete response and simulates the stream.
            model_info = {"litellm_provider": self._provider, "supports_native_streaming": True}
            self._litellm.register_model({self._model: model_info})

    def get_health(self) -> tuple[ServerHealth, ...]:
        return (ServerHealth(self._model, self._failure, "litellm providers cannot rebalance."),)

    async def send(self, call: Call) -> Reply:
        if is_models_call(call):
            return build_models_reply(call, self._model, "litellm")
        if call.body is None or call.path not in _CLIENT_FIELDS:
            paths = ", ".join(f"/v1/{path}" for path in _CLIENT_FIELDS)
            raise NotFound(f"A litellm model serves only {paths} and /v1/models.", code="unknown_url")
        fields = self._select_fields(call.path, call.body)
        try:
            response = await getattr(self._litellm, _FUNCTION_NAMES[call.path])(**fields | self._params)
        except Exception as error:  # noqa: BLE001
            return self._convert_error(error, call.path)
        self._failure = None
        if not fields.get("stream"):
            return Reply.of(_dump_model(response))
        return Reply(200, STREAM_HEADERS, _iter_events(response, call.path), lambda: _close_stream(response))

    def _get_field_names(self, path: str) -> list[str]:
        has_extensions = self._is_self_hosted and path in (CHAT, "completions")
        return _CLIENT_FIELDS[path].split() + (_SELF_HOSTED_FIELDS.split() if has_extensions else [])

    def _select_fields(self, path: str, body: Mapping[str, Any]) -> JsonObject:
        fields = {name: body[name] for name in self._get_field_names(path) if name in body}
        for name in ("background", "previous_response_id", "continue_final_message"):
            if body.get(name) and not self._supports_parameter(name):
                message = f"This litellm model does not support `{name}`."
                raise BadRequest(message, param=name, code="unsupported_parameter")
        if "documents" in fields and not (self._is_self_hosted or self._provider.startswith("cohere")):
            fields["messages"] = _inline_documents(fields["messages"], fields.pop("documents"))
        return fields

    def _supports_parameter(self, name: str) -> bool:
        """For other providers litellm would accept these and lose the response, the history or the prefix."""
        if name == "continue_final_message":
            return self._is_self_hosted or bool(self._litellm.utils.supports_assistant_prefill(self._model))
        stores_conversation = import_module("litellm.responses.main").provider_stores_the_conversation
        return name == "previous_response_id" and stores_conversation(self._model, self._provider, self._params)

    def _convert_error(self, error: Exception, path: str) -> Reply:
        """Keep the provider's status and the parameters that it names. Its message can quote the request or the key."""
        status = getattr(error, "status_code", None)
        message = f"The provider rejected or failed the request ({type(error).__name__})."
        if isinstance(error, self._litellm.Timeout):
            self._failure = f"The provider did not answer within `timeout` ({self._params['timeout']} s)."
            raise UpstreamTimeout(self._failure, code="upstream_timeout") from None
        if not isinstance(status, int) or not 400 <= status < 600 or status == 500:
            self._failure = message
            raise UpstreamError(message) from None
        if status in (400, 422):
            message += _describe_parameters(str(error), self._get_field_names(path))
        is_overflow = isinstance(error, self._litellm.ContextWindowExceededError)
        converted = UpstreamError(message, code="context_length_exceeded" if is_overflow else None)
        body = PROTOCOLS[path].format_error(converted) if path in PROTOCOLS else converted.to_dict()
        retry_after = (getattr(error, "litellm_response_headers", None) or {}).get("retry-after")
        return Reply.of(body, status, [(b"retry-after", retry_after.encode())] if retry_after else [])


def import_litellm() -> Any:
    for name, value in OFFLINE_IMPORT.items():
        os.environ.setdefault(name, value)
    with require_extras("A litellm model", "litellm"):
        litellm: Any = import_module("litellm")
    litellm.suppress_debug_info = True
    # Its error logs quote requests.
    for name in ("LiteLLM", "LiteLLM Proxy", "LiteLLM Router"):
        logging.getLogger(name).disabled = True
    return litellm


def _describe_parameters(error_text: str, field_names: list[str]) -> str:
    names = dict.fromkeys(word for word in re.findall(r"\w+", error_text) if word in field_names)
    cause = "Unsupported" if UNKNOWN_PARAMETER.search(error_text) else "Invalid"
    return f" {cause}: {', '.join(names)}." if names else ""


def _inline_documents(messages: list[JsonObject], documents: object) -> list[JsonObject]:
    """Insert `documents` before the last user message, for a provider that has no such parameter."""
    if not documents:
        return messages
    index = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=len(messages))
    content = encode_json({"documents": documents}).decode()
    return [*messages[:index], {"role": "user", "content": content}, *messages[index:]]


def _dump_model(value: Any, *, exclude_none: bool = False) -> JsonObject:
    if isinstance(value, Mapping):
        return {key: item for key, item in value.items() if not key.startswith("_")}
    return dict(value.model_dump(mode="json", by_alias=True, exclude_none=exclude_none, warnings=False))


def _find_chat_stream(stream: Any) -> Any:
    """Return the chat stream that litellm translates from, or None if it relays the provider's own events."""
    while stream is not None and not hasattr(stream, "received_finish_reason"):
        stream = getattr(stream, "litellm_custom_stream_wrapper", None) or getattr(stream, "completion_stream", None)
    return stream


async def _iter_events(stream: Any, path: str) -> AsyncIterator[bytes]:
    chat_stream = _find_chat_stream(stream)
    try:
        async for chunk in stream:
            if isinstance(chunk, bytes):
                yield chunk
                continue
            payload = _dump_model(chunk, exclude_none=True)
            # litellm adds a finish reason to a stream that ends without one.
            has_ended = not chat_stream or chat_stream.received_finish_reason or chat_stream.intermittent_finish_reason
            if not has_ended and chat_stream.sent_last_chunk:
                raise EOFError
            yield encode_event(payload, payload.get("type", ""))
    except Exception:  # noqa: BLE001
        raise UpstreamError("The provider's stream was interrupted.", code="upstream_failed") from None
    if path.endswith("completions"):
        yield DONE_EVENT


async def _close_stream(stream: Any) -> None:
    # A stream that litellm simulates from a complete response has nothing to close.
    if hasattr(stream, "aclose"):
        await stream.aclose()
