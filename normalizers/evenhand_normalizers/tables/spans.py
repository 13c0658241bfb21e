"""Expand cells that span rows and columns, for HTML and MediaWiki tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from evenhand_normalizers.annotations import annotate, strip_annotations
from evenhand_normalizers.records import Block, BlockContent, Pair, Row, Syntax
from evenhand_normalizers.skip_reasons import SkipReason, StructureError
from evenhand_normalizers.tables.cells import NAME_KEYS, classify_cell
from evenhand_normalizers.tables.grid import MAX_COLUMN_COUNT, Grid, build_table_block
from evenhand_normalizers.tables.subjects import build_block, build_pair_record, build_record

MAX_EXPANSION = 20
"""The largest allowed ratio of a table's size after its spans are expanded to its size before."""


class TableCell(NamedTuple):
    text: str
    is_header: bool = False
    row_span: int = 1
    column_span: int = 1


class MarkupTable(NamedTuple):
    syntax: Syntax
    rows: Sequence[Sequence[TableCell]]
    caption: str = ""
    is_continuation: bool = False
    """Whether the table began before this text, so that only marked cells can be its header."""
    repairs: tuple[str, ...] = ()


def parse_span(value: str | None) -> int:
    """Return the value of a `rowspan` or `colspan` attribute."""
    digits = (value or "1").strip("\"'; ")
    if not digits.isdecimal() or not 0 < len(digits.lstrip("0")) < 6:
        raise StructureError(SkipReason.UNSUPPORTED_MARKUP)
    return int(digits)


def build_markup_block(span: tuple[int, int], table: MarkupTable) -> Block:
    """Return `table` as an infobox if its labels are in the first column, and otherwise as a table."""
    rows = list(filter(None, table.rows))
    if _is_infobox(rows):
        return _build_infobox(span, table)
    header_count = _count_header_rows(rows)
    source_rows, rows = rows, list(map(_annotate_shared_amounts, rows))
    marked_count = header_count or (0 if table.is_continuation else None)
    block = build_table_block(span, Grid(table.syntax, _expand_spans(rows), marked_count, table.caption, table.repairs))
    if not block.content or block.skip_reason:
        return block
    if rows != source_rows:
        return replace(block, repairs=(), skip_reason=SkipReason.UNSUPPORTED_MARKUP, content=None)
    if len({tuple(row) for row in rows if len(row) > 1 and _is_header_row(row)}) > max(header_count, 1):
        # The rows below a second header are not under the first header's labels.
        return replace(block, records=(), sections=(), content=block.content._replace(records=()))
    if not header_count and any(row[0].is_header for row in rows):  # The markup puts the labels in the first column.
        return replace(block, content=block.content._replace(records=()))
    return block


def _annotate_shared_amounts(row: Sequence[TableCell]) -> Sequence[TableCell]:
    """Exclude merged amounts from the records: one budget for two rows is not that budget for each."""
    return [
        cell._replace(text=annotate(cell.text)) if len(row) > 1 and _is_shared_amount(cell) else cell for cell in row
    ]


def _is_shared_amount(cell: TableCell) -> bool:
    return cell.row_span * cell.column_span > 1 and not cell.is_header and classify_cell(cell.text) == "number"


def _is_infobox(rows: Sequence[Sequence[TableCell]]) -> bool:
    wide_rows = [row for row in rows if len(row) > 1]
    is_pair_list = all(len(row) == 2 and not row[1].is_header for row in wide_rows)
    has_row_spans = any(cell.row_span > 1 for row in rows for cell in row)
    return is_pair_list and any(row[0].is_header for row in wide_rows) and not has_row_spans


def _count_header_rows(rows: Sequence[Sequence[TableCell]]) -> int:
    count = next((index for index, row in enumerate(rows) if not _is_header_row(row)), min(1, len(rows)))
    while count > 1 and len(rows[count - 1]) == 1:
        count -= 1  # A single cell below the header is the first section row.
    return count


def _is_header_row(row: Sequence[TableCell]) -> bool:
    return any(cell.is_header for cell in row) and all(cell.is_header or not cell.text for cell in row)


def _build_infobox(span: tuple[int, int], table: MarkupTable) -> Block:
    rows = [row for row in table.rows if any(cell.text for cell in row)]
    caption = table.caption
    if not caption and len(rows) > 1 and len(rows[0]) == 1 and rows[0][0].is_header:
        caption = rows.pop(0)[0].text
    pairs = _collect_pairs(rows)
    if not pairs:
        raise StructureError(SkipReason.MALFORMED)
    title = strip_annotations(caption, " ")
    if caption and NAME_KEYS.isdisjoint(label.lower() for label, _ in pairs):
        content = BlockContent(table.syntax, (build_record([("", caption), *pairs], 0),))
    else:
        content = BlockContent(table.syntax, (build_pair_record(pairs),), caption=caption)
    return build_block("infobox", span, content, title, table.repairs)


def _collect_pairs(rows: Sequence[Sequence[TableCell]]) -> list[Pair]:
    """A header cell alone in its row starts a section, and becomes a prefix of the labels below it."""
    pairs: list[Pair] = []
    section = ""
    is_section_empty = False
    for first, *rest in rows:
        value = rest[0].text if rest else ""
        if first.is_header and not value:
            # Beside an empty cell, it may be a label without a value, so it only ends the previous section.
            pairs.append((first.text.rstrip(": "), "") if rest else ("", first.text))
            section, is_section_empty = "" if rest else first.text, not rest
            continue
        if is_section_empty:
            pairs.pop()
        label = first.text.rstrip(": ") if value else ""
        pairs.append((" / ".join(filter(None, (section, label))), value or first.text))
        is_section_empty = False
    if sum(len(label) for label, _ in pairs) > 2000 + MAX_EXPANSION * sum(len(c.text) + 1 for r in rows for c in r):
        raise StructureError(SkipReason.TOO_LARGE)
    return pairs


def _expand_spans(cell_rows: Sequence[Sequence[TableCell]]) -> list[Row]:
    """Repeat a merged cell's text in every position that it covers. A short row stays short."""
    budget = 2000 + MAX_EXPANSION * sum(len(cell.text) + 1 for row in cell_rows for cell in row)
    rows: list[Row] = []
    covering: dict[int, TableCell] = {}
    for cells in cell_rows:
        covering = {n: cell._replace(row_span=cell.row_span - 1) for n, cell in covering.items() if cell.row_span > 1}
        if len(cells) == 1 and not covering and cells[0].column_span > 1:
            # A merged cell that fills a row is in no column, so its width cannot misalign anything.
            width = len(rows[0]) if rows else min(cells[0].column_span, MAX_COLUMN_COUNT)
            cells = [cells[0]._replace(column_span=1), *[cells[0]._replace(text="", column_span=1)] * (width - 1)]
        covering = _place_cells(cells, covering)
        rows.append([covering[column].text for column in range(len(covering))])
        if (budget := budget - len(covering) - sum(map(len, rows[-1]))) < 0:
            raise StructureError(SkipReason.TOO_LARGE)
    return rows


def _place_cells(cells: Sequence[TableCell], covering: dict[int, TableCell]) -> dict[int, TableCell]:
    """Return the cell in each column: those in `covering`, which span down from above, and `cells` between them."""
    placed = dict(covering)
    column = 0
    for cell in cells:
        while column in placed:
            column += 1
        if column + cell.column_span > MAX_COLUMN_COUNT:
            raise StructureError(SkipReason.TOO_LARGE)
        placed |= dict.fromkeys(range(column, column + cell.column_span), cell)
    if max(placed) >= len(placed):
        raise StructureError(SkipReason.RAGGED_ROWS)
    return placed
