"""Relays a backend's reply to the client, and cancels the work when the client disconnects."""

import asyncio
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from evenhand.api.headers import get_downstream_headers
from evenhand.api.middleware import RequestState
from evenhand.backends.base import Headers, Reply
from evenhand.errors import ApiError
from evenhand.monitoring.traffic import TrafficMetrics
from evenhand.protocol.sse import align_chunks

_LAST_EVENT = re.compile(rb"^(?:data: ?\[DONE\]|event: ?(?:message_stop|response\.(?:completed|incomplete)))", re.M)


class CancellableResponse(Response):
    """Runs a handler that sends the response, and cancels it as soon as the client disconnects."""

    background = None

    def __init__(self, handler: Callable[[Send], Awaitable[None]]) -> None:
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with asyncio.timeout(None) as cancel_scope:
                watcher = asyncio.create_task(_cancel_on_disconnect(receive, cancel_scope))
                try:
                    await self._handler(send)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if cancel_scope.expired():
                raise ClientDisconnect from None
            raise
        await send({"type": "http.response.body"})


async def _cancel_on_disconnect(receive: Receive, cancel_scope: asyncio.Timeout) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    cancel_scope.reschedule(0)


async def relay_reply(
    reply: Reply, send: Send, state: RequestState, traffic: TrafficMetrics | None = None, extra_headers: Headers = ()
) -> None:
    """Send `reply` as it arrives, and count its tokens in `traffic`. `CancellableResponse` ends the response."""
    is_streamed = reply.streamed
    first_chunk = b""
    last_chunks: deque[bytes] = deque(maxlen=4)
    try:
        headers = get_downstream_headers(reply.headers)
        await send({"type": "http.response.start", "status": reply.status, "headers": [*headers, *extra_headers]})
        remaining_bytes = int(dict(headers).get(b"content-length", -1))
        async for chunk in align_chunks(reply.chunks) if is_streamed else reply.chunks:
            if traffic and is_streamed and not first_chunk:
                first_chunk = chunk
                traffic.first_token.labels(state.model_label).observe(time.perf_counter() - state.start_time)
            last_chunks.append(chunk)
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            remaining_bytes -= len(chunk)
            state.is_delivered = remaining_bytes == 0
        state.is_delivered = True
    except ApiError as error:
        if is_streamed:
            event = state.protocol.encode_error_event(error)
            await send({"type": "http.response.body", "body": event, "more_body": True})
        raise
    finally:
        tail = b"".join(last_chunks)
        # Clients close a stream after its last event, without waiting for the end of the body.
        state.is_delivered = state.is_delivered or (is_streamed and bool(_LAST_EVENT.search(tail)))
        await reply.aclose()
        if traffic:
            traffic.count_tokens(state.model_label, first_chunk + tail)
