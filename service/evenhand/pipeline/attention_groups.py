"""Selects the spans of the rewritten request that share a portion of attention."""

import re
from collections.abc import Iterator, Sequence

from evenhand.config.policy import Policy
from evenhand.detection.conflict import Conflict, ConflictSide
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.extraction.spans import Span
from evenhand.pipeline.sources import select_distinct_sources
from evenhand.protocol.spans import AttentionGroup, TextSpan
from evenhand_normalizers import values

# Ever finer delimiters for a chunk that holds two sides: rows, then sentences, then clauses.
_ROW_END = r"\n|\\n|</tr>|\}, "
_DELIMITERS = [
    re.compile(pattern) for pattern in (_ROW_END, rf"{_ROW_END}|[.!?] |[。！？]", rf"{_ROW_END}|[.!?;,] |[。！？|]")
]


def group_chunks(
    chunks: Sequence[EvidenceChunk], spans: Sequence[TextSpan | None], policy: Policy
) -> tuple[AttentionGroup, ...]:
    """Make one group for each chunk that is no duplicate. `spans` holds None for a chunk outside the messages."""
    groups = tuple(
        AttentionGroup((span,), _sum_weights([chunk], policy))
        for chunk, span in zip(chunks, spans, strict=True)
        if span and chunk.duplicate_of is None
    )
    return groups if len(groups) > 1 else ()


def group_sides(
    conflict: Conflict, chunks: Sequence[EvidenceChunk], spans: Sequence[TextSpan | None], policy: Policy
) -> tuple[AttentionGroup, ...]:
    """Make one group for each side, or none at all if a side cannot be separated from the others."""
    side_indexes_by_chunk: dict[int, list[int]] = {}
    for side_index, side in enumerate(conflict.sides):
        for index in _resolve_duplicates(side, chunks):
            side_indexes_by_chunk.setdefault(index, []).append(side_index)
    side_spans: list[list[TextSpan]] = [[] for _ in conflict.sides]
    for index, side_indexes in sorted(side_indexes_by_chunk.items()):
        if (span := spans[index]) is None:
            continue
        if len(side_indexes) == 1:
            side_spans[side_indexes[0]].append(span)
            continue
        side_values = [conflict.sides[side_index].value for side_index in side_indexes]
        statements = _find_statements(chunks[index].sent_text, side_values, conflict.subject)
        for side_index, offsets in zip(side_indexes, statements, strict=True):
            side_spans[side_index] += (span._replace(start=span.start + a, end=span.start + b) for a, b in offsets)
    if not all(side_spans):
        return ()
    return tuple(
        AttentionGroup(
            tuple(group_spans), _sum_weights(select_distinct_sources(side.evidence, chunks), policy), side.value
        )
        for side, group_spans in zip(conflict.sides, side_spans, strict=True)
    )


def _resolve_duplicates(side: ConflictSide, chunks: Sequence[EvidenceChunk]) -> set[int]:
    """Return the indexes of the chunks whose sent text states the side's value."""
    originals = ((index, chunks[index].duplicate_of) for index in side.evidence)
    return {index if original is None else original for index, original in originals}


def _sum_weights(chunks: Sequence[EvidenceChunk], policy: Policy) -> float:
    """Each source adds its weight. Between equal sides, one planted chunk would count as much as four true ones."""
    return sum(policy.get_source_weight(chunk.source or chunk.title) for chunk in chunks)


def _find_statements(text: str, side_values: Sequence[str], subject: str) -> list[list[Span]]:
    """For each of `side_values`, find the coarsest spans of `text` that state it and no other."""
    mentions = sorted(
        (start, index) for index, value in enumerate(side_values) for start, _ in values.find(value, text)
    )
    statements: list[list[Span]] = []
    for delimiter in _DELIMITERS:
        statements = [[] for _ in side_values]
        mention_index = 0
        for start, end in _split_spans(text, delimiter):
            stated = set()
            while mention_index < len(mentions) and mentions[mention_index][0] < end:
                stated.add(mentions[mention_index][1])
                mention_index += 1
            if len(stated) == 1:
                statements[stated.pop()].append((start, end))
        if all(statements):
            break
    # Another row can hold the same number by chance.
    subject = subject.casefold()
    return [[(a, b) for a, b in spans if subject in text[a:b].casefold()] or spans for spans in statements]


def _split_spans(text: str, delimiter: re.Pattern[str]) -> Iterator[Span]:
    start = 0
    for match in delimiter.finditer(text):
        yield start, match.start() + len(match[0].rstrip())
        start = match.end()
    yield start, len(text)
