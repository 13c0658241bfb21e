"""Anthropic's Messages API."""

from collections.abc import Mapping
from typing import Any

from evenhand.errors import ApiError
from evenhand.protocol.answers import AnswerBuilders
from evenhand.protocol.base import ApiProtocol, validate_messages
from evenhand.protocol.conversation import Conversation, ConversationBuilder
from evenhand.protocol.serialization import JsonObject, encode_json, get_object, iter_objects
from evenhand.protocol.sse import encode_event
from evenhand.protocol.texts import BodyPath

_SERVER_RETRIEVAL_TOOLS = ("web_search", "web_fetch", "mcp")
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


class MessagesProtocol(ApiProtocol):
    path = "messages"

    def parse_conversation(self, body: Mapping[str, Any]) -> Conversation:
        builder = ConversationBuilder(body)
        if isinstance(body.get("system"), str | list):
            builder.start_message("system")
            _add_content(builder, body["system"], ("system",))
        for index, message in enumerate(validate_messages(body)):
            _add_message(builder, message, ("messages", index, "content"))
        tools = [tool for _, tool in iter_objects(body.get("tools"))]
        if any(str(tool.get("type")).startswith(_SERVER_RETRIEVAL_TOOLS) for tool in tools):
            builder.unchecked_reason = "hidden_evidence"
        return builder.build_conversation(
            "system",
            tools=[{"type": "function", "function": tool} for tool in tools] or None,
            response_format=get_object(body, "output_config").get("format") or body.get("output_format"),
        )

    def read_payload(self, payload: JsonObject, builders: AnswerBuilders) -> None:
        delta = get_object(payload, "delta")
        blocks = [block for _, block in iter_objects(payload.get("content"))]
        for block in (*blocks, get_object(payload, "content_block"), delta):
            if block.get("type") in ("text", "text_delta"):
                builders[0].add_text(block.get("text"))
            elif block.get("type") == "tool_use":
                builders[0].has_tool_call = True
        if stop_reason := payload.get("stop_reason") or delta.get("stop_reason"):
            builders[0].finish_reason = stop_reason

    def is_closing_payload(self, payload: JsonObject) -> bool:
        return payload.get("type") == "content_block_stop"

    def append_text(self, payloads: list[JsonObject], choice_index: int, text: str) -> None:
        blocks = [block for _, block in iter_objects(payloads[-1].get("content")) if isinstance(block.get("text"), str)]
        if blocks:
            blocks[-1]["text"] += text
        elif len(payloads) > 1:
            delta = {"type": "text_delta", "text": text}
            payloads.insert(-2, {"type": "content_block_delta", "index": payloads[-2].get("index"), "delta": delta})

    def format_error(self, error: ApiError) -> JsonObject:
        default_type = "invalid_request_error" if error.status < 500 else "api_error"
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(error.status, default_type), "message": str(error)}}

    def encode_error_event(self, error: ApiError) -> bytes:
        return encode_event(self.format_error(error), "error")


def _add_message(builder: ConversationBuilder, message: JsonObject, path: BodyPath) -> None:
    """Add a tool message for each tool result, and then one message for the other blocks."""
    content = message.get("content")
    if isinstance(content, str):
        builder.start_message(message["role"])
        builder.set_text(content, path)
        return
    results = [(index, block) for index, block in iter_objects(content) if block.get("type") == "tool_result"]
    for index, block in results:
        builder.start_message("tool", tool_call_id=block.get("tool_use_id"))
        _add_content(builder, block.get("content"), (*path, index, "content"))
    if not isinstance(content, list) or not results or len(results) < len(content):
        builder.start_message(message["role"])
        _add_content(builder, content, path)


def _add_content(builder: ConversationBuilder, content: object, path: BodyPath) -> None:
    if isinstance(content, str):
        builder.set_text(content, path)
        return
    for index, block in iter_objects(content):
        match block.get("type"):
            case "text":
                builder.add_text_part(block.get("text"), (*path, index, "text"))
            case "document" | "search_result":
                _add_document(builder, block, (*path, index))
            case "tool_use" if builder.last_role == "assistant":
                builder.add_tool_call(block.get("id"), block.get("name"), encode_json(block.get("input", {})).decode())
            case "image":
                builder.add_media_part("image")
        if "cache_control" in block:
            builder.add_cache_breakpoint(block["cache_control"])


def _add_document(builder: ConversationBuilder, block: JsonObject, path: BodyPath) -> None:
    source = get_object(block, "source")
    url = None if source else block.get("source")
    container, path = (source, (*path, "source")) if source else (block, path)
    if source.get("type") == "text":
        texts = [(source.get("data"), (*path, "data"))]
    elif isinstance(container.get("content"), str):
        texts = [(container["content"], (*path, "content"))]
    else:
        parts = iter_objects(container.get("content"))
        texts = [(part.get("text"), (*path, "content", index, "text")) for index, part in parts]
    if not texts:
        # A PDF, a URL or an uploaded file.
        builder.add_media_part("document")
        builder.unchecked_reason = "hidden_evidence"
    # Citations are offsets into the client's own text.
    is_immutable = bool(get_object(block, "citations").get("enabled"))
    for text, text_path in texts:
        builder.add_document_part(text, text_path, title=block.get("title"), source=url, is_immutable=is_immutable)
