"""Writes the conflict log in batches and caches its dismissals, both off the request path."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter

from evenhand.config.monitoring import ConflictLogSettings
from evenhand.detection.conflict import Conflict
from evenhand.errors import ConflictLogUnavailable, EvenhandError, NotFound, SetupError
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.monitoring.conflict_log.entries import LogEntry, compute_fingerprint

if TYPE_CHECKING:
    from evenhand.monitoring.conflict_log.store import ConflictStore

MAX_PENDING_COUNT = 5_000
MAX_PENDING_LENGTH = 32_000_000
REFRESH_SECONDS = 5.0
_BATCH_DELAY_SECONDS = 0.05
_SHUTDOWN_SECONDS = 5.0

logger = logging.getLogger(__name__)


def open_store(url: str, max_age_days: float) -> "ConflictStore":
    # Imported here, because SQLAlchemy would slow the start of every server that has no log.
    from evenhand.monitoring.conflict_log.store import ConflictStore

    return ConflictStore(url, max_age_days)


class ConflictLog:
    """Does nothing while `settings.url` is None. A database failure drops entries, and never fails a request."""

    def __init__(self, settings: ConflictLogSettings, registry: CollectorRegistry) -> None:
        self.settings = settings
        self._store = open_store(settings.url.get_secret_value(), settings.max_age_days) if settings.url else None
        # A database that hangs must not occupy the default executor, which plans large requests.
        self._writer = ThreadPoolExecutor(1, "conflict-log-writer")
        self._readers = ThreadPoolExecutor(2, "conflict-log-reader")
        self._pending: list[LogEntry] = []
        self._pending_length = 0
        self._has_pending = asyncio.Event()
        self._dismissed: frozenset[str] = frozenset()
        self._review_count = 0
        self._tasks: list[asyncio.Task[None]] = []
        self._is_failing = False
        self._entry_counter = Counter(
            "evenhand_conflict_log_entries", "Conflict log entries, by result", ["result"], registry=registry
        )
        for result in ("written", "dropped") if self._store else ():
            self._entry_counter.labels(result)

    @property
    def is_enabled(self) -> bool:
        return self._store is not None

    async def start(self) -> None:
        """Raises `SetupError` for an unknown format version. An unreachable database is retried in the background."""
        if self._store is None:
            return
        try:
            await self._refresh_dismissals(self._store)
        except ConflictLogUnavailable as error:
            self._report_failure(error)
        self._tasks = [
            asyncio.create_task(self._write_forever()),
            asyncio.create_task(self._maintain_store(self._store)),
        ]

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._store:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SHUTDOWN_SECONDS):
                    await self.flush_entries()
                    await self._run_in(self._writer, self._store.close)

    def is_dismissed(self, conflict: Conflict, chunks: Sequence[EvidenceChunk]) -> bool:
        """Return whether a reviewer dismissed `conflict`. It reads memory only, and is safe in any thread."""
        return bool(self._dismissed) and compute_fingerprint(conflict, chunks) in self._dismissed

    def add_entries(self, entries: Sequence[LogEntry], verdicts: Mapping[int, str]) -> None:
        """Queue `entries`, with the `verdicts` by index. Never blocks."""
        for index, entry in enumerate(entries):
            if len(self._pending) >= MAX_PENDING_COUNT or self._pending_length >= MAX_PENDING_LENGTH:
                self._entry_counter.labels("dropped").inc()
                continue
            self._pending.append(entry._replace(verdict=verdicts.get(index)))
            self._pending_length += entry.text_length
            self._has_pending.set()

    async def flush_entries(self) -> None:
        """Write the queued entries, after any batch that is in progress."""
        batch, self._pending, self._pending_length = self._pending, [], 0
        self._has_pending.clear()
        await asyncio.shield(self._run_in(self._writer, lambda: self._write_batch(batch)))

    async def query_store[T](self, query: Callable[["ConflictStore"], T]) -> T:
        if (store := self._store) is None:
            raise NotFound("The conflict log is off. Set conflict_log.url.", code="conflict_log_off")
        try:
            async with asyncio.timeout(30):
                return await self._run_in(self._readers, lambda: query(store))
        except (TimeoutError, SetupError) as error:
            raise ConflictLogUnavailable(type(error).__name__) from None

    async def set_review(self, target_id: int | str, review: str | None) -> None:
        """Applies at once in this worker, and within `REFRESH_SECONDS` in the others."""
        fingerprint = await self.query_store(lambda store: store.set_review(target_id, review))
        if fingerprint is None:
            raise NotFound(
                f"The conflict log has no entry or case with id {target_id}.", param="id", code="entry_not_found"
            )
        self._review_count += 1
        self._dismissed = self._dismissed | {fingerprint} if review == "dismissed" else self._dismissed - {fingerprint}

    def _write_batch(self, batch: Sequence[LogEntry]) -> None:
        if not batch or self._store is None:
            return
        try:
            self._store.insert_entries(batch)
        except Exception as error:  # noqa: BLE001
            self._entry_counter.labels("dropped").inc(len(batch))
            self._report_failure(error)
        else:
            self._entry_counter.labels("written").inc(len(batch))
            self._is_failing = False

    async def _write_forever(self) -> None:
        while True:
            await self._has_pending.wait()
            await asyncio.sleep(_BATCH_DELAY_SECONDS)
            await self.flush_entries()

    async def _maintain_store(self, store: "ConflictStore") -> None:
        while True:
            try:
                deadline = time.monotonic() + REFRESH_SECONDS
                while await self._run_in(self._writer, store.delete_expired) and time.monotonic() < deadline:
                    pass
                await self._refresh_dismissals(store)
            except EvenhandError as error:
                self._report_failure(error)
            await asyncio.sleep(REFRESH_SECONDS)

    async def _refresh_dismissals(self, store: "ConflictStore") -> None:
        review_count = self._review_count
        dismissed = await self._run_in(self._writer, store.load_dismissed)
        # A review during the query is newer than its result.
        if review_count == self._review_count:
            self._dismissed = dismissed

    def _report_failure(self, error: Exception) -> None:
        """Log once for each outage. Only the project's own errors are known to contain no document text."""
        if not self._is_failing:
            cause = f"{error} {getattr(error, 'detail', '')}" if isinstance(error, EvenhandError) else type(error)
            logger.warning("The conflict log drops its entries until a write succeeds: %s", cause)
        self._is_failing = True

    @staticmethod
    def _run_in[T](executor: ThreadPoolExecutor, function: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(executor, function)
