"""Finds evidence that nothing marks as such: repeated blocks of any shape that share words with the question.

It runs only when a request has no other evidence. What it finds could be anyone's text, so it is never rewritten.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from evenhand.extraction import (
    boundaries,
    cues,
    labelled_chunks,
    labels,
    layout,
    literals,
    metadata,
    overlap,
    segmentation,
    tags,
)
from evenhand.extraction.question import find_question, find_question_line
from evenhand.extraction.spans import (
    ChunkSpan,
    EvidenceRegion,
    Question,
    Span,
    TextPart,
    collect_bounded,
    set_skip_reason,
)
from evenhand.protocol.texts import BodyPath

_NOT_MARKED = "nothing marks it as retrieved"

_INLINE_LEAD_IN = re.compile(r"[^\n.:：。|{]{1,80}+(?:: |：)")
_MAX_QUESTION_LENGTH = 400
_MAX_RUN_COUNT = 8
_MAX_OPENING_LINE_COUNT = 100


def find_unmarked_evidence(
    context_parts: Sequence[TextPart], user_parts: Sequence[TextPart]
) -> tuple[dict[tuple[BodyPath, int], EvidenceRegion], Question] | None:
    """Find at least two passages about the question, which is in the last user message's `user_parts`.

    Return their regions by the path and offset of their part, and the question.
    """
    located = _locate_question(user_parts)
    if located is None:
        return None
    question, question_part, remainder = located
    terms = overlap.extract_terms(question.text)
    spans = [
        (part, *(remainder if part is question_part else (0, len(part.text)))) for part in (*context_parts, *user_parts)
    ]
    if not any(overlap.is_relevant(part.text[start:end], terms) for part, start, end in spans):
        return None
    regions = {}
    passage_count = 0
    for part, start, end in spans:
        chunks, count = _select_best_split(part.text, start, end, terms)
        if count:
            set_skip_reason(chunks, _NOT_MARKED)
            regions[part.path, part.offset] = EvidenceRegion(chunks[0].start, chunks[-1].end, chunks)
            passage_count += count
    # Structures without a source are more often the user's own data.
    chunks = [chunk for region in regions.values() for chunk in region.chunks]
    is_evidence = passage_count > 1 and any(chunk.source or layout.has_sentence(chunk.text) for chunk in chunks)
    return (regions, question) if is_evidence and not cues.sets_task(question.text) else None


def _locate_question(parts: Sequence[TextPart]) -> tuple[Question, TextPart, Span] | None:
    """Return a short question at either end of the message, its part, and the larger span of that part beside it."""
    for part in (*parts[-1:], *parts[:-1][:1]):
        text = part.text
        if len(text) <= _MAX_QUESTION_LENGTH and "\n" not in text.strip():
            if cues.has_question_mark(text) or len(parts) == 1:
                return Question(text.strip(), part.path, part.offset), part, (0, 0)
        elif span := find_question_line(text):
            start, end = span
            question = Question(text[start:end].strip(), part.path, part.offset + start)
            if ":" in question.text or "：" in question.text or "\n" in question.text:
                question = find_question([part._replace(text=text[start:end], offset=question.offset)]) or question
            return question, part, (0, start) if start > len(text) - end else (end, len(text))
    return None


def _is_statement(text: str) -> bool:
    """Whether `text` is prose or a structure, and not an instruction, code or the user's own situation."""
    has_content = layout.has_sentence(text) or ("\n" in text and layout.is_structured(text.rpartition("\n")[2]))
    is_guidance = cues.is_imperative(text) or cues.is_guidance(text[:80])
    return has_content and not (is_guidance or "```" in text or cues.is_first_person(text))


def _select_best_split(text: str, start: int, end: int, terms: Sequence[str]) -> tuple[list[ChunkSpan], int]:
    """Return the first split with two passages, or else with one, and their count."""
    best: tuple[list[ChunkSpan], int] = [], 0
    for chunks, is_delimited in _iter_splits(text, start, end, terms):
        # Delimiters are a signal of their own, so one shared term is enough.
        related = _select_passages(chunks, lambda body: overlap.count_terms(body, terms) > 0)
        if is_delimited and len(related) > 1:
            return chunks, len(related)
        passages = _select_passages(related, lambda body: overlap.is_relevant(body, terms))
        if len(passages) > best[1]:
            best = _select_passages(chunks[chunks.index(passages[0]) :], bool), len(passages)
        if best[1] > 1:
            break
    return best


def _select_passages(chunks: list[ChunkSpan], is_match: Callable[[str], bool]) -> list[ChunkSpan]:
    return [chunk for chunk in chunks if chunk.source or (is_match(chunk.text) and _is_statement(chunk.text))]


def _iter_splits(text: str, start: int, end: int, terms: Sequence[str]) -> Iterator[tuple[list[ChunkSpan], bool]]:
    """Yield each way to split `start:end`, the most explicit first, and whether anything delimits its chunks."""
    regions = tags.find_tagged_regions(text, start, end, accepts_any_name=True)
    yield [chunk for region in regions for chunk in region.chunks], True
    if span := literals.find_list(text, start, end):
        yield literals.extract_passages(text, literals.scan_values(text, *span)), True
    for run in [run for run in labels.find_label_runs(text, start, end) if len(run.labels) > 1][:_MAX_RUN_COUNT]:
        if cues.mentions_example(run.words):
            return
        chunks = labelled_chunks.extract_region(text, run, end, is_closed=False).chunks
        yield chunks, run.kind not in ("item", "counter") or labelled_chunks.follows_lead_in(text, run)
    if text.find("```", start, end) < 0:
        if block := _find_introduced_block(text, start, end, terms):
            yield segmentation.split_unlabelled(text, *block), True
        yield segmentation.split_unlabelled(text, start, end), False
        lines = (metadata.extract_chunk(text, *line) for line in layout.iter_lines(text, start, end))
        yield [chunk for chunk in collect_bounded(lines) if chunk], False


def _find_introduced_block(text: str, start: int, end: int, terms: Sequence[str]) -> Span | None:
    """Find the block that holds the first relevant line, if a heading, a rule or a colon introduces it."""
    block_start = None
    for line_start, line_end in islice(layout.iter_lines(text, start, end), _MAX_OPENING_LINE_COUNT):
        line = text[line_start:line_end].strip()
        if boundaries.is_lead_in_line(line):
            block_start = line_end
        elif overlap.is_relevant(line, terms):
            lead_in = _INLINE_LEAD_IN.match(text, line_start, line_end)
            if lead_in and layout.has_sentence(line) and not overlap.count_terms(lead_in[0], terms):
                block_start = lead_in.end()
            elif not (_is_statement(line) or layout.is_structured(line)):
                continue
            if block_start is None:
                return None
            section_end = boundaries.find_section_end(text, block_start, line_end, end)
            return block_start, boundaries.find_open_end(text, block_start, section_end, has_question=False)
    return None
