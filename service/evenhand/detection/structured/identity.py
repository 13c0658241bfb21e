"""Decide from their other fields whether two records describe one entity, or two that share a name."""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from evenhand.detection.structured.claims import CellValue, parse_cell, relate_cells
from evenhand.detection.structured.entities import EvidenceRecord
from evenhand.detection.structured.scope import is_same_file
from evenhand.detection.structured.terms import Terms
from evenhand_normalizers.values import Quantity

_MAX_COMPARED_FIELD_COUNT = 32
_MAX_COMPARED_ROW_COUNT = 64


class _FieldComparison(NamedTuple):
    """Counts of the fields that both records have."""

    equal_count: int
    amount_count: int
    """Different amounts. They change between two versions of one record."""
    identifier_count: int
    """Different names, dates, codes and descriptions. They distinguish entities and events."""


def is_same_entity(
    first: EvidenceRecord, second: EvidenceRecord, asked_keys: Collection[Terms], *, is_in_question: bool
) -> bool:
    """Return whether a difference in the fields `asked_keys`, or in any field if it is empty, is a contradiction."""
    has_same_schema = first.schema == second.schema
    if has_same_schema and is_same_file(first.context, second.context):
        return False
    excluded_keys = asked_keys if is_in_question or not has_same_schema else ()
    equal_count, amount_count, identifier_count = _compare_fields(first, second, excluded_keys)
    # If no field is excluded, one of the differences is the candidate conflict itself.
    other_difference_count = amount_count + identifier_count - (0 if excluded_keys else 1)
    if other_difference_count <= 0:
        return True
    # Records with the same columns may be rows of one table, where any other field selects a variant or an event.
    return not has_same_schema and equal_count >= other_difference_count + min(identifier_count, other_difference_count)


def are_table_revisions(first: EvidenceRecord, second: EvidenceRecord) -> bool:
    """Return whether at least half of the other rows that both records' tables have are identical."""
    first_rows, second_rows = (
        {row.subject: row.fields for row in record.block.records[:_MAX_COMPARED_ROW_COUNT]}
        for record in (first, second)
    )
    subjects = (first_rows.keys() & second_rows.keys()) - {first.record.subject}
    identical_count = sum(first_rows[subject] == second_rows[subject] for subject in subjects)
    return identical_count > 0 and 2 * identical_count >= len(subjects)


def _compare_fields(
    first: EvidenceRecord, second: EvidenceRecord, excluded_keys: Collection[Terms]
) -> _FieldComparison:
    equal_count = amount_count = identifier_count = 0
    shared_keys = (key for key in first.cells if key in second.cells and key not in excluded_keys)
    for key in islice(shared_keys, _MAX_COMPARED_FIELD_COUNT):
        first_cells, second_cells = first.cells[key], second.cells[key]
        if first_cells == second_cells:
            equal_count += 1
        elif len(first_cells) == len(second_cells) == 1:
            first_value, second_value = parse_cell(first_cells[0]), parse_cell(second_cells[0])
            relation = relate_cells(first_value, second_value) if first_value and second_value else None
            if relation in ("same", "close"):
                equal_count += 1
            elif _is_amount(first_value) and _is_amount(second_value):
                amount_count += 1
            elif relation == "different" or first.schema == second.schema:
                identifier_count += 1
    return _FieldComparison(equal_count, amount_count, identifier_count)


def _is_amount(value: CellValue | None) -> bool:
    """An integer without a unit may be an id, a year or a row number."""
    typed = value and value.typed
    return isinstance(typed, Quantity) and (typed.unit is not None or typed.step != 1)
