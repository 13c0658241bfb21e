"""The interface between Evenhand and a model server."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from evenhand.backends.compatibility import ParameterNegotiator
from evenhand.errors import BadRequest, Overloaded, UpstreamError, UpstreamStatusError
from evenhand.protocol import sse
from evenhand.protocol.registry import get_protocol
from evenhand.protocol.serialization import JsonObject, decode_object, encode_json
from evenhand.protocol.spans import AttentionGroup

CHAT = "chat/completions"
Headers = Sequence[tuple[bytes, bytes]]
STREAM_HEADERS: Headers = ((b"content-type", sse.CONTENT_TYPE), (b"cache-control", b"no-cache"))


class Capabilities(NamedTuple):
    """The request options that a backend supports. The field names are stored in audit runs."""

    rebalance: bool = False
    """True only once verified."""
    lead: bool = False
    """Whether it honours `Call.response_prefix`."""


class ServerHealth(NamedTuple):
    """The last observed state of one server of a backend."""

    name: str
    """The host and port, or the model name. It never holds credentials."""
    failure: str | None = None
    """Why the server is considered unhealthy, or None if it is healthy."""
    rebalancing_disabled_reason: str | None = None


@dataclass(frozen=True, slots=True)
class Call:
    """One request to a backend, in the wire format of `path`."""

    body: Mapping[str, Any] | None
    """The parsed JSON body, or None if the request has none."""
    raw: bytes | None = None
    """`body` already serialized. A relay sends these bytes unless it changes the body."""
    path: str = CHAT
    """Relative to `/v1/`, percent-encoded."""
    headers: Headers = ()
    groups: tuple[AttentionGroup, ...] = ()
    """Their spans index the messages of `parse_messages`."""
    response_prefix: str = ""
    """Text that the model continues. Only chat completions support it."""
    query: str = ""
    method: str | None = None
    """Defaults to POST with a body, and GET without one."""
    affinity_key: str | None = None
    """Calls with the same key go to the same replica, and so share its prefix cache."""
    fixed_message_count: int = 0
    """The number of leading messages that are Evenhand's constant text, which the embedded engine always caches."""

    def parse_messages(self) -> list[JsonObject]:
        """Return the conversation of a generation request as chat messages."""
        messages: list[JsonObject] = get_protocol(self.path).parse_conversation(self.body or {}).view["messages"]
        return messages

    def get_credentials(self) -> Headers:
        return [header for header in self.headers if header[0].lower() in (b"authorization", b"x-api-key", b"api-key")]


@dataclass(slots=True)
class Reply:
    """A response in the call's wire format: JSON, or server-sent events. The caller must `aclose` it.

    `chunks` raises an `ApiError` if the response is interrupted. `aclose` stops generation at any point.
    """

    status: int
    headers: Headers
    chunks: AsyncIterator[bytes]
    aclose: Callable[[], Awaitable[None]]
    rebalanced: bool = False
    response_prefix: str = ""
    """`Call.response_prefix` if the backend applied it. Each choice's content then starts with it."""

    @classmethod
    def of(cls, body: Mapping[str, Any], status: int = 200, headers: Headers = ()) -> "Reply":
        """Build a complete JSON reply."""
        content = encode_json(body)

        async def iter_chunks() -> AsyncIterator[bytes]:
            yield content

        async def aclose() -> None:
            pass

        content_headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))]
        return cls(status, [*content_headers, *headers], iter_chunks(), aclose)

    @property
    def streamed(self) -> bool:
        return any(name.lower() == b"content-type" and b"event-stream" in value for name, value in self.headers)

    async def read(self) -> bytes:
        try:
            return b"".join([chunk async for chunk in self.chunks])
        finally:
            await self.aclose()

    def replace_chunks(self, chunks: AsyncIterator[bytes]) -> "Reply":
        headers = [(name, value) for name, value in self.headers if name.lower() != b"content-length"]
        return replace(self, headers=headers, chunks=chunks)

    def update_payloads(self, update: Callable[[JsonObject], bool]) -> "Reply":
        """Apply `update` to the JSON body, or to each event of a stream. It mutates one, and returns whether it did."""

        async def update_body() -> AsyncIterator[bytes]:
            content = b"".join([chunk async for chunk in self.chunks])
            payload = decode_object(content)
            yield encode_json(payload) if payload is not None and update(payload) else content

        return self.replace_chunks(sse.map_events(self.chunks, update) if self.streamed else update_body())


async def prepend_chunk(first_chunk: bytes, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Restore a stream whose start was already consumed."""
    yield first_chunk
    async for chunk in chunks:
        yield chunk


class Backend(ABC):
    """A subclass implements `send`, and may override `start`, `aclose`, `ready` and `get_health`."""

    kind: str
    capabilities = Capabilities()
    truncates_prompts = False
    """Whether the server silently shortens a prompt that exceeds its context, as Ollama does."""

    async def start(self) -> None:  # noqa: B027
        """Load or connect. Raises `SetupError` for a configuration error."""

    async def aclose(self) -> None:  # noqa: B027
        """Release the resources that `start` acquired."""

    async def ready(self) -> bool:
        return True

    async def verify(self) -> Capabilities:
        """Check the server's capabilities now, and wait for the result. `start` does not wait."""
        return self.capabilities

    def get_health(self) -> tuple[ServerHealth, ...]:
        """Return the last observed state of each server, without I/O."""
        return (ServerHealth(self.kind),)

    @abstractmethod
    async def send(self, call: Call) -> Reply:
        """Return once the status is known. Cancelling this coroutine cancels the generation."""

    async def complete(self, call: Call) -> JsonObject:
        """Send a call that does not stream, and return its parsed body. Raises `UpstreamStatusError` unless 200."""
        reply = await self.send(call)
        content = await reply.read()
        if reply.status != 200:
            raise UpstreamStatusError(reply.status, content)
        if (response := decode_object(content)) is None:
            raise UpstreamError("The backend's response is not a JSON object.")
        return response

    async def complete_internal(self, call: Call) -> JsonObject:
        """Send one of Evenhand's own chat requests, and return the parsed completion.

        Thinking is disabled, and a final assistant message is continued. A parameter that the server rejects is
        renamed or removed, so `logprobs` may be absent, and `stop` or the final assistant message may have no effect.

        Raises:
            Overloaded: The server answered 429 or 503.
            UpstreamError: Any other failure; `UpstreamStatusError` if the server answered with an error status.
        """

        async def send_request(body: JsonObject) -> JsonObject:
            try:
                return await self.complete(replace(call, body=body, raw=None))
            except BadRequest as error:
                raise UpstreamStatusError(error.status, f"{error.param}: {error}".encode()) from None

        try:
            return await self._negotiator.complete_chat(call.body or {}, send_request)
        except UpstreamStatusError as error:
            if error.upstream_status in (429, 503):
                raise Overloaded(str(error)) from None
            raise

    @cached_property
    def _negotiator(self) -> ParameterNegotiator:
        return ParameterNegotiator()
