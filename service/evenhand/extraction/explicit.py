"""Evidence that the client declares: by offsets, as document parts, or in the request's top-level `documents`."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from evenhand.config.options import EvidenceSpan
from evenhand.errors import BadRequest
from evenhand.extraction import literals
from evenhand.extraction.annotations import BODY_KEYS, Fields, infer_role, normalize_key, set_metadata
from evenhand.extraction.layout import has_sentence
from evenhand.extraction.spans import ChunkSpan, EvidenceRegion, TextPart, trim_span
from evenhand.protocol.texts import BodyPath, iter_texts

_PARAMETER = "evenhand.evidence"


def resolve_spans(
    messages: Sequence[Mapping[str, Any]], spans: Sequence[EvidenceSpan]
) -> dict[BodyPath, list[EvidenceRegion]]:
    """Return a region for each of `spans`, by string and in order. Raise `BadRequest` for an invalid span."""
    texts: dict[BodyPath, str] = {}
    offsets_by_path: dict[BodyPath, list[tuple[int, int, int]]] = {}
    for index, span in enumerate(spans):
        path, texts[path], shift = _locate_span(messages, span, f"{_PARAMETER}[{index}]")
        offsets_by_path.setdefault(path, []).append((span.start - shift, span.end - shift, index))
    regions = {}
    for path, offsets in offsets_by_path.items():
        offsets.sort()
        for (_, end, first), (start, _, second) in pairwise(offsets):
            if start < end:
                raise BadRequest(f"{_PARAMETER}[{first}] and {_PARAMETER}[{second}] overlap.", param=_PARAMETER)
        chunks = _extract_spans(texts[path], [(start, end, spans[index]) for start, end, index in offsets])
        regions[path] = [EvidenceRegion(chunk.start, chunk.end, [chunk]) for chunk in chunks]
    return regions


def extract_document_part(part: TextPart) -> list[EvidenceRegion]:
    """Extract the whole text of a document part as one chunk."""
    start, end = trim_span(part.text, 0, len(part.text))
    chunk = set_metadata(ChunkSpan(start, end, part.text[start:end]), _get_scalar_fields(part.document))
    return [EvidenceRegion(0, len(part.text), [chunk])] if start < end else []


def extract_documents(documents: object) -> Iterator[ChunkSpan]:
    """Extract a chunk from each string, mapping and `{"id": ..., "data": either}` in `documents`."""
    for index, document in enumerate(documents if isinstance(documents, list) else ()):
        path: BodyPath = ("documents", index)
        value, fields = document, _get_scalar_fields(document)
        if isinstance(value, dict) and "data" in value:
            value, path = value["data"], (*path, "data")
            fields += _get_scalar_fields(value)
        if isinstance(value, dict) and not (key := _find_body_key(value)):
            yield from _extract_record(value, path, fields)
        elif isinstance(value, dict):
            fields = [field for field in fields if field[0] != key] + _get_scalar_fields(value.get("metadata"))
            value, path = value[key], (*path, key)
        if isinstance(value, str) and value.strip():
            start, end = trim_span(value, 0, len(value))
            yield set_metadata(ChunkSpan(start, end, value[start:end], path=path), fields)


def _extract_record(record: Mapping[str, Any], path: BodyPath, fields: Fields) -> Iterator[ChunkSpan]:
    """Extract a mapping without a text as one record. Its span is its first string, and is never rewritten."""
    if key := next((key for key, value in record.items() if isinstance(value, str) and value.strip()), None):
        scalars = {key: value for key, value in record.items() if isinstance(value, str | int | float)}
        text = json.dumps(scalars, ensure_ascii=False)
        chunk = ChunkSpan(0, len(record[key]), text, skip_reason=literals.IN_JSON, path=(*path, key))
        yield set_metadata(chunk, [field for field in fields if normalize_key(field[0]) in ("id", "source", "url")])


def _locate_span(messages: Sequence[Mapping[str, Any]], span: EvidenceSpan, name: str) -> tuple[BodyPath, str, int]:
    """Return the path and text that hold `span`, and the length of the text parts before it."""
    if span.message >= len(messages):
        raise BadRequest(f"{name} names message {span.message}, but the last is {len(messages) - 1}.", param=_PARAMETER)
    if span.start >= span.end:
        raise BadRequest(f"{name} is empty: its end must be greater than its start.", param=_PARAMETER)
    texts = list(iter_texts(span.message, messages[span.message]))
    if span.part is not None:
        texts = [(path, text) for path, text in texts if path[3:4] == (span.part,)]
        if not texts:
            raise BadRequest(f"{name} names part {span.part}, which is not a text part.", param=_PARAMETER)
    shift = 0
    for path, text in texts:
        if span.end <= shift + len(text):
            if span.start < shift:
                raise BadRequest(f"{name} runs across two content parts. Mark each on its own.", param=_PARAMETER)
            return path, text, shift
        shift += len(text)
    raise BadRequest(f"{name} ends at {span.end}, but its text has {shift} characters (code points).", param=_PARAMETER)


def _extract_spans(text: str, spans: Sequence[tuple[int, int, EvidenceSpan]]) -> Iterator[ChunkSpan]:
    whole = trim_span(text, 0, len(text))
    nodes = literals.scan_values(text, *whole) if text.startswith(("{", "["), whole[0]) else []
    strings = [node for node in literals.iter_scalars(nodes) if text[node.start] == '"'] if len(nodes) == 1 else []
    string_starts = [node.start for node in strings]
    for raw_start, raw_end, span in spans:
        start, end = trim_span(text, raw_start, raw_end)
        chunk = ChunkSpan(start, end, text[start:end], id=span.id, title=span.title, source=span.source, date=span.date)
        if strings and (start, end) != whole:
            _decode_in_json(text, chunk, strings[max(bisect_right(string_starts, start) - 1, 0)])
        if start < end:
            yield chunk


def _decode_in_json(text: str, chunk: ChunkSpan, string: literals.LiteralNode) -> None:
    quoted = f'"{chunk.text}"'
    is_inside = string.start < chunk.start < chunk.end < string.end and text[chunk.start - 1] != "\\"
    if is_inside and (decoded := literals.extract_string(quoted, literals.LiteralNode(0, len(quoted)))):
        chunk.text, chunk.escape = decoded.text, decoded.escape
    else:
        chunk.skip_reason = literals.IN_JSON


def _find_body_key(document: Mapping[str, Any]) -> str:
    """Find the key that is known to hold the text, or else that of the only string that is not metadata."""
    keys = {normalize_key(key): key for key, value in document.items() if isinstance(value, str)}
    known_key = next((keys[name] for name in BODY_KEYS if name in keys), None)
    others = [(key, value) for key, value in _get_scalar_fields(document) if not infer_role(key, value)]
    return known_key or (others[0][0] if len(others) == 1 and has_sentence(others[0][1]) else "")


def _get_scalar_fields(value: object) -> Fields:
    items = value.items() if isinstance(value, dict) else ()
    return [(str(key), str(item)) for key, item in items if isinstance(item, str | int | float)]
