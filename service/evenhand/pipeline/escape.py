"""Escapes a rewritten chunk, so that it cannot be mistaken for the request's own markup."""

import re

from evenhand.extraction.spans import ChunkSpan

_TAG = r"<[/|]?[^\W\d][^<>\n]{0,200}>|</[^\W\d]\w*"
_CITATION = r"\[[^\[\]\n]{1,200}\]|【[^【】\n]{1,40}】"
_INLINE_MARKUP = re.compile(f"{_TAG}|{_CITATION}|[«»]")
_ENTITIES = str.maketrans({"<": "&lt;", ">": "&gt;"} | {mark: f"&#{ord(mark)};" for mark in "[]【】«»"})

_RULE_OR_FENCE = r"[-=_*]{3,}|```|~~~|[├└]──"
_ROLE_LABEL = r"(?:question|query|answer|context|sources|system|user|assistant|human|instructions?)[ ]*:"
_NUMBERED_LABEL = r"(?:source|document|doc|passage|reference|chunk|context|result)[ #]*\d+[ ]*:"
_FILE_LABEL = r"\S{1,200}\.(?:pdf|md|txt|docx?|html?)(?:#\S{1,40})?:"
# The lookahead rejects most lines, such as table rows, before the alternatives are tried.
_LINE_MARKUP = re.compile(
    rf"\n[ \t]*+(?!\|)(?=[-=_*`~├└]|[^:\n]*+:)({_RULE_OR_FENCE}|{_ROLE_LABEL}|{_NUMBERED_LABEL}|{_FILE_LABEL})",
    re.IGNORECASE,
)


def escape_rewrite(text: str, span: ChunkSpan) -> str | None:
    """Return `text` escaped to replace `span`, or None if it would end the chunk or start a new one.

    Parsing decodes entities, so a rewrite can contain a tag or a citation that the chunk did not.
    """
    if any(marker in text for marker in span.closing_markers):
        return None
    if (line_markup := _find_line_markup(text)) and not line_markup <= _find_line_markup(span.text):
        return None
    if any(map(text.__contains__, "<[【«»")):
        existing = set(_INLINE_MARKUP.findall(span.text))
        text = _INLINE_MARKUP.sub(
            lambda match: match[0] if match[0] in existing else match[0].translate(_ENTITIES), text
        )
    return span.escape(text)


def _find_line_markup(text: str) -> set[str]:
    return set(_LINE_MARKUP.findall("\n" + text))
