"""Turn a grid of cells into a block. Every table parser ends here. No cell is moved to another row or column."""

from dataclasses import replace
from typing import NamedTuple

from evenhand_normalizers.annotations import has_annotations, make_plain_record, strip_annotations
from evenhand_normalizers.records import Block, BlockContent, HeaderMarkup, Record, Row, Syntax
from evenhand_normalizers.skip_reasons import SkipReason
from evenhand_normalizers.tables.cells import classify_cell, is_label
from evenhand_normalizers.tables.headers import assess_header, is_data_row, join_header_levels
from evenhand_normalizers.tables.layouts import TableRecords, build_table_records
from evenhand_normalizers.tables.subjects import build_pair_record

MAX_COLUMN_COUNT = 256
MAX_TITLE_ROW_COUNT = 4


class Grid(NamedTuple):
    """A table's cells as the syntax gives them."""

    syntax: Syntax
    rows: list[Row]
    header_count: int | None = None
    """The number of rows that the markup marks as a header. None if the content must decide."""
    caption: str = ""
    repairs: tuple[str, ...] = ()


def build_table_block(span: tuple[int, int], grid: Grid) -> Block:
    """Return the table at `span`. Without a header, its `content.rows` are kept for `infer_missing_headers`."""
    if max(map(len, grid.rows), default=0) > MAX_COLUMN_COUNT:
        return Block("table", *span, skip_reason=SkipReason.TOO_LARGE)
    has_blank_header = bool(grid.header_count and grid.rows and not any(grid.rows[0]))
    if not all(map(all, grid.rows)) or (grid.rows and len(grid.rows[0]) == 1):
        grid = _extract_titles(_drop_empty_lines(grid))
    grid = _clear_fillers(grid)
    if not grid.rows:
        return Block("table", *span, skip_reason=SkipReason.MALFORMED)
    if grid.header_count is None and len(grid.rows) > 1:
        return _build_unmarked_table(span, grid, has_blank_header)
    joined = _join_header_rows(grid)
    if not grid.header_count or is_data_row(joined.rows[0], joined.rows[1:]):
        return build_headerless_block(span, grid)
    return _build_labelled_table(span, joined)


def build_headerless_block(span: tuple[int, int], grid: Grid) -> Block:
    content = BlockContent(grid.syntax, rows=grid.rows, caption=grid.caption)
    title = strip_annotations(grid.caption, " ")
    return Block("table", *span, title=title, skip_reason=SkipReason.MISSING_HEADER, content=content)


def _build_unmarked_table(span: tuple[int, int], grid: Grid, has_blank_header: bool) -> Block:
    """A first row that is only probably a header gives records to compare, but no rewrite."""
    evidence = assess_header(grid.rows[0], grid.rows[1:])
    if evidence == "strong":
        return _build_labelled_table(span, grid)
    records: tuple[Record, ...]
    if _is_label_value_list(grid.rows):
        records = (make_plain_record(build_pair_record([(label.rstrip(":"), value) for label, value in grid.rows])),)
    elif evidence == "weak" or (evidence == "none" and has_blank_header):
        records = _build_labelled_table(span, grid).records
    else:
        return build_headerless_block(span, grid)
    return replace(build_headerless_block(span, grid), records=records, skip_reason=SkipReason.UNCERTAIN_HEADER)


def _build_labelled_table(span: tuple[int, int], grid: Grid) -> Block:
    header, *rows = grid.rows
    repairs = grid.repairs
    if header in rows:
        rows = [row for row in rows if row != header]
        repairs += ("dropped a repeated header",)
    full_rows = [row for row in rows if len(row) == len(header)]
    if not full_rows:
        return Block("table", *span, skip_reason=SkipReason.RAGGED_ROWS if rows else SkipReason.MALFORMED)
    is_ragged = len(full_rows) < len(rows)
    if is_ragged:
        # A row with one cell may be the heading of the rows below it.
        full_rows = [row + [""] * (len(header) - len(row)) for row in rows if len(row) in (1, len(header))]
    table = build_table_records(header, full_rows, grid.caption)
    title = strip_annotations(" / ".join(filter(None, (grid.caption, table.heading))), " ")
    records = _get_plain_records(table, [header, *full_rows])
    if is_ragged:
        return Block(table.format, *span, records, title, (), SkipReason.RAGGED_ROWS, None, table.sections)
    exact_records = table.records if table.is_exact else ()
    content = BlockContent(grid.syntax, exact_records, [header, *rows], grid.caption, _get_header_markup(grid))
    return Block(table.format, *span, records, title, repairs, None, content, table.sections)


def _get_header_markup(grid: Grid) -> HeaderMarkup:
    if not grid.header_count:
        return "none"
    return "separator" if grid.syntax in ("markdown", "fixed_width") else "explicit"


def _get_plain_records(table: TableRecords, rows: list[Row]) -> tuple[Record, ...]:
    key = table.records[0].key if table.records else ""
    if all(map(all, rows)) and not has_annotations(key + "".join(map("".join, rows))):
        return table.records
    return tuple(map(make_plain_record, table.records))


def _is_label_value_list(rows: list[Row]) -> bool:
    """Return whether `rows` are labels beside values whose types differ too much to share a header."""
    if not all(len(row) == 2 and row[1] and classify_cell(row[0]) == "text" and is_label(row[0]) for row in rows):
        return False
    types = [cell_type for _, value in rows[1:] if (cell_type := classify_cell(value)) != "blank"]
    return len(types) > 1 and max(map(types.count, set(types))) * 3 <= len(types) * 2


def _clear_fillers(grid: Grid) -> Grid:
    """Clear what pandas writes into empty cells. `Unnamed: N` in column N proves that pandas wrote the table."""
    if not grid.rows or "Unnamed: " not in "".join(grid.rows[0]):
        return grid
    header = ["" if cell == f"Unnamed: {index}" else cell for index, cell in enumerate(grid.rows[0])]
    if header == grid.rows[0]:
        return grid
    rows = [["" if cell in ("NaN", "nan", "NaT") else cell for cell in row] for row in grid.rows[1:]]
    grid = grid._replace(rows=[header, *rows], repairs=(*grid.repairs, "cleared the Unnamed and NaN fillers"))
    return _extract_titles(_drop_empty_lines(grid))


def _drop_empty_lines(grid: Grid) -> Grid:
    """Drop the rows and columns that have no text, not even a label."""
    rows = list(filter(any, grid.rows))
    header_count, repairs = grid.header_count, grid.repairs
    if len(rows) < len(grid.rows):
        repairs += ("dropped empty rows",)
        if header_count:
            header_count = sum(map(any, grid.rows[:header_count])) or None
    if len(set(map(len, rows))) == 1 and not all(map(any, zip(*rows, strict=True))):
        rows = list(map(list, zip(*filter(any, zip(*rows, strict=True)), strict=True)))
        repairs += ("dropped empty columns",)
    return grid._replace(rows=rows, header_count=header_count, repairs=repairs)


def count_title_rows(rows: list[Row]) -> int:
    """Count the leading rows that have only a first cell, leaving at least two rows."""
    count = 0
    while count < min(MAX_TITLE_ROW_COUNT, len(rows) - 2) and rows[count][0] and not any(rows[count][1:]):
        count += 1
    return count


def _extract_titles(grid: Grid) -> Grid:
    """Move leading rows that have only a first cell into the caption, if a header follows them."""
    rows = grid.rows
    count = count_title_rows(rows)
    if not count or len(rows[count]) < 2:
        return grid
    header_count = max(0, (grid.header_count or 0) - count) or None
    if not header_count and assess_header(rows[count], rows[count + 1 :]) == "data":
        return grid
    caption = " / ".join(filter(None, [grid.caption, *(row[0] for row in rows[:count])]))
    return Grid(grid.syntax, rows[count:], header_count, caption, (*grid.repairs, "moved a title out of the header"))


def _join_header_rows(grid: Grid) -> Grid:
    """Join the header rows that the markup marks into one, column by column."""
    count = grid.header_count or 1
    levels = grid.rows[:count]
    if count == 1 or len(set(map(len, levels))) > 1:
        return grid
    return grid._replace(rows=[join_header_levels(levels), *grid.rows[count:]], header_count=1)
