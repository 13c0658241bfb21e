"""Finds context blocks: evidence that is marked only as a whole, by a heading, rules or the question after it."""

import re
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import NamedTuple

from evenhand.extraction import boundaries, cues, fences, layout, literals, metadata, turns
from evenhand.extraction.spans import Span, collect_bounded, trim_span

_QUALIFIER = r"(?:retrieved|relevant|provided|additional|supporting|available|given|source|reference|begin|start|new) "
_HEADING = layout.LinePattern(
    rf"{layout.LABEL_PREFIX}\[?(?:{_QUALIFIER})?(?:{cues.EVIDENCE_NOUN})"
    rf"(?: (?:information|data|documents|passages|block))?\]?(?: \([^()\n]{{1,80}}\))?{layout.LABEL_SUFFIX}"
)
_SHORT_HEADING = re.compile(r"[^\W\d]+(?: [^\W\d]+)? ?[:：][ \r]*\n")
_TRAILING_COLON = re.compile(r"[:：][ \t\r]*+\n")
_RULE = layout.LinePattern(r'[ \t]*+(-{3,}|={3,}|"""|~{4,}|#{4,}|\*{4,})[ \t\r]*+$')
_MIN_LONG_RULE_LENGTH = 6
_MAX_REMARK_LENGTH = 200
_MAX_OPENING_LENGTH = 4000
_MAX_CANDIDATE_COUNT = 8


class ContextBlock(NamedTuple):
    start: int
    content_start: int
    end: int
    is_closed: bool = False
    """Whether markup ends it. If not, `end` is only an upper bound."""


def find_context_blocks(text: str, *, is_from_user: bool) -> Iterator[ContextBlock]:
    """Yield the candidates, the most explicitly marked first."""
    headed, introduced = list(_find_headed(text, is_from_user)), list(_find_introduced(text, is_from_user))
    # Once evidence has begun, a rule separates two chunks instead of opening a block.
    evidence_start = min((block.content_start for block in headed + introduced), default=len(text))
    ruled = [block for block in _find_ruled(text, is_from_user) if block.start <= evidence_start]
    yield from sorted(headed + ruled, key=lambda block: (not block.is_closed, block.start))
    yield from introduced
    yield from _find_after_guidance(text, is_from_user)
    yield from _find_literal_list(text, is_from_user)


def could_be_evidence(text: str, start: int, end: int, *, is_from_user: bool = False) -> bool:
    """Whether `start:end` opens with anything but instructions, a placeholder, code or the writer's own situation."""
    opening = text[start : min(end, start + 200)].replace("\r", "").partition("\n\n")[0]
    line = opening.partition("\n")[0]
    if not line or (line[0] == "{" and line.strip("{} ").isidentifier()) or fences.opens_code(line):
        return False
    if any(not turns.is_faq_label(text, label) for label in turns.find_turn_labels(text, start, start + 1)):
        return False
    if line.startswith(("You are", "You're")) or (is_from_user and cues.is_first_person(line[:30])):
        return False
    return not boundaries.opens_with_instruction(opening)


def _find_headed(text: str, is_from_user: bool) -> Iterator[ContextBlock]:
    headings = collect_bounded(_HEADING.finditer(text))
    # A heading that repeats after an answered question ends the worked examples.
    labels = turns.find_turn_labels(text, headings[-2].end(), headings[-1].start()) if len(headings) > 1 else ()
    has_examples = labels and labels[-1].is_answered and headings[-2][0] == headings[-1][0]
    for heading in headings[-1:] if has_examples else headings[:_MAX_CANDIDATE_COUNT]:
        start, end = trim_span(text, heading.end(), len(text))
        if "\n" not in text[heading.end() : start] and not _is_template(text, heading.start(), start, is_from_user):
            continue
        if rule := _RULE.match(text, start):
            yield _make_ruled_block(text, rule)._replace(start=heading.start())
        elif could_be_evidence(text, start, end, is_from_user=is_from_user):
            is_section = heading[0].lstrip().startswith("#")
            end = boundaries.find_section_end(text, start, start + 1, len(text)) if is_section else len(text)
            yield ContextBlock(heading.start(), start, end)


def _is_template(text: str, heading_start: int, start: int, is_from_user: bool) -> bool:
    """Whether text on one line with its heading is evidence, and not someone's remark on their situation."""
    if is_from_user and "```" in text[: start + 2000]:
        return False
    if turns.has_question_label(text) or cues.mentions_evidence(text[:heading_start]):
        return True
    line = layout.get_first_line(text, start, len(text))
    return heading_start > 0 and (layout.is_structured(line) or len(line) > _MAX_REMARK_LENGTH)


def _find_ruled(text: str, is_from_user: bool) -> Iterator[ContextBlock]:
    for rule in islice(_RULE.finditer(text), _MAX_CANDIDATE_COUNT):
        if not boundaries.is_underline(text, *rule.span()) and _opens_evidence(text, rule, is_from_user):
            yield _make_ruled_block(text, rule)


def _opens_evidence(text: str, rule: re.Match[str], is_from_user: bool) -> bool:
    start, end = trim_span(text, rule.end(), min(len(text), rule.end() + _MAX_OPENING_LENGTH))
    earlier, _, lead_in = text[max(rule.start() - 400, 0) : rule.start()].replace("\r", "").strip().rpartition("\n\n")
    if not could_be_evidence(text, start, end, is_from_user=is_from_user):
        return False
    if is_from_user and cues.is_first_person(lead_in):
        return False
    first_paragraph = layout.split_paragraphs(text, start, end)[0]
    if cues.mentions_evidence(lead_in) or metadata.parse_header_paragraph(text, *first_paragraph):
        return True
    is_long = len(rule[1]) >= _MIN_LONG_RULE_LENGTH
    if not is_from_user:
        return is_long and bool(lead_in)
    # A short rule after the second paragraph is more often between two chunks.
    is_opening = is_long or lead_in.endswith(":") or (not earlier and rule.start() < 400)
    return is_opening and turns.find_closing_label(text, start, len(text)) is not None


def _make_ruled_block(text: str, rule: re.Match[str]) -> ContextBlock:
    """Make the block from `rule` to the last rule like it that has only evidence before it."""
    closing, later_rules = None, collect_bounded(_RULE.finditer(text, rule.end()))
    for other in later_rules:
        if other[1] == rule[1] and (other is later_rules[-1] or not boundaries.is_underline(text, *other.span())):
            if closing and not _continues_evidence(text, closing.end(), other.start()):
                break
            closing = other
    if closing is not None:
        # With a blank line on each side, rules separate the chunks and none closes the last.
        surroundings = text[max(closing.start() - 4, 0) : closing.end() + 4].replace("\r", "")
        if f"\n\n{closing[1]}\n\n" not in surroundings or not _continues_evidence(text, closing.end(), len(text)):
            heading = _HEADING.match(text, rule.end() + 1, closing.start())
            return ContextBlock(rule.start(), (heading or rule).end(), closing.start(), is_closed=True)
    return ContextBlock(rule.start(), rule.end(), len(text))


def _continues_evidence(text: str, start: int, end: int) -> bool:
    start, end = trim_span(text, start, min(end, start + 400))
    line = layout.get_first_line(text, start, end)
    return could_be_evidence(text, start, end) and not cues.has_question_mark(line) and not cues.is_imperative(line)


def _find_introduced(text: str, is_from_user: bool) -> Iterator[ContextBlock]:
    """Find the text after a sentence that mentions evidence and ends in a colon."""
    for colon in islice(_TRAILING_COLON.finditer(text), _MAX_CANDIDATE_COUNT) if ":" in text or "：" in text else ():
        line_start = text.rfind("\n", 0, colon.start()) + 1
        sentence = text[max(line_start, colon.start() - 200) : colon.start()].rpartition(". ")[2]
        if not cues.mentions_evidence(sentence) or (is_from_user and cues.is_first_person(sentence)):
            continue
        start, end = trim_span(text, colon.end(), len(text))
        is_list = text.startswith(("- ", "* ", "1. "), start)
        if not is_list and could_be_evidence(text, start, end, is_from_user=is_from_user):
            holds_question = cues.has_question_mark(text[line_start : colon.start()])
            yield ContextBlock(start if holds_question else line_start, start, end)


def _find_after_guidance(text: str, is_from_user: bool) -> Iterator[ContextBlock]:
    for start, end in _find_before_question(text) if is_from_user else _find_announced(text):
        if not cues.is_guidance(text[start:end]) and could_be_evidence(text, start, end):
            heading = _SHORT_HEADING.match(text, start, end)
            yield ContextBlock(start, heading.end() if heading else start, len(text))
            return


def _find_before_question(text: str) -> list[Span]:
    """Find the first paragraphs between an instruction and a labelled question."""
    labels = turns.find_turn_labels(text)
    questions = [label for label in labels if label.kind == "question"]
    if len(questions) != 1 or "```" in text:
        return []
    spans = layout.split_paragraphs(text, 0, min(questions[0].start, _MAX_OPENING_LENGTH))
    openings = [text[start:end] for start, end in spans[:2]]
    if not openings or cues.is_first_person(openings[0]):
        return []
    has_guidance = any(map(cues.is_guidance, openings)) or cues.mentions_evidence(openings[0])
    return spans[1:] if has_guidance or labels[-1].kind == "answer" else []


def _find_announced(text: str) -> list[Span]:
    """Find the first paragraphs after an instruction that says that evidence follows."""
    spans = layout.split_paragraphs(text, 0, min(len(text), _MAX_OPENING_LENGTH))
    return list(dropwhile(lambda span: not cues.announces_evidence(text[slice(*span)]), spans))[1:]


def _find_literal_list(text: str, is_from_user: bool) -> Iterator[ContextBlock]:
    """Find a JSON or Python list of passages that have ids or sources. A user must ask to answer from it."""
    span = literals.find_list(text, 0, len(text))
    if span and span[0] < _MAX_OPENING_LENGTH and (not is_from_user or cues.is_about_answering(text[: span[0]])):
        chunks = literals.extract_passages(text, literals.scan_values(text, *span))
        if sum(bool(chunk.id or chunk.source) for chunk in chunks) > 1:
            yield ContextBlock(span[0], *span, is_closed=True)
