"""Decide from headings and file names whether two passages describe the same case."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from evenhand.detection.structured.recency import split_file_name
from evenhand.detection.structured.terms import (
    MIN_CONTENT_LENGTH,
    Terms,
    contains_term,
    fold_case,
    is_unspaced,
    split_terms,
)
from evenhand.extraction.chunk import EvidenceChunk
from evenhand_normalizers.text import split_words

_MAX_HEADING_LENGTH = 120
_MAX_NAME_LENGTH = 300
_MIN_IDENTIFIER_LENGTH = 3
"""A shorter number in a file name is a position, as in doc1.md."""

_HEADING = re.compile(
    r"^(?:(#{1,6})[ \t]([^\n]{1,200})|(={2,6})([^=\n]{1,200})=)|<h([1-6])[^<>]{0,200}>([^<]{1,200})", re.MULTILINE
)
_SENTENCE_END = re.compile(r"[.!?。！？|>}\]][\"'”’)*]*$")
_PATH_SEPARATOR = re.compile(r"[/\\]")


class QuestionTerms(NamedTuple):
    terms: Terms
    names: frozenset[str]
    """The numbers, and the terms that are capitalized inside the question."""

    @classmethod
    def from_text(cls, question: str) -> "QuestionTerms":
        words = split_words(question)[1:]
        names = (fold_case(word) for word in words if word[0].isdigit() or (word[0].isupper() and len(word) > 1))
        return cls(split_terms(question), frozenset(names))


class ChunkContext:
    """A chunk with its headings and file names, which are parsed on first use."""

    def __init__(self, index: int, chunk: EvidenceChunk) -> None:
        self.index, self.chunk, self.text = index, chunk, chunk.document.text
        self.file = (chunk.source.partition("#")[0], chunk.title)

    @cached_property
    def has_prose(self) -> bool:
        return any(block.format == "text" for block in self.chunk.document.blocks)

    @cached_property
    def folded_text(self) -> str:
        return fold_case(f"{self.chunk.title} {self.chunk.source} {self.text}")

    @cached_property
    def file_names(self) -> list[tuple[Terms, Terms]]:
        """The terms of the directory and of the base name, without versions, for `source` and for `title`."""
        paths = (_PATH_SEPARATOR.split(split_file_name(name[-_MAX_NAME_LENGTH:])[0]) for name in self.file)
        return [(split_terms(" ".join(path[:-1])), split_terms(path[-1])) for path in paths]

    @cached_property
    def file_terms(self) -> frozenset[str]:
        return frozenset(split_terms(" ".join(name[-_MAX_NAME_LENGTH:] for name in self.file)))

    @cached_property
    def _sections(self) -> list[tuple[int, tuple[str, ...]]]:
        """The start offset of each section, with its heading and the headings above it."""
        sections: list[tuple[int, tuple[str, ...]]] = [(0, ())]
        headings_by_level: dict[int, str] = {}
        for match in _HEADING.finditer(self.text):
            level = int(match[5] or len(match[1] or match[3]))
            headings_by_level = {other: text for other, text in headings_by_level.items() if other < level}
            headings_by_level[level] = match[2] or match[4] or match[6]
            sections.append((match.end(), tuple(headings_by_level.values())))
        return sections

    def get_headings(self, offset: int) -> tuple[str, ...]:
        return self._sections[bisect_right(self._sections, offset, key=lambda section: section[0]) - 1][1]

    def get_caption(self, offset: int) -> str:
        """Return the line before `offset` if it is short and is not a complete sentence or part of a structure."""
        line = self.text[max(0, offset - 2 * _MAX_HEADING_LENGTH) : offset].rstrip().rpartition("\n")[2]
        is_caption = len(line) <= _MAX_HEADING_LENGTH and not _SENTENCE_END.search(line) and ": " not in line
        return line if is_caption and not line.startswith("```") else ""


class PassageScope(NamedTuple):
    """The chunk of a record or sentence, and the terms of each heading above it."""

    context: ChunkContext
    headings: frozenset[Terms]

    @classmethod
    def from_headings(cls, context: ChunkContext, headings: Iterable[str]) -> "PassageScope":
        return cls(context, frozenset(split_terms(heading[:_MAX_HEADING_LENGTH]) for heading in headings if heading))

    def is_titled(self, entity: Terms) -> bool:
        """Return whether a heading or the file name is exactly `entity`."""
        return entity in self.headings or any(entity == base_name for _, base_name in self.context.file_names)


def is_same_file(first: ChunkContext, second: ChunkContext) -> bool:
    return first is second or (any(first.file) and first.file == second.file)


def is_same_scope(
    first: PassageScope, second: PassageScope, question: QuestionTerms, entity: Terms, label: Terms
) -> bool:
    """Return False if the headings, or a file name that the question repeats, put the passages in different cases."""
    topic = (*entity, *label)
    headings = [_reduce_headings(scope, topic) for scope in (first, second)]
    if not (headings[0] <= headings[1] or headings[1] <= headings[0]):
        return False
    # Without an entity name, only the surrounding text says what a record is about.
    if not entity and any(
        (name in first.context.folded_text) != (name in second.context.folded_text) for name in question.names
    ):
        return False
    return not (_is_selected(first, second, question, topic) or _is_selected(second, first, question, topic))


def are_sibling_files(first: ChunkContext, second: ChunkContext, entity: Terms, label: Terms) -> bool:
    if first.file == second.file:
        return False
    names = zip(first.file_names, second.file_names, strict=True)
    return any(_are_sibling_names(*pair, (*entity, *label), is_anonymous=not entity) for pair in names)


def _reduce_headings(scope: PassageScope, topic: Terms) -> set[frozenset[str]]:
    """Remove the terms of `topic`, and the numbers that repeat the file's version."""
    versions = {term for term in scope.context.file_terms if not term.isalpha()} if scope.headings else set()
    reduced = {
        frozenset(term for term in heading if term not in versions and not contains_term(topic, term))
        for heading in scope.headings
    }
    return reduced - {frozenset()}


def _are_sibling_names(
    first: tuple[Terms, Terms], second: tuple[Terms, Terms], topic: Terms, *, is_anonymous: bool
) -> bool:
    """Return whether two names fill one template differently: prices-eu and prices-us, or eu/prices and us/prices."""
    if first[1] == second[1]:
        first_terms, second_terms = set(first[0]), set(second[0])
    else:
        first_terms, second_terms = set(first[1]), set(second[1])
        if not any(term.isalpha() and term not in topic for term in first_terms & second_terms):
            return False
    return all(
        any(_is_distinctive(term, is_anonymous=is_anonymous) for term in terms)
        for terms in (first_terms - second_terms, second_terms - first_terms)
    )


def _is_distinctive(term: str, *, is_anonymous: bool) -> bool:
    if term.isalpha():
        return len(term) > 1 or is_unspaced(term)
    return is_anonymous or len(term) >= _MIN_IDENTIFIER_LENGTH


def _is_selected(scope: PassageScope, other: PassageScope, question: QuestionTerms, topic: Terms) -> bool:
    """Return whether the question repeats a term of `scope`'s headings or file name that `other`'s chunk lacks."""
    return any(
        (len(term) >= MIN_CONTENT_LENGTH or term in question.names or is_unspaced(term))
        and contains_term(question.terms, term)
        and not contains_term(topic, term)
        and term[: max(MIN_CONTENT_LENGTH, len(term) - 2)] not in other.context.folded_text
        for term in scope.context.file_terms.union(*scope.headings)
    )
