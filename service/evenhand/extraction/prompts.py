"""Finds the evidence in one system or user text, and tells it from examples, code and data to work on."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice

from evenhand.config.policy import EvidenceMarker
from evenhand.extraction import boundaries, cues, fences, labelled_chunks, labels, layout, metadata, tags, turns
from evenhand.extraction.context_blocks import ContextBlock, find_context_blocks
from evenhand.extraction.named_fields import find_field_regions
from evenhand.extraction.spans import ChunkSpan, EvidenceRegion, Span, get_gaps, set_skip_reason, trim_span

MAY_BE_USER_TEXT = "it may be the user's own text"
_MAY_BE_INSTRUCTION = "it may be a part of the instructions"

_CITATION = re.compile(r"\[(?:ID: ?)?(\w{1,12})\]")
_HISTORY = re.compile(r"histor|conversation", re.IGNORECASE)
_LEAD_IN_LINE = re.compile(r"[^\n]{1,200}[:：]\r?\n")
_NEARBY_LENGTH = 600
_MIN_LABELLED_LENGTH = 20
_MAX_NESTED_RUN_COUNT = 20
_MAX_BLOCK_ATTEMPT_COUNT = 2
_MAX_CACHE_SIZE = 4096
_hashes_without_evidence: set[int] = set()
"""System prompts and earlier turns recur in every request. Only their hashes are kept."""


def find_prompt_regions(text: str, *, is_from_user: bool, is_last: bool) -> list[EvidenceRegion]:
    is_last_user_message = is_from_user and is_last
    if is_from_user and layout.is_plain_prose(text):
        return []
    if is_last_user_message:
        return _search_text(text, is_from_user, is_last_user_message)
    text_hash = hash((text, is_from_user))
    if text_hash in _hashes_without_evidence:
        return []
    if not (regions := _search_text(text, is_from_user, is_last_user_message)):
        if len(_hashes_without_evidence) >= _MAX_CACHE_SIZE:
            _hashes_without_evidence.clear()
        _hashes_without_evidence.add(text_hash)
    return regions


def _search_text(text: str, is_from_user: bool, is_last_user_message: bool) -> list[EvidenceRegion]:
    if (regions := find_field_regions(text, is_last_user_message=is_last_user_message)) is not None:
        return regions
    if "\n" not in text and "</" not in text and not text.endswith((")]", "}]")):
        return []
    enclosed = tags.find_tagged_regions(text, 0, len(text))
    if not is_from_user:
        enclosed += fences.find_fenced_regions(text, 0, len(text), is_in_block=False)
    enclosed = _select_outermost(enclosed)
    labelled = list(_find_labelled_regions(text, enclosed, is_from_user))
    candidates = _select_outermost([*enclosed, *labelled])
    regions = _drop_examples(text, candidates, is_from_user)
    if not regions:
        return _find_block_region(text, candidates, is_from_user)
    if len(regions) == 1 and regions[0] in labelled:
        # Labels in the middle of a context block are a passage's own footnotes or fields.
        block = _find_block_region(text, [other for other in candidates if other is not regions[0]], is_from_user)
        if block and _encloses_labels(text, block[0], regions[0]):
            return block
    return regions


def find_marker_regions(text: str, markers: Sequence[EvidenceMarker], *, is_from_user: bool) -> list[EvidenceRegion]:
    """Find the evidence between an operator's markers, which no heuristic vetoes."""
    regions = []
    for marker in markers:
        closing_markers = tuple(filter(None, (marker.start, marker.end, (marker.separator or "").strip())))
        for start, end in _iter_marked_spans(text, marker, is_from_user):
            chunks = _split_at_separator(text, start, end, marker.separator)
            for chunk in chunks:
                chunk.closing_markers += closing_markers
            regions.append(EvidenceRegion(start - len(marker.start), end + len(marker.end or ""), chunks))
    return [region for region in _select_outermost(regions) if region.chunks]


def _iter_marked_spans(text: str, marker: EvidenceMarker, is_from_user: bool) -> Iterator[Span]:
    offset = text.find(marker.start)
    while offset >= 0:
        start = offset + len(marker.start)
        if marker.end is None:
            offset = text.find(marker.start, start)
            is_last = offset < 0
            yield (
                start,
                boundaries.find_open_end(text, start, len(text), has_question=is_from_user) if is_last else offset,
            )
        elif (end := text.find(marker.end, start)) >= 0:
            yield text.rfind(marker.start, offset, end) + len(marker.start), end
            offset = text.find(marker.start, end + len(marker.end))
        else:
            return


def _split_at_separator(text: str, start: int, end: int, separator: str | None) -> list[ChunkSpan]:
    if separator is None:
        return tags.split_tagged_chunks(text, start, end)
    chunks = []
    for segment in text[start:end].split(separator):
        if chunk := metadata.extract_chunk(text, start, start + len(segment)):
            chunks.append(chunk)
        start += len(segment) + len(separator)
    return chunks


def _select_outermost(regions: list[EvidenceRegion]) -> list[EvidenceRegion]:
    outermost: list[EvidenceRegion] = []
    for region in sorted(regions, key=lambda region: region.start):
        if not outermost or region.start >= outermost[-1].end:
            outermost.append(region)
    return outermost


def _encloses_labels(text: str, block: EvidenceRegion, labelled: EvidenceRegion) -> bool:
    has_worded_labels = labelled.chunks[0].id and not text[labelled.start : labelled.start + 20].lstrip().startswith(
        "["
    )
    return not has_worded_labels and block.chunks[0].end <= labelled.start < block.end


def _find_labelled_regions(text: str, taken: Sequence[EvidenceRegion], is_from_user: bool) -> Iterator[EvidenceRegion]:
    for offset, end in get_gaps(text, taken):
        if end - offset <= _MIN_LABELLED_LENGTH or text.find("\n", *trim_span(text, offset, end)) < 0:
            continue
        runs = labels.find_label_runs(text, offset, end)
        runs = [run for run in runs if labelled_chunks.is_self_evident(text, run)]
        starts = [run.start for run in runs]
        for run in runs:
            if run.start >= offset:
                # The last chunk ends at the latest where a run of the same kind starts.
                next_index = bisect_right(starts, run.labels[-1].start)
                later_runs = runs[next_index : next_index + _MAX_NESTED_RUN_COUNT]
                run_end = next((other.start for other in later_runs if other[:2] == run[:2]), end)
                region = _extract_run(text, run, run_end, is_from_user)
                offset = region.end
                if region.chunks:
                    yield region


def _extract_run(text: str, run: labels.LabelRun, end: int, is_from_user: bool) -> EvidenceRegion:
    has_question = end == len(text) and _has_question_after(text, run.start, is_from_user)
    region = labelled_chunks.extract_region(text, run, end, is_closed=False, has_question=has_question)
    lead_in = text[max(run.start - _NEARBY_LENGTH, 0) : run.labels[0].end + _MIN_LABELLED_LENGTH]
    # People also paste files under their names, and list options after their question.
    is_ambiguous = not (labelled_chunks.names_chunks(run) or (run.kind == "number" and has_question))
    if is_from_user and is_ambiguous and not (turns.has_question_label(text) or cues.mentions_evidence(lead_in)):
        set_skip_reason(region.chunks, MAY_BE_USER_TEXT)
    return region


def _has_question_after(text: str, start: int, is_from_user: bool) -> bool:
    """Whether the user's question is still to come after the evidence at `start`."""
    if not is_from_user or cues.has_question_mark(text[-200:].rstrip().rpartition("\n")[2]):
        return is_from_user
    nearby_start = max(start - _NEARBY_LENGTH, 0)
    return not (cues.has_question_mark(text[nearby_start:start]) or turns.has_question_label(text, nearby_start, start))


def _find_block_region(text: str, taken: Sequence[EvidenceRegion], is_from_user: bool) -> list[EvidenceRegion]:
    blocks = (
        block
        for block in find_context_blocks(text, is_from_user=is_from_user)
        if not any(region.start <= block.content_start < region.end for region in taken)
    )
    for block in islice(blocks, _MAX_BLOCK_ATTEMPT_COUNT):
        limit = next((region.start for region in taken if block.content_start < region.start < block.end), None)
        bounded_block = block if limit is None else block._replace(end=limit, is_closed=False)
        region = _extract_block(text, bounded_block, is_from_user)
        earlier = [other for other in taken if other.end <= region.start]
        if region.chunks and region in _drop_examples(text, [*earlier, region], is_from_user):
            _protect_ambiguous_chunks(region, bounded_block, is_from_user)
            return [region]
    return []


def _protect_ambiguous_chunks(region: EvidenceRegion, block: ContextBlock, is_from_user: bool) -> None:
    if is_from_user and block.start == 0 and region.chunks[0].text.startswith(("We ", "Our ")):
        set_skip_reason(region.chunks, MAY_BE_USER_TEXT)
    if not is_from_user and not block.is_closed:
        # Nothing closes the block, so a later lead-in may open an output example, in any language.
        for index, chunk in enumerate(region.chunks):
            if index and not (chunk.id or chunk.source) and _LEAD_IN_LINE.match(chunk.text):
                set_skip_reason(region.chunks[index:], _MAY_BE_INSTRUCTION)
                break


def _extract_block(text: str, block: ContextBlock, is_from_user: bool) -> EvidenceRegion:
    start, end = trim_span(text, block.content_start, block.end)
    if not block.is_closed:
        has_question = block.end == len(text) and _has_question_after(text, block.start, is_from_user)
        # Labels show where an open block ends better than its paragraphs do.
        for run in labels.find_label_runs(text, start, end)[:1]:
            if run.start <= start and (run.kind != "header" or len(run.labels) > 1):
                region = labelled_chunks.extract_region(text, run, end, is_closed=False, has_question=has_question)
                if labelled_chunks.delimits_block(run, region.chunks):
                    return region._replace(start=block.start)
        end = boundaries.find_open_end(text, start, end, has_question=has_question)
    fence_lines = list(layout.FENCE.finditer(text, start, end))
    if fence_lines and fence_lines[0].start() == start:
        is_plain = len(fence_lines) == 2 and not fence_lines[0][0].strip("`~ \r")
        chunks = tags.split_tagged_chunks(text, fence_lines[0].end(), fence_lines[1].start()) if is_plain else []
        return EvidenceRegion(block.start, end, chunks)
    is_ruled = block.is_closed and block.start < block.content_start
    region_end = layout.find_line_end(text, block.end, len(text)) if is_ruled else end
    return EvidenceRegion(block.start, region_end, tags.split_tagged_chunks(text, start, end))


def _drop_examples(text: str, regions: Sequence[EvidenceRegion], is_from_user: bool) -> list[EvidenceRegion]:
    """Drop the regions that are empty, in a code fence, or a part of a worked example."""
    gaps = get_gaps(text, regions)
    uncited: list[EvidenceRegion] = []
    cited: list[EvidenceRegion] = []
    fence_count = 0
    for index, region in enumerate(regions):
        before, after = text[slice(*gaps[index])], gaps[index + 1]
        fence_count += before.count("```")
        is_code = fence_count % 2 and not cues.mentions_evidence(before.rpartition("```")[0][-80:])
        if not region.chunks or is_code or _introduces_example(before):
            continue
        if not _is_answered(text, *after, is_from_user=is_from_user):
            citations = _CITATION.findall(text, after[0], min(after[1], after[0] + _NEARBY_LENGTH))
            is_cited = before.strip() and any(chunk.id in citations for chunk in region.chunks)
            (cited if is_cited else uncited).append(region)
    # Beside other evidence, chunks that the prompt itself goes on to cite are a worked example.
    return uncited or cited


def _introduces_example(before: str) -> bool:
    lead_in = before[-200:].rstrip(" \r\n-=").rpartition("\n")[2].rpartition(". ")[2]
    return bool(lead_in) and (lead_in.endswith(":") or layout.is_caption(lead_in)) and cues.mentions_example(lead_in)


def _is_answered(text: str, start: int, end: int, *, is_from_user: bool) -> bool:
    """Whether the gap at `start:end` answers a question about the region before it, as a worked example does."""
    if text.find("\n", *trim_span(text, start, end)) < 0 and text.find(":", start, end) < 0:
        return False
    nearby = turns.find_turn_labels(text, start, min(end, start + _NEARBY_LENGTH))
    answer = next((label for label in nearby if label.is_answered and text[label.end : end].strip()), None)
    if answer is None or _HISTORY.search(text, start, answer.start):
        return False
    if end < len(text) or turns.has_question_label(text, answer.end, end):
        return True
    return not is_from_user and any(label.kind == "question" for label in nearby)
