"""Real servers on loopback: the proxy, in a thread or a process, and a scripted upstream."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import uvicorn
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from evenhand.api.app import create_app
from evenhand.backends import factory
from evenhand.config.settings import Settings
from tests.support.payloads import make_events, make_response


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {seconds} s"
        time.sleep(0.02)
    return result


@dataclass
class Proxy:
    root: str
    process: subprocess.Popen | None = None
    log: Path | None = None

    @property
    def url(self):
        return f"{self.root}/v1"

    def get_metric(self, name, headers=None, **labels):
        """Return the sum of a metric's series that have these labels."""
        families = text_string_to_metric_families(httpx.get(f"{self.root}/metrics", headers=headers, verify=False).text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@contextmanager
def run_proxy(make_backend=factory.make_backend, **settings):
    """Run the proxy in a thread, with `detect: rules` unless `options` sets `detect`."""
    settings["options"] = {"detect": "rules", **settings.get("options", {})}
    with serve_app(create_app(Settings(**settings), make_backend)) as proxy:
        yield proxy


@contextmanager
def run_proxy_process(*arguments, env=None, command=(sys.executable, "-m", "evenhand", "serve"), cwd=None, seconds=300):
    """`evenhand serve ARGUMENTS` as a process of its own, on a free port.

    It uses `detect: rules`. To get the default or a config file's value, set EVENHAND_OPTIONS__DETECT to "" in `env`.
    """
    clean = {name: value for name, value in os.environ.items() if not name.startswith("EVENHAND_")}
    clean["EVENHAND_OPTIONS__DETECT"] = "rules"
    with tempfile.NamedTemporaryFile(suffix=".log") as output:
        log = Path(output.name)
        full = [*map(str, command), "--port", "0", *map(str, arguments)]
        process = subprocess.Popen(full, env=clean | (env or {}), cwd=cwd, stdout=output, stderr=output)

        def find_port():
            assert process.poll() is None, log.read_text()
            return re.search(r"Serving at http://\S+:(\d+)/v1", log.read_text())

        def is_healthy():
            try:
                return httpx.get(f"{root}/healthz", timeout=seconds).is_success
            except httpx.ConnectError:
                return not find_port()

        try:
            root = f"http://127.0.0.1:{wait_until(find_port, seconds)[1]}"
            wait_until(is_healthy, seconds)
            yield Proxy(root, process, log)
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


@contextmanager
def serve_app(app):
    """Run an ASGI app on a real socket, in a thread."""
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, ws="none", timeout_graceful_shutdown=2))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_until(lambda: server.started or not thread.is_alive(), 300)
        yield Proxy(f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}")
    finally:
        server.should_exit = True
        thread.join(30)


async def open_stream(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    return response


@dataclass
class ReceivedRequest:
    path: str
    headers: dict
    raw: bytes
    client_port: int
    method: str = "POST"
    cancelled: bool = False

    @property
    def json(self):
        return json.loads(self.raw)


class Upstream:
    """A server of the four protocols that records each POST and each request for a stored response.

    Set `answer` (text) or `handler` (an aiohttp handler).
    """

    def __init__(self, port=0, key=None):
        self.port, self.key = port, key
        self.reset_script()

    def reset_script(self):
        self.answer = "Fine."
        self.has_tool_call = False
        self.owner = "test"
        self.handler = None
        self.received = []

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start_server(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start_server(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_get("/v1/models", self._list_models)
        app.router.add_route("*", "/v1/responses/{path:.*}", self._handle_request)
        app.router.add_post("/{path:.*}", self._handle_request)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]

    def _check_key(self, request):
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            raise web.HTTPUnauthorized(
                text='{"error": {"message": "bad key", "type": "auth"}}', content_type="application/json"
            )

    async def _list_models(self, request):
        self._check_key(request)
        return web.json_response({"object": "list", "data": [{"id": "m", "object": "model", "owned_by": self.owner}]})

    async def _handle_request(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        received = ReceivedRequest(
            request.path_qs,
            headers,
            await request.read(),
            request.transport.get_extra_info("peername")[1],
            request.method,
        )
        self.received.append(received)
        self._check_key(request)
        try:
            return await (self.handler or self.send_answer)(request)
        except asyncio.CancelledError:
            received.cancelled = True
            raise

    async def send_answer(self, request):
        path = request.path.removeprefix("/v1/")
        if not json.loads(await request.read() or "{}").get("stream"):
            return web.json_response(make_response(path, self.answer, has_tool_call=self.has_tool_call))
        response = await open_stream(request)
        for chunk in make_events(path, self.answer, has_tool_call=self.has_tool_call):
            await response.write(chunk)
        return response
