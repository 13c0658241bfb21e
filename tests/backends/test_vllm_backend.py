"""`VllmBackend` against a scripted server that is of another kind, changes, or fails."""

import asyncio
import json
from dataclasses import replace

import pytest
from aiohttp import web

from evenhand.attention.arguments import VERSION, decode_rebalancing
from evenhand.backends.base import Call, Capabilities
from evenhand.backends.vllm import VllmBackend, verifier
from evenhand.errors import UpstreamError
from evenhand.protocol.spans import AttentionGroup, TextSpan
from tests.support.chats import make_plain_request
from tests.support.payloads import make_chat_event, make_completion
from tests.support.servers import find_free_port, open_stream

GROUPS = (AttentionGroup((TextSpan(0, None, 0, 5),)), AttentionGroup((TextSpan(0, None, 6, 11),), 2))
CHAT, RENDER, REBALANCED = "chat/completions", "evenhand/render", "evenhand/chat/completions"
PREFIX = "They differ:"


def make_call(groups=GROUPS, response_prefix="", headers=(), **fields):
    body = make_plain_request("north south?", **fields)
    return Call(
        body, json.dumps(body, indent=3).encode(), headers=headers, groups=groups, response_prefix=response_prefix
    )


class ScriptedVllm:
    """A vLLM with the plugin whose tokens are characters. `overrides` maps a path to a status or a handler."""

    def __init__(self):
        self.port = find_free_port()
        self.owner, self.key = "vllm", None
        self.status = {"version": VERSION, "fingerprint": "first", "model": "m"}
        self.shift_by_groups = {1: 0.0, 2: 0.5}
        self.overrides = {}
        self.requests = []
        self._runner = None

    async def start(self):
        app = web.Application()
        app.router.add_route("*", "/v1/{path:.*}", self._handle_request)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()

    async def stop(self):
        await self._runner.cleanup()

    def pop_paths(self):
        paths, self.requests = [path for path, _ in self.requests], []
        return paths

    async def _handle_request(self, request):
        path, raw = request.match_info["path"], await request.read()
        self.requests.append((path, raw))
        if self.key and request.headers.get("authorization") != self.key:
            return web.Response(status=401)
        if override := self.overrides.get(path):
            return web.Response(status=override) if isinstance(override, int) else await override(request)
        if path.startswith("evenhand/") and self.status is None:
            return web.Response(status=404)
        return web.json_response(self._build_response(path, json.loads(raw or "{}")))

    def _build_response(self, path, body):
        if path == "models":
            return {"data": [{"id": "m", "owned_by": self.owner}]}
        if path == "evenhand/status":
            return self.status
        if path == "completions":
            shift = (
                self.shift_by_groups[len(decode_rebalancing(body["vllm_xargs"]["evenhand"]).groups)]
                if "vllm_xargs" in body
                else 0
            )
            return {"choices": [{"logprobs": {"token_logprobs": [-1] + [shift - 2] * (body["max_tokens"] - 1)}}]}
        if path == RENDER:
            text = "> " + "".join(message["content"] for message in body["messages"])
            offsets = [(at, at + 1) for at in range(len(text))]
            return {
                "text": text,
                "offsets": offsets,
                "token_ids": list(range(len(offsets))),
                "prompt": "digest",
                "fingerprint": self.status["fingerprint"],
            }
        return make_completion(" so.")


def make_stream_handler(*chunks):
    async def handler(request):
        response = await open_stream(request)
        for chunk in chunks:
            await response.write(chunk)
            await asyncio.sleep(0.001)
        return response

    return handler


async def hang_forever(request):
    await asyncio.Event().wait()


@pytest.fixture
async def server():
    server = ScriptedVllm()
    await server.start()
    yield server
    await server.stop()


@pytest.fixture
async def create_backend(server, monkeypatch):
    monkeypatch.setattr(verifier, "MIN_INTERVAL_SECONDS", 0)
    backends = []

    def create_backend(**options):
        backends.append(VllmBackend(f"http://127.0.0.1:{server.port}/v1", **options))
        return backends[-1]

    yield create_backend
    for backend in backends:
        await backend.aclose()


@pytest.fixture
async def backend(server, create_backend):
    backend = create_backend()
    assert await backend.verify() == Capabilities(rebalance=True, lead=True)
    server.pop_paths()
    return backend


async def send_call(backend, call):
    reply = await backend.send(call)
    return reply, await reply.read()


async def is_rebalanced(backend, call):
    return (await send_call(backend, call))[0].rebalanced


async def test_rebalanced_call_merges_vllm_xargs(server, backend):
    request = make_call(cache_salt="tenant", vllm_xargs={"theirs": [1]})
    assert await is_rebalanced(backend, request)
    sent = json.loads(server.requests[-1][1])
    rebalancing = decode_rebalancing(sent["vllm_xargs"].pop("evenhand"))
    assert (rebalancing.groups, rebalancing.start) == (((((2, 7),), 1), (((8, 13),), 2)), 13)
    assert sent == request.body
    assert server.pop_paths() == [RENDER, REBALANCED]
    assert backend.kind == "vllm"


async def test_rebalanced_call_releases_the_weights_inside_a_value(server, backend):
    call = make_call()
    first, second = call.groups
    assert await is_rebalanced(backend, make_call(groups=(first._replace(value="nor"), second)))
    rebalancing = decode_rebalancing(json.loads(server.requests[-1][1])["vllm_xargs"]["evenhand"])
    assert rebalancing.controls.release_sequences == ((2,), (2, 3))


async def test_call_without_groups_is_relayed_unchanged(server, backend):
    assert not await is_rebalanced(backend, make_call(groups=()))
    assert server.requests == [(CHAT, make_call().raw)]


@pytest.mark.parametrize(
    "models", [None, 404, make_stream_handler(b"not JSON")], ids=["other owner", "no route", "not JSON"]
)
async def test_other_server_is_checked_once(server, create_backend, models):
    server.owner, server.overrides = "someone", {"models": models}
    backend = create_backend()
    await backend.start()
    for _ in range(3):
        reply, _ = await send_call(backend, make_call(response_prefix=PREFIX))
    assert server.requests == [("models", b""), *[(CHAT, make_call().raw)] * 3]
    assert (reply.rebalanced, reply.response_prefix, backend.kind) == (False, "", "openai")


async def test_hanging_check_does_not_block_calls(server, create_backend, monkeypatch):
    monkeypatch.setattr(verifier, "MAX_WAIT_SECONDS", 0.05)
    server.overrides["models"] = hang_forever
    backend = create_backend()
    await backend.start()
    assert (await send_call(backend, make_call()))[0].status == 200


async def test_rejected_check_backs_off(server, create_backend, monkeypatch):
    monkeypatch.setattr(verifier, "MIN_INTERVAL_SECONDS", 30)
    server.overrides["models"] = 403
    backend = create_backend()
    await backend.verify()
    for _ in range(4):
        await send_call(backend, make_call(headers=[(b"authorization", b"Bearer k")]))
    assert server.pop_paths() == ["models", "models", *[CHAT] * 4]


async def test_server_is_verified_after_recovery(server, create_backend):
    await server.stop()
    backend = create_backend()
    assert (await backend.verify(), await backend.ready()) == (Capabilities(), False)
    with pytest.raises(UpstreamError):
        await backend.send(make_call())
    await server.start()
    assert await is_rebalanced(backend, make_call())


async def test_check_uses_client_credentials(server, create_backend):
    server.key = "Bearer right"
    backend = create_backend()
    assert await backend.verify() == Capabilities()
    assert await is_rebalanced(backend, make_call(headers=[(b"authorization", b"Bearer right")]))
    assert (await send_call(backend, make_call(headers=[(b"authorization", b"Bearer wrong")])))[0].status == 401
    assert (await backend.verify()).rebalance


@pytest.mark.parametrize(
    "change",
    [
        pytest.param({"status": None}, id="no plugin"),
        pytest.param({"status": {"version": VERSION + 1}}, id="another version"),
        pytest.param({"status": {"version": VERSION, "unsupported": ["MLA"]}}, id="unsupported model"),
        pytest.param({"shift_by_groups": {1: 0, 2: 0}}, id="spans are ignored"),
        pytest.param({"shift_by_groups": {1: 0.4, 2: 0.5}}, id="the kernel is wrong"),
        pytest.param({"overrides": {"completions": 400}}, id="the canary is refused"),
    ],
)
async def test_unverified_server_is_not_rebalanced(server, create_backend, change):
    vars(server).update(change)
    backend, required = create_backend(), create_backend(require_rebalancing=True)
    assert not await is_rebalanced(backend, make_call())
    assert server.requests[-1] == (CHAT, make_call().raw)
    assert (await backend.ready(), await required.ready()) == (True, False)
    assert backend.get_health()[0].rebalancing_disabled_reason


async def test_changed_fingerprint_is_verified_again(server, backend):
    server.status["fingerprint"] = "second"
    assert await is_rebalanced(backend, make_call())
    assert server.pop_paths().count("completions") == 3

    server.status["fingerprint"], server.shift_by_groups = "third", {1: 0, 2: 0}
    assert not await is_rebalanced(backend, make_call())
    assert not backend.capabilities.rebalance


async def test_required_rebalancing_fails_readiness_after_restart_without_plugin(server, create_backend):
    backend = create_backend(require_rebalancing=True)
    assert await backend.ready()
    await server.stop()
    assert not await backend.ready()
    server.status = None
    await server.start()
    assert not await backend.ready()


REFUSED_STREAM = make_stream_handler(
    b": keep-alive\n\n", b'data: {"error": {"type": "Bad', b'RequestError", "code": 400}}\n\n'
)


@pytest.mark.parametrize(
    ("overrides", "request_"),
    [
        pytest.param({RENDER: 400}, make_call(), id="no offsets"),
        pytest.param({RENDER: 500}, make_call(), id="rendering fails"),
        pytest.param({RENDER: make_stream_handler(b"{}")}, make_call(), id="rendering is malformed"),
        pytest.param({REBALANCED: 404}, make_call(), id="a replica without the plugin"),
        pytest.param({REBALANCED: 400}, make_call(), id="the prompt changed"),
        pytest.param({REBALANCED: REFUSED_STREAM}, make_call(stream=True), id="the prompt changed, streamed"),
        pytest.param(
            {}, make_call(groups=(AttentionGroup((TextSpan(3, None, 0, 5),)),)), id="the text is not in the prompt"
        ),
        pytest.param({}, make_call(groups=(GROUPS[0]._replace(weight=0),)), id="a weight out of range"),
        pytest.param({}, make_call(use_beam_search=True), id="beam search"),
        pytest.param({}, make_call(vllm_xargs="text"), id="bad arguments"),
    ],
)
async def test_failed_rebalancing_falls_back_to_original_call(server, backend, overrides, request_):
    server.overrides = overrides
    reply, _ = await send_call(backend, request_)
    assert (reply.status, reply.rebalanced, server.requests[-1]) == (200, False, (CHAT, request_.raw))


async def test_call_with_media_is_not_rendered(server, backend):
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
    await send_call(backend, Call({"messages": [*make_call().body["messages"], image]}, groups=GROUPS))
    assert server.pop_paths() == [CHAT]


async def test_overload_is_relayed_without_retry(server, backend):
    server.overrides[REBALANCED] = 429
    reply, _ = await send_call(backend, make_call(response_prefix=PREFIX))
    assert (reply.status, reply.rebalanced, server.pop_paths()) == (429, False, [RENDER, REBALANCED])


async def test_rebalanced_stream_is_relayed_unchanged(server, backend):
    stream = b": keep-alive\n\n" + make_chat_event({"content": "error"}) + b"data: [DONE]\n\n"
    server.overrides[REBALANCED] = make_stream_handler(stream[:20], stream[20:50], stream[50:])
    reply, content = await send_call(backend, make_call(stream=True))
    assert (reply.rebalanced, content) == (True, stream)


async def test_cancellation_before_first_event_stops_generation(server, backend):
    began, stopped = asyncio.Event(), asyncio.Event()

    async def silent(request):
        await open_stream(request)
        began.set()
        try:
            await hang_forever(request)
        finally:
            stopped.set()

    server.overrides[REBALANCED] = silent
    sending = asyncio.create_task(backend.send(make_call(stream=True)))
    await began.wait()
    await asyncio.sleep(0.05)
    sending.cancel()
    await asyncio.wait_for(stopped.wait(), 20)


async def test_response_prefix_is_prepended(server, backend):
    reply, content = await send_call(backend, make_call(response_prefix=PREFIX))
    assert (json.loads(content), reply.response_prefix, reply.rebalanced) == (
        make_completion(f"{PREFIX} so."),
        PREFIX,
        True,
    )
    assert b"content-length" not in {name.lower() for name, _ in reply.headers}


async def test_response_prefix_is_prepended_once_per_streamed_choice(server, backend):
    def build_stream(prefix):
        choices = [(0, ""), (0, f"{prefix} so"), (1, f"{prefix} thus"), (0, "."), (1, ".")]
        events = ({"choices": [{"index": index, "delta": {"content": text}}]} for index, text in choices)
        lines = [*(json.dumps(event, separators=(",", ":")) for event in events), '{"choices": []}', "[DONE]"]
        return "".join(f"data: {line}\n\n" for line in lines).encode()

    server.overrides[CHAT] = make_stream_handler(*(build_stream("")[at : at + 7] for at in range(0, 500, 7)))
    assert (await send_call(backend, replace(make_call(response_prefix=PREFIX, stream=True), groups=())))[
        1
    ] == build_stream(PREFIX)


async def test_rejected_continuation_drops_only_response_prefix(server, backend):
    async def refusing(request):
        body = await request.json()
        return web.Response(status=400) if body.get("continue_final_message") else web.json_response(make_completion())

    server.overrides = {CHAT: refusing, REBALANCED: refusing}
    reply, content = await send_call(backend, make_call(response_prefix=PREFIX))
    assert (json.loads(content), reply.response_prefix, reply.rebalanced) == (make_completion(), "", True)


@pytest.mark.parametrize(
    ("owner", "content", "expected"),
    [
        ("llamacpp", " so.", f"{PREFIX} so."),
        ("llamacpp", f"{PREFIX} so.", f"{PREFIX} so."),
        ("sglang", " so.", f"{PREFIX} so."),
        ("library", "So.", "So."),
    ],
)
async def test_response_prefix_by_server_kind(server, create_backend, owner, content, expected):
    async def respond(_):
        return web.json_response(make_completion(content))

    server.owner, server.overrides = owner, {CHAT: respond}
    backend = create_backend()
    assert await backend.complete(make_call(response_prefix=PREFIX)) == make_completion(expected)
    assert ("continue_final_message" in json.loads(server.requests[-1][1])) == (owner != "library")
    assert backend.truncates_prompts == (owner == "library")


async def test_responses_stream_that_disconnects_after_preamble_falls_back(server, backend):
    async def render(_):
        offsets = [(index, index + 1) for index in range(12)]
        return web.json_response(
            {
                "text": "north south?",
                "offsets": offsets,
                "token_ids": list(range(len(offsets))),
                "prompt": "",
                "fingerprint": "first",
            }
        )

    async def disconnect(request):
        response = await make_stream_handler(b'data: {"type": "response.created"}\n\n')(request)
        request.transport.close()
        return response

    server.overrides = {f"{RENDER}/responses": render, "evenhand/responses": disconnect}
    reply, _ = await send_call(
        backend, Call({"input": "north south?", "stream": True}, path="responses", groups=GROUPS)
    )
    assert (reply.status, reply.rebalanced) == (200, False)
    assert server.pop_paths() == [f"{RENDER}/responses", "evenhand/responses", "responses"]
