"""Annotations: parts of a cell that a rewrite must contain, but that are not part of the value to compare.

Link addresses, struck-out text and footnotes are examples. Parsers enclose them in control characters.
"""

import html
import re

from evenhand_normalizers.records import Field, Record
from evenhand_normalizers.skip_reasons import SkipReason, StructureError

LINE_BREAK = "\x03"
_START, _END = "\x01", "\x02"
_ANNOTATION = re.compile(f" ?{_START}[^{_END}]*+{_END}?")
_LAYOUT = re.compile(r"\n(?:\r?\n|[|#{]|  |\t|```)")
_ENTITY = re.compile(r"&#?\w{1,8};")
_MAX_MULTILINE_LENGTH = 400


def annotate(text: str) -> str:
    """Return `text` marked as one annotation."""
    return f"{_START}{text.replace(_START, '').replace(_END, '')}{_END}"


def emphasize(text: str, marker: str) -> str:
    """Return `text` with the Markdown `marker` as an annotation on each side, inside any outer whitespace."""
    content = text.strip()
    return text.replace(content, annotate(marker) + content + annotate(marker), 1) if content else text


def has_annotations(text: str) -> bool:
    return _START in text or LINE_BREAK in text


def expand_annotations(text: str) -> str:
    """Return `text` as a rewrite shows it. One slash for a line break would read as a fraction or a rate."""
    return text.replace(_START, "").replace(_END, "").replace(LINE_BREAK, "//")


def strip_annotations(text: str, line_break: str = ", ") -> str:
    """Return the plain value of `text`, with `line_break` between its lines."""
    if not has_annotations(text):
        return text
    lines = map(collapse_whitespace, _ANNOTATION.sub("", text.replace(f" {_START}", f"  {_START}")).split(LINE_BREAK))
    return line_break.join(filter(None, lines))


def make_plain_record(record: Record) -> Record:
    """Return `record` without annotations and blank fields."""
    fields = (Field(strip_annotations(label, " "), strip_annotations(value)) for label, value in record.fields)
    return Record(
        strip_annotations(record.subject, " "),
        tuple(field for field in fields if field.value),
        strip_annotations(record.key, " "),
    )


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def decode_entities(text: str) -> str:
    """Unlike `html.unescape`, require the semicolon, so that `?a=1&copy=2` is unchanged."""
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def join_lines(text: str) -> str:
    """Return `text` on one line, with `LINE_BREAK` between its non-blank lines."""
    if "\n" not in text:
        return " ".join(text.split())
    return f" {LINE_BREAK} ".join(filter(None, map(collapse_whitespace, text.split("\n"))))


def join_short_lines(text: str) -> str:
    """Like `join_lines`, but raise `StructureError` if `text` has paragraphs or indentation."""
    text = text.strip()
    if "\n" in text and (len(text) > _MAX_MULTILINE_LENGTH or _LAYOUT.search(text)):
        raise StructureError(SkipReason.MULTILINE_VALUE)
    return join_lines(text)
