"""Sends a client's request to the backend of its model, and relays the routes that generate nothing."""

import contextlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.types import Send

from evenhand.api.body import RequestBody
from evenhand.api.gateway import Gateway
from evenhand.api.headers import get_upstream_headers
from evenhand.api.middleware import RequestState
from evenhand.api.relay import relay_reply
from evenhand.api.response_ids import ResponseIdCipher
from evenhand.api.routing import ModelRoute, find_model
from evenhand.backends.base import Call, Reply
from evenhand.backends.single_model import describe_model
from evenhand.config.settings import ANY_MODEL
from evenhand.errors import BadRequest, NotFound, UpstreamError
from evenhand.pipeline.plan import SkipCode
from evenhand.protocol.serialization import JsonObject, encode_json, iter_objects
from evenhand.protocol.spans import AttentionGroup

RELAYED_PATHS = ("embeddings", "rerank", "messages/count_tokens", "responses/input_tokens", "responses/compact")
_SKIP_REASONS: dict[str, SkipCode] = {"embeddings": "relayed_embeddings", "rerank": "relayed_rerank"}


class UpstreamRequest:
    """A request with a JSON body, bound to its model's backend."""

    def __init__(self, gateway: Gateway, request: Request, body: RequestBody, path: str) -> None:
        self.state: RequestState = request.scope["evenhand"]
        self.route = find_model(gateway.routes, body.fields.get("model"))
        self.headers = get_upstream_headers(request.scope, with_credentials=self.route.passes_credentials)
        self.model = self.route.settings.upstream_model or body.fields.get("model") or ""
        self.state.model_label = self.route.get_label(body.fields.get("model"), is_accepted=False)
        self._body, self._path = body, path
        self._query = request.scope["query_string"].decode("latin-1")
        self._cipher = _create_cipher(self.state) if path.startswith("responses") else None
        self._overrides: JsonObject = {}
        if self.route.settings.upstream_model and self.model != body.fields.get("model"):
            self._overrides["model"] = self.model
        if self._cipher:
            self._overrides |= _decrypt_references(self._cipher, body.fields)

    async def send_body(
        self, fields: Mapping[str, Any], groups: tuple[AttentionGroup, ...] = (), response_prefix: str = ""
    ) -> Reply:
        """Send `fields`, as the client's own bytes if they are unchanged."""
        if self._overrides:
            fields = {**fields, **self._overrides}
        raw = (self._body.raw if fields is self._body.fields else None) or encode_json(fields)
        call = Call(
            fields, raw, self._path, self.headers, groups=groups, response_prefix=response_prefix, query=self._query
        )
        reply = await self.route.backend.send(call)
        self.state.model_label = self.route.get_label(self._body.fields.get("model"), is_accepted=reply.status == 200)
        return _encrypt_ids(self._cipher, reply)


async def relay_request(gateway: Gateway, request: Request, body: RequestBody, send: Send) -> None:
    path = request.scope["route"].path.removeprefix("/v1/")
    upstream = UpstreamRequest(gateway, request, body, path)
    try:
        reply = await upstream.send_body(body.fields)
    finally:
        if path in _SKIP_REASONS:
            gateway.monitor.metrics.skipped.labels(upstream.state.model_label, _SKIP_REASONS[path]).inc()
    await relay_reply(reply, send, upstream.state, gateway.traffic)


async def relay_stored_response(gateway: Gateway, request: Request, response_id: str, send: Send) -> None:
    """Relay a sub-route of one response. Its id names no model, so each upstream is tried until one has it."""
    state: RequestState = request.scope["evenhand"]
    cipher = _create_cipher(state)
    if cipher:
        response_id = cipher.decrypt_id(response_id, "response_id")
    path = request.scope["route"].path.removeprefix("/v1/").format(response_id=_quote_path(response_id, safe=""))
    routes = [route for route in gateway.routes.values() if route.settings.upstream] or [*gateway.routes.values()]
    for route in routes[:-1]:
        with contextlib.suppress(UpstreamError):
            reply = await route.backend.send(_create_call(route, request, path))
            if reply.status not in (401, 403, 404, 405):
                break
            await reply.aclose()
    else:
        reply = await routes[-1].backend.send(_create_call(routes[-1], request, path))
    await relay_reply(_encrypt_ids(cipher, reply), send, state)


async def relay_model_list(gateway: Gateway, request: Request, send: Send) -> None:
    """Send the backend's own list, after the names under `models`."""
    names, route = gateway.settings.models, gateway.routes.get(ANY_MODEL)
    if route and not names:
        reply = await route.backend.send(_create_call(route, request, "models"))
    else:
        await gateway.authenticate_upstream(request)
        models = [describe_model(name) for name in names]
        if route:
            # The named models are still served while this backend is down.
            with contextlib.suppress(UpstreamError):
                models += [model for model in await _list_models(route, request) if model.get("id") not in names]
        reply = Reply.of({"object": "list", "data": models})
    await relay_reply(reply, send, request.scope["evenhand"])


async def relay_model(gateway: Gateway, request: Request, name: str, send: Send) -> None:
    route = find_model(gateway.routes, name)
    if route.name != ANY_MODEL:
        await gateway.authenticate_upstream(request)
        reply = Reply.of(describe_model(name))
    else:
        reply = await route.backend.send(_create_call(route, request, f"models/{_quote_path(name, safe='/:@')}"))
        if reply.status in (404, 405):
            # vLLM has only the list.
            await reply.aclose()
            models = {str(model.get("id")): model for model in await _list_models(route, request)}
            reply = Reply.of(find_model(models, name))
    await relay_reply(reply, send, request.scope["evenhand"])


async def _list_models(route: ModelRoute, request: Request) -> list[JsonObject]:
    listing = await route.backend.complete(_create_call(route, request, "models"))
    return [model for _, model in iter_objects(listing.get("data"))]


def _create_call(route: ModelRoute, request: Request, path: str) -> Call:
    headers = get_upstream_headers(request.scope, with_credentials=route.passes_credentials)
    query = request.scope["query_string"].decode("latin-1")
    return Call(None, path=path, headers=headers, query=query, method=request.method)


def _quote_path(identifier: str, safe: str) -> str:
    """Percent-encode a client's identifier, so that it cannot address another upstream path."""
    if {"", ".", ".."} & set(identifier.split("/")):
        raise NotFound("An id cannot have an empty, `.` or `..` path segment.", code="unknown_url")
    return quote(identifier, safe, errors="replace")


def _create_cipher(state: RequestState) -> ResponseIdCipher | None:
    return ResponseIdCipher(state.api_key) if state.api_key else None


def _decrypt_references(cipher: ResponseIdCipher, fields: JsonObject) -> JsonObject:
    if fields.get("request_id"):
        raise BadRequest("`request_id` sets vLLM's response id, and could claim another client's.", param="request_id")
    key = "previous_response_id"
    return {key: cipher.decrypt_id(fields[key], key)} if fields.get(key) else {}


def _encrypt_ids(cipher: ResponseIdCipher | None, reply: Reply) -> Reply:
    return reply.update_payloads(cipher.encrypt_payload) if cipher and reply.status == 200 else reply
