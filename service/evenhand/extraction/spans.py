"""The values that extraction yields: spans of a request's strings, and how to write into them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from evenhand.config.policy import MAX_CHUNK_COUNT
from evenhand.protocol.texts import BodyPath

Span = tuple[int, int]


class TooManyChunksError(Exception):
    """A text has more boundaries than any allowed request could."""


def collect_bounded[T](items: Iterable[T], items_per_chunk: int = 1) -> list[T]:
    """Collect `items`, or raise `TooManyChunksError` as soon as they exceed the chunk limit."""
    max_count = items_per_chunk * MAX_CHUNK_COUNT
    collected = list(islice(items, max_count + 1))
    if len(collected) > max_count:
        raise TooManyChunksError
    return collected


def keep_verbatim(text: str) -> str:
    return text


def join_lines(text: str) -> str:
    """Join the lines of `text` as sentences, for a layout that has one line for each chunk."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    sentences = [line if line.endswith((".", ":", "|", ")")) else line + "." for line in lines[:-1]]
    return " ".join([*sentences, *lines[-1:]])


@dataclass(slots=True)
class ChunkSpan:
    """The body of one retrieved chunk, at `start:end`, without its enclosing markup, label or metadata."""

    start: int
    end: int
    text: str
    """Decoded, where the enclosing markup escapes it."""
    escape: Callable[[str], str] = keep_verbatim
    id: str = ""
    title: str = ""
    source: str = ""
    date: str = ""
    skip_reason: str | None = None
    """Why the chunk must not be rewritten. It is still checked for conflicts."""
    closing_markers: tuple[str, ...] = ()
    """Strings that would end the chunk early, so a rewrite must not contain them."""
    path: BodyPath = ()

    @property
    def has_words(self) -> bool:
        """Whether the text is more than a number, a file name or a link."""
        return " " in self.text or "\n" in self.text or '"' in self.text or not self.text.isascii()


class EvidenceRegion(NamedTuple):
    """Chunks together with their enclosing markup, at `start:end`."""

    start: int
    end: int
    chunks: list[ChunkSpan]


class TextPart(NamedTuple):
    """One text of a message, and the evidence in it."""

    path: BodyPath
    text: str
    offset: int = 0
    """Where `text` starts in the string at `path`. The offsets of `regions` are relative to `text`."""
    regions: Sequence[EvidenceRegion] = ()
    document: Mapping[str, Any] | None = None
    """The metadata of a part that the protocol declares to be one document."""


class Question(NamedTuple):
    """The question, and the offset at which a note can be inserted before it."""

    text: str
    path: BodyPath
    offset: int
    has_parsed_answer: bool = False
    """Whether the app parses the answer by markers of its own."""


def set_skip_reason(chunks: Iterable[ChunkSpan], reason: str) -> None:
    for chunk in chunks:
        chunk.skip_reason = chunk.skip_reason or reason


def trim_span(text: str, start: int, end: int) -> Span:
    """Return `start:end` without the whitespace at its ends."""
    original = text[start:end]
    stripped = original.lstrip()
    start += len(original) - len(stripped)
    return start, start + len(stripped.rstrip())


def get_gaps(text: str, regions: Sequence[EvidenceRegion]) -> list[Span]:
    """Return the span before each of `regions`, and the one after the last."""
    starts = [0, *(region.end for region in regions)]
    return list(zip(starts, [*(region.start for region in regions), len(text)], strict=True))
