"""Find the sentences that state a typed value beside a record's label, and nothing else.

A sentence is not parsed. The entity, the label's terms and the value are its anchors, and the gaps between them may
hold only a few short words. A longer gap could restrict the value to another case, so the sentence is ignored.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Literal, NamedTuple

from evenhand.detection.structured.claims import MAX_QUOTE_LENGTH, CellValue, ValueClaim
from evenhand.detection.structured.entities import EntityRecords
from evenhand.detection.structured.labels import FieldLabel
from evenhand.detection.structured.scope import ChunkContext, PassageScope, QuestionTerms
from evenhand.detection.structured.terms import (
    MIN_CONTENT_LENGTH,
    Terms,
    contains_term,
    find_phrase,
    find_term_spans,
    fold_case,
    is_unspaced,
    split_terms,
)
from evenhand_normalizers.text import split_sentences
from evenhand_normalizers.values import Mention, Quantity, Value, relate_values, scan
from evenhand_normalizers.values.names import NEGATIONS

_MAX_SENTENCE_COUNT = 64
"""For each entity and label."""
_MAX_GAP_LENGTH = 2

_WRAPPED_LINE_BREAK = re.compile(r"\r?\n(?=[a-zß-ÿа-я\d])(?<![.!?:\n]\n)(?<![.!?:\n]\r\n)(?![^\n]{0,40}:\s)")
_FOOTNOTE = re.compile(r"\[\d{1,3}\]")
# Punctuation, or the conjunction of a two-item list in the Unicode CLDR, where it has no other common meaning.
_CLAUSE_END = re.compile(r"[,;，；、。]|\.\s|\s(?:and|und|et|y|e|och|og|ja|i|és|și|ve|και|и|і|और|dan)\s")

_Role = Literal["entity", "label", "value", "gap"]


class _Segment(NamedTuple):
    """A run of words with one role."""

    role: _Role
    words: list[str]


class SentenceFinder:
    """Searches prose for the claims about one entity and label."""

    def __init__(self, entity: EntityRecords, question: QuestionTerms, label: FieldLabel) -> None:
        self._entity, self._question, self._label = entity, question, label
        self._label_prefixes = [term[:MIN_CONTENT_LENGTH] for term in label.terms]

    def select_contexts(self, contexts: Sequence[ChunkContext]) -> list[ChunkContext]:
        """Return the chunks that may contain the label."""
        return [context for context in contexts if self._may_contain_label(context.folded_text)]

    def find_claims(self, contexts: Sequence[ChunkContext], expected: Value) -> Iterator[ValueClaim]:
        """Yield the values beside the label that have the type and dimension of `expected`."""
        for context, offset, quote in islice(self._find_sentences(contexts), _MAX_SENTENCE_COUNT):
            scope = PassageScope.from_headings(context, context.get_headings(offset))
            sentence = " ".join(_FOOTNOTE.sub("", quote).split())
            if mention := self._find_value(sentence, scope, expected):
                value = CellValue(sentence[mention.start : mention.end], mention.value)
                yield ValueClaim(value, scope, sentence=quote)

    def _may_contain_label(self, folded_text: str) -> bool:
        return all(prefix in folded_text for prefix in self._label_prefixes)

    def _find_sentences(self, contexts: Sequence[ChunkContext]) -> Iterator[tuple[ChunkContext, int, str]]:
        for context in contexts:
            for block in context.chunk.document.blocks:
                text = context.text[block.start : block.end]
                if block.format != "text" or not self._may_contain_label(fold_case(text)):
                    continue
                for start, end in split_sentences(_WRAPPED_LINE_BREAK.sub(_blank_match, text)):
                    if end - start <= MAX_QUOTE_LENGTH and self._may_contain_label(fold_case(text[start:end])):
                        yield context, block.start + start, text[start:end]

    def _find_value(self, sentence: str, scope: PassageScope, expected: Value) -> Mention | None:
        spans = find_term_spans(sentence)
        terms = [fold_case(sentence[start:end]) for start, end in spans]
        entity_indexes = self._find_entity(terms)
        has_entity = entity_indexes or not self._entity.terms or scope.is_titled(self._entity.terms)
        if not has_entity or not all(contains_term(terms, term) for term in self._label.terms):
            return None
        mention = _find_first_value(sentence, {spans[index][0] for index in entity_indexes})
        if not mention or not _has_same_type(mention.value, expected) or sentence.endswith(("?", "？")):
            return None
        roles: list[_Role] = [
            _get_role(span, mention, is_entity=index in entity_indexes, is_label=contains_term(self._label.terms, term))
            for index, (span, term) in enumerate(zip(spans, terms, strict=True))
        ]
        segments = _split_clause(sentence, spans, roles, mention)
        is_anonymous = not self._entity.terms and len(self._label.terms) > 1
        return mention if _are_gaps_short(segments, self._question, is_anonymous=is_anonymous) else None

    def _find_entity(self, terms: Sequence[str]) -> set[int]:
        """Return the indexes of the entity's name, and of an adjacent class noun, as in "the Hearth plan"."""
        occurrences = find_phrase(self._entity.terms, terms)
        if not occurrences:
            return set()
        span = occurrences[0]
        class_nouns = {term for record in self._entity.records[:8] for term in split_terms(record.record.key)}
        neighbors = (index for index in (span.start - 1, span.stop) if 0 <= index < len(terms))
        return {*span, *(index for index in neighbors if terms[index] in class_nouns)}


def _blank_match(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _find_first_value(sentence: str, excluded_offsets: set[int]) -> Mention | None:
    return next((mention for mention in scan(sentence) if mention.start not in excluded_offsets), None)


def _has_same_type(stated: Value, expected: Value) -> bool:
    if isinstance(stated, Quantity) and isinstance(expected, Quantity):
        lacks_unit = expected.unit is not None and stated.unit is None
        if lacks_unit or (stated.year, stated.ordinal) != (expected.year, expected.ordinal):
            return False
    return relate_values(stated, expected) != "unknown"


def _get_role(span: tuple[int, int], mention: Mention, *, is_entity: bool, is_label: bool) -> _Role:
    if mention.start <= span[0] < mention.end:
        return "value"
    return "entity" if is_entity else "label" if is_label else "gap"


def _split_clause(
    sentence: str, spans: Sequence[tuple[int, int]], roles: Sequence[_Role], mention: Mention
) -> list[_Segment]:
    """Return the segments of the sentence's first clause, or none if an anchor lies outside it."""
    boundary = _CLAUSE_END.search(sentence, mention.end)
    clause_end = boundary.start() if boundary else len(sentence)
    words = [(role, sentence[start:end]) for (start, end), role in zip(spans, roles, strict=True) if start < clause_end]
    if {role for role, _ in words} | {"gap"} != {*roles, "gap"} or "," in sentence[: mention.start]:
        return []
    return [_Segment(role, [word for _, word in run]) for role, run in groupby(words, key=lambda pair: pair[0])]


def _are_gaps_short(segments: Sequence[_Segment], question: QuestionTerms, *, is_anonymous: bool) -> bool:
    roles = [segment.role for segment in segments]
    for index, (role, words) in enumerate(segments):
        if role != "gap":
            continue
        terms = tuple(map(fold_case, words))
        if index == len(segments) - 1:
            # Some languages end a sentence with a copula, which the question repeats.
            is_short = all(_is_function_word(term) and term in question.terms for term in terms)
            is_short = is_short and question.names.isdisjoint(terms)
        elif not _is_plain_gap(words, terms, is_first=index == 0):
            is_short = False
        elif index == 0:
            is_short = _is_function_word(terms[-1]) and (len(terms) == 1 or is_anonymous)
        else:
            is_short = _is_connective(terms, roles[index - 1], roles[index + 1 :], question)
        if not is_short:
            return False
    return bool(segments)


def _is_plain_gap(words: Sequence[str], terms: Terms, *, is_first: bool) -> bool:
    """Return False for a long gap, and for one with a name, a number or a negation."""
    max_length = 1 if is_unspaced(terms[0]) else _MAX_GAP_LENGTH
    has_name = any(word[0].isupper() for word in words[is_first:]) or any(word[0].isdigit() for word in words)
    return len(terms) <= max_length and not has_name and NEGATIONS.isdisjoint(terms)


def _is_connective(terms: Terms, previous: _Role, following: Sequence[_Role], question: QuestionTerms) -> bool:
    """Return whether a gap between two anchors holds only function words, and a verb where one is expected."""
    if all(map(_is_function_word, terms)):
        return previous != "value" or len(terms) == 1
    if following[0] == "value":
        # "X hired 20 employees" does not state its number of employees, unless the question uses that verb.
        return len(terms) == 1 and ("label" not in following or contains_term(question.terms, terms[0]))
    # A verb and an article: "X offers a range of".
    return previous == "entity" and len(terms) == _MAX_GAP_LENGTH and len(terms[1]) <= MIN_CONTENT_LENGTH


def _is_function_word(term: str) -> bool:
    return len(term) < MIN_CONTENT_LENGTH
