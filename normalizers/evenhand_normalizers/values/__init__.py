"""Typed values: whether two spellings are one value, and where a text states a value."""

from typing import Literal

from .model import Code, Date, Mention, Quantity, Relation, Time, Unit, Value
from .names import find_name, fold_words, relate_names
from .typed import MAX_VALUE_LENGTH, parse_value, relate_values, scan

__all__ = [
    "MAX_VALUE_LENGTH",
    "Code",
    "Date",
    "Mention",
    "Quantity",
    "Relation",
    "Time",
    "Unit",
    "Value",
    "compare",
    "find",
    "fold_words",
    "parse_value",
    "relate",
    "relate_values",
    "scan",
    "states_value",
]


def compare(a: str, b: str) -> Literal["same", "different", "unknown"]:
    """`same` is one value in two spellings or units. `different` values cannot both be true.

    A rounded or more specific value is neither; `relate` calls it `close`.
    """
    relation = relate(a, b)
    return "unknown" if relation == "close" else relation


def relate(a: str, b: str) -> Relation:
    if a.casefold().split() == b.casefold().split():
        return "same" if a.strip() else "unknown"
    if max(len(a), len(b)) > MAX_VALUE_LENGTH:
        return "unknown"
    first, second = parse_value(a), parse_value(b)
    if first and second:
        relation = relate_values(first[0], second[0])
        if first[1] and second[1] and relate_names(first[1], second[1]) not in ("same", "close"):
            return "unknown"
        return relation
    return _relate_untyped(a, b, is_one_typed=bool(first or second))


def _relate_untyped(a: str, b: str, *, is_one_typed: bool) -> Relation:
    values_a, values_b = ([mention.value for mention in scan(text)] for text in (a, b))
    if is_one_typed:
        pairs = {relate_values(x, y) for x in values_a for y in values_b}
        return "close" if pairs & {"same", "close"} else "different" if pairs == {"different"} else "unknown"
    if len(values_a) == len(values_b) and (phrases := _relate_phrases(a, b, values_a, values_b)):
        return phrases
    # "1:15.86" against "DNF" is a time against the lack of one.
    if any(map(str.isalpha, a)) != any(map(str.isalpha, b)):
        return "unknown"
    return relate_names(a, b)


def _relate_phrases(a: str, b: str, values_a: list[Value], values_b: list[Value]) -> Relation | None:
    """Relate two phrases by their values if their other words are equal, as in "Tier 2" and "Tier 3"."""
    if not values_a or _get_surrounding_words(a) != _get_surrounding_words(b):
        return None
    relations = set(map(relate_values, values_a, values_b))
    order: tuple[Relation, ...] = ("different", "unknown", "close", "same")
    return next(relation for relation in order if relation in relations)


def _get_surrounding_words(text: str) -> list[str]:
    for start, end, _ in reversed(list(scan(text))):
        text = f"{text[:start]} {text[end:]}"
    return [word for word in fold_words(text) if word not in ("from", "to", "until", "and", "between")]


def find(value: str, text: str) -> list[tuple[int, int]]:
    """Return the spans where a text states a value: in any spelling or unit, hedged, or more exactly."""
    typed = parse_value(value)
    if not typed:
        return list(find_name(value, text))
    return [(start, end) for start, end, stated in scan(text) if states_value(stated, typed[0])]


def states_value(stated: Value, expected: Value) -> bool:
    """Return whether a value found in a text gives the expected one."""
    relation = relate_values(stated, expected)
    if isinstance(stated, Quantity) and isinstance(expected, Quantity):
        return _states_quantity(stated, expected, relation)
    if relation == "close":
        return isinstance(stated, Date) and (not isinstance(expected, Date) or stated.day > 0)
    return relation == "same"


def _states_quantity(stated: Quantity, expected: Quantity, relation: Relation) -> bool:
    if stated.ordinal and not expected.ordinal:
        return False
    if stated.low < stated.high and expected.low == expected.high:
        # "between 88 and 92 m" states both ends.
        ends = (stated._replace(high=stated.low), stated._replace(low=stated.high))
        return any(relate_values(end, expected) == "same" for end in ends)
    if relation == "unknown" and stated.unit == expected.unit and stated.per == expected.per:
        return expected.low == stated.other or stated.low == expected.other
    if relation == "close":
        return abs(stated.low - expected.low) + abs(stated.high - expected.high) < expected.step / 2
    return relation == "same"
