"""Converts each protocol's request into the chat body that the engine validates."""

from collections.abc import Mapping
from typing import Any

from evenhand.backends.base import CHAT
from evenhand.engine.request import build_unsupported_error
from evenhand.errors import BadRequest
from evenhand.protocol.registry import get_protocol
from evenhand.protocol.serialization import JsonObject, get_object

# OpenAI's default of 16 truncates the answers of clients that send no limit. Without a chat template, a model may
# never emit an end token, so there must be a limit.
DEFAULT_COMPLETION_TOKEN_COUNT = 256


def convert_to_chat_body(path: str, body: Mapping[str, Any]) -> Mapping[str, Any]:
    """A parameter without a chat equivalent is kept, so that validation rejects it by name."""
    if path == CHAT:
        return body
    conversation = get_protocol(path).parse_conversation(body)
    view = {name: value for name, value in conversation.view.items() if value is not None}
    if path == "completions":
        if conversation.unchecked_reason:
            raise BadRequest("The embedded engine requires `prompt` to be one string.", param="prompt")
        return _convert_completions(view)
    if "n" in view:
        raise build_unsupported_error("n")
    if conversation.unchecked_reason:
        message = "The embedded engine has no stored responses, files or built-in tools. Send the conversation as text."
        raise BadRequest(message, code="unsupported_parameter")
    return _convert_responses(view) if path == "responses" else _convert_messages(view)


def _convert_completions(view: JsonObject) -> JsonObject:
    if (top_count := view.pop("logprobs", False)) is not False:
        view |= {"logprobs": True, "top_logprobs": top_count}
    return {"max_tokens": DEFAULT_COMPLETION_TOKEN_COUNT} | view


def _convert_responses(view: JsonObject) -> JsonObject:
    if view.pop("background", False):
        raise build_unsupported_error("background")
    converted = {
        "max_tokens": view.get("max_output_tokens"),
        "reasoning_effort": get_object(view, "reasoning").get("effort"),
        "logprobs": "message.output_text.logprobs" in str(view.get("include")) or bool(view.get("top_logprobs")),
    }
    # `store` is the API's default. The response says `store: false`.
    consumed = ("max_output_tokens", "reasoning", "include", "store", "truncation", "max_tool_calls")
    return _remove_keys(view, consumed) | converted


def _convert_messages(view: JsonObject) -> JsonObject:
    is_thinking = get_object(view, "thinking").get("type") not in (None, "disabled")
    converted = {
        "stop": view.get("stop_sequences"),
        "reasoning_effort": "medium" if is_thinking else None,
        "tool_choice": get_object(view, "tool_choice").get("type"),
        "continue_final_message": view["messages"][-1]["role"] == "assistant",
    }
    consumed = ("stop_sequences", "thinking", "output_config", "output_format", "cache_control")
    return _remove_keys(view, consumed) | converted


def _remove_keys(view: JsonObject, keys: tuple[str, ...]) -> JsonObject:
    return {name: value for name, value in view.items() if name not in keys}
