"""Restore the pipes, braces and separators of corrupted MediaWiki and Markdown tables."""

import re
from itertools import groupby

from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.parsers.markdown import is_separator, split_rows
from evenhand_normalizers.parsers.wiki_table import build_wiki_table_block
from evenhand_normalizers.records import Block, Row
from evenhand_normalizers.repair.delimiters import (
    BARS,
    MARK,
    PIPES,
    REPAIR,
    Splits,
    enumerate_splits,
    may_have_lost_dashes,
    select_unique_split,
)
from evenhand_normalizers.skip_reasons import SkipReason
from evenhand_normalizers.tables.grid import Grid, build_table_block
from evenhand_normalizers.tables.headers import assess_header

OPENING = re.compile(rf"\{{\||{MARK}{{0,2}} *+class ?=.{{0,40}}table|{MARK}{{1,2}}$|{MARK}?\+ ?\w")

_TABLE_START = re.compile(rf"(?:{MARK}| ){{0,4}}+(\w+ ?=.*)?")
_CAPTION = re.compile(rf"{MARK}? ?\+ ?(\S.*)")
_ROW_SEPARATOR = re.compile(rf"{MARK}{{0,2}}")
_ROW_START = re.compile(rf"{MARK}? ")
_ROW_END = re.compile(rf" {MARK}?\r?$")
_PARTIAL_DELIMITER = re.compile(rf" (?:[|!](?![|!]){MARK}|(?![|!]){MARK}[|!]) |[｜¦│！¡ǃ]")
_CORRUPTED_SEPARATOR = re.compile(rf"(?:{MARK}| ){{3,}}")
_BAR = re.compile(f"[{BARS}]")
_INTACT_SEPARATORS = ("|-", "|}", "|", "!")


def repair_wiki_table(lines: SourceLines, first: int) -> ParseResult:
    opening, top = _restore_opening(lines, first)
    if not opening:
        return first
    groups, stop = _group_row_lines(lines, top)
    is_closed = _ROW_SEPARATOR.fullmatch(lines.get_line(stop)) is not None
    end = stop + bool(is_closed and lines.get_line(stop))
    table_lines = lines.stripped[first:end]
    is_table = table_lines[0].startswith("{|") or "class" in table_lines[0]
    if len(groups) < 2 or _is_intact(table_lines, is_closed) or not (is_table or _BAR.search("".join(table_lines))):
        return stop
    rows = _split_groups(groups) if is_closed else None
    if rows is None or not (is_table or len(opening) > 1 or assess_header(rows[0], rows[1:]) == "strong"):
        return [_build_ambiguous_block(lines, first, end)] if is_table else stop
    restored = opening + _join_wiki_rows(rows, groups)
    block = build_wiki_table_block(lines.get_full_span(first, end), restored, (REPAIR,))
    return [block.with_restored_source("\n".join([*restored, "|}"]))]


def repair_markdown_table(lines: SourceLines, first: int) -> ParseResult:
    """Start on a line that has a separator, or its remnants, below it."""
    separator = lines.get_line(first + 1)
    if not _CORRUPTED_SEPARATOR.fullmatch(separator) or (len(set(separator)) == 1 and "|" not in lines.raw[first]):
        return first
    pipe_count = lines.raw[first].count("|")
    stop = lines.find_run_end(first, lambda line: line.count("|") == pipe_count > 1)
    if stop > first + 2 and not lines.get_line(stop) and is_separator(separator):
        return stop
    stop = first + 2
    while lines.get_line(stop) and _ROW_START.match(lines.raw[stop]) and _ROW_END.search(lines.raw[stop][-4:]):
        stop += 1
    row_lines = [lines.raw[index].rstrip("\r") for index in (first, *range(first + 2, stop))]
    if len(row_lines) < 2 or (is_separator(separator) and _are_markdown_rows_intact(row_lines)):
        return stop
    return _restore_markdown_table(lines, first, row_lines) or stop


def _restore_markdown_table(lines: SourceLines, first: int, row_lines: list[str]) -> list[Block]:
    stop = first + len(row_lines) + 1
    header_line = row_lines[0] if _ROW_START.match(row_lines[0]) else " " + row_lines[0]
    header_splits = enumerate_splits(header_line, 1, is_header=True)
    rows = select_unique_split([header_splits, *(enumerate_splits(line, 1) for line in row_lines[1:])])
    has_bars = _BAR.search("".join(lines.raw[first:stop])) is not None
    if rows is None or may_have_lost_dashes(rows[1:], row_lines[1:]):
        return [_build_ambiguous_block(lines, first, stop)] if has_bars else []
    if len(rows[0]) < 2 or not (has_bars or assess_header(rows[0], rows[1:]) == "strong"):
        return []
    restored = [f"| {' | '.join(row)} |" for row in rows]
    restored.insert(1, "|---" * len(rows[0]) + "|")
    block = build_table_block(
        lines.get_full_span(first, stop), Grid("markdown", split_rows(restored), 1, "", (REPAIR,))
    )
    return [block.with_restored_source("\n".join(restored))]


def _build_ambiguous_block(lines: SourceLines, first: int, stop: int) -> Block:
    return Block("table", *lines.get_span(first, stop), skip_reason=SkipReason.AMBIGUOUS_DELIMITERS)


def _are_markdown_rows_intact(row_lines: list[str]) -> bool:
    """Rows of unequal length are a converter's fault, unless their outer pipes are corrupted too."""
    if len({line.count("|") for line in row_lines}) == 1:
        return True
    return all(line[0] == "|" and not _PARTIAL_DELIMITER.search(line) for line in row_lines)


def _restore_opening(lines: SourceLines, first: int) -> tuple[list[str], int]:
    """Return the restored opening line and caption, and the index of the line after them."""
    start = _TABLE_START.fullmatch(lines.stripped[first])
    top = first + bool(start)
    caption = _CAPTION.fullmatch(lines.get_line(top))
    if not start and not caption:
        return [], first
    opening = f"{{| {start[1]}" if start and start[1] else "{|"
    return ([opening, f"|+ {caption[1]}"], top + 1) if caption else ([opening], top)


def _group_row_lines(lines: SourceLines, top: int) -> tuple[list[list[str]], int]:
    """Return the lines of each row, and the index of the line after the last row."""
    stop = index = top
    while index < len(lines.raw) and index - stop < 2:
        if not _ROW_SEPARATOR.fullmatch(lines.stripped[index]):
            if not _ROW_START.match(lines.raw[index]) or (index > stop and lines.stripped[stop] == "|}"):
                break
            stop = index + 1
        index += 1
    runs = groupby(lines.raw[top:stop], key=lambda line: _ROW_SEPARATOR.fullmatch(line.strip()) is None)
    return [[line.rstrip("\r") for line in run] for is_row, run in runs if is_row], stop


def _is_intact(table_lines: list[str], is_closed: bool) -> bool:
    opening, *body = table_lines
    if not opening.startswith("{|") or (is_closed and not body[-1].startswith("|}") and "" in body):
        return False
    if any(_PARTIAL_DELIMITER.search(line) or (0 < len(line) <= 2 and line not in _INTACT_SEPARATORS) for line in body):
        return False
    source = "\n".join(body)
    if "=" in source or "{{" in source or "[[" in source:
        return True
    # The last line is the closing mark, or else a row that may be truncated.
    return _are_plain_rows_intact([line for line in body[:-1] if len(line) > 2 and not line.startswith(("|+", "|-"))])


def _are_plain_rows_intact(row_lines: list[str]) -> bool:
    """Check rows without attributes or templates, in which a single bar or a row without one is corruption."""
    if any(" | " in line or " ! " in line for line in row_lines):
        return False
    widths = {line.count("||") + line.count("!!") for line in row_lines}
    return widths <= {0} or (len(widths) == 1 and all(line[0] in "|!" for line in row_lines))


def _split_groups(groups: list[list[str]]) -> list[Row] | None:
    # With one cell on each line, a cell that is only a dash looks like a row separator, so rows must be uniform.
    if len(set(map(len, groups[1:]))) > 1 or any("span" in line for group in groups for line in group):
        return None
    rows = select_unique_split([_split_group(group, is_header=group is groups[0]) for group in groups])
    return None if rows is None or may_have_lost_dashes(rows[1:], list(map("\n".join, groups[1:]))) else rows


def _split_group(group: list[str], is_header: bool) -> Splits:
    line_splits = [enumerate_splits(line + " " * (line[-1] in PIPES) + " ||", 2, is_header=is_header) for line in group]
    if len(group) == 1:
        return line_splits[0]
    cells = [splits[1][0][0] for splits in line_splits if len(splits.get(1, ())) == 1]
    return {len(cells): [cells]} if len(cells) == len(group) else {}


def _join_wiki_rows(rows: list[Row], groups: list[list[str]]) -> list[str]:
    """The first row is the header, unless its remnants are those of pipes."""
    mark = "|" if groups[0][0][0] in PIPES else "!"
    restored = []
    for row, group in zip(rows, groups, strict=True):
        restored += ["|-", *(f"{mark} {cells}" for cells in (row if len(group) > 1 else [f" {mark * 2} ".join(row)]))]
        mark = "|"
    return restored[1:]
