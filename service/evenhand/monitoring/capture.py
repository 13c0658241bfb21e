"""Stores a sample of live requests on disk, for the audit to replay."""

import asyncio
import contextlib
import logging
import os
import random
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson
from prometheus_client import CollectorRegistry, Counter

from evenhand.config.monitoring import CaptureSettings
from evenhand.config.options import EvidenceSpan
from evenhand.errors import SetupError
from evenhand.pipeline.plan import Plan

CAPTURE_VERSION = 1

# The other fields of a body can contain user ids and keys, and a replay needs none of them.
_CAPTURED_FIELDS = ("messages", "documents", "tools")
_SEGMENT_NAME = re.compile(r"capture-(\d+)-[0-9a-f]+\.jsonl")
_SEGMENT_COUNT = 16
_MAX_QUEUE_LENGTH = 32
_PRUNE_INTERVAL_SECONDS = 60.0

logger = logging.getLogger(__name__)


class RequestCapture:
    """Appends to small segment files and deletes the oldest, so that several workers can share a directory."""

    def __init__(self, settings: CaptureSettings, registry: CollectorRegistry | None = None) -> None:
        self._settings = settings
        self._max_bytes = settings.max_megabytes * 1e6
        self._max_age_seconds = settings.max_age_days * 86400
        self._queue: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue(_MAX_QUEUE_LENGTH)
        self._writer: asyncio.Task[None] | None = None
        self._segment: Path | None = None
        self._is_failing = False
        self._captures = Counter("evenhand_captures", "Sampled requests, by result", ["result"], registry=registry)
        self._recoveries = Counter(
            "evenhand_capture_recoveries", "Times that the capture directory was recreated", registry=registry
        )

    async def start(self) -> None:
        if (directory := self._settings.folder) is None:
            return
        try:
            await asyncio.to_thread(self._prepare_directory, directory)
        except OSError as error:
            raise SetupError(f"Cannot capture requests in {directory}: {error.strerror}.") from None
        for result in ("written", "dropped"):
            self._captures.labels(result)
        self._writer = asyncio.create_task(self._write_queue(directory))

    async def aclose(self) -> None:
        if (writer := self._writer) is not None:
            self._writer = None
            await self._queue.put(None)
            await writer

    def submit_request(self, body: Mapping[str, Any], plan: Plan, spans: Sequence[EvidenceSpan] | None = None) -> None:
        """Sample `body`, the unmodified request in the shape of Chat Completions. Never blocks."""
        if self._writer is None or not plan.evidence or random.random() >= self._settings.rate:
            return
        record = {
            "evenhand_capture": CAPTURE_VERSION,
            "time": int(time.time()),
            "request": {key: body[key] for key in _CAPTURED_FIELDS if key in body},
            "marks": None if spans is None else [_serialize_span(span) for span in spans],
        }
        try:
            self._queue.put_nowait(record)
        except asyncio.QueueFull:
            self._captures.labels("dropped").inc()

    async def _write_queue(self, directory: Path) -> None:
        while True:
            try:
                async with asyncio.timeout(min(_PRUNE_INTERVAL_SECONDS, self._max_age_seconds)):
                    record = await self._queue.get()
            except TimeoutError:
                with contextlib.suppress(OSError):
                    await asyncio.to_thread(self._prune_segments, directory, 0)
                continue
            if record is None:
                return
            try:
                is_written = await asyncio.to_thread(self._write_record, directory, record)
                self._is_failing = False
            except (OSError, orjson.JSONEncodeError) as error:
                if not self._is_failing:
                    logger.warning("Cannot capture a request in %s (%s).", directory, type(error).__name__)
                is_written, self._is_failing = False, True
            self._captures.labels("written" if is_written else "dropped").inc()

    def _prepare_directory(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(directory, os.W_OK | os.X_OK):
            raise SetupError(f"Cannot capture requests in {directory}: it is not writable.")
        self._prune_segments(directory, 0)

    def _write_record(self, directory: Path, record: dict[str, Any]) -> bool:
        content = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
        if len(content) > self._max_bytes:
            return False
        if not directory.is_dir():
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._recoveries.inc()
        self._prune_segments(directory, len(content))
        # Reset until the write succeeds, so that nothing is appended to a partial line.
        segment, self._segment = self._segment, None
        if segment is None or self._is_full(segment):
            segment = directory / f"capture-{time.time_ns()}-{os.urandom(4).hex()}.jsonl"
        with os.fdopen(os.open(segment, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
            file.write(content)
        self._segment = segment
        return True

    def _is_full(self, segment: Path) -> bool:
        try:
            used_share = max(segment.stat().st_size / self._max_bytes, _get_age(segment) / self._max_age_seconds)
        except FileNotFoundError:
            return True
        return used_share >= 1 / _SEGMENT_COUNT

    def _prune_segments(self, directory: Path, reserved_bytes: int) -> None:
        """Delete expired segments, and then the oldest until `reserved_bytes` more fit."""
        total_bytes = reserved_bytes
        for segment in reversed(list_segments(directory)):
            with contextlib.suppress(FileNotFoundError):  # Another worker deleted it.
                total_bytes += segment.stat().st_size
                if total_bytes > self._max_bytes or _get_age(segment) > self._max_age_seconds:
                    segment.unlink()


def list_segments(directory: Path) -> list[Path]:
    """Return the capture files in `directory`, oldest first."""
    return sorted((path for path in directory.iterdir() if _SEGMENT_NAME.fullmatch(path.name)), key=_get_creation_time)


def _serialize_span(span: EvidenceSpan) -> dict[str, Any]:
    return {name: getattr(span, name) for name in ("message", "start", "end", "source", "part", "id", "title", "date")}


def _get_creation_time(segment: Path) -> int:
    return int(segment.name.split("-")[1])


def _get_age(segment: Path) -> float:
    return time.time() - _get_creation_time(segment) / 1e9
