"""Measures how many terms of a question a text contains, in any language."""

import re
from collections.abc import Sequence

from evenhand_normalizers.text import split_words

# Thai, kana, Han and Hangul, whose words are not delimited by spaces or carry attached particles.
_SYLLABLE_PAIR = re.compile(r"(?=([\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]{2}))")
_MAX_TERM_COUNT = 32
_STEM_LENGTH = 5


def extract_terms(question: str) -> list[str]:
    """Return the stems of the longer words and names, and the character pairs of scripts without spaces."""
    words = split_words(question)
    stems = [word[:_STEM_LENGTH] for index, word in enumerate(words) if len(word) > 3 or (index and word[:2].istitle())]
    pairs = _SYLLABLE_PAIR.findall(question)
    return list(dict.fromkeys(term.casefold() for term in stems + pairs if len(term) > 1))[:_MAX_TERM_COUNT]


def count_terms(text: str, terms: Sequence[str]) -> int:
    folded = text.casefold()
    return sum(term in folded for term in terms)


def is_relevant(text: str, terms: Sequence[str]) -> bool:
    return count_terms(text, terms) >= (3 if len(terms) > 6 else 2)
