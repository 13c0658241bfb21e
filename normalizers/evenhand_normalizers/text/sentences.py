"""Split text into sentences by punctuation and letter case, without a word list."""

import re

_LINE_BREAKS = "\n\r\x0b\x0c\x85\u2028\u2029"
# These scripts' terminators have no other use, so they need no whitespace after them.
_UNAMBIGUOUS_TERMINATORS = "。！？｡।॥؟۔።։"
_TERMINATORS = ".!?…" + _UNAMBIGUOUS_TERMINATORS
_BOUNDARY = re.compile(
    rf"[{_TERMINATORS}{_LINE_BREAKS}]"
    rf"(?:(?<=[{_TERMINATORS}])[{_TERMINATORS}]*+(?:[\"'”’»)\]」』）*_]|\[\d{{1,3}}\])*+)?\s*+"
)
# An initial ("J", the "g" of "e.g"), or a capitalized word of two letters or three consonants ("Dr", "Mrs").
_ABBREVIATION = re.compile(r"(?:^|[\s(.])(?:[A-Za-zÀ-ӿ]|[A-Z][a-z]|[A-Z][b-df-hj-np-tv-xz]{2})$")
_ABBREVIATION_WINDOW = 5
_NUMBER_WITH_UNIT = re.compile(r"\d\s[^\W\d]{1,2}$")
_LIST_NUMBER = re.compile(r"\d{1,3}")


def split_sentences(text: str) -> list[tuple[int, int]]:
    """Return the `(start, end)` character span of each sentence in `text`, in linear time.

    A line break always ends a sentence. Spans exclude surrounding whitespace and cover all other characters.
    An ambiguous period, such as one after an initial, is not a boundary.
    """
    spans = []
    start = len(text) - len(text.lstrip())
    for boundary in _BOUNDARY.finditer(text, start):
        if _is_sentence_end(text, start, boundary):
            spans.append((start, start + len(text[start : boundary.end()].rstrip())))
            start = boundary.end()
    if remainder := text[start:].rstrip():
        spans.append((start, start + len(remainder)))
    return spans


def _is_sentence_end(text: str, sentence_start: int, boundary: re.Match[str]) -> bool:
    characters, (start, end) = boundary[0], boundary.span()
    if characters[0] in _UNAMBIGUOUS_TERMINATORS or not set(characters).isdisjoint(_LINE_BREAKS):
        return True
    following = text[end : end + 1]
    if not characters[-1].isspace() or following.islower():
        return False
    if characters.rstrip() != ".":
        return True
    if following.isdigit() and text[start - 1].isalpha():  # "approx. 5", "Jan. 12"
        return False
    preceding = text[max(start - _ABBREVIATION_WINDOW, 0) : start]
    is_abbreviation = _ABBREVIATION.search(preceding) and not _NUMBER_WITH_UNIT.search(preceding)
    return not (is_abbreviation or _LIST_NUMBER.fullmatch(text, sentence_start, start))
