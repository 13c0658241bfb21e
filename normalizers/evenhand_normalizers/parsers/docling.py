"""Docling's triplets: `Row, Column = value. Row, Column = value`, in which nothing is escaped."""

import re
from collections import Counter
from itertools import groupby

from evenhand_normalizers.annotations import collapse_whitespace
from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.records import Block, BlockContent, Field, Record
from evenhand_normalizers.skip_reasons import SkipReason, StructureError
from evenhand_normalizers.tables.subjects import build_block

_MAX_NAME_LENGTH = 300
_COMMA = re.compile(", ")
_PERIOD = re.compile(r"\. ")

Triplet = tuple[str, str, str]


def parse_docling_table(lines: SourceLines, index: int) -> ParseResult:
    span = lines.get_span(index, index + 1)
    try:
        triplets = _split_triplets(lines.stripped[index])
    except StructureError as error:
        return [Block("table", *span, skip_reason=error.reason)]
    if not _is_table(triplets):
        return index
    records = tuple(
        Record(row, tuple(Field(column, value) for _, column, value in cells))
        for row, cells in groupby(triplets, key=lambda triplet: triplet[0])
    )
    return [build_block("table", span, BlockContent("docling", records))]


def _is_table(triplets: list[Triplet]) -> bool:
    """Equations in prose share no row and no column, or have single letters as names."""
    rows, columns = Counter(row for row, _, _ in triplets), Counter(column for _, column, _ in triplets)
    if any(rows[row] == columns[column] == 1 for row, column, _ in triplets) or all(len(name) < 2 for name in columns):
        return False
    return not (len(triplets) == len(rows) == 2 and triplets[-1][2].endswith("."))


def _split_triplets(line: str) -> list[Triplet]:
    names, *segments = (line + " ").split(" = ")
    triplets: list[Triplet] = []
    columns: set[str] = set()
    row = ""
    is_ambiguous = False
    for number, segment in enumerate(segments, 1):
        if ", " not in names or len(names) > _MAX_NAME_LENGTH:
            return []
        row, column = _split_names(names, row, columns, segment)
        columns.add(column)
        if number < len(segments):
            ends = _find_value_ends(segment, row, segments[number] if number + 1 < len(segments) else "")
            if not ends:
                return []
            is_ambiguous |= len(ends) > 1
            segment, names = segment[: ends[0]], segment[ends[0] + 2 :]
        triplets.append((collapse_whitespace(row), collapse_whitespace(column), collapse_whitespace(segment)))
    if is_ambiguous and _is_table(triplets):
        raise StructureError(SkipReason.AMBIGUOUS_DELIMITERS)
    return triplets


def _split_names(names: str, previous_row: str, columns: set[str], segment: str) -> tuple[str, str]:
    """Split `Row, Column` at the comma that gives a column or a row name that occurs elsewhere."""
    commas = [comma.start() for comma in _COMMA.finditer(names)]
    offset = next((comma for comma in commas if names[comma + 2 :] in columns), None)
    if offset is None and previous_row and names.startswith(f"{previous_row}, "):
        offset = len(previous_row)
    if offset is None:
        offset = next((comma for comma in reversed(commas) if f". {names[:comma]}, " in segment), commas[-1])
    return names[:offset], names[offset + 2 :]


def _find_value_ends(segment: str, row: str, next_segment: str) -> list[int]:
    """Return the offsets where the value could end. A repeated row name leaves only one."""
    if (same_row := segment.rfind(f". {row}, ")) >= 0:
        return [same_row]
    window_start = max(0, len(segment) - _MAX_NAME_LENGTH)
    ends = [period.start() for period in _PERIOD.finditer(segment, window_start, max(0, segment.rfind(", ")))]
    return [end for end in ends if segment[end : segment.find(", ", end) + 2] in next_segment][:1] or ends
