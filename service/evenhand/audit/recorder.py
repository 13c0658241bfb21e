"""Sends each distinct model call of an audit once, retries it with backoff, and records it in calls.jsonl."""

import asyncio
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt, wait_random_exponential

from evenhand.backends.base import Backend, Call, Reply
from evenhand.backends.compatibility import ParameterNegotiator
from evenhand.backends.introspection import ModelIntrospection
from evenhand.errors import ApiError, EvenhandError, UpstreamError, UpstreamStatusError
from evenhand.protocol.serialization import encode_json
from evenhand.storage.files import Journal

CallRole = Literal["model", "detector", "converter", "judge"]

_MAX_BACKOFF_SECONDS = 60.0
_MAX_MESSAGE_LENGTH = 300
_MAX_CONSECUTIVE_FAILURES = 10
_REQUEST_ERROR_STATUSES = (400, 413, 422)


class RetryPolicy(NamedTuple):
    max_retries: int = 5
    initial_backoff_seconds: float = 1.0


class RecordedResponse(NamedTuple):
    call_id: str
    completion: dict[str, Any]
    is_rebalanced: bool
    response_prefix: str


class CallFailedError(UpstreamError):
    def __init__(self, message: str, status: int, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds
        self.is_transient = status in (408, 409, 429) or status >= 500
        self.is_request_error = status in _REQUEST_ERROR_STATUSES
        """Whether the cause is this request, such as a prompt that is too long, and not the backend."""


class CircuitOpenError(EvenhandError):
    """Too many consecutive calls to one backend failed."""


class CallRecorder:
    def __init__(
        self, journal: Journal, concurrency: int, retry_policy: RetryPolicy, omitted_parameters: Collection[str] = ()
    ) -> None:
        """`omitted_parameters` are never sent in the role `model`, even if `ParameterNegotiator` adds them."""
        self._journal, self._retry_policy, self._omitted_parameters = journal, retry_policy, omitted_parameters
        # Only offsets are kept, since a large run's responses would not fit in memory.
        self._offsets = {entry["id"]: offset for offset, entry in journal.iter_with_offsets() if "completion" in entry}
        self._call_locks: dict[str, asyncio.Lock] = {}
        self._semaphore = asyncio.Semaphore(concurrency)
        self._negotiators: dict[CallRole, ParameterNegotiator] = defaultdict(ParameterNegotiator)
        self._failure_counts: Counter[CallRole] = Counter()
        self._last_failures: dict[CallRole, str] = {}

    def check_circuit(self) -> None:
        for role, count in self._failure_counts.items():
            if count >= _MAX_CONSECUTIVE_FAILURES:
                cause = self._last_failures[role]
                raise CircuitOpenError(
                    f"{count} consecutive {role} calls failed. {cause} Repeat the command to resume."
                )

    async def get_response(
        self, role: CallRole, backend: Backend, call: Call, candidates: Sequence[str] = ()
    ) -> RecordedResponse:
        """Return the recorded response, sending `call` if there is none. A `CallFailedError` is not cached."""
        request = _serialize_call(role, call, candidates)
        call_id = hashlib.sha256(encode_json(request)).hexdigest()[:24]
        if call_id not in self._offsets:
            async with self._call_locks.setdefault(call_id, asyncio.Lock()):
                if call_id not in self._offsets:
                    try:
                        response = await self.send_with_retry(role, backend, call, candidates)
                    except CallFailedError as error:
                        self._record_failure(role, request | {"id": call_id}, error)
                        raise
                    self._failure_counts[role] = 0
                    self._offsets[call_id] = self._journal.append_entry(request | {"id": call_id} | response)
            self._call_locks.pop(call_id, None)
        entry = self._journal.read_entry(self._offsets[call_id])
        return RecordedResponse(call_id, entry["completion"], entry["rebalanced"], entry["lead"])

    async def send_with_retry(
        self,
        role: CallRole,
        backend: Backend,
        call: Call,
        candidates: Sequence[str] = (),
        max_retries: int | None = None,
    ) -> dict[str, Any]:
        """Send `call` without recording it, and return the response fields of a calls.jsonl entry."""
        policy = self._retry_policy
        backoff = wait_random_exponential(policy.initial_backoff_seconds * 2, min=policy.initial_backoff_seconds)

        def compute_delay(state: RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            return min(max(backoff(state), getattr(error, "retry_after_seconds", 0)), _MAX_BACKOFF_SECONDS)

        retrying = AsyncRetrying(
            stop=stop_after_attempt(1 + (policy.max_retries if max_retries is None else max_retries)),
            wait=compute_delay,
            retry=retry_if_exception(lambda error: isinstance(error, CallFailedError) and error.is_transient),
            reraise=True,
        )
        async with self._semaphore:
            return await retrying(self._send_once, role, backend, call, candidates)

    async def _send_once(
        self, role: CallRole, backend: Backend, call: Call, candidates: Sequence[str]
    ) -> dict[str, Any]:
        """Adapt the parameters as `Backend.complete_internal` does, but keep the reply's metadata and Retry-After."""
        response: dict[str, Any] = {}
        retry_after_seconds = 0.0

        async def send_request(body: dict[str, Any]) -> dict[str, Any]:
            nonlocal retry_after_seconds
            if role == "model":
                body = {name: value for name, value in body.items() if name not in self._omitted_parameters}
            if candidates and isinstance(backend, ModelIntrospection):
                reply = await backend.score_candidates(replace(call, body=body), candidates)
            else:
                reply = await backend.send(replace(call, body=body))
            content = await reply.read()
            if reply.status != 200:
                retry_after_seconds = _parse_retry_after(reply)
                raise UpstreamStatusError(reply.status, content)
            parameters = {name: value for name, value in body.items() if name != "messages"}
            response.update(rebalanced=reply.rebalanced, lead=reply.response_prefix, sent_parameters=parameters)
            return _parse_completion(content)

        try:
            completion = await self._negotiators[role].complete_chat(call.body or {}, send_request)
        except UpstreamStatusError as error:
            raise CallFailedError(_describe_error(error), error.upstream_status, retry_after_seconds) from None
        except ApiError as error:
            raise CallFailedError(str(error), error.status) from None
        return {"completion": completion} | response

    def _record_failure(self, role: CallRole, request: Mapping[str, Any], error: CallFailedError) -> None:
        self._journal.append_entry({**request, "failure": str(error)})
        if not error.is_request_error:
            self._failure_counts[role] += 1
            self._last_failures[role] = str(error)


class RecordedBackend(Backend):
    """Routes one trial's detector, converter or judge calls through a recorder.

    Those callers fail open, so `failure` keeps the error for the audit to retry the trial.
    """

    def __init__(self, recorder: CallRecorder, role: CallRole, backend: Backend) -> None:
        self._recorder, self._role, self._backend = recorder, role, backend
        self.kind, self.capabilities = backend.kind, backend.capabilities
        self.failure: CallFailedError | None = None

    async def send(self, call: Call) -> Reply:
        return Reply.of(await self.complete_internal(call))

    async def complete_internal(self, call: Call) -> dict[str, Any]:
        try:
            return (await self._recorder.get_response(self._role, self._backend, call)).completion
        except CallFailedError as error:
            if self.failure is None or self.failure.is_request_error:
                self.failure = error
            raise


async def run_concurrently[T](items: Iterable[T], process: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    """Process `items` with `concurrency` workers. The first error cancels the others and is raised unwrapped."""
    pending = iter(items)

    async def run_worker() -> None:
        for item in pending:
            await process(item)
            await asyncio.sleep(0)  # Without it, work that never suspends would block cancellation.

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(run_worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _serialize_call(role: CallRole, call: Call, candidates: Sequence[str]) -> dict[str, Any]:
    """Return the request fields of a calls.jsonl entry. Their hash is the call id, so names and order are fixed."""
    groups = [
        [[[span.message, span.part, span.start, span.end] for span in group.spans], group.weight]
        for group in call.groups
    ]
    request = {"role": role, "request": call.body, "groups": groups, "opening": call.response_prefix}
    return request | {"rivals": candidates} if candidates else request


def _parse_completion(content: bytes) -> dict[str, Any]:
    try:
        completion: dict[str, Any] = json.loads(content)
        if isinstance(completion["choices"][0]["message"], dict):
            return completion
    except (ValueError, LookupError, TypeError):
        pass
    raise UpstreamError("The backend's response is not a chat completion.")


def _describe_error(error: UpstreamStatusError) -> str:
    # Other statuses' messages can quote credentials.
    if error.upstream_status not in (*_REQUEST_ERROR_STATUSES, 404):
        return str(error)
    try:
        return f"{str(error).rstrip('.')}: {json.loads(error.detail)['error']['message'][:_MAX_MESSAGE_LENGTH]}"
    except (ValueError, LookupError, TypeError):
        return str(error)


def _parse_retry_after(reply: Reply) -> float:
    return next(
        (float(value) for name, value in reply.headers if name.lower() == b"retry-after" and value.isdigit()), 0
    )
