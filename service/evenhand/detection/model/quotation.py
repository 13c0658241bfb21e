"""Turns the model's answer into a quotation, so that no value is the model's own invention."""

import re
from collections.abc import Sequence

from rapidfuzz import fuzz

from evenhand_normalizers import values

_MIN_SIMILARITY = 80
_MIN_FUZZY_LENGTH = 6
_WORD_CHARACTER = r"[^\W_\u0e00-\u0eff\u3040-\u9fff]"


def find_quotation(answer: str, lines: Sequence[str]) -> tuple[str, int] | None:
    """The text in `lines` that `answer` copies or restates, and the index of its line. None if there is none."""
    answer = " ".join(answer.split()).rstrip(".。")
    if len(answer) > 2 and answer[0] in "\"“«'" and answer[-1] in "\"”»'":
        answer = answer[1:-1]
    if not answer:
        return None
    for find_span in (_find_exact_span, _find_equal_value, _find_similar_span):
        for index, line in enumerate(lines):
            if span := find_span(answer, line):
                return line[span[0] : span[1]], index
    return None


def _find_exact_span(answer: str, line: str) -> tuple[int, int] | None:
    # "5" must not match inside "25", "5.5" or "5,000".
    before = rf"(?<!{_WORD_CHARACTER})(?<!\d[.,])" if re.match(_WORD_CHARACTER, answer) else ""
    after = rf"(?!{_WORD_CHARACTER}|(?<=\d)[.,]\d)" if re.match(_WORD_CHARACTER, answer[-1]) else ""
    match = re.search(before + re.escape(answer) + after, line, re.IGNORECASE)
    return match.span() if match else None


def _find_equal_value(answer: str, line: str) -> tuple[int, int] | None:
    spans = values.find(answer, line) if values.parse_value(answer) else ()
    return next((span for span in spans if values.compare(answer, line[slice(*span)]) == "same"), None)


def _find_similar_span(answer: str, line: str) -> tuple[int, int] | None:
    if len(answer) < _MIN_FUZZY_LENGTH or len(line.lower()) != len(line):
        return None
    alignment = fuzz.partial_ratio_alignment(answer.lower(), line.lower(), score_cutoff=_MIN_SIMILARITY)
    if alignment is None:
        return None
    start, end = alignment.dest_start, alignment.dest_end
    while start and re.fullmatch(f"{_WORD_CHARACTER}{{2}}", line[start - 1 : start + 1]):
        start -= 1
    while re.fullmatch(f"{_WORD_CHARACTER}{{2}}", line[end - 1 : end + 1]):
        end += 1
    text = line[start:end]
    # A near match with other digits is another value.
    if re.findall(r"\d+", text) != re.findall(r"\d+", answer):
        return None
    return start + len(text) - len(text.lstrip(" ,;:")), start + len(text.rstrip(" ,;:."))
