"""Build a table's records according to its layout: rows, label-value pairs, triples or columns."""

from typing import NamedTuple

from evenhand_normalizers.annotations import strip_annotations
from evenhand_normalizers.records import Format, Record, Row
from evenhand_normalizers.tables.cells import ATTRIBUTE_KEYS, NAME_KEYS, VALUE_KEYS, classify_cell, is_figure
from evenhand_normalizers.tables.headers import assess_header, join_header_levels
from evenhand_normalizers.tables.subjects import (
    build_record,
    build_row_records,
    find_edge_source,
    group_triples,
    select_subject_column,
)

_MAX_HEADER_ROW_COUNT = 6
_TRIPLE_KEYS = (
    frozenset({"subject", "head", "source", "entity", "s"}),
    frozenset({"predicate", "relation", "relationship", "attribute", "property", "p"}),
    frozenset({"object", "tail", "target", "value", "o"}),
)
_COLUMN_WORDS = VALUE_KEYS | frozenset(
    "description type default unit units notes note required example meaning min max minimum maximum "
    "status change target actual result score comment comments definition range limit source name".split()
)


class TableRecords(NamedTuple):
    records: tuple[Record, ...]
    is_exact: bool = False
    """Whether the records hold everything that the rows do. If not, the table can be rewritten only as a table."""
    format: Format = "table"
    heading: str = ""
    """Header text that applies to all columns."""
    sections: tuple[str, ...] = ()


def build_table_records(header: Row, rows: list[Row], caption: str) -> TableRecords:
    """Return the records of `rows`, which all have the width of `header`."""
    labels = [label.lower() for label in header]
    is_full = all(map(all, rows))
    if is_full and (table := _build_long_records(labels, rows, caption)):
        return table
    if _is_transposed(labels, header, rows):
        attributes, *columns = map(list, zip(["", *header[1:]], *rows, strict=True))
        return TableRecords(build_row_records(attributes, columns, 0))
    table_format: Format = "table" if find_edge_source(labels) is None else "kg"
    has_headings = any(row[0] == header[0] or _is_section_row(row) for row in rows if row[0] in (header[0], row[-1]))
    if is_full and all(header[1:]) and not has_headings and not _continues_header(header, rows[0]):
        column = select_subject_column(labels, rows)
        # With a repeated label, a row may hold two records side by side.
        is_exact = (bool(header[0]) or column == 0) and len(set(header)) == len(header)
        return TableRecords(build_row_records(header, rows, column), is_exact, table_format)
    return _build_sparse_records(header, rows)._replace(format=table_format)


def _build_long_records(labels: list[str], rows: list[Row], caption: str) -> TableRecords | None:
    """Return the records of a table whose rows are triples, or labels and values."""
    if len(labels) == 3 and all(map(frozenset.__contains__, _TRIPLE_KEYS, labels)):
        return TableRecords(group_triples(rows), labels == ["subject", "predicate", "object"], "kg")
    if len(labels) == 2 and labels[1] in VALUE_KEYS and labels[0] in (*ATTRIBUTE_KEYS, "", "item"):
        is_generic = labels[0] in ("attribute", "property", "field", "key") and labels[1] == "value"
        return TableRecords((_build_attribute_record(rows, caption),), is_generic)
    return None


def _is_section_row(row: Row) -> bool:
    """Converters write a cell that spans the row either once or in every column."""
    return len(row) > 1 and bool(row[0]) and (not any(row[1:]) or (len(set(row)) == 1 and not is_figure(row[0])))


def _build_attribute_record(rows: list[Row], caption: str) -> Record:
    pairs = [(label, value) for label, value in rows]
    index = next((index for index, (label, _) in enumerate(pairs) if label.lower() in NAME_KEYS), None)
    return build_record([("", caption), *pairs], 0) if caption and index is None else build_record(pairs, index)


def _is_transposed(labels: list[str], header: Row, rows: list[Row]) -> bool:
    """Return whether each row is one attribute and each column one entity."""
    if labels[0] not in ATTRIBUTE_KEYS or labels[0] in ("key", "rule") or len(labels) < 3:
        return False
    are_names = all(classify_cell(name) == "text" and not name.islower() for name in header[1:])
    if not are_names or not _COLUMN_WORDS.isdisjoint(" ".join(labels[1:]).split()):
        return False
    uniform_count = sum(len(set(map(classify_cell, row[1:])) - {"blank"}) == 1 for row in rows)
    return uniform_count * 2 > len(rows) and all(row[0] and any(row[1:]) for row in rows)


def _continues_header(header: Row, row: Row) -> bool:
    """Return whether `row` may be a further header row that the markup does not mark, such as years or units."""
    may_have_levels = not all(header) or not row[0] or row[0] == header[0] or len(set(header)) < len(header)
    return may_have_levels and any(row[1:]) and not any(map(is_figure, row[1:]))


def _build_sparse_records(header: Row, rows: list[Row]) -> TableRecords:
    """Return the certain records of a table with blank cells, section rows or unmarked header rows."""
    levels = _collect_header_levels(header, rows)
    labels, heading = _join_complete_levels(levels)
    body = rows[len(levels) - 1 :]
    if len(set(labels)) < len(labels) or not all(labels[1:]):
        return TableRecords(())
    column = select_subject_column([label.lower() for label in labels], body)
    section = ""
    sections, named_rows = [], []
    for row in body:
        if row[0] and row[0] == header[0]:  # A second header, with other labels.
            break
        if _is_section_row(row):
            section = strip_annotations(row[0], " ").rstrip(":-")
        elif all(row[: (column or 0) + 1]):
            sections.append(section)
            named_rows.append(row)
    records = build_row_records(labels, named_rows, column)
    is_exact = len(named_rows) == len(rows) and (bool(labels[0]) or column == 0)
    return TableRecords(records, is_exact, heading=heading, sections=tuple(sections) * any(sections))


def _collect_header_levels(header: Row, rows: list[Row]) -> list[Row]:
    levels = [header]
    for row in rows[: min(_MAX_HEADER_ROW_COUNT, len(rows) - 1)]:
        is_unnamed = not row[0] or row[0] == header[0] or not all(levels[-1][1:])
        if not _continues_header(levels[-1], row):
            break
        if not is_unnamed and assess_header(row, rows[len(levels) :]) != "strong":
            break
        levels.append(row)
    return levels


def _join_complete_levels(levels: list[Row]) -> tuple[Row, str]:
    """Return the labels from the header rows without gaps, and the text of those with a single cell.

    Which columns the cells of any other row cover is unknown, so such a row leaves all labels blank.
    """
    complete = [level for level in levels if all(level[1:])]
    partial = [list(filter(None, level[1:])) for level in levels if not all(level[1:])]
    if not complete or any(len(cells) > 1 for cells in partial):
        return [""] * len(levels[0]), ""
    return join_header_levels(complete), " / ".join(cell for cells in partial for cell in cells)
