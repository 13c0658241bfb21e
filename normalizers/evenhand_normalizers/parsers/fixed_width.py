"""Fixed-width tables, as pandas and command-line tools print them."""

import re
from itertools import pairwise

from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.records import Row
from evenhand_normalizers.tables.cells import clean_row
from evenhand_normalizers.tables.grid import Grid, build_table_block
from evenhand_normalizers.tables.headers import assess_header

_MAX_LINE_LENGTH = 1000
_SEPARATOR = re.compile(r"[-=─ ]{3,}")
_CODE = re.compile(r"[=#:|]\W|//|--|[-*•]$|\d+[.)]$|=")
_TEXT_RUN = re.compile("x+")


def parse_fixed_width_table(lines: SourceLines, first: int) -> ParseResult:
    stop = lines.find_run_end(first, _is_padded)
    # The widest row may have only single spaces; it is as long as the row above it.
    while stop > first and lines.get_line(stop) and len(lines.raw[stop].rstrip()) == len(lines.raw[stop - 1].rstrip()):
        stop = lines.find_run_end(stop + 1, _is_padded)
    has_separator = stop > first + 1 and _SEPARATOR.fullmatch(lines.stripped[first + 1]) is not None
    row_lines = [line.rstrip() for line in lines.raw[first:stop] if not _SEPARATOR.fullmatch(line.strip())]
    if len(row_lines) < 3 - has_separator or not (rows := _split_columns(row_lines)):
        return stop
    has_index = not rows[0][0] and rows[1][0] == "0"
    if not (has_separator or has_index or assess_header(rows[0], rows[1:]) in ("weak", "strong")):
        return stop
    span = lines.offsets[first], lines.get_span(first, stop)[1]
    return [build_table_block(span, Grid("fixed_width", rows, 1 if has_separator or has_index else None))]


def _is_padded(line: str) -> bool:
    return len(line) <= _MAX_LINE_LENGTH and line[:1] != "|" and ("  " in line or bool(_SEPARATOR.fullmatch(line)))


def _split_columns(row_lines: list[str]) -> list[Row]:
    """Return the cells of each line, or no rows if the lines are not aligned in columns under labels."""
    width = max(map(len, row_lines))
    if sum(map(len, row_lines)) * 4 < len(row_lines) * width:
        return []
    offsets = _find_column_offsets([line.ljust(width) for line in row_lines])
    rows = [[line[start:end].strip() for start, end in pairwise([*offsets, width])] for line in row_lines]
    if len(offsets) < 2 or not all(rows[0][1:]) or any("  " in cell for row in rows for cell in row):
        return []
    return [] if any(map(_CODE.match, rows[0])) or rows[0][0].endswith(":") else list(map(clean_row, rows))


def _find_column_offsets(row_lines: list[str]) -> list[int]:
    """A gap of one space in all lines separates columns only if it is wider in some line."""
    mask = "".join(" " if set(column) == {" "} else "x" for column in zip(*row_lines, strict=True))
    offsets = [0]
    for (left, gap), (start, right) in pairwise(run.span() for run in _TEXT_RUN.finditer(mask)):
        if start - gap > 1 or any(
            line[left:gap].strip() and line[start:right].strip() and "  " in line[gap - 1 : start + 1]
            for line in row_lines
        ):
            offsets.append(start)
    return offsets
