"""Paths to the strings of a request body, and copy-on-write edits of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

BodyPath = tuple[str | int, ...]
"""Keys from the body down to one string, such as ("messages", 2, "content", 0, "text")."""


class TextEdit(NamedTuple):
    path: BodyPath
    start: int
    end: int
    text: str


def get_message_index(path: BodyPath) -> int | None:
    return int(path[1]) if path[0] == "messages" else None


def get_part_index(path: BodyPath) -> int | None:
    return int(path[3]) if path[0] == "messages" and len(path) > 3 else None


def iter_texts(index: int, message: Mapping[str, Any]) -> Iterator[tuple[BodyPath, str]]:
    """Yield the path and text of a chat message's content, or of each of its text parts."""
    content = message.get("content")
    if isinstance(content, str):
        yield ("messages", index, "content"), content
    elif isinstance(content, list):
        for part_index, part in enumerate(content):
            if isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str):
                yield ("messages", index, "content", part_index, "text"), part["text"]


def get_value(body: Mapping[str, Any], path: BodyPath) -> Any:
    value: Any = body
    for key in path:
        value = value[key]
    return value


def apply_edits(body: Mapping[str, Any], edits: Iterable[TextEdit]) -> tuple[Mapping[str, Any], dict[TextEdit, int]]:
    """Apply non-overlapping edits. Return the new body, and the offset of each edit's text in its new string."""
    by_path: defaultdict[BodyPath, list[TextEdit]] = defaultdict(list)
    for edit in edits:
        by_path[edit.path].append(edit)
    starts: dict[TextEdit, int] = {}
    changed: dict[BodyPath, str] = {}
    for path, path_edits in by_path.items():
        old = get_value(body, path)
        segments: list[str] = []
        offset = shift = 0
        for edit in sorted(path_edits):
            starts[edit] = edit.start + shift
            segments += old[offset : edit.start], edit.text
            shift += len(edit.text) - (edit.end - edit.start)
            offset = edit.end
        if (new := "".join(segments) + old[offset:]) != old:
            changed[path] = new
    return (_replace_strings(body, changed) if changed else body), starts


def _replace_strings(body: Mapping[str, Any], changed: Mapping[BodyPath, str]) -> dict[str, Any]:
    request = dict(body)
    copied: set[BodyPath] = set()
    for path, text in changed.items():
        parent: Any = request
        for depth, key in enumerate(path[:-1], 1):
            if path[:depth] not in copied:
                copied.add(path[:depth])
                parent[key] = parent[key].copy()
            parent = parent[key]
        parent[path[-1]] = text
    return request
