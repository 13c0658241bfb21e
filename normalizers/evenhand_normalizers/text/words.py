"""Split text into words and numbers."""

import re

# Kana and Han are written without spaces, so each character is one word.
_UNSPACED = "\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
# `\w` excludes combining marks: diacritics, and the vowel signs of Hebrew, Arabic, Indic scripts and Thai.
_COMBINING_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0de3\u0e31-\u0e3a\u0e47-\u0e4e"
_LETTER = rf"[^\W\d_{_UNSPACED}]"
_WORD = re.compile(rf"{_LETTER}++(?:[{_COMBINING_MARKS}]++{_LETTER}*+)*+|\d++(?:[.,:]\d++)*+|[{_UNSPACED}]")


def split_words(text: str) -> list[str]:
    """Return the runs of letters and the numbers ("1,250.5", "12:30") in `text`, with their case unchanged."""
    return _WORD.findall(text)


def find_word_spans(text: str) -> list[tuple[int, int]]:
    """Return the `(start, end)` character span of each item of `split_words(text)`."""
    return [match.span() for match in _WORD.finditer(text)]
