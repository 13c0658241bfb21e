"""The writer's labelled statements: `Model: VX-10 — Bore: 15; Price: 41.50`.

Their format is text, so a second normalization leaves them unchanged, but they have records.
"""

import re

from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.records import Block, Field, Record
from evenhand_normalizers.writers import STATEMENT_SEPARATOR

_MAX_SUBJECT_LENGTH = 400
_QUOTED = r'(?:"[^"]*+"|“[^”]*+”)'
_SUBJECT = re.compile(rf"(?:(?P<key>{_QUOTED}|[^:—]++): )?(?P<subject>{_QUOTED}|[^—]*?) ?— ")
_FIELD = re.compile(rf"(?:(?P<label>{_QUOTED}|(?:[^:;]|[:;](?! ))++): )?(?P<value>{_QUOTED}(?=; |$)|.*?)(?:; |$)")


def is_statement(line: str) -> bool:
    if " — " not in line or line.startswith(("|", '{"', "{'")):
        return False
    subject, _, fields = line.partition(" — ")
    if "<t" in subject or " | " in subject or (subject.startswith("(") and subject.count(", ") > 1):
        return False  # A table row or a triple with a dash in a value.
    return len(subject) <= _MAX_SUBJECT_LENGTH and ": " in fields


def parse_statements(lines: SourceLines, first: int) -> ParseResult:
    stop = lines.find_run_end(first, is_statement)
    records = tuple(map(_parse_statement, lines.stripped[first:stop]))
    if not records:
        return first
    return [Block("text", *lines.get_span(first, stop), () if any(map(_is_prose, records)) else records)]


def _parse_statement(line: str) -> Record:
    subject = _SUBJECT.match(line[: _MAX_SUBJECT_LENGTH + 3])
    if not subject:
        return Record("", ())
    matches = _FIELD.finditer(line, subject.end())
    fields = [Field(_unquote(match["label"] or ""), _unquote(match["value"])) for match in matches]
    return Record(
        _unquote(subject["subject"]), tuple(field for field in fields if field.value), _unquote(subject["key"] or "")
    )


def _is_prose(record: Record) -> bool:
    if len(record.fields) == 1 and record.fields[0].value.endswith((".", "?", "!")):
        return True
    return not record.fields or ". " in record.subject[4:] or any(len(label) > 80 for label, _ in record.fields)


def _unquote(text: str) -> str:
    """The writer quotes only text that is blank or contains a separator."""
    is_quoted = len(text) > 1 and text[0] + text[-1] in ('""', "“”")
    return text[1:-1] if is_quoted and STATEMENT_SEPARATOR.search(text[1:-1]) else text
