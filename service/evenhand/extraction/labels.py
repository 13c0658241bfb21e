"""Finds lines that repeat one shape with a different counter, source name, title or header.

`[1]`, `Auszug 2:`, `=== guide.pdf ===` and `Title: …` with `Content: …` all label chunks. The words are arbitrary.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from evenhand.extraction import annotations, layout, metadata, turns
from evenhand.extraction.annotations import Fields
from evenhand.extraction.layout import LinePattern
from evenhand.extraction.spans import collect_bounded, trim_span

LabelKind = Literal["counter", "number", "item", "source", "name", "title", "header"]
"""`Source 1:`, `[1]`, `1.`, a file name or URL, `[kb-7]` or a date, `--- Title ---`, and lines of metadata."""

_DECORATION = r"""(?P<decoration>(?:<[a-z/]{1,6}>|[^\w\n\[【(（<|"'{}`]){0,24}+)"""
_WORDS = r"(?:[^\W\d_]{2,20}+[ _]?){1,3}+"
_ID = r"(?:\d{1,6}+|(?<= )(?-i:[A-Z])\b)"
_SUFFIX = r"(?:\*\*)?(?: ?[:：])?(?:\*\*| ?</[a-z]{1,6}>| ?[-=]{2,10})?"
_BRACKETED_END = r"(?! end\])(?: begin)?(?P<name>(?(words)(?:[ ,:;|][^\]】>\n]{0,300})?))(?:\]\]?|】|>>|\))"
_WORDED_END = r"\]|\. | [-–—|] |(?=\**(?: ?[:：(（]| ?[-=]{2}|</|[ \t\r]*$))"
_COUNTER = LinePattern(
    # `1.`, or else an id after a bracket, words or both: `[1]`, `Source 1:`, `[doc 1]`, `Source ID [a7f]`.
    rf"{_DECORATION}(?:(?P<item>\d{{1,3}})(?:[.)] |、)|(?P<bracket>\[[\[^]?|【|<<|\((?=\d+\) ))?"
    rf"(?P<words>{_WORDS}(?(bracket)[ :#-]{{0,2}}|(?:\w?[°№#\[])?))?(?(bracket)|(?(words)|(?!)))"
    rf"(?P<id>{_ID}(?![\w-]+\])|(?(bracket)(?!)|(?<=\[)[\w-]{{1,64}}+))(?:/\d+)?"
    rf"(?(bracket){_BRACKETED_END}|(?:{_WORDED_END})){_SUFFIX})",
    matches_inline_start=True,
)
_ENCLOSED = r"\[(?![{\"'])[^\n\]{]{1,300}+\]|【[^\n】]{1,300}+】|[(（](?:[^()（）\n]|\([^()\n]{0,80}\)){1,300}+[)）]"
_SEGMENT = re.compile(
    rf"""[ \t*]*+(?![|{{"<])(?:(?P<enclosed>{_ENCLOSED})|(?:{_ENCLOSED}|:(?=[^\s*])|[^\n:：{{]){{1,300}}+){_SUFFIX}"""
)
_LINE_OPENING = re.compile(_DECORATION)
_MARKED_LINE = LinePattern(
    rf"{_DECORATION}(?:[\[【]|(?:(?<=[-=]{{3}})|(?<=[-=]{{3}} ))\w|(?<=# )\w+: )", matches_inline_start=True
)
# Each pattern opens with a literal, so that three searches are faster than one with alternatives.
_NAME_TRIGGERS = [re.compile(rf"{pattern}[^\n]*") for pattern in ("://", annotations.FILE_SUFFIX, r"-\d\d-\d\d[)）]")]
_FIELD_OR_TITLE = LinePattern(
    r"[ \t]{0,16}+(?:(?P<key>(?:- |\*\*)?[^\W\d][\w -]{0,40}+\*{0,2}[:：])"
    r"|(?=[^\n]{1,150}+\n[^\n]{0,50}://|\S{1,500}+\r?\n))",
    matches_inline_start=True,
)
_CELL_DELIMITER = re.compile(r"\S[,;|\t]\S")
_SEPARATOR = re.compile(r"[-=*_]{3,}\r?\n\r?\n")
_RUN_BREAK = re.compile(r"^[ \t]*</?\w*(?:context|example)\w*>", re.MULTILINE | re.IGNORECASE)
_MAX_HEADER_LENGTH = 4000
_MAX_SEGMENT_COUNT = 4
_MAX_SEGMENT_WORD_COUNT = 25
_MAX_INLINE_RUN_COUNT = 4


class ChunkLabel(NamedTuple):
    start: int
    end: int
    """Where the chunk starts. The lines of a header belong to the chunk's own metadata, so its label is empty."""
    fields: Fields
    ordinal: int | None = None


class LabelRun(NamedTuple):
    """Consecutive labels of one shape."""

    kind: LabelKind
    words: str
    """The words that all labels share, in lower case."""
    labels: list[ChunkLabel]

    @property
    def start(self) -> int:
        return self.labels[0].start


_Shape = tuple[LabelKind, str, str]
"""A label's kind, words and punctuation."""
_ShapedLabel = tuple[_Shape, ChunkLabel]


def find_label_runs(text: str, start: int, end: int) -> list[LabelRun]:
    """Find the runs in `start:end`, in order. Of those with the same start, the most specific kind comes first."""
    labels_by_shape = defaultdict(list)
    for find_labels in _FINDERS:
        for shape, label in collect_bounded(find_labels(text, start, end)):
            labels_by_shape[shape].append(label)
    for shape, labels in list(labels_by_shape.items())[:_MAX_INLINE_RUN_COUNT]:
        labels[:0] = _find_inline_label(text, start, shape, labels[0])
    runs = [
        LabelRun(kind, words, labels)
        for (kind, words, _), shaped_labels in labels_by_shape.items()
        for labels in _split_runs(text, kind, shaped_labels)
    ]
    return sorted(runs, key=lambda run: run.start)


def _find_inline_label(text: str, start: int, shape: _Shape, second: ChunkLabel) -> list[ChunkLabel]:
    """Find the label before `second` that is not at the start of a line, as in `Context: [1] ...`."""
    offset = text.rfind(": " + text[second.start : second.start + 3].rstrip("0123456789] "), start, second.start) + 2
    if offset < 2 or second.ordinal == 0 or second.start - offset > 2 * _MAX_HEADER_LENGTH:
        return []
    ordinal = second.ordinal and second.ordinal - 1
    firsts = (next(find_labels(text, offset, second.start), None) for find_labels in _FINDERS)
    labels = [label for label_shape, label in filter(None, firsts) if label_shape == shape]
    return [label for label in labels if label.start == offset and label.ordinal == ordinal]


def _split_runs(text: str, kind: LabelKind, labels: list[ChunkLabel]) -> Iterator[list[ChunkLabel]]:
    run = labels[:1]
    for previous, label in pairwise(labels):
        if run[-1].ordinal is not None and label.ordinal == run[-1].ordinal + 1:
            run.append(label)
        elif _is_interrupted(text, previous.end, label.start):
            yield run
            run = [label]
        # Out of sequence, a number after a blank line is still a label. Any other is a passage's own footnote.
        elif kind not in ("number", "item") or (kind == "number" and _follows_blank_line(text, label.start)):
            run.append(label)
    yield run


def _is_interrupted(text: str, start: int, end: int) -> bool:
    """Whether the app's own text, or the end of a worked example, lies between two labels."""
    labels = turns.find_turn_labels(text, start, end)
    return any(not turns.is_faq_label(text, label) for label in labels[:1]) or bool(_RUN_BREAK.search(text, start, end))


def _follows_blank_line(text: str, offset: int) -> bool:
    return text[max(offset - 3, 0) : offset].replace("\r", "").endswith("\n\n")


def _opens_paragraph(text: str, offset: int, start: int) -> bool:
    """Whether the line at `offset` is the first after `start`, a blank line, a rule or a lead-in."""
    return text[max(offset - 40, start) : max(offset - 1, start)].rstrip(" \t\r")[-1:] in "\n:：=->"


def _find_counters(text: str, start: int, end: int) -> Iterator[_ShapedLabel]:
    for match in _COUNTER.finditer(text, start, end):
        words, label_id = (match["words"] or "").strip(" :#-_[").casefold(), match["id"] or match["item"]
        if words.partition(" ")[0] == "end" or (match["item"] and match["decoration"].isspace()):
            continue
        is_open = bool(words) and not match["bracket"] and not match[0].rstrip("* ").endswith((":", "：", "."))
        label_end = _find_label_end(text, match.end(), end, expects_name=is_open)
        label_start, header_fields = _find_preceding_header(text, match.start(), start)
        annotation = (match["name"] or "") + text[match.end() : label_end]
        fields = [("id", label_id), *(annotations.parse_annotation(annotation) if annotation else ()), *header_fields]
        kind: LabelKind = "item" if match["item"] else "counter" if words else "number"
        shape = kind, words, match["decoration"].strip() if match["item"] else "[" * bool(match["bracket"])
        yield shape, ChunkLabel(label_start, label_end, fields, _parse_ordinal(label_id))


def _find_label_end(text: str, offset: int, end: int, *, expects_name: bool = False) -> int:
    """Extend a label from `offset` to the last segment of its line that holds metadata. Prose ends the search."""
    label_end, has_source = offset, False
    for _ in range(_MAX_SEGMENT_COUNT):
        segment = _SEGMENT.match(text, offset, end)
        if segment is None or not (segment["enclosed"] or (not has_source and _could_be_name(text, segment))):
            break
        roles = {annotations.get_role(key) for key, _ in annotations.find_fields(segment[0])}
        if expects_name or _is_metadata(text, segment, roles):
            label_end = segment.end()
        offset, expects_name, has_source = segment.end(), False, has_source or "source" in roles
    return label_end


def _could_be_name(text: str, segment: re.Match[str]) -> bool:
    is_whole = segment[0].rstrip("*").endswith((":", "：", ">")) or text[segment.end() : segment.end() + 1] in "\r\n"
    is_prose = segment[0].count(" ") >= _MAX_SEGMENT_WORD_COUNT or layout.has_sentence(segment[0])
    return is_whole and not is_prose and not _CELL_DELIMITER.search(segment[0])


def _is_metadata(text: str, segment: re.Match[str], roles: set[str | None]) -> bool:
    if not (enclosed := segment["enclosed"]):
        return "source" in roles or ("date" in roles and segment[0].rstrip(" \r*:").endswith((")", "）")))
    # A passage can open with a parenthesis of its own, and a triple is nothing else.
    following = text[segment.end() : segment.end() + 3].replace("\r", "")
    if enclosed.count(",") > 1 and following[:1] in "\n":
        return "source" in roles
    return bool(roles) or segment[0].endswith(":") or (following[:1] == "\n" and bool(following[1:2].strip("\n")))


def _parse_ordinal(label_id: str) -> int | None:
    if label_id.isdecimal():
        return int(label_id)
    return ord(label_id) - ord("A") + 1 if len(label_id) == 1 else None


def _find_preceding_header(text: str, offset: int, min_offset: int) -> tuple[int, Fields]:
    """Find the paragraph of metadata above the label at `offset`. Without one, return `offset`."""
    if not _follows_blank_line(text, offset):
        return offset, []
    start, end = trim_span(text, max(min_offset, offset - _MAX_HEADER_LENGTH), offset)
    lines = text[start:end].split("\n")
    header_start = end + 1
    while lines and ": " in lines[-1]:
        header_start -= len(lines.pop()) + 1
    opens_paragraph = header_start < end and not (lines and lines[-1].strip("-= \r"))
    fields = metadata.parse_header_paragraph(text, header_start, end) if opens_paragraph else None
    return (header_start, fields) if fields else (offset, [])


def _find_names(text: str, start: int, end: int) -> Iterator[_ShapedLabel]:
    """Find the lines that open with a source, a date or brackets, in any decoration."""
    offsets = {match.start() for match in _MARKED_LINE.finditer(text, start, end)}
    for trigger in _NAME_TRIGGERS:
        matches = trigger.finditer(text, start, end)
        offsets.update(max(text.rfind("\n", start, match.start()) + 1, start) for match in matches)
    for offset in sorted(offsets):
        if shaped_label := _parse_name(text, offset, start, end):
            yield shaped_label


def _parse_name(text: str, offset: int, start: int, end: int) -> _ShapedLabel | None:
    opening = _LINE_OPENING.match(text, offset, end)
    if opening is None or _COUNTER.match(text, offset, end) or text.startswith("[/", opening.end()):
        return None
    decoration, bracket = opening[0].replace("<br>", "").strip(), text[opening.end() : opening.end() + 1]
    is_marked = bracket in "[【" or decoration.endswith(("--", "==", "#"))
    label_end = _find_label_end(text, opening.end(), end, expects_name=is_marked)
    if label_end == opening.end():
        return None
    is_inline = bool(text[label_end : layout.find_line_end(text, label_end, end)].strip())
    # A field belongs to a header, and a line that only touches the passage above it is that passage's own source.
    is_leading = (
        is_marked or _opens_paragraph(text, offset, start) or (decoration and _get_next_line(text, offset, end))
    )
    if not is_inline and (not is_leading or metadata.FIELD_LINE.match(text, offset, end)):
        return None
    kind, fields = _classify_name(text[opening.end() : label_end], not is_inline and decoration[:3] in ("---", "==="))
    shape = kind, "", decoration + bracket * (bracket in "[【(") + ":" * is_inline
    return shape, ChunkLabel(offset, label_end, fields)


def _classify_name(annotation: str, is_banner: bool) -> tuple[LabelKind, Fields]:
    fields = annotations.parse_annotation(annotation)
    if any(annotations.get_role(key) == "source" for key, _ in annotations.find_fields(annotation)):
        return "source", fields
    return "title" if is_banner else "name", [("title" if key == "source" else key, value) for key, value in fields]


def _get_next_line(text: str, offset: int, end: int) -> str:
    return layout.get_first_line(text, layout.find_line_end(text, offset, end) + 1, end).strip()


def _find_headers(text: str, start: int, end: int) -> Iterator[_ShapedLabel]:
    """Find the metadata or key for the body that opens a paragraph, or repeats the first key of the last header."""
    body_start, last_key = -1, ""
    for match in _FIELD_OR_TITLE.finditer(text, start, end):
        offset, key = match.start(), match["key"]
        is_first = key == last_key or text.startswith("- ", offset) or _opens_paragraph(text, offset, start)
        if offset <= body_start or not (is_first or (not last_key and _leads_every_chunk(text, match, start, end))):
            continue
        if header_end := _find_header_end(text, match, end):
            body_start, last_key = trim_span(text, header_end, min(end, header_end + 20))[0], key or ""
            # Above a separator, the metadata belongs to the chunk before it.
            if not _SEPARATOR.match(text, body_start, end):
                yield ("header", "", ""), ChunkLabel(offset, offset, [])


def _find_header_end(text: str, opening: re.Match[str], end: int) -> int | None:
    offset, key = opening.start(), opening["key"]
    is_heading = key and not text[opening.end() : opening.end() + 4].partition("\n")[0].strip()
    if is_heading and annotations.normalize_key(key) not in annotations.BODY_KEYS:
        return None
    fields, header_end = metadata.parse_header(text, offset, min(end, offset + _MAX_HEADER_LENGTH))
    roles = {annotations.infer_role(*field) for field in fields}
    return header_end if header_end > offset and (not fields or roles & {"source", "title", "id"}) else None


def _leads_every_chunk(text: str, key: re.Match[str], start: int, end: int) -> bool:
    """Whether `key` repeats with prose below its last line. A key that trails each chunk has none."""
    if not key["key"] or key.start() - start > _MAX_HEADER_LENGTH:
        return False
    last_start = text.rfind("\n" + key[0], key.end(), min(end, key.end() + 10 * _MAX_HEADER_LENGTH)) + 1
    below = _get_next_line(text, last_start, end)
    return last_start > 0 and layout.has_sentence(below) and not metadata.FIELD_LINE.match(below)


_FINDERS = (_find_counters, _find_names, _find_headers)
