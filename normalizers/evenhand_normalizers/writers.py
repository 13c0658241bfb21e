"""Serialize records as labelled statements, a table, infoboxes or triples."""

import re
from collections.abc import Sequence

from evenhand_normalizers.annotations import collapse_whitespace, expand_annotations
from evenhand_normalizers.records import Field, Record, Row, Target

_WIKI_MARKUP = re.compile(r"[|{}\[\]<]|&(?=#?\w+;)|'(?=')|!(?=!)")
STATEMENT_SEPARATOR = re.compile(r"[:;] | — |[:;]$|^$")
_VALUE_SEPARATOR = re.compile(r'; | — |[:;]$|^$|^["“].*: ')

_Column = tuple[str, int]
"""A label, and the number of times that its record used it before."""


def render(records: Sequence[Record], to: Target, title: str = "") -> str:
    """Return `records` as statements, a MediaWiki table, MediaWiki infoboxes or triples, without verification."""
    is_redundant = bool(records) and all(record.subject == title for record in records)
    return format_records(records, to, "" if is_redundant else collapse_whitespace(title))


def format_records(records: Sequence[Record], to: Target, caption: str) -> str:
    if to == "table":
        if rows := arrange_rows(records):
            return format_wiki_table(rows, caption)
        parts = [format_wiki_table(arrange_rows([record]), "") for record in records]
    elif to in _RECORD_FORMATTERS:
        parts = list(map(_RECORD_FORMATTERS[to], records))
    else:
        raise ValueError(f"to must be text, table, infobox or kg, not {to!r}")
    return _format_caption(caption) + "\n".join(parts)


def format_markdown_table(rows: Sequence[Row], caption: str) -> str:
    """Return a table without padding, which would cost one token for each number."""
    lines = list(map("|".join, rows))
    text = "".join(lines)
    if text.count("|") > (len(rows[0]) - 1) * len(rows) or "\\" in text:
        lines = ["|".join(cell.replace("|", "\\|") + " " * cell.endswith("\\") for cell in row) for row in rows]
    lines.insert(1, "|".join("-" * len(rows[0])))
    return _format_caption(caption) + "|" + "|\n|".join(lines) + "|"


def format_wiki_table(rows: Sequence[Row], caption: str) -> str:
    header, *body = [list(map(_escape_wikitext, row)) for row in rows]
    lines = [
        '{| class="wikitable"',
        *([f"|+ {_escape_wikitext(caption)}"] if caption else []),
        "! " + " !! ".join(header),
    ]
    for row in body:
        lines += ["|-", "| " + " || ".join(row)]
    return "\n".join([*lines, "|}"])


def can_format_triples(records: Sequence[Record]) -> bool:
    """Triples need a subject and a label for every value, and cannot separate two records with one subject."""
    subjects = {record.subject for record in records if record.subject and record.fields}
    return len(subjects) == len(records) and all(label for record in records for label, _ in record.fields)


def arrange_rows(records: Sequence[Record]) -> list[Row]:
    """Return a header and a row for each record, or no rows if the records have too little in common."""
    keys = {_get_key(record) or "Name" for record in records if record.subject}
    rows = _arrange_fields(records) if len(keys) < 2 else []
    if not rows or not keys:
        return rows
    subjects = [*keys, *(record.subject for record in records)]
    return [[subject, *row] for subject, row in zip(subjects, rows, strict=True)]


def _arrange_fields(records: Sequence[Record]) -> list[Row]:
    cell_maps = [
        dict(zip(_number_labels(record), (value for _, value in record.fields), strict=True)) for record in records
    ]
    columns = list(dict.fromkeys(column for cells in sorted(cell_maps, key=len, reverse=True) for column in cells))
    if len(columns) * len(records) > 64 + 8 * sum(len(cells) + 1 for cells in cell_maps):
        return []
    return [[label for label, _ in columns], *([cells.get(column, "") for column in columns] for cells in cell_maps)]


def _number_labels(record: Record) -> list[_Column]:
    counts: dict[str, int] = {}
    columns = []
    for label, _ in record.fields:
        counts[label] = counts.get(label, -1) + 1
        columns.append((label, counts[label]))
    return columns


def _get_key(record: Record) -> str:
    """The key `name` says only that its value is the subject, which the position says too."""
    return "" if record.key.lower() == "name" else record.key


def _format_caption(caption: str) -> str:
    return f"{caption.rstrip(':')}:\n" if caption else ""


def _quote_text(text: str) -> str:
    return f"“{text}”" if '"' in text else f'"{text}"'


def _quote_label(text: str) -> str:
    return _quote_text(text) if STATEMENT_SEPARATOR.search(text) else text


def _format_statement(record: Record) -> str:
    fields = "; ".join(map(": ".join, record.fields))
    count = len(record.fields)
    is_unambiguous = fields.count(":") == count == fields.count(";") + 1 and "—" not in fields
    if not is_unambiguous or not all(map(all, record.fields)):
        fields = "; ".join(map(_format_field, record.fields))
    if not record.subject:
        return fields
    key = _get_key(record)
    subject = f"{_quote_label(key)}: {_quote_label(record.subject)}" if key else _quote_label(record.subject)
    return f"{subject} — {fields}".rstrip()


def _format_field(field: Field) -> str:
    label, value = map(expand_annotations, field)
    if not label:
        return _quote_label(value)
    return f"{_quote_label(label)}: {_quote_text(value) if _VALUE_SEPARATOR.search(value) else value}"


def _escape_wikitext(text: str) -> str:
    return _WIKI_MARKUP.sub(lambda markup: f"&#{ord(markup[0])};", collapse_whitespace(expand_annotations(text)))


def _format_infobox(record: Record) -> str:
    pairs = [(_get_key(record) or "name", record.subject), *record.fields][not record.subject :]
    lines = [
        f"| {_escape_wikitext(label).replace('=', '&#61;')} = {_escape_wikitext(v)}".rstrip() for label, v in pairs
    ]
    return "\n".join(["{{Infobox", *lines, "}}"])


def _format_triples(record: Record) -> str:
    key = _get_key(record)
    pairs = [(key, record.subject), *record.fields][not key :]
    return "\n".join(f"({', '.join(map(_format_term, (record.subject, *pair)))})" for pair in pairs)


def _format_term(text: str) -> str:
    text = collapse_whitespace(expand_annotations(text))
    return _quote_text(text) if ", " in text + " " or text[:1] in "\"“'" else text


_RECORD_FORMATTERS = {"text": _format_statement, "infobox": _format_infobox, "kg": _format_triples}
