"""A claim is one value of one attribute, stated by a record or a sentence."""

import re
from typing import NamedTuple

from evenhand.detection.structured.entities import EvidenceRecord, LabelledCell
from evenhand.detection.structured.scope import PassageScope
from evenhand.detection.structured.terms import Terms, contains_term, split_terms
from evenhand_normalizers.values import (
    MAX_VALUE_LENGTH,
    Quantity,
    Relation,
    Value,
    parse_value,
    relate,
    relate_values,
    scan,
)

MAX_QUOTE_LENGTH = 400
_MAX_QUOTE_CANDIDATES = 256
_MAX_NAME_WORD_COUNT = 6
"""A longer text is a description, which can differ in every word and still agree."""
_MAX_ROUNDING_ERROR = 0.01
_MIN_ROUNDED_INTEGER = 10_000

_NULL_LITERAL = re.compile(r"[\W_]*(?:null|none|nil|nan|n[./]?a|tb[acd]|unknown)?[\W_]*", re.IGNORECASE)
_BOOLEAN_LITERALS = {"true": True, "yes": True, "false": False, "no": False}
_PARENTHESIS = re.compile(r"\(([^()]*)\)")
_LIST_SEPARATOR = re.compile(r" ?[,;/&、，] ?")


class CellValue(NamedTuple):
    text: str
    """The value as written, with the unit of its label."""
    typed: Value | None
    qualifiers: frozenset[str] = frozenset()
    """The other terms of the cell, such as the year in "48,210 (2020)"."""


class ValueClaim(NamedTuple):
    value: CellValue
    scope: PassageScope
    record: EvidenceRecord | None = None
    cell: LabelledCell | None = None
    sentence: str = ""


def parse_cell(cell: LabelledCell) -> CellValue | None:
    """Return the cell's value, or None if the cell is empty, too long or an unexpanded template."""
    text, unit = cell.text.strip(), cell.label.unit
    if len(text) > MAX_VALUE_LENGTH or _NULL_LITERAL.fullmatch(text) or "{{" in text:
        return None
    parsed = parse_value(text)
    if not parsed:
        return CellValue(text, None)
    typed, remainder = parsed
    if unit and isinstance(typed, Quantity) and not typed.unit and text[-1].isdigit():
        text = f"{unit}{text}" if unit in "$€£¥" and text[0].isdigit() else f"{text} {unit}"
        typed, remainder = parse_value(text) or parsed
    return CellValue(text, typed, _get_qualifiers(text, remainder, cell.label.terms))


def _get_qualifiers(text: str, remainder: str, label_terms: Terms) -> frozenset[str]:
    asides = [aside for aside in _PARENTHESIS.findall(text) if relate(aside, text) not in ("same", "close")]
    qualifiers = split_terms(" ".join([remainder, *asides])) if remainder or asides else ()
    return frozenset(term for term in qualifiers if not contains_term(label_terms, term))


def relate_cells(first: CellValue, second: CellValue, *, are_records: bool = True) -> Relation:
    if first == second:
        return "same"
    if first.typed is None or second.typed is None:
        return _relate_texts(first.text, second.text)
    relation = relate_values(first.typed, second.typed)
    if relation == "close" and are_records and _are_distinct_integers(first.typed, second.typed):
        relation = "different"
    return "unknown" if relation == "different" and first.qualifiers != second.qualifiers else relation


def _are_distinct_integers(first: Value, second: Value) -> bool:
    """Prose rounds 12,400 to 12,000 without a hedge, but a record does not."""
    if not (isinstance(first, Quantity) and isinstance(second, Quantity)) or first.unit != second.unit:
        return False
    is_plain = all(value.step == 1 and not value.hedge and value.low == value.high for value in (first, second))
    size = max(abs(first.low), abs(second.low))
    tolerance = _MAX_ROUNDING_ERROR * size if size >= _MIN_ROUNDED_INTEGER else 0
    return is_plain and abs(first.low - second.low) > tolerance


def _relate_texts(first: str, second: str) -> Relation:
    booleans = {_BOOLEAN_LITERALS.get(text.lower()) for text in (first, second)}
    if booleans != {None}:
        return "unknown" if None in booleans else "same" if len(booleans) == 1 else "different"
    relation = relate(first, second)
    if relation != "different":
        return relation
    if any(len(_get_words(text)) > _MAX_NAME_WORD_COUNT for text in (first, second)):
        return "unknown"
    # In "60 x 55 cm" and "600 x 550 mm", the unit applies to several numbers.
    if all(len(list(scan(text))) > 1 for text in (first, second)) and _get_words(first) != _get_words(second):
        return "unknown"
    # Each of two lists may be incomplete. Two items are more often a place with its region.
    item_counts = [len(_LIST_SEPARATOR.split(text)) for text in (first, second) if not any(map(str.isdigit, text))]
    return "unknown" if max(item_counts, default=0) > 3 else "different"


def _get_words(text: str) -> list[str]:
    return [term for term in split_terms(text) if len(term) > 1 and not term[0].isdigit()]


def find_quote(claim: ValueClaim) -> str:
    """Return the sentence or line that states the claim, copied from its chunk, or "" if markup hides the value."""
    if not claim.record or not claim.cell:
        return claim.sentence
    block, subject, value = claim.record.block, claim.record.record.subject, claim.cell.text.strip()
    text = claim.record.context.text[block.start : block.end]
    # In a large table, the search starts at the subject's line.
    position = text.rfind("\n", 0, max(text.find(subject), 0)) + 1
    candidates: list[str] = []
    while len(candidates) < _MAX_QUOTE_CANDIDATES and (position := text.find(value, position)) >= 0:
        margin = (MAX_QUOTE_LENGTH - len(value)) // 2
        before = text[max(0, position - margin) : position].rpartition("\n")[2]
        position += len(value)
        after = text[position : position + margin].partition("\n")[0]
        candidates.append(f"{before}{value}{after}".strip())
    expected = [subject, claim.cell.label.name]
    return max(candidates, key=lambda line: sum(_contains_word(line, word) for word in expected), default="")


def _contains_word(line: str, word: str) -> bool:
    before, found, after = line.partition(word) if word else ("", "", "")
    return bool(found) and not before[-1:].isalnum() and not after[:1].isalnum()
