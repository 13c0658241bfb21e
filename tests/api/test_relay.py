"""The relay: unchanged bytes, unbuffered streams, cancellation and upstream failures."""

import asyncio
import gc
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from aiohttp import web

from evenhand.backends.base import Reply
from evenhand.protocol.sse import parse_events
from tests.support.chats import make_conflict_request, make_plain_request, post_chat
from tests.support.payloads import make_chat_event, make_completion, make_events
from tests.support.servers import find_free_port, open_stream, run_proxy_process, wait_until


def test_request_without_evidence_forwarded_byte_for_byte(proxy, upstream, path):
    raw = json.dumps(make_plain_request("café", path), indent=1).encode()[:-1] + b',\r\n"future":{"a":1e2,"b":1.50}}'
    response = post_chat(proxy, path=path, content=raw, headers={"x-request-id": "r1", "x-evenhand-mode": "on"})
    [received] = upstream.received
    assert (received.path, received.raw, received.headers["x-request-id"]) == (f"/v1/{path}", raw, "r1")
    assert "x-evenhand-mode" not in received.headers
    assert (response.headers["x-evenhand-conflicts"], response.headers["x-evenhand-applied"]) == ("0", "")


@pytest.mark.parametrize("value", [rb'"cut \ud83d"', b"123456789012345678901234567", b"-Infinity", b"0.1"])
def test_removing_options_preserves_other_values(proxy, upstream, value):
    raw = b'{"messages":[{"role":"user","content":"Hi"}],"future":%b,"evenhand":{}}' % value
    assert post_chat(proxy, content=raw).status_code == 200
    assert upstream.received[0].json == {key: value for key, value in json.loads(raw).items() if key != "evenhand"}


@pytest.mark.parametrize("status", [200, 400, 401, 429, 500, 503])
def test_status_body_and_headers_relayed_without_retry(proxy, upstream, status):
    body = b'{"choices": [{"message": {"reasoning": "hm", "future": 1.50}}]}  '

    async def handle_request(_):
        return web.Response(status=status, body=body, headers={"Retry-After": "7", "X-Evenhand-Applied": "forged"})

    upstream.handler = handle_request
    response = post_chat(proxy)
    assert (response.status_code, response.content, response.headers["retry-after"]) == (status, body, "7")
    assert response.headers["x-evenhand-applied"] == ""
    assert len(upstream.received) == 1


def test_stream_chunks_relayed_unbuffered(proxy, upstream):
    call = {"index": 0, "id": "t1", "function": {"name": "f", "arguments": '{"a"'}}
    chunks = [
        b": ping\n\n",
        make_chat_event({"reasoning_content": "hm"}),
        make_chat_event({"tool_calls": [call]}),
        b"data: [DONE]\n\n",
    ]
    acknowledged = threading.Semaphore(0)

    async def handle_request(request):
        response = await open_stream(request)
        for chunk in chunks:
            await response.write(chunk)
            assert await asyncio.to_thread(acknowledged.acquire, timeout=20)
        return response

    upstream.handler = handle_request
    content = []
    with httpx.stream(
        "POST", f"{proxy.url}/chat/completions", json=make_plain_request(stream=True), timeout=20
    ) as response:
        for chunk in response.iter_raw():
            content.append(chunk)
            acknowledged.release()
    assert content == chunks


@pytest.mark.parametrize("phase", ["before headers", "before the first token", "mid-stream"])
def test_client_disconnect_cancels_upstream(start_proxy, upstream, phase):
    async def handle_request(request):
        if phase != "before headers":
            response = await open_stream(request)
        if phase == "mid-stream":
            await response.write(make_chat_event({"content": "One"}))
        await asyncio.sleep(120)

    upstream.handler = handle_request
    proxy, key = start_proxy(api_keys="k1"), {"authorization": "Bearer k1"}
    body = json.dumps(make_plain_request(stream=phase != "before headers"))
    head = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer k1\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(proxy.root).port), 20) as client:
        client.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(lambda: upstream.received)
        expected, received = (
            {"before headers": b"", "before the first token": b"200 OK", "mid-stream": b"One"}[phase],
            b"",
        )
        while expected not in received:
            received += client.recv(4096)
    wait_until(lambda: upstream.received[0].cancelled)
    wait_until(lambda: proxy.get_metric("evenhand_requests_total", key, status="499") == 1)
    assert proxy.get_metric("evenhand_requests_in_flight", key) == 0


def test_aborted_streams_release_replies(start_proxy, upstream):
    proxy = start_proxy()

    async def stream_forever(request):
        response = await open_stream(request)
        while True:
            await response.write(make_chat_event({"content": "More"}))
            await asyncio.sleep(0.01)

    def count_replies():
        gc.collect()
        return sum(type(item) is Reply for item in gc.get_objects())

    upstream.handler = stream_forever
    before = count_replies()
    with httpx.Client() as client:
        for _ in range(30):
            with client.stream(
                "POST", f"{proxy.url}/chat/completions", json=make_conflict_request(stream=True)
            ) as response:
                next(response.iter_raw())
    wait_until(lambda: proxy.get_metric("evenhand_answers_total", outcome="unjudged") == 30)
    wait_until(lambda: count_replies() <= before + 2)


def test_broken_stream_sends_error_event_without_retry(start_proxy, upstream):
    async def handle_request(request):
        response = await open_stream(request)
        await response.write(make_chat_event({"content": "One"}))
        await asyncio.sleep(0.2)
        request.transport.abort()
        return response

    upstream.handler = handle_request
    proxy = start_proxy(upstream=[upstream.url, upstream.url])
    content = b""
    with (
        pytest.raises(httpx.RemoteProtocolError),
        httpx.stream("POST", f"{proxy.url}/chat/completions", json=make_plain_request(stream=True)) as response,
    ):
        for chunk in response.iter_raw():
            content += chunk
    assert content.startswith(make_chat_event({"content": "One"})) and b"[DONE]" not in content
    assert len(upstream.received) == 1
    with pytest.raises(openai.APIError, match="upstream failed"):
        list(openai.OpenAI(base_url=proxy.url, api_key="-").chat.completions.create(**make_plain_request(stream=True)))
    wait_until(lambda: proxy.get_metric("evenhand_requests_total", status="502") == 2)


def test_early_end_of_stream_adds_no_done_event(proxy, upstream):
    async def handle_request(request):
        response = await open_stream(request)
        await response.write(make_chat_event({"content": "One"}))
        return response

    upstream.handler = handle_request
    assert post_chat(proxy, make_plain_request(stream=True)).content == make_chat_event({"content": "One"})


def test_unreachable_upstream_returns_502_and_fails_readiness(start_proxy):
    proxy = start_proxy(upstream=f"http://127.0.0.1:{find_free_port()}/v1")
    response = post_chat(proxy)
    assert (response.status_code, response.json()["error"]["code"]) == (502, "upstream_failed")
    assert httpx.get(f"{proxy.root}/readyz").status_code == 503
    assert httpx.get(f"{proxy.root}/healthz").status_code == 200


def test_upstream_timeout_returns_504(start_proxy, upstream):
    upstream.handler = lambda _: asyncio.sleep(120)
    response = post_chat(start_proxy(timeout=0.3))
    assert (response.status_code, response.json()["error"]["code"]) == (504, "upstream_timeout")


@pytest.mark.parametrize("route", ["embeddings", "rerank", "messages/count_tokens", "responses/input_tokens"])
def test_non_generation_route_relayed_unchanged(proxy, upstream, route):
    raw = b'{"model": "m",  "input": "x"}'
    assert httpx.post(f"{proxy.url}/{route}?api-version=2%2B", content=raw).json() == make_completion()
    assert [(received.path, received.raw) for received in upstream.received] == [(f"/v1/{route}?api-version=2%2B", raw)]


@pytest.mark.parametrize("is_aborted", [False, True])
def test_stream_cut_inside_event_ends_in_error_event(proxy, upstream, path, is_aborted):
    first_event, second_event, *_ = make_events(path, "One two")

    async def handle_request(request):
        response = await open_stream(request)
        await response.write(first_event + second_event[:-20])
        if is_aborted:
            await asyncio.sleep(0.05)
            request.transport.abort()
        return response

    upstream.handler, content = handle_request, b""
    body = make_plain_request(path=path, stream=True)
    with pytest.raises(httpx.RemoteProtocolError), httpx.stream("POST", f"{proxy.url}/{path}", json=body) as response:
        for chunk in response.iter_raw():
            content += chunk
    relayed, error = parse_events(content)
    assert relayed.raw == first_event and "upstream" in error.parse_json()["error"]["message"]
    assert error.name == ("error" if path in ("responses", "messages") else "")


@pytest.mark.parametrize("comment", [b": ping\n\n", b": ping\n"])
def test_keep_alive_comment_not_delayed_by_report_or_footer(proxy, upstream, comment):
    async def handle_request(request):
        await (await open_stream(request)).write(comment)
        await asyncio.sleep(120)

    upstream.handler = handle_request
    body = make_conflict_request(stream=True, evenhand={"report": True, "footer": "on"})
    with httpx.stream("POST", f"{proxy.url}/chat/completions", json=body, timeout=20) as response:
        assert next(response.iter_raw()) == comment


@pytest.mark.parametrize(
    "url_path", ["/v1/load_lora_adapter", "/tokenize", "/v1/completions/%2e%2e/files", "/v1/rerank/"]
)
def test_unknown_path_not_relayed(proxy, upstream, url_path):
    response = httpx.post(proxy.root + url_path, json=make_plain_request())
    assert (response.status_code, response.json()["error"]["code"]) == (404, "unknown_url")
    assert not upstream.received


def test_upstream_cookies_not_stored(proxy, upstream):
    async def handle_request(_):
        return web.json_response(make_completion(), headers={"set-cookie": "who=first"})

    upstream.handler = handle_request
    post_chat(proxy)
    post_chat(proxy)
    assert "cookie" not in upstream.received[1].headers


def test_sigterm_drains_open_stream(upstream):
    release = threading.Event()

    async def handle_request(request):
        response = await open_stream(request)
        await response.write(make_chat_event({"content": "One"}))
        await asyncio.to_thread(release.wait, 30)
        await response.write(make_chat_event({}, "stop") + b"data: [DONE]\n\n")
        return response

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", httpx.URL(proxy.root).port)) != 0

    upstream.handler = handle_request
    with run_proxy_process("--upstream", upstream.url) as proxy, ThreadPoolExecutor() as pool:
        response = pool.submit(post_chat, proxy, make_plain_request(stream=True))
        wait_until(lambda: upstream.received)
        proxy.process.send_signal(signal.SIGTERM)
        wait_until(refuses_connections)
        release.set()
        assert response.result().content.endswith(b"[DONE]\n\n")
        assert proxy.process.wait(30) in (0, -signal.SIGTERM)
        assert "Traceback" not in proxy.log.read_text()
