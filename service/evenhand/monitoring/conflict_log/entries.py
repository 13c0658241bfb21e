"""The stored form of a conflict, and the identity of conflicts and documents."""

import hashlib
import json
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import combinations, islice, product
from typing import NamedTuple

from evenhand.detection.conflict import Conflict, ConflictSide, DetectionRequest
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.protocol.serialization import JsonObject

FINGERPRINT_PATTERN = "^[0-9a-f]{24}$"
MAX_SIDE_COUNT = 8
MAX_CHUNKS_PER_SIDE = 4
MAX_PAIR_COUNT = 32
MAX_NAME_LENGTH = 500
MAX_TEXT_LENGTH = 2_000
MAX_CHUNK_LENGTH = 16_000
_EXCERPT_LENGTH = 60
_NUMBERED_ID = re.compile(r"\D*(\d{1,9})\D*")
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", re.IGNORECASE)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class LogEntry(NamedTuple):
    """One conflict of one request."""

    time: float
    request_id: str
    caller: str
    fingerprint: str
    content: JsonObject
    """The stored JSON of the conflict. Its keys are part of the log's format."""
    chunks: list[JsonObject]
    verdict: str | None = None

    @property
    def text_length(self) -> int:
        return sum(len(chunk["text"]) for chunk in self.chunks)


def get_document_name(chunks: Sequence[EvidenceChunk], index: int) -> str:
    """Return a name for the document of `chunks[index]` that is the same in every request."""
    chunk = chunks[index]
    if name := chunk.source or chunk.title or ("" if _is_positional_id(chunk.id, len(chunks)) else chunk.id):
        return _sanitize_text(name, MAX_NAME_LENGTH)
    text = " ".join(chunk.document.text.split())
    return f"{_sanitize_text(text, _EXCERPT_LENGTH)}… #{_compute_digest(text).hex()[:8]}"


def _is_positional_id(chunk_id: str, chunk_count: int) -> bool:
    """An id such as `2`, `doc_2` or `B` numbers the chunks of one request, and identifies no document."""
    match = _NUMBERED_ID.fullmatch(chunk_id)
    return len(chunk_id) <= 2 or bool(match and int(match[1]) <= chunk_count)


def compute_fingerprint(conflict: Conflict, chunks: Sequence[EvidenceChunk]) -> str:
    """Identify a conflict by its values, quotes and documents, independently of the question and the chunk order."""
    sides = sorted(
        (side.value, side.quote or conflict.attribute, sorted({get_document_name(chunks, i) for i in side.evidence}))
        for side in conflict.sides
    )
    return _compute_digest(sides).hex()


def compute_pair_key(documents: Sequence[str]) -> int:
    """Return a signed 64-bit key for two document names in any order."""
    return int.from_bytes(_compute_digest(sorted(documents))[:8], signed=True)


def _compute_digest(value: object) -> bytes:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=12).digest()


def list_document_pairs(content: JsonObject) -> dict[int, list[tuple[str, int]]]:
    """Return each two documents on different sides of `content` as sorted (name, side index), by pair key."""
    sides = [[(source["document"], index) for source in side["sources"]] for index, side in enumerate(content["sides"])]
    pairs = (sorted(pair) for first, second in combinations(sides, 2) for pair in product(first, second))
    return {compute_pair_key([name for name, _ in pair]): pair for pair in islice(pairs, MAX_PAIR_COUNT)}


def create_entry(
    conflict: Conflict,
    request: DetectionRequest,
    *,
    timestamp: float,
    request_id: str,
    caller: str,
    model: str,
    is_doubtful: bool,
) -> LogEntry:
    chunks = request.chunks
    content = {
        "model": model,
        "question": _sanitize_text(request.question[-MAX_TEXT_LENGTH:], MAX_TEXT_LENGTH),
        "subject": _sanitize_text(conflict.subject, MAX_NAME_LENGTH),
        "attribute": _sanitize_text(conflict.attribute, MAX_NAME_LENGTH),
        "kind": conflict.kind,
        "confidence": conflict.confidence,
        "detector": conflict.detector,
        "doubtful": is_doubtful,
        "sides": [
            _serialize_side(side, chunks) | {"current": index == conflict.current_side}
            for index, side in enumerate(conflict.sides[:MAX_SIDE_COUNT])
        ],
    }
    fingerprint = compute_fingerprint(conflict, chunks)
    return LogEntry(timestamp, request_id, caller, fingerprint, content, _serialize_chunks(conflict, chunks))


def _serialize_side(side: ConflictSide, chunks: Sequence[EvidenceChunk]) -> JsonObject:
    sources = [
        {
            "document": get_document_name(chunks, index),
            "id": _sanitize_text(chunks[index].id, MAX_NAME_LENGTH),
            "date": _sanitize_text(chunks[index].date, MAX_NAME_LENGTH),
        }
        for index in side.evidence[:MAX_CHUNKS_PER_SIDE]
    ]
    return {
        "value": _sanitize_text(side.value, MAX_TEXT_LENGTH),
        "quote": _sanitize_text(side.quote, MAX_TEXT_LENGTH),
        "sources": sources,
    }


def _serialize_chunks(conflict: Conflict, chunks: Sequence[EvidenceChunk]) -> list[JsonObject]:
    """Return the sides' chunks in prompt order, in the format of `evenhand calibrate --data`."""
    sides = {index: side for side in conflict.sides[:MAX_SIDE_COUNT] for index in side.evidence[:MAX_CHUNKS_PER_SIDE]}
    return [
        {
            "source": _sanitize_text(chunks[index].source or chunks[index].title, MAX_NAME_LENGTH),
            "date": _sanitize_text(chunks[index].date, MAX_NAME_LENGTH),
            "text": _truncate_around(chunks[index].document.text, sides[index]),
        }
        for index in sorted(sides)
    ]


def _truncate_around(text: str, side: ConflictSide) -> str:
    offset = text.find(side.quote if side.quote and side.quote in text else side.value)
    start = max(0, min(offset - MAX_CHUNK_LENGTH // 2, len(text) - MAX_CHUNK_LENGTH))
    return _sanitize_text(text[start:], MAX_CHUNK_LENGTH)


def _sanitize_text(text: str, max_length: int) -> str:
    """Truncate `text`, and replace the lone surrogates that a JSON escape can produce but UTF-8 cannot store."""
    return text[:max_length].encode(errors="replace").decode()


def parse_since(text: str) -> float:
    """Convert a duration such as `7d`, or an ISO 8601 time (UTC unless it has an offset), to a Unix time."""
    if match := _DURATION.fullmatch(text.strip()):
        return time.time() - float(match[1]) * _UNIT_SECONDS[match[2].lower()]
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError("expected a duration such as 30m, 12h or 7d, or an ISO 8601 time") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
