"""MediaWiki tables, complete or truncated."""

import re
from itertools import pairwise

from evenhand_normalizers.annotations import annotate
from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.parsers.attributes import parse_attributes
from evenhand_normalizers.parsers.wikitext import MAX_DEPTH, render_wikitext, split_parameters
from evenhand_normalizers.records import Block
from evenhand_normalizers.skip_reasons import SkipReason, StructureError
from evenhand_normalizers.tables.spans import MarkupTable, TableCell, build_markup_block, parse_span

_ATTRIBUTE = re.compile(r"""\s*+([\w-]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s"']++))|(?<=nowrap))[\s;]*+""")
_ATTRIBUTES = re.compile(rf"(?:{_ATTRIBUTE.pattern})*+\s*+")


def parse_wiki_table(lines: SourceLines, first: int) -> ParseResult:
    is_open = lines.stripped[first].startswith("{|")
    stop = _find_table_end(lines, first) if is_open else None
    repairs = () if stop else ("closed a table that was cut",)
    if stop is None:
        stop = lines.find_run_end(first + 1, lambda line: line.startswith(("|", "!")) and not line.startswith("|}"))
        if not is_open and not any(line == "|-" or line.startswith("|}") for line in lines.stripped[first : stop + 1]):
            return stop
        stop += lines.get_line(stop).startswith("|}") or -_is_last_row_truncated(lines.stripped[first:stop])
    start, end = lines.get_span(first, stop)
    table_lines = lines.stripped[first:stop]
    if table_lines[-1].startswith("|}"):
        end -= len(table_lines.pop()) - 2
    return [build_wiki_table_block((start, end), table_lines, repairs)]


def build_wiki_table_block(span: tuple[int, int], table_lines: list[str], repairs: tuple[str, ...]) -> Block:
    """Parse the stripped `table_lines`, which exclude the closing `|}`."""
    is_open = bool(table_lines) and table_lines[0].startswith("{|")
    try:
        if is_open:
            _parse_style("table", table_lines[0][2:])
        caption, rows = _parse_rows(table_lines[is_open:])
        return build_markup_block(span, MarkupTable("wiki_table", rows, caption, not is_open, repairs))
    except StructureError as error:
        return Block("table", *span, skip_reason=error.reason)


def _find_table_end(lines: SourceLines, first: int) -> int | None:
    """Return the index of the line after the closing `|}`. A nested table can open only inside a cell."""
    depth = 1
    for index in range(first + 1, len(lines.stripped)):
        line = lines.stripped[index]
        if line.startswith("{|"):
            if depth > MAX_DEPTH or not lines.stripped[index - 1].startswith(("|", "!")):
                break
            depth += 1
        elif line.startswith("|}") and not line.startswith("|}}") and not (depth := depth - 1):
            return index + 1
    return None


def _is_last_row_truncated(table_lines: list[str]) -> bool:
    delimiter_counts = [line.count("||") + line.count("!!") for line in table_lines]
    return table_lines[-2:-1] == ["|-"] and delimiter_counts[-1] < max(delimiter_counts)


def _parse_rows(table_lines: list[str]) -> tuple[str, list[list[TableCell]]]:
    caption = ""
    row_notes: tuple[str, ...] = ()
    rows: list[list[TableCell]] = [[]]
    for line in _join_continuation_lines(table_lines):
        if line.startswith("|-"):
            rows.append([])
            row_notes = _parse_style("tr", line[2:].lstrip("-"))[1]
        elif line.startswith("|+") and not caption:
            caption = _parse_cell(split_parameters(line[2:]), "caption").text
        elif line[0] in "|!":
            cells = [_parse_cell(parts, "th" if line[0] == "!" else "td") for parts in _split_cells(line)]
            if not rows[-1] and not cells[0].is_header:
                cells[0] = cells[0]._replace(text=_append_notes(cells[0].text, row_notes))
            rows[-1] += cells
        else:
            raise StructureError(SkipReason.MALFORMED)
    return caption, rows


def _join_continuation_lines(table_lines: list[str]) -> list[str]:
    """A cell continues until the next line of table markup outside a template."""
    groups: list[list[str]] = []
    depth = 0
    for previous, line in pairwise(["|", *table_lines]):
        if not line:
            continue
        if not previous and line[0].isalnum() and groups and len(groups[-1][-1]) > 1:
            raise StructureError(SkipReason.MULTILINE_VALUE)
        if groups and (depth > 0 or (line[0] not in "|!" and not groups[-1][0].startswith("|-"))):
            groups[-1].append(line)
        else:
            groups.append([line])
        depth += line.count("{{") - line.count("}}")
    return ["\n".join(group) for group in groups]


def _split_cells(line: str) -> list[list[str]]:
    """Return the parts of each cell. Two pipes separate cells, and one separates attributes from content."""
    first, *parts = split_parameters(line[1:].replace("!!", "||") if line[0] == "!" else line[1:])
    cells = [[first]]
    is_after_delimiter = False
    for index, part in enumerate(parts, 1):
        if is_after_delimiter:
            cells.append([part])
            is_after_delimiter = False
        elif not part and index < len(parts):
            is_after_delimiter = True
        else:
            cells[-1].append(part)
    return cells


def _parse_cell(parts: list[str], tag: str) -> TableCell:
    if len(parts) == 1:
        return TableCell(render_wikitext(parts[0]), tag == "th")
    attributes, notes = _parse_style(tag, parts[0])
    text = _append_notes(render_wikitext("|".join(parts[1:])), notes)
    return TableCell(text, tag == "th", parse_span(attributes.get("rowspan")), parse_span(attributes.get("colspan")))


def _parse_style(tag: str, source: str) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the attributes in `source` and their notes. Raise `StructureError` for any other meaning."""
    if not _ATTRIBUTES.fullmatch(source):
        raise StructureError(SkipReason.UNSUPPORTED_MARKUP)
    attributes = {name.lower(): "".join(values) for name, *values in _ATTRIBUTE.findall(source)}
    style = parse_attributes(tag, attributes)
    if style.is_hidden or style.is_struck_out or "title" in attributes:
        raise StructureError(SkipReason.UNSUPPORTED_MARKUP)
    return attributes, style.notes


def _append_notes(text: str, notes: tuple[str, ...]) -> str:
    return f"{text} {annotate('(' + ', '.join(notes) + ')')}".lstrip() if notes else text
