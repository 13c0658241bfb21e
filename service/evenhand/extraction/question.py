"""Finds the question in a user's message, apart from the evidence and the template around it."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from evenhand.extraction import boundaries, cues, layout, overlap, turns
from evenhand.extraction.named_fields import find_field_question
from evenhand.extraction.spans import Question, Span, TextPart, get_gaps, trim_span

MAX_QUESTION_LENGTH = 2000

_QUESTION_ELEMENT = re.compile(
    r"<((?P<known>(?:user_?)?(?:question|query))|\w{1,20})>(?P<text>[^<]{1,4000}+(?(known)|(?<=[?？؟])))</\1>",
    re.IGNORECASE,
)
_QUESTION_END = re.compile(r"[?？؟][ \t\r]*+$", re.MULTILINE)
_MAX_LINE_LENGTH = 400
_MAX_MARGIN_LENGTH = 200
_MAX_CANDIDATE_COUNT = 16
_MAX_COMPARED_LENGTH = 8000


class _PartSpan(NamedTuple):
    part: TextPart
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.part.text[self.start : self.end]


def find_question(parts: Sequence[TextPart]) -> Question | None:
    """Find the question in the parts of one message. Its offset is never inside a region or a document part."""
    parts = [part for part in parts if part.document is None]
    if not parts:
        return None
    gaps = [gap for part in parts for gap in _iter_gaps(part)]
    question = find_field_question(parts[-1]) or next(filter(None, map(_find_labelled, reversed(gaps))), None)
    if question:
        return question._replace(text=question.text[:MAX_QUESTION_LENGTH])
    if any(part.regions for part in parts):
        return _find_unlabelled(gaps, parts)
    text = "\n".join(part.text for part in parts).strip()
    part = parts[0 if len(text) < MAX_QUESTION_LENGTH else -1]
    return Question(text[-MAX_QUESTION_LENGTH:], part.path, part.offset)


def find_question_line(text: str) -> Span | None:
    """Find the question while the evidence is unknown: a short line near either end of `text`, with its label."""
    tail_start = max(len(text) - _MAX_MARGIN_LENGTH, 0)
    marks = list(_QUESTION_END.finditer(text, tail_start))[-1:]
    marks += islice(_QUESTION_END.finditer(text, 0, _MAX_MARGIN_LENGTH + _MAX_LINE_LENGTH), 1)
    for mark in marks:
        start = text.rfind("\n", 0, mark.start()) + 1
        if mark.end() - start <= _MAX_LINE_LENGTH and (mark.start() >= tail_start or start <= _MAX_MARGIN_LENGTH):
            return start, mark.end()
    # Without a question mark, it is the last or the first line that has no final punctuation either.
    lines = [line for line in text[-2 * _MAX_LINE_LENGTH :].split("\n") if not _is_markup(line.strip())][-1:]
    for line, find in zip([*lines, layout.get_first_line(text, 0, len(text))], (text.rfind, text.find), strict=False):
        if line.rstrip()[-1:].isalnum() and len(line) < _MAX_LINE_LENGTH:
            return (start := find(line)), start + len(line)
    return None


def iter_adjacent_paragraphs(parts: Sequence[TextPart]) -> Iterator[str]:
    """Yield the short texts before and after the evidence, where someone who pastes data says what to do with it."""
    for part in parts:
        gaps = list(_iter_gaps(part))
        for gap in (gaps[0], gaps[-1]) if len(gaps) > 1 else gaps:
            paragraphs = layout.split_paragraphs(part.text, gap.start, gap.end)
            if len(paragraphs) <= 2:
                yield from (part.text[start:end] for start, end in paragraphs)


def _iter_gaps(part: TextPart) -> Iterator[_PartSpan]:
    gaps = (_PartSpan(part, start, end) for start, end in get_gaps(part.text, part.regions))
    return (gap for gap in gaps if gap.text.strip())


def _find_labelled(gap: _PartSpan) -> Question | None:
    part, start, end = gap
    text = part.text
    if elements := list(_QUESTION_ELEMENT.finditer(text, start, end)):
        element = elements[-1]
        line_start = max(text.rfind("\n", start, element.start()) + 1, start)
        offset = element.start() if text[line_start : element.start()].strip() else line_start
        return Question(element["text"].strip(), part.path, part.offset + offset)
    if not any(mark in gap.text for mark in ":：#*-="):
        return None
    labels = turns.find_turn_labels(text, start, end)
    index = max((index for index, label in enumerate(labels) if label.kind == "question"), default=None)
    if index is None:
        return None
    following = labels[index + 1] if index + 1 < len(labels) else None
    if following and following.is_answered and end < len(text):
        return None  # A worked example's.
    question = _get_labelled_text(text, labels[index].end, following.start if following else end)
    return Question(question, part.path, part.offset + labels[index].start) if question else None


def _get_labelled_text(text: str, start: int, end: int) -> str:
    """Return the text under a label, up to its first paragraph with a question mark, or else its first paragraph."""
    paragraphs = layout.split_paragraphs(text, start, end)
    if not paragraphs:
        return ""
    last = next((span for span in paragraphs if cues.has_question_mark(text[slice(*span)])), paragraphs[0])
    return text[paragraphs[0][0] : last[1]].rstrip("-= \r\n")


def _find_unlabelled(gaps: Sequence[_PartSpan], parts: Sequence[TextPart]) -> Question:
    paragraphs = [
        paragraph
        for part, start, end in gaps
        for span in layout.split_paragraphs(part.text, start, end)
        for paragraph in _split_at_markup(part, *span)
    ]
    if not paragraphs:
        return Question("", parts[-1].path, parts[-1].offset + len(parts[-1].text))
    part, start, end = _select_paragraph(paragraphs, parts)
    return Question(part.text[start:end][-MAX_QUESTION_LENGTH:], part.path, part.offset + start)


def _select_paragraph(paragraphs: Sequence[_PartSpan], parts: Sequence[TextPart]) -> _PartSpan:
    """Select the last question after the evidence, or else the paragraph that is most like a query for it."""
    evidence_end = parts[-1].regions[-1].end if parts[-1].regions else 0
    trailing = [span for span in paragraphs if span.part is parts[-1] and span.start >= evidence_end]
    questions = [span for span in trailing if cues.has_question_mark(span.text)]
    if questions or len(paragraphs) == 1:
        return (questions or paragraphs)[-1]
    chunks = (chunk.text for part in parts for region in part.regions for chunk in region.chunks)
    evidence = "\n".join(islice(chunks, _MAX_CANDIDATE_COUNT))[:_MAX_COMPARED_LENGTH]

    def score_paragraph(span: _PartSpan) -> float:
        terms = overlap.extract_terms(text := span.text[-_MAX_LINE_LENGTH:])
        shared_fraction = overlap.count_terms(evidence, terms) / max(len(terms), 1)
        form = cues.has_question_mark(text[-2:]) + text[-1].isalnum() / 2 - cues.is_instruction(text)
        return shared_fraction + form + (span in trailing[-1:]) / 2

    return max([paragraphs[-1], *paragraphs[_MAX_CANDIDATE_COUNT::-1]], key=score_paragraph)


def _split_at_markup(part: TextPart, start: int, end: int) -> Iterator[_PartSpan]:
    """Yield each run of lines between a paragraph's tags, rules, headings and lead-ins."""
    lines = layout.iter_lines(part.text, start, end)
    for is_markup, group in groupby(lines, lambda span: _is_markup(part.text[slice(*span)].strip())):
        if not is_markup:
            spans = list(group)
            yield _PartSpan(part, *trim_span(part.text, spans[0][0], spans[-1][1]))


def _is_markup(line: str) -> bool:
    is_heading = boundaries.is_lead_in_line(line) and not cues.has_question_mark(line)
    return is_heading or not any(map(str.isalnum, line))
