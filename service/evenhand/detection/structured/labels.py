"""Parse a field's label into terms and a unit, and select the labels that the question asks about."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from evenhand.detection.structured.terms import MIN_CONTENT_LENGTH, Terms, is_same_term, is_unspaced, split_terms
from evenhand_normalizers.values import Quantity, parse_value
from evenhand_normalizers.values.units import DAY

MAX_LABEL_LENGTH = 120
_MIN_COVERAGE = 0.3
"""The share of a label's characters that the question must repeat."""

_BRACKETED = re.compile(r"\s*[(\[（]([^()\[\]（）]{1,24})[)\]）]")
# A shorter word before the suffix is a preposition, as in price_per_kg.
_IDENTIFIER_SUFFIX = re.compile(r"(?<=[^\W_]{4})(?:_([A-Za-z]{1,4}[23]?)|(?<=[a-z])([A-Z][a-z]{1,3}|[A-Z]{2,3}))$")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SYMBOL = re.compile(r"[%#+$€£¥°<>]")


class FieldLabel(NamedTuple):
    name: str
    """The label as written, without `unit`."""
    terms: Terms
    unit: str
    key: Terms
    """Equal for two spellings of one label, such as dateOfBirth and birth_date."""


@lru_cache(maxsize=4096)
def parse_label(text: str) -> FieldLabel:
    """Parse `text`, which has at most `MAX_LABEL_LENGTH` characters."""
    name, unit = _split_unit(text)
    terms = split_terms(_CAMEL_CASE_BOUNDARY.sub(" ", name))
    terms = tuple(term for index, term in enumerate(terms) if index in (0, len(terms) - 1) or not _is_link_word(term))
    return FieldLabel(name, terms, unit, tuple(sorted([*terms, *_SYMBOL.findall(name)])))


def _is_link_word(term: str) -> bool:
    return len(term) == 2 and term.isalpha()


def _split_unit(text: str) -> tuple[str, str]:
    for match in _BRACKETED.finditer(text):
        if _parse_unit(match[1]):
            return text[: match.start()] + text[match.end() :], match[1].strip()
    if " " not in text and (suffix := _IDENTIFIER_SUFFIX.search(text)):
        symbol = suffix[1] or suffix[2]
        quantity = _parse_unit(symbol)
        # In founded_in and price_day, the suffix is not the unit of the value.
        if quantity and quantity.unit and symbol.lower() != "in" and quantity.unit[:2] != ("duration", DAY):
            return text[: suffix.start()], symbol
    return text, ""


def _parse_unit(text: str) -> Quantity | None:
    value, remainder = parse_value(f"1 {text}") or (None, "")
    return value if isinstance(value, Quantity) and (value.unit or value.step > 1) and not remainder else None


def select_asked_labels(labels: Iterable[FieldLabel], question_terms: Terms) -> dict[Terms, float]:
    """Return the `key` of each label that the question repeats, with the share of its characters that are repeated.

    A label is omitted if another one repeats more of the question: "date of birth" does not ask for birth_place.
    """
    matches = {
        label.key: match for label in labels if (match := _match_label(label, question_terms))[1] >= _MIN_COVERAGE
    }
    term_sets = {matched_terms for matched_terms, _ in matches.values()}
    maximal_sets = {terms for terms in term_sets if not any(terms < other for other in term_sets)}
    return {key: coverage for key, (matched_terms, coverage) in matches.items() if matched_terms in maximal_sets}


def _match_label(label: FieldLabel, question_terms: Terms) -> tuple[frozenset[str], float]:
    """Return the question's terms that `label` repeats, and the share of the label's characters that they cover."""
    matched_terms: set[str] = set()
    covered_length = 0
    for term in label.terms:
        lengths = {other: length for other in question_terms if (length := _measure_overlap(term, other))}
        matched_terms.update(lengths)
        covered_length += max(lengths.values(), default=0)
    coverage = covered_length / max(sum(map(len, label.terms)), 1)
    if coverage < 1 and not any(len(term) >= MIN_CONTENT_LENGTH or is_unspaced(term) for term in matched_terms):
        return frozenset(), 0.0
    return frozenset(matched_terms), coverage


def _measure_overlap(term: str, question_term: str) -> int:
    if term == question_term:
        return len(term)
    if min(len(term), len(question_term)) < MIN_CONTENT_LENGTH or not term.isalpha():
        return 0
    # Either term may be a compound, such as birthplace or currentclub.
    if term in question_term or is_same_term(term, question_term):
        return len(term)
    return len(question_term) if question_term in term else 0
