"""CSV, TSV, and GraphRAG's unquoted pipe-delimited rows."""

import csv
import re
from typing import NamedTuple

from evenhand_normalizers.annotations import join_lines, join_short_lines
from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.parsers.statements import is_statement
from evenhand_normalizers.records import Block, Row, Syntax
from evenhand_normalizers.skip_reasons import StructureError
from evenhand_normalizers.tables.cells import classify_cell, clean_row, is_label, is_sentence
from evenhand_normalizers.tables.grid import Grid, build_table_block, count_title_rows
from evenhand_normalizers.tables.headers import assess_header

_QUOTED = re.compile(r'"[^"]*+"')
_CODE = re.compile(r"[={}]|^(?:import|from|return|def|for|if) |^//|^[-*•](?: |$)")
# Prose whose only comma is in a number: `In all 9,000 units were sold`.
_PROSE_WITH_NUMBER = re.compile(r"[^,;|\t\d]*+(?<= )\d{1,3},\d{3}(?: [^\s,;|]++){3}[^,;|\t]*+")
_NUMBERED_ROW = re.compile(r"\d+\|")
_UNSPACED_PIPE = re.compile(r"(?<! )\||\|(?! )")


class DelimitedRows(NamedTuple):
    rows: list[Row]
    stop: int
    """The index of the line after the last row."""
    error_index: int = 0
    """The index of the line after a syntax error, if there was one."""


def parse_delimited_table(lines: SourceLines, first: int) -> ParseResult:
    line = lines.stripped[first]
    if (
        line.startswith("id|")
        and _NUMBERED_ROW.match(lines.get_line(first + 1))
        and '|"' not in lines.get_line(first + 1)
    ):
        return _parse_pipe_rows(lines, first)
    is_declared = line[:4] == "sep=" and len(line) == 5
    top = first + is_declared
    delimiter = line[4] if is_declared else _detect_delimiter(lines, first)
    if not delimiter:
        return first
    rows, stop, error_index = _read_rows(lines, top, delimiter, None)
    if any('\\"' in line for line in lines.stripped[top:error_index]):
        rows, stop, error_index = _read_rows(lines, top, delimiter, "\\")
    if not _is_table(list(map(clean_row, rows)), is_spaced=f"{delimiter} " in _QUOTED.sub("", line)):
        return max(stop, error_index) if len(rows) > 3 or error_index > first + 3 else first
    span = lines.get_full_span(first, stop) if delimiter == "\t" else lines.get_span(first, stop)
    return [_build_block(span, "csv", rows, None, is_multiline=stop - top > len(rows))]


def _build_block(
    span: tuple[int, int], syntax: Syntax, rows: list[Row], header_count: int | None, is_multiline: bool
) -> Block:
    try:
        cells = [list(map(join_short_lines, row)) if is_multiline else clean_row(row) for row in rows]
    except StructureError as error:
        block = build_table_block(span, Grid(syntax, [list(map(join_lines, row)) for row in rows], header_count))
        return Block(block.format, *span, block.records, block.title, skip_reason=error.reason, sections=block.sections)
    return build_table_block(span, Grid(syntax, cells, header_count))


def _detect_delimiter(lines: SourceLines, first: int) -> str:
    """Return the delimiter of line `first` if one of the next two lines has it too, or else an empty string."""
    line, next_line = lines.raw[first], lines.get_line(first + 1)
    unquoted = _QUOTED.sub("", line) if '"' in line else line
    if (
        "\t" in unquoted
        and (unquoted.count("\t") > 1 or unquoted[0] != "\t")
        and "\t" in unquoted.strip() + unquoted[-2:]
    ):
        return "\t"
    delimiter = max("|;,", key=unquoted.count)
    is_repeated = delimiter in next_line or delimiter in lines.get_line(first + 2) or '"' in line
    if delimiter not in unquoted or not is_repeated or unquoted[0] == "|" or is_statement(next_line):
        return ""
    # A comma or semicolon before a space is punctuation, unless all that it separates is short labels.
    if unquoted.count(f"{delimiter} ") == unquoted.count(delimiter) and (
        is_sentence(unquoted.rstrip()) or not all(map(is_label, unquoted.split(delimiter)))
    ):
        return ""
    return delimiter


def _read_rows(lines: SourceLines, first: int, delimiter: str, escape: str | None) -> DelimitedRows:
    source = (lines.raw[index].rstrip("\r ") + "\n" for index in range(first, len(lines.raw)))
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True, escapechar=escape)
    rows: list[Row] = []
    stop = row_start = first
    try:
        for row in reader:
            line, blank_count = lines.stripped[row_start], row_start - stop
            row_start = first + reader.line_num
            if not row and blank_count < 2:
                continue
            if _PROSE_WITH_NUMBER.fullmatch(line):
                break
            if rows and not _continues_table(row, line, rows, delimiter, is_after_blank=blank_count > 0):
                break
            rows.append(row)
            stop = row_start
    except csv.Error:
        return DelimitedRows(rows, stop, first + reader.line_num)
    return DelimitedRows(rows, stop)


def _continues_table(row: Row, line: str, rows: list[Row], delimiter: str, is_after_blank: bool) -> bool:
    is_spaced = delimiter != "\t" and line.count(f"{delimiter} ") >= len(row) - 1
    if len(row) < 2 or (is_spaced and (is_sentence(line) or is_statement(line)) and '"' not in line):
        return False
    if len(row) != len(rows[0]):
        return not (is_after_blank or is_spaced or is_sentence(line))
    if is_after_blank and len(rows) > 1 and row != rows[0] and sum(map(bool, rows[-1])) > 1:
        return assess_header(row, rows[-1:]) in ("data", "none")
    return True


def _is_table(rows: list[Row], is_spaced: bool) -> bool:
    """Return whether `rows` are a table, and not prose or code with commas in it."""
    rows = list(filter(any, rows))
    rows = rows[count_title_rows(rows) :]
    if len(rows) < 2 or sum(len(row) == len(rows[0]) > 1 for row in rows) * 3 < len(rows) * 2 + 1:
        return False
    first_row, *body = rows
    if _is_prose_or_code(first_row, body):
        return False
    evidence = assess_header(first_row, body)
    if is_spaced:
        return evidence == "strong" and _is_spaced_table(first_row, body)
    # `cost 1,200` has a comma too.
    is_split_number = all(cell[:3].isdigit() and not cell[3:4].isdigit() for cell in first_row[1:])
    return evidence in ("weak", "strong") or (len(first_row) > 2 and not is_split_number) or not first_row[0]


def _is_prose_or_code(first_row: Row, body: list[Row]) -> bool:
    is_heading = first_row[0].startswith("# ") and len(first_row[0]) > 12
    is_introduction = first_row[-1].endswith(":") and not first_row[0].endswith(":")
    has_trailing_delimiters = len(first_row) < 4 and not any(row[-1] for row in (first_row, *body))
    is_code = any(_CODE.search(cell) or cell.count("(") != cell.count(")") for cell in first_row)
    return is_heading or is_introduction or has_trailing_delimiters or is_code


def _is_spaced_table(header: Row, body: list[Row]) -> bool:
    if len(body) < 2 or any(": " in cell or cell.count(" ") > 3 for cell in header):
        return False
    has_numbers = any("text" not in map(classify_cell, column) for column in zip(*body, strict=False))
    return has_numbers or (all(map(str.isalpha, header)) and all(len(row) == len(header) for row in body))


def _parse_pipe_rows(lines: SourceLines, first: int) -> ParseResult:
    """Cells may contain line breaks and spaced pipes, so only an id at the start of a line opens a row."""
    header = lines.stripped[first].split("|")
    limit = lines.find_run_end(first + 1, lambda line: not line.startswith(("-----", "id|")))
    starts = [index for index in range(first + 1, limit) if _NUMBERED_ROW.match(lines.stripped[index])]
    stop = starts[-1] + 1
    pipe_count = lines.stripped[starts[-1]].count("|")
    while stop < min(limit, starts[-1] + 9) and pipe_count < len(header) - 1:
        pipe_count += lines.stripped[stop].count("|")
        stop += 1
    texts = ["\n".join(lines.stripped[start:end]) for start, end in zip(starts, [*starts[1:], stop], strict=True)]
    rows = [header, *map(_UNSPACED_PIPE.split, texts)]
    return [_build_block(lines.get_span(first, stop), "pipe_rows", rows, 1, is_multiline=True)]
