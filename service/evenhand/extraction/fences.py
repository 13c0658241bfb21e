"""Finds evidence in a series of data fences."""

import re
from collections.abc import Iterator

from evenhand.extraction import annotations, layout, literals
from evenhand.extraction.spans import ChunkSpan, EvidenceRegion, Span, collect_bounded, trim_span

_DATA_FENCE = re.compile(r"[ \t]*(?:```|~~~) ?(?:jsonl?|ndjson|csv|tsv|text|txt|plaintext|markdown|md|)\s*")
_REFERENCE = re.compile(r"^\[([\w-]{1,40})\] ([^\n]{1,300})$", re.MULTILINE)
_MAX_CAPTION_LENGTH = 200

_Fence = tuple[re.Match[str], re.Match[str]]


def opens_code(line: str) -> bool:
    return line.startswith("```") and not _DATA_FENCE.fullmatch(line)


def find_fenced_regions(text: str, start: int, end: int, *, is_in_block: bool) -> Iterator[EvidenceRegion]:
    """Find data fences with only captions between them. Outside a context block, one must hold passages with ids."""
    if text.find("```", start, end) < 0:
        return
    for fences in _group_fences(text, start, end):
        chunks = _extract_chunks(text, [trim_span(text, opener.end(), closer.start()) for opener, closer in fences])
        has_ids = len(fences) > 1 and any(chunk.id for chunk in chunks)
        if chunks and (has_ids or (is_in_block and any(opener[0].strip("`~ \r") for opener, _ in fences))):
            yield EvidenceRegion(fences[0][0].start(), fences[-1][1].end(), chunks)


def _group_fences(text: str, start: int, end: int) -> list[list[_Fence]]:
    lines = collect_bounded(layout.FENCE.finditer(text, start, end), items_per_chunk=2)
    groups: list[list[_Fence]] = []
    for opener, closer in zip(lines[::2], lines[1::2], strict=False):
        if _DATA_FENCE.fullmatch(opener[0]):
            caption = text[groups[-1][-1][1].end() : opener.start()].strip() if groups else "\n"
            if "\n" in caption or len(caption) > _MAX_CAPTION_LENGTH:
                groups.append([])
            groups[-1].append((opener, closer))
    return groups


def _extract_chunks(text: str, contents: list[Span]) -> list[ChunkSpan]:
    chunks: list[ChunkSpan] = []
    sources_by_id: dict[str, str] = {}
    for start, end in contents:
        references = _REFERENCE.findall(text, start, end)
        if chunks and len(references) == text.count("\n", start, end) + 1:
            sources_by_id.update(references)
        elif passages := literals.extract_passages(text, literals.scan_values(text, start, end)):
            chunks += passages
        elif start < end:
            chunks.append(ChunkSpan(start, end, text[start:end], closing_markers=("```",)))
    return [annotations.set_metadata(chunk, [("source", sources_by_id.get(chunk.id, ""))]) for chunk in chunks]
