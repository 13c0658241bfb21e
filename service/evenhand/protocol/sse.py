"""Parsing and encoding of server-sent events."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from typing import Any, NamedTuple

from evenhand.errors import UpstreamError
from evenhand.protocol.serialization import JsonObject, decode_object, encode_json

CONTENT_TYPE = b"text/event-stream"
DONE_EVENT = b"data: [DONE]\n\n"

_BLANK_LINE = re.compile(rb"(?:\r\n?+|\n){2}")
_COMMENT = re.compile(rb":[^\r\n]*+[\r\n]++")


class ServerSentEvent(NamedTuple):
    raw: bytes
    """The bytes as received. The events of a stream concatenate to that stream."""
    data: bytes | None = None
    """None for a comment."""
    name: str = ""

    def parse_json(self) -> JsonObject | None:
        """Return the data as a JSON object, or None for a comment, `[DONE]` or anything else."""
        return decode_object(self.data)


class EventSplitter:
    """Splits a byte stream at event boundaries, in time linear in its length."""

    def __init__(self) -> None:
        self.remainder = bytearray()
        """The incomplete event at the end of the input so far."""

    def split_chunk(self, chunk: bytes) -> list[bytes]:
        """Return the events that `chunk` completes. A keep-alive comment is complete at the end of its line."""
        buffer = self.remainder
        scanned = max(len(buffer) - 3, 0)
        buffer += chunk
        events, start = [], 0
        while match := _COMMENT.match(buffer, start) or _BLANK_LINE.search(buffer, max(start, scanned)):
            events.append(bytes(buffer[start : match.end()]))
            start = match.end()
        del buffer[:start]
        return events


def parse_events(stream: bytes) -> list[ServerSentEvent]:
    """Parse a complete stream. An unterminated last event is included."""
    splitter = EventSplitter()
    return [_parse_event(raw) for raw in (*splitter.split_chunk(stream), bytes(splitter.remainder)) if raw]


async def iter_events(chunks: AsyncIterable[bytes]) -> AsyncIterator[ServerSentEvent]:
    """Yield each event as soon as it is complete. If `chunks` raises, an incomplete event is dropped."""
    splitter = EventSplitter()
    async for chunk in chunks:
        for raw in splitter.split_chunk(chunk):
            yield _parse_event(raw)
    if splitter.remainder:
        yield _parse_event(bytes(splitter.remainder))


async def align_chunks(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Yield a stream in chunks of whole events, so that an error event can follow any of them.

    Raises:
        UpstreamError: The stream ends inside an event's JSON.
    """
    splitter = EventSplitter()
    async for chunk in chunks:
        if not splitter.remainder and chunk.endswith(b"\n\n"):
            yield chunk
        elif events := splitter.split_chunk(chunk):
            yield b"".join(events)
    last_event = _parse_event(bytes(splitter.remainder))
    if last_event.raw.strip() and last_event.data != b"[DONE]" and last_event.parse_json() is None:
        raise UpstreamError("The upstream's stream ended inside an event.", code="upstream_failed")
    if last_event.raw:
        yield last_event.raw


async def map_events(chunks: AsyncIterable[bytes], update: Callable[[JsonObject], bool]) -> AsyncIterator[bytes]:
    """Relay a stream. `update` may mutate each JSON payload, and returns whether it did."""
    async for event in iter_events(chunks):
        payload = event.parse_json()
        yield encode_event(payload, event.name) if payload is not None and update(payload) else event.raw


def encode_event(payload: Mapping[str, Any], name: str = "") -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: %b\n\n" % encode_json(payload)


def _parse_event(raw: bytes) -> ServerSentEvent:
    data_lines, name = [], ""
    for line in raw.splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data_lines.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip().decode(errors="replace")
    return ServerSentEvent(raw, b"\n".join(data_lines) if data_lines else None, name)
