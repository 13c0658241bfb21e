"""Selects the text that the model reads, so that its cost is bounded however large the request is."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from evenhand.extraction.chunk import EvidenceChunk
from evenhand_normalizers import Document, Record
from evenhand_normalizers.text import estimate_token_count, split_sentences

MAX_WINDOW_COUNT = 10
EVIDENCE_TOKEN_BUDGET = 1200
OVERHEAD_TOKEN_BUDGET = 1400
MAX_WINDOW_TOKENS = 400

_MAX_LINE_LENGTH = 320
_MAX_SEARCHED_LENGTH = 200_000
_MAX_TERM_COUNT = 64
_STEM_LENGTH = 5
_HEADING = re.compile(r"#{1,6} |<h[1-6][ >]|==+ ?\w")
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TERM = re.compile(rf"(?=([{_UNSPACED_SCRIPTS}]{{2}}))|([^\W_{_UNSPACED_SCRIPTS}]+)")


class Window(NamedTuple):
    """The lines of one chunk that the model reads."""

    chunk_indexes: tuple[int, ...]
    """The chunk and its exact duplicates."""
    lines: tuple[str, ...]


def select_windows(query: str, chunks: Sequence[EvidenceChunk], call_overhead_tokens: float) -> list[Window]:
    """Return a window for each of the chunks that share the rarest terms with `query`, in the chunks' order."""
    duplicates: dict[str, list[int]] = {}
    for index, chunk in enumerate(chunks):
        duplicates.setdefault(chunk.document.text, []).append(index)
    groups = list(duplicates.values())
    terms = _extract_terms(query)
    window_count = min(max(int(OVERHEAD_TOKEN_BUDGET / call_overhead_tokens), 2), MAX_WINDOW_COUNT)
    if len(groups) > window_count:
        scores = _score_texts(terms, [f"{chunks[group[0]].title} {text}" for text, group in duplicates.items()])
        ranking = sorted(range(len(groups)), key=lambda index: -scores[index])
        groups = [groups[index] for index in sorted(ranking[:window_count])]

    windows: list[Window] = []
    remaining_tokens: float = EVIDENCE_TOKEN_BUDGET
    # Short chunks go first, and leave their unused share to the long ones.
    for group in sorted(groups, key=lambda group: len(chunks[group[0]].document.text)):
        token_budget = min(MAX_WINDOW_TOKENS, remaining_tokens / (len(groups) - len(windows)))
        lines = split_lines(chunks[group[0]].document)
        selected = select_lines(lines, _score_texts(terms, lines), token_budget)
        remaining_tokens -= sum(map(estimate_token_count, selected))
        windows.append(Window(tuple(group), selected))
    return sorted(window for window in windows if window.lines)


def split_lines(document: Document) -> list[str]:
    """Split a document into sentences and records. A record carries its labels, so it can be read alone."""
    lines: list[str] = []
    for block in document.blocks:
        if block.start > _MAX_SEARCHED_LENGTH:
            break
        if block.records:
            lines += [f"# {block.title}"] if block.title else []
            lines += map(_format_record, block.records)
        else:
            text = document.text[block.start : min(block.end, _MAX_SEARCHED_LENGTH)]
            lines += (text[start:end] for start, end in split_sentences(text))
    return [part for line in lines for part in _wrap_line(" ".join(line.split()))]


def select_lines(lines: Sequence[str], scores: Sequence[float], token_budget: float) -> tuple[str, ...]:
    """Return the best lines that fit `token_budget`, in order, with their headings and the first line."""
    contexts, heading = [], 0
    for index, line in enumerate(lines):
        heading = index if _HEADING.match(line) else heading
        contexts.append(heading)
    # An answer often follows the line that names its subject.
    priorities = [
        score + 0.3 * previous + 0.1 * following
        for previous, score, following in zip([0.0, *scores], scores, [*scores[1:], 0.0], strict=False)
    ]
    selected: set[int] = set()
    for index in sorted(range(len(lines)), key=lambda index: -priorities[index])[: int(token_budget)]:
        for added in (index, contexts[index], 0):
            if added in selected:
                continue
            token_count = estimate_token_count(lines[added])
            if selected and token_count > token_budget:
                break
            token_budget -= token_count
            selected.add(added)
    return tuple(lines[index] for index in sorted(selected))


def find_closest_line(query: str, lines: Sequence[str]) -> int:
    """The index of the first line that shares the rarest terms with `query`."""
    scores = _score_texts(_extract_terms(query), lines)
    return scores.index(max(scores))


def _format_record(record: Record) -> str:
    subject = [(record.key, record.subject)] if record.subject else []
    return "; ".join(f"{label}: {value}" if label else value for label, value in (*subject, *record.fields))


def _wrap_line(line: str) -> Iterator[str]:
    start = 0
    while len(line) - start > _MAX_LINE_LENGTH:
        limit = start + _MAX_LINE_LENGTH
        end = max(line.rfind("; ", start + _MAX_LINE_LENGTH // 2, limit) + 1, 0) or line.rfind(" ", start + 1, limit)
        end = end if end > start else limit
        yield line[start:end].strip()
        start = end
    if rest := line[start:].strip():
        yield rest


def _extract_terms(query: str) -> list[str]:
    """Word prefixes, which match across inflections, and character pairs in scripts without spaces."""
    terms = (pair or word[:_STEM_LENGTH] for pair, word in _TERM.findall(query.casefold()))
    return [term for term in dict.fromkeys(terms) if len(term) > 2 or not term.isalpha() or not term.isascii()][
        :_MAX_TERM_COUNT
    ]


def _score_texts(terms: Sequence[str], texts: Sequence[str]) -> list[float]:
    """The sum of the inverse document frequencies of the terms in each text."""
    folded = [text.casefold() for text in texts]
    matches: Mapping[str, list[int]] = {
        term: [index for index, text in enumerate(folded) if term in text] for term in terms
    }
    scores = [0.0] * len(texts)
    for indexes in matches.values():
        for index in indexes:
            scores[index] += math.log(1 + len(texts) / len(indexes))
    return scores
