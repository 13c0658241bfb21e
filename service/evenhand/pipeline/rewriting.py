"""Decides the text to send for each chunk: its verified rewrite, its list of sources, or a reference to its original.

Chunks are rewritten one batch at a time, and a batch depends only on itself and earlier batches. So a message is
rewritten identically in every later request, which keeps prefix caches valid.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from evenhand.config.options import Options
from evenhand.config.policy import Policy
from evenhand.extraction import Extraction
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.extraction.spans import ChunkSpan
from evenhand.pipeline.deduplication import find_duplicates
from evenhand.pipeline.escape import escape_rewrite
from evenhand.pipeline.quoting import quote_label
from evenhand.pipeline.sources import format_sources, select_distinct_sources
from evenhand_normalizers import Document, SkipReason, Target, rewrite_document
from evenhand_normalizers.rewriting import MIN_COMPACT_LENGTH, is_longer
from evenhand_normalizers.text import estimate_token_count

REWRITE_SKIP_CODES = (*(reason.value for reason in SkipReason), "immutable", "markup_collision")
"""Every value of `EvidenceChunk.skip_code`."""

_MARKUP_COLLISION = "the rewrite could be mistaken for the markup that encloses the chunk"
_MIN_BUDGET_TOKEN_COUNT = 250
"""Less evidence than this, about 1 KB, has the growth budget of this much."""
_MAX_LISTED_SOURCE_COUNT = 50
_MAX_ADDED_LENGTH = 60
"""The length that a reference or a list of sources may always have, even if the duplicates are shorter."""


class ChunkRewrite(NamedTuple):
    """A chunk's text after normalization, and why all or part of it is unchanged."""

    text: str
    skip_reason: SkipReason | None = None


class GrowthBudget(NamedTuple):
    """Estimated tokens: those that rewrites added, and those of the first `measured_count` chunks as received."""

    added_tokens: float = 0
    received_tokens: float = 0
    measured_count: int = 0


def rewrite_chunks(
    extraction: Extraction,
    chunks: Sequence[EvidenceChunk],
    options: Options,
    policy: Policy,
    conversions: Mapping[int, str],
) -> tuple[tuple[EvidenceChunk, ...], tuple[str, ...]]:
    """Return `chunks` with the text to send for each, and which of `normalize` and `merge` changed any.

    `conversions` has the prose that a model converted to a structure, by chunk index.
    """
    spans = extraction.spans
    references = _make_references(extraction, chunks) if options.merge == "on" else {}
    results: list[EvidenceChunk] = []
    budget = GrowthBudget()
    for indexes, target, is_compact in _select_targets(extraction, chunks, options):
        rewrites = {
            index: ChunkRewrite(conversions[index])
            if index in conversions
            else _normalize_chunk(chunks[index].document, target, is_compact, options.normalize == "auto")
            for index in indexes
            if target
            and not spans[index].skip_reason
            and (chunks[index].document.format != "text" or index in conversions)
        }
        if options.normalize == "auto":  # A client that names a target accepts its cost.
            originals = {index: rewrite for index, rewrite in rewrites.items() if index not in references}
            reverted, budget = _limit_growth(originals, spans, indexes.stop, budget, policy.max_growth)
            rewrites |= reverted
        attributions = _format_attributions(indexes, references, chunks)
        results += [
            _finish_chunk(chunks[i], spans[i], rewrites.get(i), references.get(i), attributions.get(i, ""))
            for i in indexes
        ]
    is_normalized = any(chunk.normalized != chunk.document.text and chunk.duplicate_of is None for chunk in results)
    return tuple(results), ("normalize",) * is_normalized + ("merge",) * bool(references)


def _select_targets(
    extraction: Extraction, chunks: Sequence[EvidenceChunk], options: Options
) -> Iterator[tuple[range, Target | None, bool]]:
    """Yield each batch's chunk indexes, its target format, and whether the evidence so far is long."""
    formats: set[str] = set()
    length = 0
    for batch in extraction.batches:
        documents = [chunks[index].document for index in batch.indexes]
        length += sum(len(document.text) for document in documents)
        target: Target | None
        if options.normalize == "auto":
            for document in documents:
                formats |= _get_formats(document) if len(formats) < 2 else formats
            target = "text" if len(formats) > 1 or any(document.repairs for document in documents) else None
        else:
            target = None if options.normalize == "off" else options.normalize
        yield batch.indexes, target, length >= MIN_COMPACT_LENGTH


def _get_formats(document: Document) -> set[str]:
    """A sentence beside a structure counts as text. A heading or a caption does not."""
    return {document.format} | {
        block.format
        for block in document.blocks
        if block.format != "text" or document.text[block.start : block.end].rstrip().endswith((".", "。"))
    }


def _normalize_chunk(document: Document, target: Target, is_compact: bool, is_automatic: bool) -> ChunkRewrite:
    text, skipped = rewrite_document(document, target, is_compact=is_compact, is_automatic=is_automatic)
    if not skipped:
        return ChunkRewrite(text)
    # A refusal by the verifier indicates a parser fault, so it has priority in the metric.
    return ChunkRewrite(text, min((r for _, r in skipped), key=lambda r: r is not SkipReason.VERIFICATION_FAILED))


def _limit_growth(
    rewrites: Mapping[int, ChunkRewrite], spans: Sequence[ChunkSpan], stop: int, budget: GrowthBudget, max_growth: float
) -> tuple[dict[int, ChunkRewrite], GrowthBudget]:
    """Return the `rewrites` to revert, those that grow most, and the budget after the batch that ends at `stop`."""
    changed = {index: rewrite.text for index, rewrite in rewrites.items() if is_longer(rewrite.text, spans[index].text)}
    growth = _estimate_growth("\n".join(spans[index].text for index in changed), "\n".join(changed.values()))
    added_tokens, received_tokens, measured_count = budget
    if added_tokens + growth <= (max_growth - 1) * max(received_tokens, _MIN_BUDGET_TOKEN_COUNT):
        return {}, budget._replace(added_tokens=added_tokens + growth)
    received_tokens += estimate_token_count("\n".join(span.text for span in spans[measured_count:stop]))
    allowed_tokens = (max_growth - 1) * max(received_tokens, _MIN_BUDGET_TOKEN_COUNT)
    if added_tokens + growth <= allowed_tokens:
        return {}, GrowthBudget(added_tokens + growth, received_tokens, stop)
    reverted = {}
    for growth, index in sorted((_estimate_growth(spans[index].text, text), index) for index, text in changed.items()):
        if growth > 0 and added_tokens + growth > allowed_tokens:
            reverted[index] = ChunkRewrite(spans[index].text, SkipReason.GROWTH_LIMIT)
        else:
            added_tokens += growth
    return reverted, GrowthBudget(added_tokens, received_tokens, stop)


def _estimate_growth(before: str, after: str) -> float:
    return estimate_token_count(after) - estimate_token_count(before) if after else 0


class DuplicateReference(NamedTuple):
    """The index of a duplicate's original, and the escaped text that replaces the duplicate."""

    original_index: int
    text: str


def _make_references(extraction: Extraction, chunks: Sequence[EvidenceChunk]) -> dict[int, DuplicateReference]:
    """A chunk never refers to an earlier turn, which the app may drop."""
    spans = extraction.spans
    references = {}
    for _, batches in groupby(extraction.batches, key=lambda batch: batch.turn):
        documents = {i: chunks[i].document for batch in batches for i in batch.indexes if not spans[i].skip_reason}
        for index, original_index in find_duplicates(documents).items() if len(documents) > 1 else ():
            max_length = max(len(spans[index].text), _MAX_ADDED_LENGTH)
            texts = (f"(Same as {name}.)" for name in _describe_original(chunks[original_index], chunks[index]))
            text = next((text for text in texts if len(text) <= max_length), None)
            if text and (escaped := escape_rewrite(text, spans[index])):
                references[index] = DuplicateReference(original_index, escaped)
    return references


def _describe_original(original: EvidenceChunk, duplicate: EvidenceChunk) -> Iterator[str]:
    """Yield ways to refer to `original`, the best first. None has brackets, which would be read as a citation."""
    if original.id and original.message == duplicate.message:
        is_plain = original.id.isalnum() and len(original.id) < 9
        yield f"source {original.id if is_plain else quote_label(original.id)} above"
    if name := original.source or original.title:
        yield f"the passage above from {quote_label(name)}"
    if subject := next((record.subject for block in original.document.blocks for record in block.records), ""):
        yield f"the passage above on {quote_label(subject)}"
    yield f"the passage above that begins {quote_label(' '.join(original.document.text[:18].split()[:3]))}"


def _format_attributions(
    indexes: range, references: Mapping[int, DuplicateReference], chunks: Sequence[EvidenceChunk]
) -> dict[int, str]:
    """Return, for each original with duplicates in its own batch, the line that lists their sources."""
    groups: dict[int, list[int]] = {}
    for index in indexes:
        if (reference := references.get(index)) and reference.original_index in indexes:
            groups.setdefault(reference.original_index, [reference.original_index]).append(index)
    attributions = {}
    for original_index, group in groups.items():
        sources = select_distinct_sources(group, chunks)
        if len(sources) > 1 and (names := format_sources(sources, _MAX_LISTED_SOURCE_COUNT)):
            saved_length = sum(len(chunks[index].original) - len(references[index].text) for index in group[1:])
            is_affordable = len(names) <= max(saved_length, 0) + _MAX_ADDED_LENGTH
            attributions[original_index] = f"\n\n(Given by {names if is_affordable else f'{len(sources)} sources'}.)"
    return attributions


def _finish_chunk(
    chunk: EvidenceChunk,
    span: ChunkSpan,
    rewrite: ChunkRewrite | None,
    reference: DuplicateReference | None,
    attribution: str,
) -> EvidenceChunk:
    """Return `chunk` with the text to send and the reason for any part that is unchanged."""
    if span.skip_reason:
        return replace(chunk, skip_reason=span.skip_reason, skip_code="immutable")
    if chunk.document.format == "text" and not (rewrite or reference or attribution):
        return chunk
    text, reason = rewrite or (span.text, next((b.skip_reason for b in chunk.document.blocks if b.skip_reason), None))
    if reason:
        chunk = replace(chunk, skip_reason=reason.message, skip_code=reason.value)
    if reference:
        return replace(chunk, normalized=text, sent=reference.text, duplicate_of=reference.original_index)
    if text == span.text and not attribution:
        return chunk
    if (sent := escape_rewrite(text + attribution, span)) is None:
        return replace(chunk, skip_reason=_MARKUP_COLLISION, skip_code="markup_collision")
    # Most structures take this path, and `replace` takes three times as long as the constructor.
    metadata = chunk.id, chunk.title, chunk.source, chunk.date
    return EvidenceChunk(
        chunk.message, chunk.original, chunk.document, text, *metadata, None, sent, chunk.skip_reason, chunk.skip_code
    )
