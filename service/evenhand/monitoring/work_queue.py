"""A background job queue that is bounded in jobs and in bytes."""

import asyncio
from collections.abc import Awaitable, Callable

from prometheus_client import Gauge

Job = Callable[[], Awaitable[None]]


class BoundedWorkQueue:
    """Runs jobs in order, `concurrency` at a time. A job counts against both limits until it ends."""

    def __init__(
        self, *, max_job_count: int, max_bytes: int, concurrency: int, job_gauge: Gauge, byte_gauge: Gauge
    ) -> None:
        self._max_job_count, self._max_bytes = max_job_count, max_bytes
        self._job_gauge, self._byte_gauge = job_gauge, byte_gauge
        self._semaphore = asyncio.Semaphore(concurrency)
        self._tasks: set[asyncio.Task[None]] = set()
        self._byte_count = 0
        self._is_closed = False

    def submit_job(self, job: Job, byte_count: int, on_done: Callable[[], None] = lambda: None) -> bool:
        """Return whether `job` was accepted. If so, `on_done` is called once, even if it is cancelled unstarted."""
        is_full = len(self._tasks) >= self._max_job_count or self._byte_count + byte_count > self._max_bytes
        if self._is_closed or is_full:
            return False

        def release_job(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            self._update_gauges(-byte_count)
            on_done()

        task = asyncio.create_task(self._run_job(job))
        task.add_done_callback(release_job)
        self._tasks.add(task)
        self._update_gauges(byte_count)
        return True

    async def wait_until_empty(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def aclose(self, timeout_seconds: float) -> None:
        self._is_closed = True
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout_seconds)
        for task in self._tasks:
            task.cancel()
        await self.wait_until_empty()

    async def _run_job(self, job: Job) -> None:
        async with self._semaphore:
            await job()

    def _update_gauges(self, byte_delta: int) -> None:
        self._byte_count += byte_delta
        self._job_gauge.set(len(self._tasks))
        self._byte_gauge.set(self._byte_count)
