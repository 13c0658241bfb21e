"""A request's messages as text parts. A prompt that flattens a whole chat is split into its messages again."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from evenhand.extraction import cues, turns
from evenhand.extraction.spans import TextPart, collect_bounded, trim_span
from evenhand.protocol.conversation import DOCUMENT_KEY
from evenhand.protocol.texts import get_part_index, iter_texts

_ROLE_LINE = re.compile(r"(?:\A\s*|\n)(system|user|human|assistant):", re.IGNORECASE)
_ROLE_TOKEN = re.compile(
    r"<(?:\|\w+\|>|\w+_of_turn>|\|)(system|user|assistant|model)(?:\|>|<\|\w+\|>|\r?\n)|\[(/?INST)\]"
)
_END_TOKENS = re.compile(r"(?:<\|\w+\|>|<\w+_of_turn>|</?s>|\s)+\Z")
_ROLES = {"human": "user", "inst": "user", "model": "assistant", "/inst": "assistant"}
_TEXT_CALL = re.compile(r"(?:\}|</\w+>|: \w+[\[(:][^\n]*+|^\w+: \w+\r?\n\w+ \w+: [^\n]*+)(?:\s*```|\s+[A-Z]+)?\Z", re.M)
"""The end of a JSON object, of a tag, of `Action: search[...]`, or of a tool's name above its input."""
_MAX_CALL_LENGTH = 300
_MAX_TOKEN_LENGTH = 100


class TextMessage(NamedTuple):
    role: str
    parts: Sequence[TextPart]
    fields: Mapping[str, Any]
    """The message of the request. Empty for one of a flattened chat."""


def parse_messages(messages: Sequence[Mapping[str, Any]], *, splits_flattened_chat: bool) -> list[TextMessage]:
    parsed = [
        TextMessage(str(message.get("role")), _parse_parts(index, message), message)
        for index, message in enumerate(messages)
    ]
    if splits_flattened_chat and len(parsed) == 1 and len(parsed[0].parts) == 1:
        return _split_flattened_chat(parsed[0].parts[0]) or parsed
    return parsed


def find_originating_index(messages: Sequence[TextMessage], index: int) -> int:
    """Skip back from `index` over the user messages that could hold the result of a tool call written as text."""
    while index > 1 and (messages[index - 2].role, messages[index - 1].role) == ("user", "assistant"):
        call, result = ("\n".join(part.text for part in message.parts) for message in messages[index - 1 : index + 1])
        is_asked = any(cues.has_question_mark(line) for line in (result[:200].partition("\n")[0], result.rstrip()[-1:]))
        if is_asked or not _TEXT_CALL.search(call[-_MAX_CALL_LENGTH:].rstrip()) or turns.has_question_label(result):
            break
        index -= 2
    return index


def _parse_parts(index: int, message: Mapping[str, Any]) -> list[TextPart]:
    parts = []
    for path, text in iter_texts(index, message):
        part_index = get_part_index(path)
        document = None if part_index is None else message["content"][part_index].get(DOCUMENT_KEY)
        parts.append(TextPart(path, text, document=document if isinstance(document, dict) else None))
    return parts


def _split_flattened_chat(part: TextPart) -> list[TextMessage]:
    """Split at `user:` lines or a chat template's tokens, if the roles alternate and the assistant's comes last."""
    text = part.text
    pattern = _ROLE_LINE if _ROLE_LINE.match(text) else _ROLE_TOKEN
    if not pattern.search(text, 0, _MAX_TOKEN_LENGTH):
        return []
    markers = collect_bounded(pattern.finditer(text))
    roles = [_ROLES.get(name := marker[marker.lastindex or 0].lower(), name) for marker in markers]
    turn_roles = roles[roles.count("system") :]
    if not turn_roles or turn_roles != ["user", "assistant"] * (len(turn_roles) // 2):
        return []
    messages = []
    for role, marker, end in zip(roles, markers, [*(marker.start() for marker in markers[1:]), len(text)], strict=True):
        end_tokens = _END_TOKENS.search(text, max(marker.end(), end - _MAX_TOKEN_LENGTH), end)
        start, stop = trim_span(text, marker.end(), end_tokens.start() if end_tokens else end)
        messages.append(TextMessage(role, [TextPart(part.path, text[start:stop], start)], {}))
    return messages[:-1]
