import asyncio

import pytest
from aiohttp import web

from evenhand.backends import replicas
from evenhand.backends.base import Call
from evenhand.backends.openai import OpenAIBackend
from evenhand.backends.replicas import ReplicaPool
from evenhand.errors import UpstreamError
from tests.support.chats import make_plain_request
from tests.support.payloads import make_chat_event
from tests.support.servers import open_stream

CALL = Call(make_plain_request())


class ScriptedReplica:
    """`fault` selects the failure. Probes are not counted in `request_count`."""

    def __init__(self, name):
        self.name, self.fault, self.delay, self.request_count = name, None, 0.0, 0
        self._slot = asyncio.Lock()

    async def handle_request(self, request):
        is_generation = request.path != "/v1/models"
        self.request_count += is_generation and b'"Hi"' not in await request.read()
        if self.fault == "frozen":
            await asyncio.Event().wait()
        if not is_generation:
            return web.json_response({})
        if self.fault:
            return await self._fail_request(request)
        if self.delay:
            async with self._slot:
                await asyncio.sleep(self.delay)
        is_missing = "responses" in request.path and self.name not in f"{request.path} {await request.text()}"
        return web.json_response({"replica": self.name}, status=404 if is_missing else 200)

    async def _fail_request(self, request):
        if self.fault == "status_500":
            return web.Response(status=500, text=self.name)
        if self.fault in ("silent_stream", "broken_stream"):
            response = await open_stream(request)
        if self.fault == "broken_stream":
            await response.write(make_chat_event({"content": "One"}))
            await asyncio.sleep(0.05)
        elif self.fault != "disconnect":
            await asyncio.Event().wait()
        request.transport.close()
        return web.Response()


@pytest.fixture
def servers():
    return [ScriptedReplica(name) for name in ("first", "second", "third")]


@pytest.fixture
async def pool(servers, start_server, close_later, monkeypatch):
    monkeypatch.setattr(replicas, "STALL_SECONDS", 0.05)
    monkeypatch.setattr(replicas, "PROBE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(replicas, "PROBE_INTERVAL_SECONDS", 0.05)
    return close_later(ReplicaPool([OpenAIBackend(await start_server(server.handle_request)) for server in servers]))


def get_request_counts(servers):
    return [server.request_count for server in servers]


async def test_sequential_calls_are_balanced(pool, servers):
    for _ in range(6):
        await pool.complete(CALL)
    assert get_request_counts(servers) == [2, 2, 2]


@pytest.mark.parametrize("fault", ["status_500", "disconnect", "frozen", "hung_engine", "silent_stream"])
async def test_faulty_replica_leaves_rotation_and_returns(pool, servers, fault):
    async def send_calls():
        return [(await pool.complete(CALL))["replica"] for _ in range(30)]

    servers[0].fault = fault
    async with asyncio.timeout(30):
        names = [name for batch in await asyncio.gather(*(send_calls() for _ in range(10))) for name in batch]
        assert (len(names), set(names)) == (300, {"second", "third"})
        assert servers[0].request_count <= 15
        assert pool.get_health()[0].failure
        assert await pool.ready()

        servers[0].fault = None
        while "first" not in names:
            names.append((await pool.complete(CALL))["replica"])
    assert not pool.get_health()[0].failure


async def test_replica_of_embeddings_model_returns_to_rotation(pool, servers):
    call = Call({"model": "m", "input": "Hello"}, path="embeddings")
    servers[0].fault = "status_500"
    names = [(await pool.complete(call))["replica"]]
    servers[0].fault = None
    async with asyncio.timeout(10):
        while "first" not in names:
            names.append((await pool.complete(call))["replica"])
    assert names[0] == "second"


async def test_call_without_body_is_hedged_from_frozen_replica(pool, servers):
    servers[0].fault = "frozen"
    response = await asyncio.wait_for(pool.complete(Call(None, path="responses/resp_third")), 10)
    assert response["replica"] == "third"


async def test_frozen_replica_is_detected_when_clients_time_out_first(pool, servers, monkeypatch):
    monkeypatch.setattr(replicas, "STALL_SECONDS", 60)
    servers[0].fault = "frozen"
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(pool.complete(CALL), 0.1)
    for _ in range(6):
        await pool.complete(CALL)
    assert servers[0].request_count == 1


async def test_slow_single_slot_replicas_are_not_hedged_once_latency_is_known(pool, servers):
    for server in servers:
        server.delay = 0.8
    await pool.complete(CALL)
    previous_count = sum(get_request_counts(servers))
    await pool.complete(CALL)
    assert sum(get_request_counts(servers)) == previous_count + 1


async def test_last_failure_is_relayed_when_all_replicas_fail(pool, servers):
    for server in servers:
        server.fault = "status_500"
    reply = await pool.send(CALL)
    assert (reply.status, await reply.read(), get_request_counts(servers)) == (500, b"third", [1, 1, 1])


async def test_no_retry_after_first_chunk(pool, servers):
    servers[0].fault = "broken_stream"
    with pytest.raises(UpstreamError):
        await (await pool.send(CALL)).read()
    assert get_request_counts(servers) == [1, 0, 0]


@pytest.mark.parametrize(
    "call",
    [
        Call(None, path="responses/resp_second"),
        Call(None, path="responses/resp_second", method="DELETE"),
        Call(None, path="responses/resp_second/cancel", method="POST"),
        Call({"previous_response_id": "resp_second"}, path="responses"),
    ],
)
async def test_stored_response_is_found_on_its_replica(pool, servers, call):
    assert [(await pool.complete(call))["replica"] for _ in range(3)] == ["second"] * 3
    servers[1].fault = "status_500"
    reply = await pool.send(call)
    assert (reply.status, await reply.read()) == (500, b"second")


async def test_unknown_stored_response_is_404(pool):
    reply = await pool.send(Call(None, path="responses/resp_unknown"))
    await reply.aclose()
    assert reply.status == 404


async def test_calls_with_one_affinity_key_share_a_replica(pool):
    calls = [Call(make_plain_request(), affinity_key=key) for key in "abc" for _ in range(4)]
    names = [response["replica"] for response in await asyncio.gather(*map(pool.complete, calls))]
    assert names == ["first"] * 4 + ["second"] * 4 + ["third"] * 4
