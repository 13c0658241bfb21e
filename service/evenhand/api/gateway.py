"""The long-lived components of a running proxy, started and closed together."""

import asyncio
from contextlib import AsyncExitStack

from starlette.requests import Request

from evenhand.api.access import AccessControl
from evenhand.api.headers import get_internal_headers, get_upstream_headers
from evenhand.api.middleware import RequestState
from evenhand.api.registry import MetricsRegistry
from evenhand.api.routing import BackendFactory, ModelRoute
from evenhand.backends.base import Backend, Call, Headers
from evenhand.backends.converter import make_converter
from evenhand.config.backend import BackendSettings
from evenhand.config.settings import Settings
from evenhand.detection.conflict import ConflictDetector
from evenhand.detection.model import ModelConflictDetector
from evenhand.errors import Unauthorized
from evenhand.evaluation.judge import LlmJudge
from evenhand.monitoring.capture import RequestCapture
from evenhand.monitoring.monitor import LiveMonitor
from evenhand.monitoring.traffic import TrafficMetrics
from evenhand.pipeline.planner import Planner
from evenhand.pipeline.workers import WorkerPool
from evenhand.protocol.serialization import JsonObject

_READINESS_TIMEOUT_SECONDS = 3


class Gateway:
    def __init__(self, settings: Settings, make_backend: BackendFactory) -> None:
        self.settings = settings
        self._backends: list[Backend] = []
        self._exit_stack: AsyncExitStack | None = None

        def add_backend(backend_settings: BackendSettings) -> Backend:
            self._backends.append(make_backend(backend_settings))
            return self._backends[-1]

        self.routes = {
            name: ModelRoute(name, model, settings, add_backend(model))
            for name, model in settings.served_models.items()
        }
        reader, converter, judge = settings.reader.backend, settings.converter, settings.judge
        self._reader_backend = add_backend(reader) if reader else None
        self._converter = make_converter(add_backend(converter), converter.upstream_model or "") if converter else None
        llm_judge = LlmJudge(add_backend(judge), judge.upstream_model or "", judge.parameters) if judge else None

        self.access = AccessControl(settings)
        self.registry = MetricsRegistry()
        self.traffic = TrafficMetrics(self.registry.local)
        self.capture = RequestCapture(settings.capture, self.registry.local)
        self.monitor = LiveMonitor(
            self.registry.local,
            settings.monitor,
            llm_judge=llm_judge,
            conflict_log_settings=settings.conflict_log,
            recall=settings.reader.recall,
        )
        self._workers = WorkerPool()
        # Known in advance, so that a request without evidence builds no detector.
        self.detector_timeouts = {
            name: self.create_detector(route, name).timeout_seconds for name, route in self.routes.items()
        }

    async def start(self) -> None:
        if self._exit_stack:
            return
        async with AsyncExitStack() as stack:
            stack.callback(self.registry.close)
            closers = [backend.aclose for backend in self._backends]
            for close in (*closers, self._workers.aclose, self.capture.aclose, self.monitor.aclose):
                stack.push_async_callback(close)
            for backend in self._backends:
                await backend.start()
            await self.capture.start()
            labels = [route.fixed_label for route in self.routes.values() if route.fixed_label]
            for label in labels:
                self.traffic.initialize_model(label)
            await self.monitor.start(labels)
            self._exit_stack = stack.pop_all()

    async def aclose(self) -> None:
        stack, self._exit_stack = self._exit_stack, None
        if stack:
            await stack.aclose()

    def create_detector(
        self, route: ModelRoute, model: str, headers: Headers = (), cache_salt: str | None = None
    ) -> ModelConflictDetector:
        """Detect on `reader.backend`, which never gets `headers`, or else on the request's own backend."""
        reader = self.settings.reader
        if reader.backend and self._reader_backend:
            reader_model = reader.backend.upstream_model or model
            return ModelConflictDetector(reader, self._reader_backend, reader_model, cache_salt=cache_salt)
        return ModelConflictDetector(reader, route.backend, model, headers=headers, cache_salt=cache_salt)

    def create_planner(self, detector: ConflictDetector, timeout_seconds: float | None = None) -> Planner:
        return Planner(
            self.settings.policy,
            detector=detector,
            converter=self._converter,
            timeout_seconds=timeout_seconds,
            workers=self._workers,
            is_dismissed=self.monitor.conflict_log.is_dismissed,
        )

    async def check_readiness(self) -> bool:
        routes = self.routes.values()
        results = await asyncio.gather(*(_probe_backend(route.backend) for route in routes))
        required = (result for route, result in zip(routes, results, strict=True) if route.settings.require_rebalancing)
        is_ready = any(results) and all(required)
        self.traffic.readiness.labels("ready" if is_ready else "not_ready").inc()
        return is_ready

    def list_unready_reasons(self) -> list[str]:
        """`/readyz` needs no key, so the reasons omit the servers' addresses."""
        reasons = (
            server.failure or (server.rebalancing_disabled_reason if route.settings.require_rebalancing else None)
            for route in self.routes.values()
            for server in route.backend.get_health()
        )
        return list(dict.fromkeys(filter(None, reasons)))

    def describe_backends(self) -> list[JsonObject]:
        return [_describe_route(route) for route in self.routes.values()]

    async def authenticate_upstream(self, request: Request) -> None:
        """If only the upstream checks credentials, ask it. Call this before work that sends it no request."""
        state: RequestState = request.scope["evenhand"]
        if not self.settings.pass_credentials or self.settings.api_keys or state.is_upstream_authenticated:
            return
        if self.access.has_operator_key(request.scope["path"], request.headers):
            return
        headers = get_internal_headers(get_upstream_headers(request.scope, with_credentials=True))
        for route in self.routes.values():
            reply = await route.backend.send(Call(None, path="models", headers=headers))
            await reply.aclose()
            if reply.status == 200:
                state.is_upstream_authenticated = True
                return
        raise Unauthorized("The upstream did not accept these credentials.", code="invalid_api_key")


def _describe_route(route: ModelRoute) -> JsonObject:
    return {
        "model": route.name,
        "kind": route.backend.kind,
        "rebalance": route.backend.capabilities.rebalance,
        "lead": route.backend.capabilities.lead,
        "detect": route.option_resolver.defaults.detect,
        "servers": [
            {"name": name, "failure": failure, "rebalancing_disabled_reason": reason}
            for name, failure, reason in route.backend.get_health()
        ],
    }


async def _probe_backend(backend: Backend) -> bool:
    try:
        return await asyncio.wait_for(backend.ready(), _READINESS_TIMEOUT_SECONDS)
    except TimeoutError:
        return False
