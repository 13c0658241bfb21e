"""Cheap views of a request: whether it can hold evidence, its size, and the parts that a worker process needs."""

import string
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from evenhand.extraction.layout import is_plain_prose

_MESSAGE_KEYS = ("role", "name", "content", "tool_call_id", "tool_calls", "function_call")
# Costs, in characters of prose that take as long to plan. An item is a line, a message, a part or a document.
_ITEM_SIZE = 50
_PUNCTUATION_SIZE = 8
_MAX_SCANNED_LENGTH = 100_000
_PROSE_BYTES = bytes(byte for byte in range(256) if chr(byte) not in string.punctuation + "\t")


def is_plain_chat(body: Mapping[str, Any]) -> bool:
    """Whether the request cannot hold evidence: its earlier turns are plain prose, and the rest one line each."""
    messages = body["messages"]
    if "documents" in body or messages[-1].get("role") != "user":
        return False
    # Consecutive user messages could each be a passage.
    if len(messages) > 1 and messages[-2].get("role") == "user":
        return False
    has_system = messages[0].get("role") == "system"
    if not _is_plain_line(messages[-1].get("content")) or (
        has_system and not _is_plain_line(messages[0].get("content"))
    ):
        return False
    multiline_texts = []
    for message in messages[has_system:-1]:
        role, content = message.get("role"), message.get("content")
        if role != "assistant" and not (role == "user" and _is_plain_line(content)):
            if role != "user" or type(content) is not str:
                return False
            multiline_texts.append(content)
    return sum(map(len, multiline_texts)) < _MAX_SCANNED_LENGTH and is_plain_prose("\n".join(multiline_texts))


def exceeds_size(body: Mapping[str, Any], max_size: int) -> bool:
    """Whether the work of planning `body` exceeds that of `max_size` characters of prose."""
    texts = list(islice(_iter_item_texts(body), max_size // _ITEM_SIZE + 1))
    size = _ITEM_SIZE * len(texts) + sum(map(len, texts))
    if size > max_size:
        return True
    content = "".join(texts).encode(errors="replace")
    size += _ITEM_SIZE * content.count(b"\n") + _PUNCTUATION_SIZE * len(content.translate(None, _PROSE_BYTES))
    return size > max_size


def project_body(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return `body` without its images, schemas and other fields. Paths to texts stay valid."""
    projection = {"messages": [_project_message(message) for message in body["messages"]]}
    for key in ("tools", "functions"):
        if isinstance(body.get(key), list):
            projection[key] = [_project_tool(tool) for tool in body[key] if isinstance(tool, dict)]
    if "documents" in body:
        projection["documents"] = body["documents"]
    return projection


def _is_plain_line(content: object) -> bool:
    return type(content) is str and "\n" not in content and "<" not in content and "[" not in content


def _iter_item_texts(body: Mapping[str, Any]) -> Iterator[str]:
    """Yield a text, which may be empty, for each item that extraction visits."""
    yield from _iter_strings(body.get("documents"), depth=3)
    yield from _iter_strings(body.get("tools") or body.get("functions"), depth=1)
    for message in body["messages"]:
        content = message.get("content")
        if isinstance(content, list):
            yield from map(_get_part_text, content)
        else:
            yield content if isinstance(content, str) else ""
        if "tool_calls" in message:
            yield from _iter_strings(message["tool_calls"], depth=1)


def _iter_strings(value: object, depth: int) -> Iterator[str]:
    yield value if isinstance(value, str) else ""
    if depth and isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(child, depth - 1)


def _get_part_text(part: object) -> str:
    text = part.get("text") if isinstance(part, dict) and part.get("type") == "text" else None
    return text if isinstance(text, str) else ""


def _project_message(message: Mapping[str, Any]) -> dict[str, Any]:
    projection = {key: message[key] for key in _MESSAGE_KEYS if key in message}
    if isinstance(message.get("content"), list):
        projection["content"] = [_project_part(part) for part in message["content"]]
    return projection


def _project_part(part: object) -> dict[str, Any]:
    if not isinstance(part, dict):
        return {}
    return part if part.get("type") == "text" else dict.fromkeys(part.keys() & {"cache_control"})


def _project_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = tool.get("function")
    if isinstance(function, dict):
        return {"function": {key: function.get(key) for key in ("name", "description")}}
    return {key: tool.get(key) for key in ("name", "description")}
