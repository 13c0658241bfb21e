"""Finds where evidence ends when no markup closes it, and the app's own text resumes."""

import re

from evenhand.extraction import cues, layout, turns
from evenhand.extraction.spans import Span, trim_span

_CLOSING_LINE = re.compile(
    r'\n[ \t]*(?:[-=]{3,}|"""|</(?!t[a-z]{1,4}>|figure|div|[uo]l|\w*metadata)[\w-]+>)[ \t\r]*(?=\n|$)'
)
_HEADING = layout.LinePattern(r"[ \t]*+((?:[^\w\s|*\"'({-]|\*\*|--|(?-i:[A-Z]{3}[^a-z\n]*+$))[^\n.。]{0,80}+)$")
_WORDS = re.compile(r"\w[\w ']*+")
_MAX_TRAILING_PARAGRAPH_COUNT = 30
"""How many of the last paragraphs could be the app's."""


def find_closing_line(text: str, start: int, end: int) -> int | None:
    """Find the first rule or closing tag that is not a part of a table or the underline of a heading."""
    for line in _CLOSING_LINE.finditer(text, start, end):
        if "<" in line[0] or not is_underline(text, line.start() + 1, line.end()):
            return line.start()
    return None


def is_lead_in_line(line: str) -> bool:
    """Whether `line` ends in a colon, or is a rule or a heading: decorated, or in upper case."""
    return line.endswith((":", "：")) or _HEADING.match(line) is not None


def find_section_end(text: str, start: int, min_end: int, end: int) -> int:
    """Find the first heading after `min_end` that is shaped like one above `start`, and unlike any between them."""
    above = text[max(start - 200, 0) : start].strip().split("\n")[-2:]
    shapes = {_get_heading_shape(heading) for heading in map(_HEADING.match, above) if heading}
    for heading in _HEADING.finditer(text, start, end) if shapes else ():
        if heading.start() < min_end:
            shapes.discard(_get_heading_shape(heading))
        elif _get_heading_shape(heading) in shapes:
            return heading.start()
    return end


def _get_heading_shape(heading: re.Match[str]) -> str:
    """Return the decoration of `heading`, without its words."""
    return _WORDS.sub("w", heading[1].strip())


def is_underline(text: str, start: int, end: int) -> bool:
    """Whether the rule at `start:end` belongs to the line above it."""
    previous_end = max(start - 1, 0)
    above = text[text.rfind("\n", 0, previous_end) + 1 : previous_end].strip()
    if not above or layout.is_sentence(above) or any(mark in above for mark in ":|,$"):
        return False
    return abs(len(above) - len(text[start:end].strip())) <= (8 if "  " in above else 1)


def find_open_end(text: str, start: int, end: int, *, has_question: bool, expects_one_paragraph: bool = False) -> int:
    """Find the end of the evidence at `start`, which may run into instructions or, if `has_question`, the question.

    `expects_one_paragraph` is inferred from the preceding chunks, and counts only when nothing else ends this one.
    """
    label = turns.find_closing_label(text, start, end)
    spans = layout.split_paragraphs(text, start, label.start if label else end)
    if not spans:
        return start
    if has_question and not (label and turns.has_question_label(text, label.start)):
        spans = _drop_question(text, spans)
    elif expects_one_paragraph and not label:
        spans = spans[: _count_own_paragraphs(text, spans)]
    count = _count_evidence_paragraphs([text[a:b] for a, b in spans], has_label=label is not None)
    return _drop_trailing_instruction(text, *spans[count - 1])


def _count_evidence_paragraphs(paragraphs: list[str], *, has_label: bool) -> int:
    trailing_indexes = range(max(len(paragraphs) - _MAX_TRAILING_PARAGRAPH_COUNT, 1), len(paragraphs))
    count = next((index for index in trailing_indexes if opens_with_instruction(paragraphs[index])), len(paragraphs))
    while count > 1:
        paragraph = paragraphs[count - 1]
        is_heading = (count < len(paragraphs) or has_label) and layout.is_caption(paragraph)
        if not (is_heading or (cues.is_imperative(paragraph) and len(paragraph) < 400)):
            break
        count -= 1
    return count


def opens_with_instruction(paragraph: str) -> bool:
    line = paragraph[:400].partition("\n")[0]
    return cues.is_instruction(line if layout.is_sentence(line) else paragraph[:200])


def _drop_question(text: str, spans: list[Span]) -> list[Span]:
    start, end = spans[-1]
    last_break = text.rfind("\n", start, end)
    for index in range(len(spans) - 1, max(len(spans) - 3, 0), -1):
        if cues.has_question_mark(text[slice(*spans[index])]):
            return spans[:index]
    if last_break > 0 and cues.has_question_mark(text[last_break:end]):
        return [*spans[:-1], trim_span(text, start, last_break)]
    request = text[last_break + 1 if text[start:last_break].rstrip().endswith((":", "：")) else start : end]
    return spans[:-1] if len(spans) > 1 and end - start < 500 and cues.could_be_request(request) else spans


def _count_own_paragraphs(text: str, spans: list[Span]) -> int:
    """Count the first paragraph, and those after it that a caption introduces or that are structures."""
    for index in range(1, len(spans)):
        start, end = spans[index]
        line = layout.get_first_line(text, start, end)
        if layout.is_caption(line) and start + len(line) < end:
            line = layout.get_first_line(text, start + len(line) + 1, end)
        is_structure = layout.is_structured(line) and not line.endswith(":") and ": " not in line
        if not is_structure and not layout.is_caption(text[slice(*spans[index - 1])]):
            return index
    return len(spans)


def _drop_trailing_instruction(text: str, start: int, end: int) -> int:
    """Return the end of a paragraph without a template's sentence that follows on the very next line."""
    spans = list(layout.iter_lines(text, start, end))
    last_index = len(spans) - 1
    for index in range(max(last_index - 3, 1), len(spans)):
        line, above = text[slice(*spans[index])], text[slice(*spans[index - 1])]
        if layout.is_structured(line):
            continue
        follows_table = index > 1 and layout.is_structured(above) and ":" not in above and bool(above.strip("-= \r"))
        ends_evidence = cues.is_imperative(line) or (follows_table and layout.is_sentence(line))
        if (index == last_index and ends_evidence) or cues.is_instruction(line):
            return trim_span(text, start, spans[index][0])[1]
    return end
