"""Partition the claims about one attribute by case, and then into contradicting sides."""

from collections.abc import Callable, Sequence

from evenhand.detection.conflict import ConflictSide
from evenhand.detection.structured.claims import CellValue, ValueClaim, find_quote, relate_cells
from evenhand_normalizers.values import Quantity, Relation

_MAX_VALUE_COUNT = 16
"""More distinct values of one attribute are a list, not a disagreement."""
_MAX_CASE_COUNT = 4
_MAX_REPRESENTATIVE_COUNT = 4


def group_by_case(
    claims: Sequence[ValueClaim], is_same_case: Callable[[ValueClaim, ValueClaim], bool]
) -> list[list[ValueClaim]]:
    """Partition `claims`, with a bounded number of comparisons for each. A claim that fits two cases is dropped."""
    cases: list[list[ValueClaim]] = []
    for claim in sorted(claims, key=lambda claim: (-len(claim.scope.headings), claim.record is None)):
        matches = [
            case
            for case in cases
            if all(
                other.value == claim.value or is_same_case(other, claim) for other in case[:_MAX_REPRESENTATIVE_COUNT]
            )
        ]
        if len(matches) == 1:
            # The first claim of each value is a representative, however many duplicates precede it.
            is_new_value = all(other.value != claim.value for other in matches[0][:_MAX_REPRESENTATIVE_COUNT])
            matches[0].insert(0 if is_new_value else len(matches[0]), claim)
        elif not matches and len(cases) < _MAX_CASE_COUNT:
            cases.append([claim])
    return cases


def group_by_value(claims: Sequence[ValueClaim]) -> list[list[ValueClaim]]:
    """Return two or more groups that contradict each other, or none. A value that fits two groups joins neither."""
    claims_by_value: dict[CellValue, list[ValueClaim]] = {}
    for claim in sorted(claims, key=_get_position):
        claims_by_value.setdefault(claim.value, []).append(claim)
    if not 2 <= len(claims_by_value) <= _MAX_VALUE_COUNT:
        return []
    # Exact values come first, so that 1995 cannot merge two different days of that year.
    ordered = [claims_by_value[value] for value in sorted(claims_by_value, key=_measure_vagueness)]
    # The first value may be comparable with none of the others, so the second is tried as the seed too.
    for seed in range(min(2, len(ordered) - 1)):
        groups: list[list[ValueClaim]] = []
        for equal_claims in ordered[seed:] + ordered[:seed]:
            relations = [_relate_claims(group[0], equal_claims[0]) for group in groups]
            matches = [groups[index] for index, relation in enumerate(relations) if relation in ("same", "close")]
            if len(matches) == 1:
                matches[0] += equal_claims
            elif set(relations) <= {"different"}:
                groups.append([*equal_claims])
        if len(groups) > 1:
            return groups
    return []


def build_sides(groups: Sequence[Sequence[ValueClaim]]) -> tuple[ConflictSide, ...]:
    """Return one side for each group, in the order of their first chunks."""
    ordered = sorted((sorted(group, key=_get_position) for group in groups), key=lambda group: _get_position(group[0]))
    return tuple(
        ConflictSide(
            group[0].value.text,
            tuple(dict.fromkeys(claim.scope.context.index for claim in group)),
            find_quote(group[0]),
        )
        for group in ordered
    )


def _relate_claims(first: ValueClaim, second: ValueClaim) -> Relation:
    return relate_cells(first.value, second.value, are_records=bool(first.record and second.record))


def _get_position(claim: ValueClaim) -> tuple[int, bool]:
    return claim.scope.context.index, claim.record is None


def _measure_vagueness(value: CellValue) -> tuple[float, ...]:
    if isinstance(typed := value.typed, Quantity):
        return bool(typed.hedge), typed.low < typed.high, typed.year, typed.step
    return (0, 0, 0, -len(value.text))
