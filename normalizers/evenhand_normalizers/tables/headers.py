"""Decide from its content whether a table's first row is a header."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from evenhand_normalizers.annotations import strip_annotations
from evenhand_normalizers.records import BlockContent, Row
from evenhand_normalizers.tables.cells import (
    COMMON_LABELS,
    NAME_KEYS,
    SAMPLE_ROW_COUNT,
    classify_cell,
    classify_column,
    is_figure,
    is_label,
)

HeaderEvidence = Literal["data", "none", "weak", "strong"]

_DIGITS = re.compile(r"\d+")
_UNIT_SUFFIX = re.compile(r"\w \([^()\d]{1,12}\)$")


def join_header_levels(levels: Sequence[Row]) -> Row:
    """Return one label for each column of the header rows `levels`."""
    return [" / ".join(dict.fromkeys(filter(None, column))) for column in zip(*levels, strict=True)]


def get_columns(header: Row, rows: Sequence[Row]) -> list[tuple[str, ...]]:
    """Return each column as its header cell followed by a sample of its values."""
    sample = [row for row in rows[:SAMPLE_ROW_COUNT] if len(row) == len(header) and row != header]
    return list(zip(header, *sample, strict=True))


def is_data_row(first_row: Row, rows: Sequence[Row]) -> bool:
    """Return whether `first_row` has the same kind of values as the `rows` below it."""
    if not _DIGITS.search("".join(first_row)):
        return any(column.count(column[0]) > 1 for column in get_columns(first_row, rows)[1:] if column[0])
    return any(_is_data_cell(top, values) for top, *values in get_columns(first_row, rows))


def _is_data_cell(top: str, values: list[str]) -> bool:
    if not _DIGITS.search(top):
        return bool(top) and top in values
    column_type = classify_column(values)
    if classify_cell(top) == "period":
        return column_type == "period"
    if is_figure(top):
        return column_type != "text" or any(map(is_figure, values))
    pattern = _DIGITS.sub("0", top)
    return any(_DIGITS.sub("0", value) == pattern for value in values)


def assess_header(first_row: Row, rows: Sequence[Row]) -> HeaderEvidence:
    """Return the evidence that `first_row` is a header. Strong evidence takes two signs.

    One word over a column of numbers is only weak evidence: in a data row, it could be "unknown".
    """
    labels = [strip_annotations(cell, " ") for cell in first_row if cell]
    if not labels or any(map(is_figure, labels)) or is_data_row(first_row, rows):
        return "data"
    if not all(first_row[1:]) and len(rows) > 1 and _is_second_header_row(first_row, rows):
        return "strong"
    if len(labels) * 2 < len(first_row) or sum(map(is_label, labels)) * 3 < len(labels) * 2:
        return "none"
    sign_count = _count_header_signs(labels, get_columns(first_row, rows))
    if sign_count > 1:
        return "strong"
    return "weak" if sign_count else "none"


def has_proven_labels(content: BlockContent) -> bool:
    """Return whether a rewrite may use the first of `content.rows` as labels.

    Proof takes two kinds of evidence among markup, the types of the columns, and the form of the labels.
    Several words over numeric columns are one kind: `Oslo, Closed, Pending` is a data row.
    """
    if content.header_markup == "explicit":
        return True
    header, *rows = content.rows
    labels = [strip_annotations(label, " ") for label in header]
    indexes = [i for i, (top, *values) in enumerate(get_columns(labels, rows)) if _has_type_contrast(top, values)]
    if indexes and any(all(_is_like_label(row[i], labels[i]) for i in indexes) for row in rows):
        return False  # That row may be a second header, or the columns' units.
    contrast_labels = [labels[index] for index in indexes]
    has_contrast = bool(indexes) and not _is_mixed_case(labels, contrast_labels)
    has_label_form = any(map(_UNIT_SUFFIX.search, contrast_labels)) or _has_label_form(labels, rows)
    return (content.header_markup == "separator") + has_contrast + has_label_form > 1


def _has_label_form(labels: Row, rows: Sequence[Row]) -> bool:
    """A common label is no evidence if the first column has one too: `Owner` above `Status` starts a list of pairs."""
    if not labels[0] or _is_schema(labels, rows[0]):
        return True
    has_side_labels = any(strip_annotations(row[0]).lower() in COMMON_LABELS for row in rows)
    return not has_side_labels and not COMMON_LABELS.isdisjoint(map(str.lower, labels))


def _is_like_label(cell: str, label: str) -> bool:
    return classify_cell(cell) != "blank" and not _has_type_contrast(label, [cell])


def _is_mixed_case(labels: Sequence[str], contrast_labels: Iterable[str]) -> bool:
    """Lowercase words beside capitalized names are typical of a data row: `Namibia, unknown, none`."""
    return labels[0][:1].isupper() and all(map(str.islower, contrast_labels))


def _is_schema(labels: Sequence[str], values: Sequence[str]) -> bool:
    """Return whether `labels` are lowercase identifiers such as `unit_price`, and `values` are not."""
    return all(label.isidentifier() and label.islower() for label in labels) and not "".join(values).islower()


def _count_header_signs(labels: list[str], columns: list[tuple[str, ...]]) -> int:
    contrast_labels = {top for top, *values in columns if _has_type_contrast(top, values)}
    sign_count = _count_label_signs(labels, columns) + (not columns[0][0] and bool(contrast_labels))
    return sign_count + min(len(contrast_labels), 1 if _is_mixed_case(labels, contrast_labels) else 2)


def _is_second_header_row(first_row: Row, rows: Sequence[Row]) -> bool:
    """Return whether `rows[0]` has labels too, below merged cells and above figures, with a blank corner."""
    if (first_row[0] and rows[0][0]) or not any(rows[0][1:]) or any(map(is_figure, rows[0])):
        return False
    return any(is_figure(cell) for row in rows[1:SAMPLE_ROW_COUNT] for cell in row[1:])


def _has_type_contrast(top: str, values: list[str]) -> bool:
    top_type = classify_cell(top)
    if top_type == "blank":
        return False
    values = [value for value in values if classify_cell(value) != "blank"]
    if top_type != "text":
        return classify_column(values) == "number"
    digit_count = sum(_DIGITS.search(value) is not None for value in values)
    return not _DIGITS.search(top) and digit_count * 3 >= max(1, len(values) * 2)


def _count_label_signs(labels: list[str], columns: list[tuple[str, ...]]) -> int:
    """Count the labels that are common column names, identifiers such as `unit_price`, or have a unit."""
    first_values = [column[1] for column in columns if len(column) > 1]
    if any(value.lower() in COMMON_LABELS for value in first_values):
        return 0
    count = sum(
        label.lower().rpartition(" ")[2] in COMMON_LABELS or bool(_UNIT_SUFFIX.search(label)) for label in labels
    )
    return count + _is_schema(labels, first_values) + (labels[0].lower() in NAME_KEYS)
