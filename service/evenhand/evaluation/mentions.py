"""Find where an answer states each side's value: in full, in another spelling, or by its distinguishing words."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise, permutations
from typing import NamedTuple

from evenhand.detection.structured.terms import (
    MIN_CONTENT_LENGTH,
    contains_term,
    find_term_spans,
    fold_case,
    is_same_term,
    is_unspaced,
    split_terms,
)
from evenhand.evaluation import cues
from evenhand_normalizers.text import split_sentences
from evenhand_normalizers.values import Date, Quantity, Value, find, parse_value, relate_values, scan, states_value

_BOOLEAN_LITERALS = {"yes": True, "true": True, "no": False, "false": False}
_BOOLEAN = re.compile(r"(?:^|(?<=[:\"'*{(\n])|(?<=[:.] )|(?<=\bis )|(?<=says ))(yes|no|true|false)\b(?! \w)")
_MAX_NAME_WORD_COUNT = 4
_MAX_DATE_PART_DISTANCE = 12
_MAX_NEGATION_DISTANCE = 30
_MIN_RESTATED_SHARE = 0.6


class SideMention(NamedTuple):
    start: int
    end: int
    side: int


class AnswerText:
    """An answer in lower case, as the cues expect it, with its clause boundaries."""

    def __init__(self, answer: str) -> None:
        # After these replacements, lower-casing keeps every offset.
        self.original = answer.replace("’", "'").replace("İ", "I")
        self.lower = self.original.lower()

    @cached_property
    def sentence_ends(self) -> list[int]:
        return [*(end for _, end in split_sentences(self.original)), len(self.lower)]

    @cached_property
    def clause_boundaries(self) -> list[int]:
        return sorted({0, *self.sentence_ends, *(match.start() for match in cues.CLAUSE_BREAK.finditer(self.lower))})

    def get_clause(self, start: int, end: int) -> tuple[int, int]:
        """Return the span of the clauses that contain the span `start:end`."""
        boundaries = self.clause_boundaries
        return boundaries[bisect_right(boundaries, start) - 1], boundaries[bisect_left(boundaries, end)]


class ExpectedValue(NamedTuple):
    """A side's value, parsed once."""

    text: str
    is_typed: bool
    """Whether the whole text is one date, time or amount."""
    typed_parts: Sequence[Value]

    @classmethod
    def from_text(cls, text: str) -> "ExpectedValue":
        if parsed := parse_value(text):
            return cls(text, True, (parsed[0],))
        return cls(text, False, [mention.value for mention in scan(text)])

    @property
    def is_name(self) -> bool:
        words = self.text.split()
        return 0 < len(words) <= _MAX_NAME_WORD_COUNT and words[0][0].isupper() and not words[-1].islower()

    @property
    def is_literal(self) -> bool:
        """Whether an answer that reports the value must spell it. A plain word or a phrase can be paraphrased."""
        is_short = len(self.text.split()) <= _MAX_NAME_WORD_COUNT
        return self.is_typed or self.is_name or (is_short and bool(self.typed_parts))


def parse_booleans(values: Sequence[str]) -> list[bool] | None:
    """Return each side's truth value, if the conflict is between a literal yes and a literal no."""
    booleans = [_BOOLEAN_LITERALS.get(value.strip(" .").lower()) for value in values]
    return [bool(boolean) for boolean in booleans] if booleans in ([True, False], [False, True]) else None


def find_boolean_mentions(booleans: Sequence[bool], answer: AnswerText, topic: str) -> list[SideMention]:
    """Return each bare yes or no, and each clause that restates `topic` with or without a negation."""
    matches = _BOOLEAN.finditer(answer.lower)
    mentions = [SideMention(*match.span(), booleans.index(_BOOLEAN_LITERALS[match[1]])) for match in matches]
    starts = [mention.start for mention in mentions]
    topic_terms = _select_content_terms(split_terms(topic))
    for start, end in pairwise(answer.clause_boundaries):
        clause = answer.lower[start:end]
        if not topic_terms or bisect_left(starts, start) < bisect_left(starts, end):
            continue
        clause_terms = set(split_terms(clause))
        restated_count = sum(contains_term(clause_terms, term) for term in topic_terms)
        is_open = cues.LEAVES_OPEN.search(clause) or cues.ABSTAINS.search(clause)
        if restated_count >= _MIN_RESTATED_SHARE * len(topic_terms) and not is_open:
            mentions.append(SideMention(start, end, booleans.index(not cues.NEGATION.search(clause))))
    return sorted(mentions)


def find_value_mentions(values: Sequence[ExpectedValue], text: str, topic: str) -> list[SideMention]:
    """Return the mentions in `text`, in order. `topic` has the words that an answer repeats for either side."""
    untyped = [(side, value.text) for side, value in enumerate(values) if not value.is_typed]
    mentions = _drop_ambiguous([SideMention(*span, side) for side, value in untyped for span in find(value, text)])
    negated_sides = _find_negated_sides(values)
    mentions = [_apply_negation(mention, negated_sides, values, text) for mention in mentions]
    spelled_sides = {mention.side for mention in mentions}
    if any(value.typed_parts for side, value in enumerate(values) if side not in spelled_sides):
        for start, end, stated in scan(text):
            sides = _match_typed_value(stated, values)
            mentions += [SideMention(start, end, side) for side in sides if side not in spelled_sides]
    for side in set(range(len(values))) - {mention.side for mention in mentions} - set(negated_sides.values()):
        mentions += _find_partial_mentions(side, values, text, topic, mentions)
    return _drop_nested(mentions)


def _find_negated_sides(values: Sequence[ExpectedValue]) -> dict[int, int]:
    """Map each plain phrase to the side that adds one word to it, as "nicht erlaubt" does to "erlaubt"."""
    phrases = [
        (side, set(split_terms(value.text)))
        for side, value in enumerate(values)
        if not value.typed_parts and not (value.is_name and " " in value.text)
    ]
    return {
        side: other_side
        for (side, terms), (other_side, other_terms) in permutations(phrases, 2)
        if terms and terms < other_terms and len(other_terms - terms) == 1
    }


def _apply_negation(
    mention: SideMention, negated_sides: dict[int, int], values: Sequence[ExpectedValue], text: str
) -> SideMention:
    """Reassign the "erlaubt" of "nicht mehr erlaubt" to the side "nicht erlaubt"."""
    if (negated_side := negated_sides.get(mention.side)) is None:
        return mention
    (added_term,) = set(split_terms(values[negated_side].text)) - set(split_terms(values[mention.side].text))
    before = text[max(0, mention.start - _MAX_NEGATION_DISTANCE) : mention.start]
    before = cues.PHRASE_BREAK.split(before.lower())[-1]
    if added_term in split_terms(before) or (cues.NEGATION.fullmatch(added_term) and cues.NEGATION.search(before)):
        return SideMention(mention.start - len(before), mention.end, negated_side)
    return mention


def _match_typed_value(stated: Value, values: Sequence[ExpectedValue]) -> list[int]:
    """Return the one side that `stated` fits, exactly or else approximately. A range may fit two sides."""

    def select_sides(predicate: Callable[[Value, Value], bool]) -> list[int]:
        return [side for side, value in enumerate(values) if any(predicate(stated, part) for part in value.typed_parts)]

    # Sides can differ by less than their rounding, as 1 inch and 26 mm do, so an identical value has priority.
    sides = select_sides(_is_identical) or select_sides(states_value)
    if len(sides) > 1 and isinstance(stated, Quantity) and stated.low < stated.high:
        return sides
    sides = sides or select_sides(_is_close)
    return sides if len(sides) == 1 else []


def _is_identical(stated: Value, expected: Value) -> bool:
    if not isinstance(stated, Quantity) or not isinstance(expected, Quantity):
        return stated == expected
    return stated._replace(hedge=expected.hedge) == expected


def _is_close(stated: Value, expected: Value) -> bool:
    return not (isinstance(stated, Quantity) and stated.ordinal) and relate_values(stated, expected) == "close"


def _find_partial_mentions(
    side: int, values: Sequence[ExpectedValue], text: str, topic: str, others: Sequence[SideMention]
) -> list[SideMention]:
    value = values[side]
    if value.is_typed and not (others and isinstance(value.typed_parts[0], Date)):
        return []
    shared_text = " ".join([topic, *(other.text for other in values if other is not value)])
    spans = _find_distinguishing_words(value, shared_text, text)
    if value.is_typed:
        # The 3 of "3 or 4 May 1950" is a date only beside the other side's date.
        margin = _MAX_DATE_PART_DISTANCE
        nearby = {offset for other in others for offset in range(other.start - margin, other.end + margin)}
        spans = [span for span in spans if nearby.intersection(span)]
    return [SideMention(*span, side) for span in spans]


def _find_distinguishing_words(value: ExpectedValue, shared_text: str, text: str) -> list[tuple[int, int]]:
    """Return the spans of the words that only `value` has, if `text` has most of them or the surname."""
    is_match: Callable[[str, str], bool] = str.__eq__ if value.is_name else is_same_term
    own_terms = _select_own_terms(value.text, shared_text, is_match)
    folded_text = fold_case(text)
    if not any(term[:MIN_CONTENT_LENGTH] in folded_text for term in own_terms):
        return []
    words = [(fold_case(text[start:end]), (start, end)) for start, end in find_term_spans(text)]
    hits = [(term, span) for word, span in words for term in own_terms if is_match(term, word)]
    if len({term for term, _ in hits}) > len(own_terms) / 2:
        return [span for _, span in hits]
    return [span for term, span in hits if value.is_name and term == own_terms[-1] and _is_whole_name(text, *span)]


def _select_own_terms(value: str, shared_text: str, is_match: Callable[[str, str], bool]) -> list[str]:
    shared_terms = set(split_terms(shared_text))
    terms = (term for term in _select_content_terms(split_terms(value)) if not is_unspaced(term))
    return [term for term in terms if not any(is_match(term, shared) for shared in shared_terms)]


def _select_content_terms(terms: Sequence[str]) -> list[str]:
    return [term for term in dict.fromkeys(terms) if term not in cues.FUNCTION_WORDS]


def _is_whole_name(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` is not part of another name. A title as short as "Mr" may precede it."""
    before = text[max(0, start - 30) : start].removesuffix(" ").rpartition(" ")[2]
    after = text[end : end + 2]
    follows_name = len(before) >= MIN_CONTENT_LENGTH and before.isalpha() and before.istitle()
    return not follows_name and not (after[:1] == " " and after.isupper())


def _drop_ambiguous(mentions: list[SideMention]) -> list[SideMention]:
    """Drop a span that matches two sides, as Springfield does for two Springfields."""
    mentions = _drop_nested(mentions)
    shared_spans = {first[:2] for first, second in pairwise(mentions) if first[:2] == second[:2]}
    return [mention for mention in mentions if mention[:2] not in shared_spans]


def _drop_nested(mentions: list[SideMention]) -> list[SideMention]:
    """Drop a span inside another one, such as the York of "New York"."""
    outermost: list[SideMention] = []
    for mention in sorted(set(mentions), key=lambda mention: (mention.start, -mention.end)):
        if not outermost or mention.end > outermost[-1].end or mention[:2] == outermost[-1][:2]:
            outermost.append(mention)
    return outermost
