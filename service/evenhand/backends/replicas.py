"""Load balancing and failover across several servers of one model."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import replace

from evenhand.backends.base import CHAT, Backend, Call, Capabilities, Reply, ServerHealth, prepend_chunk
from evenhand.errors import UpstreamError
from evenhand.protocol.serialization import JsonObject

logger = logging.getLogger(__name__)

STALL_SECONDS = 1.0
"""A replica is probed once a request has waited this long, and no other has succeeded meanwhile."""
PROBE_TIMEOUT_SECONDS = 4.0
PROBE_INTERVAL_SECONDS = 3.0
MAX_AFFINITY_KEY_COUNT = 4096
# 501 means that the server lacks the route, which says nothing of its health.
_FAILURE_STATUSES = (500, 502, 503, 504)
# A server sends these without reaching its engine.
_UNINFORMATIVE_STATUSES = (401, 403, 404)
_PROBE_BODIES: dict[str, JsonObject] = {
    CHAT: {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1},
    "messages": {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1},
    "completions": {"prompt": "Hi", "max_tokens": 1},
    "embeddings": {"input": "Hi"},
    "rerank": {"query": "Hi", "documents": ["Hi"]},
}


class Replica:
    """One server, with its load and health. Probes run only on demand, so an idle proxy sends nothing."""

    def __init__(self, backend: Backend, latencies: deque[float]) -> None:
        """`latencies` is shared by the pool, and holds the recent times to the first chunk, in seconds."""
        self.backend = backend
        self._latencies = latencies
        self.failure: str | None = None
        self.in_flight_count = 0
        self.last_used_at = 0.0
        self._last_success_at = self._next_probe_at = 0.0
        self._probe: asyncio.Task[None] | None = None

    @property
    def is_probing(self) -> bool:
        return self._probe is not None and not self._probe.done()

    async def aclose(self) -> None:
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        await self.backend.aclose()

    def start_request(self, call: Call) -> asyncio.Task[Reply]:
        """Count the request at once, so that concurrent requests see each other's load."""
        self.in_flight_count += 1
        self.last_used_at = time.monotonic()
        task = asyncio.create_task(self._send_request(call))
        task.add_done_callback(self._release_if_failed)
        return task

    def start_probe(self, call: Call) -> None:
        """Start a probe with the model and credentials of `call`, if one is due."""
        now = time.monotonic()
        is_responsive = not self.failure and now - self._last_success_at < STALL_SECONDS
        if not (self.is_probing or is_responsive or now < self._next_probe_at):
            self._probe = asyncio.create_task(self._run_probe(call))

    async def _run_probe(self, call: Call) -> None:
        """`/v1/models` detects a frozen process. The generation detects a hung engine, but may queue behind others."""
        started_at, timeout = time.monotonic(), PROBE_TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(timeout):
                await (await self.backend.send(Call(None, path="models", headers=call.get_credentials()))).read()
            if call.body is None:
                return
            probe, timeout = _build_probe(call), max(timeout, 2 * max(self._latencies, default=0))
            async with asyncio.timeout(timeout):
                reply = await self.backend.send(probe)
                await reply.read()
            self._record_status(reply.status, probe)
        except UpstreamError as error:
            self._record_failure(str(error))
        except TimeoutError:
            if self._last_success_at < started_at:
                self._record_failure(f"The health probe timed out after {timeout:.3g} s.")
        self._next_probe_at = time.monotonic() + PROBE_INTERVAL_SECONDS

    async def _send_request(self, call: Call) -> Reply:
        """Return once the first chunk has arrived: a server may send its headers and then hang or disconnect."""
        started_at = time.monotonic()
        try:
            reply = await self.backend.send(call)
            try:
                first_chunk = await anext(reply.chunks, b"")
            except BaseException:
                await reply.aclose()
                raise
        except UpstreamError as error:
            self._record_failure(str(error))
            raise
        self._record_status(reply.status, call)
        if reply.status == 200 and call.body is not None:
            self._latencies.append(time.monotonic() - started_at)
        is_closed = False

        async def aclose() -> None:
            nonlocal is_closed
            self.in_flight_count -= not is_closed
            is_closed = True
            await reply.aclose()

        return replace(reply, chunks=prepend_chunk(first_chunk, reply.chunks), aclose=aclose)

    def _release_if_failed(self, task: asyncio.Task[Reply]) -> None:
        if task.cancelled() or task.exception():
            self.in_flight_count -= 1

    def _record_status(self, status: int, call: Call) -> None:
        if status in _FAILURE_STATUSES:
            self._record_failure(f"The upstream answered with status {status}.")
        elif call.body is not None and status not in _UNINFORMATIVE_STATUSES:
            if self.failure:
                logger.info("Replica %s is back in rotation.", self.backend.get_health()[0].name)
            self.failure, self._last_success_at = None, time.monotonic()

    def _record_failure(self, failure: str) -> None:
        if not self.failure:
            logger.warning("Replica %s is out of rotation: %s", self.backend.get_health()[0].name, failure)
        self.failure = failure


class ReplicaPool(Backend):
    """Sends each call to the healthy replica with the fewest requests in flight. Fails over until the first byte."""

    kind = "replicas"

    def __init__(self, backends: Sequence[Backend]) -> None:
        latencies: deque[float] = deque(maxlen=256)
        self._replicas = [Replica(backend, latencies) for backend in backends]
        self._affinities: OrderedDict[str, Replica] = OrderedDict()

    @property
    def capabilities(self) -> Capabilities:  # type: ignore[override]
        replicas = [replica for replica in self._replicas if not replica.failure] or self._replicas
        return Capabilities(*map(all, zip(*(replica.backend.capabilities for replica in replicas), strict=True)))

    @property
    def truncates_prompts(self) -> bool:  # type: ignore[override]
        return any(replica.backend.truncates_prompts for replica in self._replicas)

    async def start(self) -> None:
        await asyncio.gather(*(replica.backend.start() for replica in self._replicas))

    async def aclose(self) -> None:
        await asyncio.gather(*(replica.aclose() for replica in self._replicas))

    async def verify(self) -> Capabilities:
        await asyncio.gather(*(replica.backend.verify() for replica in self._replicas))
        return self.capabilities

    async def ready(self) -> bool:
        checks = [asyncio.create_task(replica.backend.ready()) for replica in self._replicas]
        try:
            # One replica that hangs must not hide another that answers.
            for check in asyncio.as_completed(checks):
                if await check:
                    return True
            return False
        finally:
            for task in checks:
                task.cancel()

    def get_health(self) -> tuple[ServerHealth, ...]:
        return tuple(
            health._replace(failure=replica.failure or health.failure)
            for replica in self._replicas
            for health in replica.backend.get_health()
        )

    async def send(self, call: Call) -> Reply:
        for replica in self._replicas:
            if replica.failure:
                replica.start_probe(call)
        untried = list(self._replicas)
        attempts: dict[asyncio.Task[Reply], Replica] = {}
        result: asyncio.Task[Reply] | None = None
        try:
            while True:
                pending = [task for task in attempts if not task.done()]
                if selected := self._select_replica(call, untried, [attempts[task] for task in pending]):
                    untried.remove(selected)
                    pending.append(selected.start_request(call))
                    attempts[pending[-1]] = selected
                if pending:
                    await asyncio.wait(pending, timeout=STALL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if result := _select_result(call, list(attempts), has_untried_replica=bool(untried)):
                    return result.result()
                for task in pending:
                    if not task.done():
                        attempts[task].start_probe(call)
        finally:
            for task, replica in attempts.items():
                if task is not result:
                    await _discard_attempt(task, replica, call)

    def _select_replica(self, call: Call, untried: list[Replica], pending: list[Replica]) -> Replica | None:
        """Return the next replica to try, or None to keep waiting.

        A replica that is out of rotation may only be saturated, so its pending request is hedged, not cancelled.
        """
        if not untried or not all(replica.failure for replica in pending):
            return None
        preferred = self._affinities.get(call.affinity_key or "")
        replica = min(
            untried,
            key=lambda r: (bool(r.failure), r is not preferred, r.is_probing, r.in_flight_count, r.last_used_at),
        )
        if pending and replica.failure:
            return None
        if call.affinity_key:
            self._affinities[call.affinity_key] = replica
            if len(self._affinities) > MAX_AFFINITY_KEY_COUNT:
                self._affinities.popitem(last=False)
        return replica


def _build_probe(call: Call) -> Call:
    path = call.path if call.path in _PROBE_BODIES else CHAT
    body = {"model": (call.body or {}).get("model"), **_PROBE_BODIES[path]}
    return Call(body, path=path, headers=call.get_credentials())


def _select_result(
    call: Call, attempts: list[asyncio.Task[Reply]], *, has_untried_replica: bool
) -> asyncio.Task[Reply] | None:
    """Return the attempt whose outcome the client gets, or None if a better one may follow."""
    failures = []
    for task in filter(asyncio.Task.done, attempts):
        error = task.exception()
        if isinstance(error, UpstreamError) or (not error and task.result().status in _FAILURE_STATUSES):
            failures.append(task)
        elif error or task.result().status not in _get_missing_statuses(call):
            return task
    if has_untried_replica or not all(task.done() for task in attempts):
        return None
    # A replica that failed may hold the stored response, so its failure outranks the others' 404.
    return (failures or attempts)[-1]


def _get_missing_statuses(call: Call) -> tuple[int, ...]:
    """Return the statuses by which a replica says that it lacks the stored response that `call` refers to.

    Trying each replica needs no table of owners, which workers would have to share.
    """
    if call.body and call.path.startswith("responses") and call.body.get("previous_response_id"):
        return (400, 404)
    return (404,) if call.path.startswith("responses/") else ()


async def _discard_attempt(task: asyncio.Task[Reply], replica: Replica, call: Call) -> None:
    if task.cancel():
        # The client may have timed out before `STALL_SECONDS`.
        replica.start_probe(call)
    elif not task.exception():
        await task.result().aclose()
