"""Markdown tables: complete, truncated, boxed, or flattened to one line.

A Markdown library would pad short rows and drop surplus cells, which moves values to other columns.
"""

import re
from dataclasses import replace

from evenhand_normalizers.annotations import annotate, decode_entities, emphasize, join_lines
from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.records import Row
from evenhand_normalizers.skip_reasons import SkipReason
from evenhand_normalizers.tables.grid import Grid, build_table_block

_PIPE = re.compile(r"(?<!\\)\|")
_SEPARATOR = re.compile(r"[|+]? *+:?(?:-++|===++):? *+(?:[|+] *+:?(?:-++|===++):? *+)*+[|+]?")
_INLINE_SEPARATOR = re.compile(r"(?<=\| )\|(?: ?:?-{2,}+:? ?\|)++")
_MARKUP_CHARACTERS = "*`<&\\[~"
_EMPHASIS = re.compile(r"(?<![\w*])(\*\*|`)(?=\S)([^*`]{1,200}?)(?<=\S)\1(?![\w*])")
_LINK = re.compile(r"(\[)([^\[\]]{1,200}+)(\]\([^()\s]{1,500}+\))")
_STRUCK_OUT = re.compile(r"~~[^~]{1,200}+~~|<(s|del)>[^<]{1,200}+</\1>")
_LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)


def parse_markdown_table(lines: SourceLines, first: int) -> ParseResult:
    line = lines.stripped[first]
    if "--" in line and _INLINE_SEPARATOR.search(line):
        return _parse_flattened_tables(lines, first)
    has_separator = is_separator(lines.get_line(first + 1))
    if not has_separator and not (line.startswith("|") and line.endswith("|") and line.count("|") > 2):
        return first
    stop = _find_table_end(lines, first, has_separator)
    rows = split_rows(lines.stripped[first:stop])
    previous = lines.get_line(first - 1) if first > lines.first_unparsed else ""
    if has_separator:
        grid = Grid("markdown", rows, 1)
    elif previous.endswith("|") or is_separator(line):  # The chunk starts inside the table.
        grid = Grid("markdown", rows, 0)
    else:
        grid = Grid("markdown", rows, repairs=("read a table that has no separator row",))
    is_boxed = previous.startswith("+") and is_separator(previous)
    block = build_table_block(lines.get_span(first - is_boxed, stop), grid)
    if has_separator and not block.skip_reason and _count_columns(lines.stripped[first + 1]) != len(rows[0]):
        return [replace(block, repairs=(), skip_reason=SkipReason.RAGGED_ROWS)]  # The header may have lost a pipe.
    return [block]


def _count_columns(separator: str) -> int:
    inner = separator.strip("|+")
    return inner.count("|") + inner.count("+") + 1


def is_separator(line: str) -> bool:
    """`| - | - |` is not a separator: it is as often a row of placeholders."""
    if "--" not in line and "===" not in line and ("-" not in line or (" " in line and ":" not in line)):
        return False
    return ("|" in line or "+" in line) and _SEPARATOR.fullmatch(line) is not None


def split_rows(table_lines: list[str]) -> list[Row]:
    """Return the cells of each line. A line of dashes is a separator only near the top, or in a boxed table."""
    row_lines = [
        line for index, line in enumerate(table_lines) if (index > 1 and line[0] != "+") or not is_separator(line)
    ]
    source = "".join(row_lines)
    if any(map(source.__contains__, _MARKUP_CHARACTERS)):
        return [list(map(_render_cell, _trim_edges(_PIPE.split(line)))) for line in row_lines]
    if "  " in source or not source.isprintable():
        row_lines = [" ".join(line.split()) for line in row_lines]
    row_lines = "\n".join(row_lines).replace(" |", "|").replace("| ", "|").split("\n")
    return [line[1:-1].split("|") if line[0] == "|" == line[-1] else _trim_edges(line.split("|")) for line in row_lines]


def _trim_edges(cells: Row) -> Row:
    return cells[not cells[0] : len(cells) - (not cells[-1])] or [""]


def _render_cell(cell: str) -> str:
    """Markup stays verbatim; what is not part of the plain value becomes an annotation."""
    cell = _STRUCK_OUT.sub(lambda match: annotate(match[0]), cell.replace("\\|", "|"))
    cell = _EMPHASIS.sub(lambda match: emphasize(match[2], match[1]), cell)
    cell = _LINK.sub(lambda match: annotate(match[1]) + match[2] + annotate(match[3]), cell)
    return join_lines(decode_entities(_LINE_BREAK.sub("\n", cell)))


def _find_table_end(lines: SourceLines, first: int, has_separator: bool) -> int:
    """Return the index of the line after the table, which may be the header of another table."""
    has_edges = lines.stripped[first].startswith("|")
    stop = first + 1 + has_separator
    for index in range(stop, len(lines.stripped)):
        line = lines.stripped[index]
        if line[:1] == "+" and is_separator(line):
            pass
        elif "|" not in line or (has_edges and line[0] != "|"):
            break
        elif "---" in line and stop > first + 2 and is_separator(line) and not is_separator(lines.get_line(stop - 2)):
            return stop - 1
        stop += 1
    last = lines.stripped[stop - 1]
    # A last row without its closing pipe may end in a truncated value.
    is_truncated = stop - first > 2 and lines.stripped[first].endswith("|") and last[0] == "|" != last[-1]
    return stop - is_truncated


def _parse_flattened_tables(lines: SourceLines, index: int) -> ParseResult:
    """Line breaks were replaced by spaces. The separator gives the width, and so the end of each row."""
    line, offset = lines.stripped[index], lines.get_start(index)
    blocks = []
    position = 0
    while separator := _INLINE_SEPARATOR.search(line, position):
        width = separator[0].count("|") - 1
        pipes = [pipe.start() for pipe in _PIPE.finditer(line, position, separator.start())]
        position = separator.end()
        if len(pipes) <= width:
            continue
        start = pipes[-width - 1]
        table_lines = [line[start : separator.start()].strip(), separator[0]]
        next_row = re.compile(rf" {{1,2}}(\|(?:(?:\\\||[^|])*+\|){{{width}}})(?! \|-| \| :?--)")
        while row := next_row.match(line, position):
            table_lines.append(row[1])
            position = row.end()
        grid = Grid("markdown", split_rows(table_lines), 1, repairs=("restored the line breaks of a table",))
        block = build_table_block((offset + start, offset + position), grid)
        blocks.append(block.with_restored_source("\n".join(table_lines)))
    return blocks or index
