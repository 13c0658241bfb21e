"""The stages that need no model: extraction, parsing, rule-based detection, deduplication and rewriting."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

from evenhand.config.options import Options
from evenhand.config.policy import Policy
from evenhand.detection.conflict import Conflict, Detection, Turn
from evenhand.detection.structured import find_conflicts
from evenhand.extraction import Extraction, extract_evidence, extract_history
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.extraction.spans import Question
from evenhand.pipeline import failures
from evenhand.pipeline.plan import Analysis, SkipCode, StageName
from evenhand.pipeline.rewriting import rewrite_chunks
from evenhand.protocol.texts import TextEdit, get_message_index, get_value
from evenhand_normalizers import Block, Document, read_all

_WORD = re.compile(r"[^\W_]{3,}|\d+")
_MAX_LENGTH_WITH_RECORDS = 20_000
"""The model detector reads the lines of a longer chunk instead of its records."""


class RuleResult(NamedTuple):
    """The output of the rule stages. It holds no part of the body, so a worker process can return it."""

    analysis: Analysis
    question: Question | None
    history: tuple[Turn, ...]
    current_indexes: tuple[int, ...]
    """The indexes of the chunks that this turn is about."""
    rewritten_chunks: tuple[EvidenceChunk, ...]
    edits: tuple[TextEdit, ...]
    """One for each of `rewritten_chunks`, changed or not."""
    applied: tuple[str, ...]
    seconds: Mapping[StageName, float]


def run_rule_stages(
    body: Mapping[str, Any], options: Options, policy: Policy, conversions: Mapping[int, str]
) -> RuleResult | SkipCode:
    """Analyze `body` and rewrite its chunks, or return the reason for skipping it.

    `conversions` maps the index of a prose chunk to the structure that a model converted it to.
    """
    start_time = perf_counter()
    extraction = extract_evidence(body, options, policy)
    if isinstance(extraction, str):
        return extraction
    history = tuple(Turn(*turn) for turn in extract_history(extraction)) if options.detect == "reader" else ()
    extracted_time = perf_counter()
    chunks = _parse_chunks(body, extraction)
    parsed_time = perf_counter()
    question = options.question or (extraction.question.text if extraction.question else "")
    analysis = _detect_with_rules(question, chunks, extraction)
    current_indexes = _select_current_indexes(extraction, analysis.detection.conflicts)
    detected_time = perf_counter()
    seconds: dict[StageName, float] = {
        "locate": extracted_time - start_time,
        "read": parsed_time - extracted_time,
        "detect": detected_time - parsed_time,
    }
    if options.mode == "shadow":
        return RuleResult(analysis, extraction.question, history, current_indexes, (), (), (), seconds)
    rewritten_chunks, applied = rewrite_chunks(extraction, chunks, options, policy, conversions)
    edits = tuple(
        TextEdit(span.path, span.start, span.end, chunk.sent_text)
        for span, chunk in zip(extraction.spans, rewritten_chunks, strict=True)
    )
    seconds["rewrite"] = perf_counter() - detected_time
    return RuleResult(
        analysis, extraction.question, history, current_indexes, rewritten_chunks, edits, applied, seconds
    )


def run_rule_stages_in_worker(
    body: Mapping[str, Any], options: Options, policy: Policy, conversions: Mapping[int, str]
) -> RuleResult | SkipCode:
    """As `run_rule_stages`, without the parse results that no later stage reads, which are slow to copy."""
    result = run_rule_stages(body, options, policy, conversions)
    if isinstance(result, str):
        return result
    max_length = _MAX_LENGTH_WITH_RECORDS if options.detect == "reader" else 0
    documents = [_prune_document(chunk.document, max_length) for chunk in result.analysis.chunks]
    chunks, rewritten_chunks = (
        tuple(replace(chunk, document=document) for chunk, document in zip(originals, documents, strict=False))
        for originals in (result.analysis.chunks, result.rewritten_chunks)
    )
    return result._replace(analysis=replace(result.analysis, chunks=chunks), rewritten_chunks=rewritten_chunks)


def _prune_document(document: Document, max_length_with_records: int) -> Document:
    if len(document.text) <= max_length_with_records:
        return replace(document, blocks=tuple(replace(block, content=None) for block in document.blocks))
    block = Block(document.format, 0, len(document.text), repairs=document.repairs)
    return replace(document, blocks=(block,))


def _parse_chunks(body: Mapping[str, Any], extraction: Extraction) -> tuple[EvidenceChunk, ...]:
    chunks = []
    for batch in extraction.batches:
        spans = [extraction.spans[index] for index in batch.indexes]
        documents = read_all([span.text for span in spans], [span.source or span.title or span.id for span in spans])
        for span, document in zip(spans, documents, strict=True):
            chunk = EvidenceChunk(
                message=get_message_index(span.path),
                original=get_value(body, span.path)[span.start : span.end],
                document=document,
                normalized=span.text,
                id=span.id,
                title=span.title,
                source=span.source,
                date=span.date,
                skip_reason=span.skip_reason,
            )
            chunks.append(chunk)
    return tuple(chunks)


def _detect_with_rules(question: str, chunks: tuple[EvidenceChunk, ...], extraction: Extraction) -> Analysis:
    try:
        conflicts = find_conflicts(question, chunks)
    except Exception as error:  # noqa: BLE001
        failures.log_failure(error)
        return Analysis(question, chunks)
    stale_indexes = {index for batch in extraction.batches if batch.is_stale for index in batch.indexes}
    current_conflicts = tuple(
        conflict
        for conflict in conflicts
        if sum(not stale_indexes.issuperset(side.evidence) for side in conflict.sides) > 1
        or _mentions_topic(question, conflict.subject or conflict.attribute)
    )
    return Analysis(question, chunks, Detection(current_conflicts), "rules")


def _mentions_topic(question: str, topic: str) -> bool:
    question, topic = question.casefold(), topic.casefold()
    # Some scripts put no spaces between words.
    if not topic.isascii() and topic in question:
        return True
    topic_words = set(_WORD.findall(topic))
    return 2 * len(topic_words.intersection(_WORD.findall(question))) >= max(len(topic_words), 1)


def _select_current_indexes(extraction: Extraction, conflicts: Sequence[Conflict]) -> tuple[int, ...]:
    """Select this turn's chunks. A follow-up that retrieved fewer than two also gets the previous retrieval's."""
    batches = [batch for batch in extraction.batches if not batch.is_stale]
    if stale_batches := [batch for batch in extraction.batches if batch.is_stale]:
        previous_turn = stale_batches[-1].turn
        if sum(len(batch.indexes) for batch in batches if not 0 <= batch.turn <= previous_turn) < 2:
            batches += (batch for batch in stale_batches if batch.turn == previous_turn)
    indexes = {index for batch in batches for index in batch.indexes}
    return tuple(sorted(indexes.union(*(side.evidence for conflict in conflicts for side in conflict.sides))))
