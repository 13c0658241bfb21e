"""What every request passes through: access control, the concurrency limit, error responses and metrics.

This is pure ASGI, because Starlette's BaseHTTPMiddleware hides a client's disconnect.
"""

import logging
import secrets
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evenhand.api.access import AccessControl
from evenhand.errors import ApiError, Overloaded
from evenhand.monitoring.traffic import TrafficMetrics
from evenhand.protocol.base import ApiProtocol
from evenhand.protocol.registry import CHAT_COMPLETIONS, MESSAGES, PROTOCOLS
from evenhand.protocol.serialization import encode_json

logger = logging.getLogger("evenhand")

Endpoint = Callable[[Request], Awaitable[Response]]

OTHER_LABEL = "other"
CLIENT_CLOSED_STATUS = 499
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


@dataclass(slots=True)
class RequestState:
    """What the middleware and a handler share about one request. It is `scope["evenhand"]`."""

    protocol: ApiProtocol
    """The format of the request's errors."""
    request_id: str = field(default_factory=lambda: secrets.token_hex(16))
    start_time: float = field(default_factory=time.perf_counter)
    api_key: bytes | None = field(default=None, repr=False)
    """The one of `api_keys` that authorized the request."""
    is_upstream_authenticated: bool = False
    model_label: str = OTHER_LABEL
    status: int = CLIENT_CLOSED_STATUS
    has_started_response: bool = False
    is_delivered: bool = False
    """The whole answer was sent, so a disconnect is no longer a cancellation."""


class RequestMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        *,
        access: AccessControl,
        traffic: TrafficMetrics,
        max_concurrency: int,
        direct_endpoints: Mapping[str, Endpoint],
    ) -> None:
        """A POST to a path of `direct_endpoints` bypasses FastAPI's routing and dependency resolution, to save CPU."""
        self._app = app
        self._access = access
        self._traffic = traffic
        self._max_concurrency = max_concurrency
        self._direct_endpoints = direct_endpoints
        self._in_flight_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        path = scope["path"]
        state = scope["evenhand"] = RequestState(_select_protocol(path))
        # Probes and scrapes are neither limited nor counted.
        is_counted = path.startswith("/v1/")

        async def send_message(message: Message) -> None:
            if not state.has_started_response:
                state.has_started_response, state.status = True, message["status"]
                message["headers"] = [*message["headers"], (b"x-evenhand-request-id", state.request_id.encode())]
            await send(message)

        self._add_in_flight(is_counted)
        try:
            state.api_key = self._access.authorize_request(path, Headers(scope=scope))
            if is_counted and self._in_flight_count > self._max_concurrency:
                raise Overloaded(f"Over the limit of {self._max_concurrency} concurrent requests.", code="overloaded")
            if scope["method"] == "POST" and path in self._direct_endpoints:
                response = await self._direct_endpoints[path](Request(scope, receive))
                await response(scope, receive, send_message)
            else:
                await self._app(scope, receive, send_message)
        except ClientDisconnect:
            if not state.is_delivered:
                state.status = CLIENT_CLOSED_STATUS
        except Exception as error:  # noqa: BLE001
            api_error = error if isinstance(error, ApiError) else _log_unexpected_error(error, state)
            # After a response has started, returning without its end makes the server close the connection.
            if not state.has_started_response:
                await _create_error_response(api_error, state.protocol)(scope, receive, send_message)
            state.status = api_error.status
        finally:
            self._add_in_flight(-is_counted)
            if is_counted:
                self._record_request(scope, state)

    def _add_in_flight(self, change: int) -> None:
        self._in_flight_count += change
        self._traffic.in_flight.set(self._in_flight_count)

    def _record_request(self, scope: Scope, state: RequestState) -> None:
        path = scope["path"]
        route = path if path in self._direct_endpoints else getattr(scope.get("route"), "path", OTHER_LABEL)
        self._traffic.requests.labels(route, state.model_label, state.status).inc()
        self._traffic.duration.labels(route, state.model_label).observe(time.perf_counter() - state.start_time)


def _select_protocol(path: str) -> ApiProtocol:
    # The anthropic SDK appends /v1 itself, so a base URL with /v1 arrives as /v1/v1/messages.
    if "/v1/messages" in path:
        return MESSAGES
    return PROTOCOLS.get(path.removeprefix("/v1/").partition("/")[0], CHAT_COMPLETIONS)


def _create_error_response(error: ApiError, protocol: ApiProtocol) -> Response:
    content = encode_json(protocol.format_error(error))
    return Response(content, error.status, _ERROR_HEADERS.get(error.status), "application/json")


def _log_unexpected_error(error: Exception, state: RequestState) -> ApiError:
    # An exception's message may quote the request, so only its type and traceback are logged.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("%s in request %s\n%s", type(error).__name__, state.request_id, frames)
    return ApiError(f"Evenhand failed on request {state.request_id}. Its log has the traceback.")
