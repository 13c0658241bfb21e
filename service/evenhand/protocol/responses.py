"""OpenAI's Responses API."""

from collections.abc import Mapping
from typing import Any

from evenhand.errors import ApiError
from evenhand.protocol.answers import AnswerBuilders
from evenhand.protocol.base import ApiProtocol
from evenhand.protocol.conversation import Conversation, ConversationBuilder
from evenhand.protocol.serialization import JsonObject, get_object, iter_objects
from evenhand.protocol.sse import encode_event
from evenhand.protocol.texts import BodyPath

_STORED_CONTEXT_KEYS = ("previous_response_id", "conversation", "prompt")
_SERVER_RETRIEVAL_TOOLS = ("file_search", "web_search", "mcp")
# The items that the client executes. After the server's own tool calls, the model continues to an answer.
_CLIENT_CALL_TYPES = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "mcp_approval_request",
)
_CLOSING_EVENT_TYPES = ("response.output_text.done", "response.content_part.done", "response.output_item.done")
_PENDING_STATUSES = ("queued", "in_progress")


class ResponsesProtocol(ApiProtocol):
    path = "responses"

    def parse_conversation(self, body: Mapping[str, Any]) -> Conversation:
        builder = ConversationBuilder(body)
        for key, role in (("instructions", "system"), ("input", "user")):
            if isinstance(body.get(key), str):
                builder.start_message(role)
                builder.set_text(body[key], (key,))
        for index, item in iter_objects(body.get("input")):
            _add_item(builder, item, ("input", index))
        if builder.last_role is None:
            builder.start_message("user")
        tools = [tool for _, tool in iter_objects(body.get("tools"))]
        has_server_retrieval = any(str(tool.get("type")).startswith(_SERVER_RETRIEVAL_TOOLS) for tool in tools)
        if has_server_retrieval or any(body.get(key) for key in _STORED_CONTEXT_KEYS):
            builder.unchecked_reason = "hidden_evidence"
        return builder.build_conversation(
            "instructions",
            "input",
            "text",
            tools=[{"type": "function", "function": tool} for tool in tools] or None,
            response_format=get_object(body, "text").get("format"),
        )

    def read_payload(self, payload: JsonObject, builders: AnswerBuilders) -> None:
        if payload.get("type") in ("response.output_text.delta", "response.refusal.delta"):
            builders[0].add_text(payload.get("delta"))
        if get_object(payload, "item").get("type") in _CLIENT_CALL_TYPES:
            builders[0].has_tool_call = True
        response = get_object(payload, "response") or payload
        if not isinstance(response.get("output"), list) or response.get("status") in _PENDING_STATUSES:
            return
        builder, items = builders[0], [item for _, item in iter_objects(response["output"])]
        builder.finish_reason = response.get("status") or "completed"
        builder.has_tool_call |= any(item.get("type") in _CLIENT_CALL_TYPES for item in items)
        if not builder.texts:
            for part in _find_message_parts(items):
                builder.add_text(part.get("text") or part.get("refusal"))

    def is_closing_payload(self, payload: JsonObject) -> bool:
        return payload.get("type") in _CLOSING_EVENT_TYPES

    def append_text(self, payloads: list[JsonObject], choice_index: int, text: str) -> None:
        # A stream repeats the complete text in each closing event, and in the final response.
        text_events = [payload for payload in payloads if payload.get("type") == "response.output_text.done"]
        response = get_object(payloads[-1], "response") or payloads[-1]
        for candidates in (
            text_events,
            [get_object(payload, "part") for payload in payloads],
            _find_message_parts([get_object(payload, "item") for payload in payloads]),
            _find_message_parts([item for _, item in iter_objects(response["output"])]),
        ):
            for part in [part for part in candidates if isinstance(part.get("text"), str)][-1:]:
                part["text"] += text
        if text_events:
            _insert_delta(payloads, text_events[-1], text)

    def encode_error_event(self, error: ApiError) -> bytes:
        # The API puts the fields at the top level. The openai SDK raises only for an `error` key.
        fields = {"type": "error", "code": error.code, "message": str(error), "param": error.param}
        return encode_event(fields | self.format_error(error), "error")


def _add_item(builder: ConversationBuilder, item: JsonObject, path: BodyPath) -> None:
    item_type = item.get("type")
    if isinstance(item.get("role"), str):
        builder.start_message(item["role"])
        _add_content(builder, item.get("content"), (*path, "content"))
    elif item_type in ("function_call", "custom_tool_call"):
        builder.add_tool_call(item.get("call_id"), item.get("name"), item.get("arguments") or item.get("input"))
    elif item_type in ("function_call_output", "custom_tool_call_output"):
        builder.start_message("tool", tool_call_id=item.get("call_id"))
        _add_content(builder, item.get("output"), (*path, "output"))
    elif item_type == "file_search_call":
        builder.add_tool_call(item.get("id"), "file_search", "{}")
        builder.start_message("tool", tool_call_id=item.get("id"))
        for index, result in iter_objects(item.get("results")):
            text_path = (*path, "results", index, "text")
            builder.add_document_part(result.get("text"), text_path, title=result.get("filename"), is_immutable=True)
    elif item_type in ("item_reference", "compaction", None):
        builder.unchecked_reason = "hidden_evidence"


def _add_content(builder: ConversationBuilder, content: object, path: BodyPath) -> None:
    if isinstance(content, str):
        builder.set_text(content, path)
        return
    for index, part in iter_objects(content):
        if part.get("type") in ("input_text", "output_text", "text"):
            builder.add_text_part(part.get("text"), (*path, index, "text"))
        else:
            builder.add_media_part(part.get("type"))
        if part.get("type") == "input_file":
            builder.unchecked_reason = "hidden_evidence"


def _find_message_parts(items: list[JsonObject]) -> list[JsonObject]:
    return [part for item in items if item.get("type") == "message" for _, part in iter_objects(item.get("content"))]


def _insert_delta(payloads: list[JsonObject], text_event: JsonObject, text: str) -> None:
    index = payloads.index(text_event)
    delta = {key: value for key, value in text_event.items() if key != "text"}
    for payload in payloads[index:]:
        if isinstance(payload.get("sequence_number"), int):
            payload["sequence_number"] += 1
    payloads.insert(index, delta | {"type": "response.output_text.delta", "delta": text, "logprobs": []})
