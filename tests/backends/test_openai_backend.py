import asyncio
import os
from base64 import b64encode

import pytest
from aiohttp import web

from evenhand.backends.base import Call
from evenhand.backends.openai import OpenAIBackend, find_proxy_url
from evenhand.errors import SetupError, UpstreamTimeout


@pytest.fixture(autouse=True)
def _clear_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def make_echo_handler(name):
    async def echo_request(request):
        headers = {key.lower(): value for key, value in request.headers.items()}
        return web.json_response({"server": name, "method": request.method, "target": request.raw_path, **headers})

    return echo_request


@pytest.mark.parametrize(
    ("call", "method", "target"),
    [
        (Call(None, path="models/org%2Fname"), "GET", "/v1/models/org%2Fname"),
        (Call(None, path="responses/r1", query="include[]=a%20b"), "GET", "/v1/responses/r1?include[]=a%20b"),
        (Call(None, path="responses/r1/cancel", method="POST"), "POST", "/v1/responses/r1/cancel"),
        (Call(None, path="responses/r1", method="DELETE"), "DELETE", "/v1/responses/r1"),
    ],
)
async def test_method_and_target_are_relayed(start_server, close_later, call, method, target):
    backend = close_later(OpenAIBackend(await start_server(make_echo_handler("upstream"))))
    received = await backend.complete(call)
    assert (received["method"], received["target"]) == (method, target)


async def test_api_key_header_depends_on_protocol(start_server, close_later):
    backend = close_later(OpenAIBackend(await start_server(make_echo_handler("upstream")), api_key="key"))
    chat, messages = [await backend.complete(Call({}, path=path)) for path in ("chat/completions", "messages")]
    assert (chat["authorization"], chat.get("x-api-key"), messages["x-api-key"]) == ("Bearer key", None, "key")


async def test_http_proxy_and_no_proxy(start_server, close_later, monkeypatch):
    url, proxy_url = [await start_server(make_echo_handler(name)) for name in ("upstream", "proxy")]
    monkeypatch.setenv("HTTP_PROXY", proxy_url.removesuffix("/v1").replace("//", "//user:secret@"))
    received = await close_later(OpenAIBackend(url)).complete(Call({}))
    assert (received["server"], received["host"]) == ("proxy", url.split("/")[2])
    assert received["proxy-authorization"] == f"Basic {b64encode(b'user:secret').decode()}"

    monkeypatch.setenv("NO_PROXY", "example.test, 127.0.0.1")
    assert (await close_later(OpenAIBackend(url)).complete(Call({})))["server"] == "upstream"


async def test_https_proxy_receives_connect(exit_stack, close_later, monkeypatch):
    request_lines = []

    async def refuse_tunnel(reader, writer):
        request_lines.append(await reader.readline())
        writer.write(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
        writer.close()

    proxy = await exit_stack.enter_async_context(await asyncio.start_server(refuse_tunnel, "127.0.0.1", 0))
    address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    monkeypatch.setenv("https_proxy", address)
    backend = close_later(OpenAIBackend(f"https://{address}/v1"))
    assert not await backend.ready()
    assert request_lines == [f"CONNECT {address} HTTP/1.1\r\n".encode()]
    assert "through the HTTP proxy" in backend.get_health()[0].failure


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_proxied"),
    [
        ("*", "http://gpu.test/v1", False),
        (".test", "http://gpu.test:8000/v1", False),
        ("gpu.test:8000", "http://gpu.test:8000/v1", False),
        ("gpu.test:8000", "http://gpu.test:8001/v1", True),
        ("::1", "http://[::1]:8000/v1", False),
        ("", "https://gpu.test/v1", False),
    ],
)
def test_find_proxy_url(monkeypatch, no_proxy, url, is_proxied):
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.test")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert find_proxy_url(url) == ("http://proxy.test" if is_proxied else None)


def test_socks_proxy_is_a_setup_error(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://proxy.test")
    with pytest.raises(SetupError, match="NO_PROXY"):
        find_proxy_url("http://gpu.test/v1")


async def test_timeout_error_states_the_timeout(start_server, close_later):
    backend = close_later(OpenAIBackend(await start_server(lambda _: asyncio.Event().wait()), timeout=0.05))
    with pytest.raises(UpstreamTimeout, match=r"0\.05 s"):
        await backend.send(Call({}))
