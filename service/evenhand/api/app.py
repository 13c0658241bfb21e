"""The app factory and its routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from evenhand.api import forwarding, schemas
from evenhand.api.body import read_body
from evenhand.api.conflicts import create_conflict_router
from evenhand.api.gateway import Gateway
from evenhand.api.generation import GenerationHandler
from evenhand.api.middleware import Endpoint, RequestMiddleware
from evenhand.api.relay import CancellableResponse
from evenhand.api.routing import BackendFactory
from evenhand.api.status import create_status_response
from evenhand.backends import factory
from evenhand.config.settings import Settings
from evenhand.errors import BadRequest, NotFound
from evenhand.protocol.base import ApiProtocol
from evenhand.protocol.registry import CHAT_COMPLETIONS, PROTOCOLS
from evenhand.protocol.serialization import JsonObject, encode_json

_EXPOSED_HEADERS = (
    "X-Evenhand-Conflicts",
    "X-Evenhand-Applied",
    "X-Evenhand-Request-Id",
    "X-Evenhand-Skipped",
    "Retry-After",
)
_STORED_RESPONSE_ROUTES = (("GET", ""), ("DELETE", ""), ("POST", "/cancel"), ("GET", "/input_items"))


class _ProxyApp(FastAPI):
    def openapi(self) -> dict[str, Any]:
        return self.openapi_schema or schemas.complete_document(super().openapi())


def create_app(settings: Settings, make_backend: BackendFactory = factory.make_backend) -> FastAPI:
    """Return the proxy as an ASGI app. Pass `make_backend` to use a `Backend` subclass of your own."""
    gateway = Gateway(settings, make_backend)

    @asynccontextmanager
    async def run_gateway(_: FastAPI) -> AsyncIterator[None]:
        await gateway.start()
        try:
            yield
        finally:
            await gateway.aclose()

    app = _ProxyApp(
        title="Evenhand",
        version=version("evenhand"),
        lifespan=run_gateway,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _handle_unknown_route},
    )
    app.state.gateway = gateway
    generation_endpoints = _add_generation_routes(app, gateway)
    _add_relayed_routes(app, gateway)
    _add_operator_routes(app, gateway)
    app.include_router(
        create_conflict_router(gateway.monitor.conflict_log, gateway.access), responses=schemas.ERROR_RESPONSES
    )
    app.add_middleware(
        RequestMiddleware,
        access=gateway.access,
        traffic=gateway.traffic,
        max_concurrency=settings.limits.concurrency,
        direct_endpoints=generation_endpoints,
    )
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[origin.rstrip("/") for origin in settings.allowed_origins],
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=_EXPOSED_HEADERS,
        )
    return app


def _add_generation_routes(app: FastAPI, gateway: Gateway) -> dict[str, Endpoint]:
    limits = gateway.settings.limits

    def create_endpoint(protocol: ApiProtocol) -> Endpoint:
        async def generate_answer(request: Request) -> Response:
            """Generate an answer, with the request's evidence normalized and its conflicts named."""
            body = await read_body(request, limits)
            return CancellableResponse(GenerationHandler(gateway, request, body, protocol).send_answer)

        return generate_answer

    endpoints = {f"/v1/{path}": create_endpoint(protocol) for path, protocol in PROTOCOLS.items()}
    for path, endpoint in endpoints.items():
        extra = schemas.describe_body(schemas.GENERATION_BODIES[path.removeprefix("/v1/")])
        app.post(path, responses=schemas.ANSWER_RESPONSES, openapi_extra=extra)(endpoint)

    @app.post("/v1/evenhand/inspect", responses=schemas.REPORT_RESPONSES, openapi_extra=schemas.INSPECTION_EXTRA)
    async def inspect_request(request: Request) -> Response:
        """Report what would be sent for a request, and why. No answer is generated."""
        protocol = PROTOCOLS.get(request.query_params.get("route", CHAT_COMPLETIONS.path))
        if protocol is None:
            raise BadRequest(f"`route` must be one of {', '.join(PROTOCOLS)}.", param="route")
        await gateway.authenticate_upstream(request)
        body = await read_body(request, limits)
        return CancellableResponse(GenerationHandler(gateway, request, body, protocol).send_inspection)

    return endpoints


def _add_relayed_routes(app: FastAPI, gateway: Gateway) -> None:
    async def relay_request(request: Request) -> Response:
        """Relayed unchanged."""
        body = await read_body(request, gateway.settings.limits)
        return CancellableResponse(partial(forwarding.relay_request, gateway, request, body))

    async def relay_stored_response(request: Request, response_id: str) -> Response:
        """Relayed. With `api_keys`, only the key that created the response reaches it."""
        return CancellableResponse(partial(forwarding.relay_stored_response, gateway, request, response_id))

    for path in forwarding.RELAYED_PATHS:
        extra = schemas.describe_body(schemas.RelayedBody)
        app.post(f"/v1/{path}", responses=schemas.ANSWER_RESPONSES, openapi_extra=extra)(relay_request)
    for method, suffix in _STORED_RESPONSE_ROUTES:
        path = "/v1/responses/{response_id}" + suffix
        app.add_api_route(path, relay_stored_response, methods=[method], responses=schemas.ANSWER_RESPONSES)

    @app.get("/v1/models", responses=schemas.ERROR_RESPONSES)
    async def list_models(request: Request) -> Response:
        return CancellableResponse(partial(forwarding.relay_model_list, gateway, request))

    @app.get("/v1/models/{model:path}", responses=schemas.ERROR_RESPONSES)
    async def get_model(request: Request, model: str) -> Response:
        return CancellableResponse(partial(forwarding.relay_model, gateway, request, model))


def _add_operator_routes(app: FastAPI, gateway: Gateway) -> None:
    @app.get("/v1/evenhand/stats", responses=schemas.ERROR_RESPONSES)
    async def get_stats(request: Request) -> Response:
        """DCR and FPR with intervals, and each backend's capabilities and health."""
        await gateway.authenticate_upstream(request)
        stats = await asyncio.to_thread(gateway.monitor.get_stats, gateway.registry)
        return _create_json_response(stats | {"backends": gateway.describe_backends()})

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def get_metrics(request: Request) -> Response:
        if not gateway.settings.public_metrics:
            await gateway.authenticate_upstream(request)
        return Response(await asyncio.to_thread(generate_latest, gateway.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    async def get_status_page() -> Response:
        return create_status_response()

    @app.get("/healthz")
    async def check_liveness() -> Response:
        return _create_json_response({"status": "alive"})

    @app.get("/readyz", responses={503: {"description": "No model can be served."}})
    async def check_readiness() -> Response:
        """Ready while any model can be served, since removing the proxy from service would lose the others too."""
        if await gateway.check_readiness():
            return _create_json_response({"status": "ready"})
        return _create_json_response({"status": "not ready", "reasons": gateway.list_unready_reasons()}, 503)


def _create_json_response(body: JsonObject, status: int = 200) -> Response:
    return Response(encode_json(body), status, media_type="application/json")


async def _handle_unknown_route(request: Request, error: HTTPException) -> Response:
    if error.status_code == 405:
        message = f"This path does not accept {request.method}."
    elif request.scope["path"].startswith("/v1/v1/"):
        message = "This path has /v1 twice. Anthropic's SDKs take a base URL without /v1."
    elif request.scope["path"].startswith("/v1/"):
        message = "This path is not served. /openapi.json lists those that are."
    else:
        message = "This path is not served. A base URL ends in /v1."
    body = request.scope["evenhand"].protocol.format_error(NotFound(message, code="unknown_url"))
    return Response(encode_json(body), error.status_code, error.headers, "application/json")
