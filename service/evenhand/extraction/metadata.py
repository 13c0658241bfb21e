"""Separates a chunk's body from the lines of metadata above and below it."""

import re
from itertools import starmap

from evenhand.extraction import layout
from evenhand.extraction.annotations import (
    BODY_KEYS,
    FILE_SUFFIX,
    SOURCE_NAME,
    Fields,
    find_fields,
    get_role,
    infer_role,
    normalize_key,
    set_metadata,
)
from evenhand.extraction.spans import ChunkSpan, trim_span

FIELD_LINE = re.compile(
    r"[ \t]*+(?:[├└]── |(?:[-*>—] ){1,2})?"
    r"(?:(?:\*\*)?([^\W\d][\w -]{0,40}+)(?:\*\*)?(?::(?:\*\*)?(?: +|(?=[^\W\d]|\r?$))|：)"
    rf"|(?=\S{{1,500}}+\r?$)(?=(?:{SOURCE_NAME.pattern})\r?$))([^\n]*)",
    re.MULTILINE,
)
"""`key: value`, or a source name without a key."""

_FILE_KEYS = frozenset({"filepath", "filename", "pagelabel", "sourcedocument", "documentname", "docid", "documentid"})
_FILE_SUFFIX = re.compile(FILE_SUFFIX)
_METADATA_ELEMENT = re.compile(r"<(\w*metadata)>(.{0,4000}?)</\1>", re.DOTALL)
_CITATION = re.compile(r"""(?:(?<=[.!?。"”]) ?|\n)[(\[（]([^\n()\[\]]{1,300})[)\]）]\Z""")
_RULE = re.compile(r"[-=]{3,}\r?\n(?=\s*\S)")
_PLAIN_FENCE = re.compile(r'(```|""")(?:text|txt|markdown|md)?\r?\n')
_MAX_HEADER_LINE_COUNT = 40
_MAX_TRAILER_LINE_COUNT = 4
_MAX_TITLE_LENGTH = 150


def parse_header_paragraph(text: str, start: int, end: int) -> Fields | None:
    """Parse a paragraph that holds only metadata. Return None for any other, such as a record that is evidence."""
    lines = [FIELD_LINE.fullmatch(line) for line in text[start:end].split("\n")]
    fields = [_get_field(line) for line in lines if line]
    return fields if len(fields) == len(lines) and _is_header(fields) else None


def parse_header(text: str, start: int, end: int) -> tuple[Fields, int]:
    """Parse the metadata lines at `start`. Return their fields, and the offset of the body after them."""
    fields = _parse_title(text, start, end)
    line_ends = [start, *(start + len(title) + 1 for _, title in fields)]
    while len(fields) < _MAX_HEADER_LINE_COUNT and (line := FIELD_LINE.match(text, line_ends[-1], end)):
        if (body_start := _find_body_start(line, fields)) is not None:
            return fields, body_start
        fields.append(_get_field(line))
        line_ends.append(line.end() + 1)
    if fields and line_ends[-1] < end and (_is_header(fields) or _has_only_known_keys(fields)):
        rule = _RULE.match(text, line_ends[-1], end)
        return fields, rule.end() if rule else line_ends[-1]
    # Above a record, only a line that names a file or a source is surely not one of its fields.
    count = 0
    while count < len(fields) - 1 and _names_file(*fields[count]):
        count += 1
    return fields[:count], line_ends[count]


def _find_body_start(line: re.Match[str], fields: Fields) -> int | None:
    """Find where the body starts in the field `line`, below `fields`. Return None if the header may continue."""
    if _introduces_body(line) and (not fields or _identifies_chunk(fields) or _has_only_known_keys(fields)):
        return line.start(2)
    is_prose = layout.has_sentence(line[2]) and not get_role(line[1] or "")
    return line.start() if is_prose and (not fields or (_names_source(fields) and _is_known(fields))) else None


def extract_chunk(text: str, start: int, end: int) -> ChunkSpan | None:
    """Extract the chunk at `start:end`, without the metadata and the plain fence around it."""
    start, end = trim_span(text, start, end)
    fields: Fields = []
    if _may_have_metadata(text[start:end]):
        fields, start, end = _strip_metadata(text, start, end)
    closing_markers: tuple[str, ...] = ()
    if (fence := _PLAIN_FENCE.match(text, start, end)) and text.find(fence[1], fence.end(), end) == end - 3:
        start, end = trim_span(text, fence.end(), end - 3)
        closing_markers = (fence[1],)
    chunk = ChunkSpan(start, end, text[start:end], closing_markers=closing_markers)
    return (set_metadata(chunk, fields) if fields else chunk) if start < end else None


def _may_have_metadata(body: str) -> bool:
    return ":" in body or "：" in body or _FILE_SUFFIX.search(f"{body[:300]} {body[-300:]}") is not None


def _strip_metadata(text: str, start: int, end: int) -> tuple[Fields, int, int]:
    fields: Fields = []
    if element := _METADATA_ELEMENT.match(text, start, end):
        fields = [_get_field(line) for line in map(FIELD_LINE.fullmatch, element[2].split("\n")) if line]
        start, end = trim_span(text, element.end(), end)
    header_fields, start = parse_header(text, start, end)
    trailer_fields, end = _parse_citation(text, start, end) or _parse_trailer(text, start, end)
    return header_fields + fields + trailer_fields, *trim_span(text, start, end)


def _parse_title(text: str, start: int, end: int) -> Fields:
    """Parse a line without a key as the title, if the next line names the source."""
    line_end = text.find("\n", start, min(end, start + _MAX_TITLE_LENGTH))
    below = FIELD_LINE.match(text, line_end + 1, end) if line_end > start else None
    if not (below and SOURCE_NAME.fullmatch(below[2].strip())) or FIELD_LINE.match(text, start, end):
        return []
    line = text[start:line_end]
    return [("title", line)] if line[0].isalnum() and not layout.has_sentence(line) else []


def _parse_citation(text: str, start: int, end: int) -> tuple[Fields, int] | None:
    """Parse a short source in brackets after the last sentence. Return it, and the end of the body."""
    citation = text.endswith((")", "]", "）"), start, end) and _CITATION.search(text, max(start, end - 320), end)
    if not citation or citation[1].count(" ") > 7 or citation[1].count(",") > 1 or citation[1].endswith("."):
        return None
    return (fields, citation.start()) if _names_source(fields := find_fields(citation[1])) else None


def _parse_trailer(text: str, start: int, end: int) -> tuple[Fields, int]:
    """Parse the last lines if they are metadata that names a source. Return them, and the end of the body."""
    fields: Fields = []
    body_end = end
    while len(fields) < _MAX_TRAILER_LINE_COUNT and (last_break := text.rfind("\n", start, body_end)) > 0:
        line = FIELD_LINE.fullmatch(text, last_break + 1, body_end)
        if not (line and infer_role(*_get_field(line))):
            break
        fields.append(_get_field(line))
        body_end = last_break
    # Below another field, the trailer starts at a line that calls itself the source. The others are the record's.
    above = FIELD_LINE.match(text, max(text.rfind("\n", start, body_end) + 1, start), body_end)
    if above and not layout.has_sentence(above[2]):
        while fields and normalize_key(fields[-1][0]) not in ("source", "url"):
            fields.pop()
            body_end = layout.find_line_end(text, body_end + 1, end)
    return (fields, body_end) if any(starmap(_names_file, fields)) else ([], end)


def _get_field(line: re.Match[str]) -> tuple[str, str]:
    return line[1] or "source", line[2]


def _introduces_body(line: re.Match[str]) -> bool:
    key, value = _get_field(line)
    return normalize_key(key) in BODY_KEYS and not value.strip().isdigit() and not SOURCE_NAME.fullmatch(value.strip())


def _names_file(key: str, value: str) -> bool:
    return normalize_key(key) in (*_FILE_KEYS, "source") or infer_role("", value) == "source"


def _names_source(fields: Fields) -> bool:
    return any(infer_role(*field) == "source" for field in fields)


def _identifies_chunk(fields: Fields) -> bool:
    """Whether a field identifies the chunk, which makes all the fields before the body metadata."""
    return normalize_key(fields[0][0]) == "id" or _names_source(fields)


def _has_only_known_keys(fields: Fields) -> bool:
    return all(get_role(key) for key, _ in fields)


def _is_known(fields: Fields) -> bool:
    """Whether every field has a role, except that the first may be a title under a key in any language."""
    has_title = not any(map(str.isdigit, fields[0][1])) and not layout.has_sentence(fields[0][1])
    return all(infer_role(*field) for field in fields[has_title:])


def _is_header(fields: Fields) -> bool:
    if any(normalize_key(key) in _FILE_KEYS for key, _ in fields):
        return True
    return _is_known(fields) if _names_source(fields) else len(fields) == 1 and _has_only_known_keys(fields)
