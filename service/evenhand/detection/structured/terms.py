"""Normalize text to terms: words without case or accents, compared without a stemmer or a stop-word list."""

import re
import string
import unicodedata
from collections.abc import Iterable, Sequence

from evenhand_normalizers.text import find_word_spans, split_words
from evenhand_normalizers.values.units import UNSPACED

Terms = tuple[str, ...]

MIN_CONTENT_LENGTH = 4
"""In most languages, a shorter word is an article, a preposition or an auxiliary."""
_MAX_SUFFIX_LENGTH = 3

_ACCENT = re.compile("[\u0300-\u036f]")
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")
_SEGMENT = re.compile(f"[{UNSPACED}]|[^{UNSPACED}]+")
_ASCII_SEPARATORS = (string.punctuation + " \t\r").encode()
_SEPARATOR = re.compile(r"[^\w\n]+|_")


def fold_case(text: str) -> str:
    """Return `text` without case, accents and compatibility forms."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text))).casefold()


def split_terms(text: str) -> Terms:
    """Return the terms of `text`. In a script where words touch each other, each character is a term."""
    if text.isascii():
        return tuple(split_words(text.lower()))
    return tuple(term for word in split_words(fold_case(text)) for term in _SEGMENT.findall(word))


def find_term_spans(text: str) -> list[tuple[int, int]]:
    """Return the character span in `text` of each of its terms."""
    spans = find_word_spans(text)
    if text.isascii():
        return spans
    return [segment.span() for start, end in spans for segment in _SEGMENT.finditer(text, start, end)]


def compact_texts(texts: Iterable[str]) -> list[str]:
    """Return each of `texts` folded and without separators. One pass over all of them is ten times faster."""
    joined = fold_case("\n".join([text.replace("\n", " ") for text in texts]))
    if joined.isascii():
        return joined.encode().translate(None, _ASCII_SEPARATORS).decode().split("\n")
    return _SEPARATOR.sub("", joined).split("\n")


def is_unspaced(term: str) -> bool:
    return not term.isascii() and bool(_UNSPACED_CHARACTER.match(term))


def is_same_term(first: str, second: str) -> bool:
    """Return whether two terms are equal, or differ only in a short suffix."""
    if first == second:
        return True
    if first[:1] != second[:1] or not first.isalpha():
        return False
    stem_length = max(MIN_CONTENT_LENGTH, len(first) - _MAX_SUFFIX_LENGTH, len(second) - _MAX_SUFFIX_LENGTH)
    return first[:stem_length] == second[:stem_length]


def contains_term(terms: Iterable[str], term: str) -> bool:
    return any(is_same_term(term, other) for other in terms)


def find_phrase(phrase: Terms, terms: Sequence[str]) -> list[range]:
    """Return the index range of each occurrence of `phrase` in `terms`."""
    starts = [index for index, term in enumerate(terms) if term == phrase[0]] if phrase else []
    return [
        range(start, start + len(phrase)) for start in starts if tuple(terms[start : start + len(phrase)]) == phrase
    ]
