"""Quotes a document's text in the note, so that it stays exact and cannot act as an instruction."""

import re
import unicodedata

from evenhand_normalizers.text import split_words

_MAX_VALUE_LENGTH = 60
_MAX_VALUE_WORD_COUNT = 3
_MAX_LABEL_LENGTH = 60
_MAX_LABEL_WORD_COUNT = 8
_IDEOGRAPH_WORD_FRACTION = 0.35

_ADDRESS = re.compile(r"://|\w@\w|[\w-]{2}\.[a-z]{2,}\b|\b\d{1,3}(?:\.\d{1,3}){3}\b")
_MARKUP = re.compile(r"[\[\]【】{}«»`|“”„]|<(?![\s\d=.$€£-])")
_INCH_MARK = re.compile(r'(?<=[\d¼½¾])"')
_CLAUSE_BREAK = re.compile(r"[^\W\d]{4}[.!?:] \S|[。！？]\S")
_INERT_CHARACTERS = str.maketrans('"[]【】{}«»`\\|“”„<', "'()()()'''//'''‹")


def quote_value(value: str, max_word_count: int = _MAX_VALUE_WORD_COUNT) -> str | None:
    """`value` in quotation marks, unchanged apart from whitespace. None if it is too long or not inert.

    An instruction cannot be recognized in every language, but it needs words, so few are allowed besides numbers.
    """
    value = " ".join(value[: 4 * _MAX_VALUE_LENGTH].split())
    # NFKC turns full-width lookalikes into the marks that they resemble.
    folded = _INCH_MARK.sub("", unicodedata.normalize("NFKC", value))
    if not 0 < len(value) <= _MAX_VALUE_LENGTH or not value.isprintable() or '"' in folded:
        return None
    if _ADDRESS.search(folded) or _MARKUP.search(folded) or _CLAUSE_BREAK.search(folded):
        return None
    if sum(map(_weigh_word, split_words(folded))) > max_word_count:
        return None
    return f"“{value}”" if '"' in value else f'"{value}"'


def quote_label(label: str) -> str:
    """A source's name, id or date in quotation marks: shortened, on one line, and without markup."""
    text = " ".join(unicodedata.normalize("NFKC", label[-4 * _MAX_LABEL_LENGTH :]).split()[:_MAX_LABEL_WORD_COUNT])
    text = "".join(filter(str.isprintable, text)).translate(_INERT_CHARACTERS)
    # The end of a path or an address is what tells it from others.
    return f'"…{text[-_MAX_LABEL_LENGTH:]}"' if len(text) > _MAX_LABEL_LENGTH else f'"{text}"'


def _weigh_word(word: str) -> float:
    if word[0].isdigit():
        return 0
    return _IDEOGRAPH_WORD_FRACTION if len(word) == 1 else 1
