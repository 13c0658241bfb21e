"""Attributes chunks to sources. Two pages of one file are one source, and so are unnamed duplicates."""

import re
from collections.abc import Iterable, Sequence

from evenhand.extraction.chunk import EvidenceChunk
from evenhand.pipeline.quoting import quote_label

_TIME_OF_DAY = re.compile(r"(?<=\d)(?:T|,? )\d\d?:\d\d.*")
_PAGE_FRAGMENT = re.compile(r"#(?!\d+$)\S*$")
_MAX_LISTED_COUNT = 3


def get_source_name(chunk: EvidenceChunk) -> str:
    name = (chunk.source or chunk.title)[:500].strip()
    return _PAGE_FRAGMENT.sub("", name) or name


def select_distinct_sources(indexes: Iterable[int], chunks: Sequence[EvidenceChunk]) -> list[EvidenceChunk]:
    """Return the first chunk of each source among `indexes`."""
    seen: set[tuple[str, str]] = set()
    selected = []
    for index in indexes:
        chunk = chunks[index]
        text_key = ("text", chunks[index if chunk.duplicate_of is None else chunk.duplicate_of].document.text)
        if name := get_source_name(chunk):
            keys = [("name", name.casefold())]
        else:
            keys = [text_key, ("id", f"{chunk.message} {chunk.id}")] if chunk.id else [text_key]
        if seen.isdisjoint(keys):
            selected.append(chunk)
        seen.update(keys, [text_key])
    return selected


def format_sources(chunks: Sequence[EvidenceChunk], max_count: int = _MAX_LISTED_COUNT) -> str:
    """The quoted names and dates of at most `max_count` chunks, and the count of the rest. Empty if none has any."""
    listed = [text for chunk in chunks if (text := _format_source(chunk))][:max_count]
    other_count = len(chunks) - len(listed)
    return "; ".join(listed) + (f"; +{other_count}" if listed and other_count else "")


def _format_source(chunk: EvidenceChunk) -> str:
    name = get_source_name(chunk)
    date = _TIME_OF_DAY.sub("", chunk.date[:80])
    return " ".join(filter(None, [name and quote_label(name), date and f"({quote_label(date)[1:-1]})"]))
