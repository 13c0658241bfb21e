"""Prompts that consist of named fields: one JSON object, or `[[ ## name ## ]]` sections with a parsed answer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from evenhand.extraction import literals, segmentation
from evenhand.extraction.spans import ChunkSpan, EvidenceRegion, Question, TextPart, join_lines, trim_span

_MARKER_PREFIX = "[[ ## "
_MARKER = re.compile(r"^\[\[ ## (\w{1,80}) ## \]\]\r?$", re.MULTILINE)
_QUOTED_ITEM = re.compile(r"^(?:\[(\d{1,4})\] )?(?:«««\r?\n((?:    [^\n]*+\n|\r?\n)++)»»»|«([^«»\n]*+)»)", re.MULTILINE)
_EVIDENCE_NAME = re.compile(r"context|passage|docs|document|evidence|source|snippet|excerpt|chunk|retriev|facts", re.I)
_QUESTION_NAME = re.compile(r"question|query|claim|input|prompt")


class _MarkedField(NamedTuple):
    name: str
    marker_start: int
    start: int
    end: int


def find_field_regions(text: str, *, is_last_user_message: bool) -> list[EvidenceRegion] | None:
    """Find the evidence in a prompt of named fields. Return None for any other prompt."""
    if members := literals.scan_object(text):
        containers = [member for member in members if member.children and _EVIDENCE_NAME.search(member.key)]
        chunks = [chunk for member in containers for chunk in literals.extract_passages(text, [member])]
        return [EvidenceRegion(0, len(text), chunks)] if chunks else []
    if not (fields := _split_fields(text)):
        return None
    # Earlier messages in this layout are demonstrations, and the system message holds placeholders.
    regions = (_extract_region(text, field) for field in fields if is_last_user_message)
    return [region for region in regions if region.chunks]


def find_field_question(part: TextPart) -> Question | None:
    """Find the field that is named like a question, or else the last marked field that is not evidence."""
    for member in literals.scan_object(part.text):
        if _QUESTION_NAME.search(member.key) and (value := literals.extract_string(part.text, member)):
            return Question(value.text, part.path, part.offset)
    evidence_starts = {region.start for region in part.regions}
    fields = [field for field in _split_fields(part.text) if field.marker_start not in evidence_starts]
    fields = [field for field in fields if _QUESTION_NAME.search(field.name)] or fields
    if not fields or any(region.start < fields[-1].marker_start < region.end for region in part.regions):
        return None
    _, marker_start, start, end = fields[-1]
    return Question(part.text[start:end], part.path, part.offset + marker_start, has_parsed_answer=True)


def _split_fields(text: str) -> list[_MarkedField]:
    markers = list(_MARKER.finditer(text)) if _MARKER_PREFIX in text else []
    if not markers:
        return []
    # The closing reminder of which fields to write names them inside a sentence.
    reminder = text.find(_MARKER_PREFIX, markers[-1].end())
    last_end = max(text.rfind("\n\n", markers[-1].end(), reminder), markers[-1].end()) if reminder > 0 else len(text)
    ends = [*(marker.start() for marker in markers[1:]), last_end]
    return [
        _MarkedField(marker[1], marker.start(), *trim_span(text, marker.end(), end))
        for marker, end in zip(markers, ends, strict=True)
    ]


def _extract_region(text: str, field: _MarkedField) -> EvidenceRegion:
    chunks = [chunk for chunk in _extract_quoted_items(text, field.start, field.end) if chunk.text]
    if not chunks and _EVIDENCE_NAME.search(field.name) and text[field.start : field.end] != "N/A":
        chunks = segmentation.split_chunks(text, field.start, field.end)
    return EvidenceRegion(field.marker_start, field.end, chunks)


def _extract_quoted_items(text: str, start: int, end: int) -> Iterator[ChunkSpan]:
    """Extract each `[1] «one line»`, and each indented block between `«««` and `»»»`."""
    for item in _QUOTED_ITEM.finditer(text, start, end):
        if item[2] is None:
            yield ChunkSpan(*item.span(3), item[3], join_lines, id=item[1] or "")
        else:
            a, b = trim_span(text, *item.span(2))
            yield ChunkSpan(a, b, text[a:b].replace("\n    ", "\n"), _indent_lines, id=item[1] or "")


def _indent_lines(text: str) -> str:
    return text.replace("\n", "\n    ")
