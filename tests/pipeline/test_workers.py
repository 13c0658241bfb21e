import asyncio
import operator
import os
import socket
import time

import psutil
import pytest

from evenhand.config.options import Options
from evenhand.errors import BadRequest
from evenhand.pipeline.planner import MAX_INLINE_SIZE, Planner, make_plan
from evenhand.pipeline.report import report
from evenhand.pipeline.workers import WorkerExitedError, WorkerPool
from tests.pipeline.envelopes import BOUNDED
from tests.pipeline.layouts import OTHER, QUESTION, make_chat_request, make_text_parts, make_user_message

RECORDS = [f"name: Ash-5\nvolume: {volume} l\nfuel: propane" for volume in (140, 155)]
PADDING = f"{OTHER} " * (MAX_INLINE_SIZE // len(OTHER))


@pytest.fixture
async def pool():
    pool = WorkerPool(max_worker_count=1)
    yield pool
    await pool.aclose()


async def test_worker_returns_results_and_exceptions_and_is_reused(pool):
    process_id = await pool.run_function(os.getpid)
    with pytest.raises(ZeroDivisionError):
        await pool.run_function(operator.truediv, 1, 0)
    assert await pool.run_function(os.getpid) == process_id != os.getpid()
    await pool.aclose()
    assert not psutil.pid_exists(process_id)


async def test_exited_worker_is_replaced(pool):
    with pytest.raises(WorkerExitedError):
        await pool.run_function(os._exit, 1)
    assert await pool.run_function(operator.add, 1, 2) == 3


async def test_large_request_gets_same_plan_in_worker(pool):
    image = {"type": "image_url", "image_url": {"url": "data:,"}, "cache_control": {}}
    texts = [f"<doc>{text}</doc>" for text in (*RECORDS, PADDING)]
    bodies = [
        make_chat_request(
            make_user_message([*make_text_parts(texts[0]), image, *make_text_parts(*texts[1:], QUESTION)])
        ),
        *(BOUNDED[name]([*RECORDS, PADDING], QUESTION) for name in ("tool JSON", "documents")),
    ]
    options = Options(detect="rules")
    for body in bodies:
        plan = await Planner(workers=pool).make_plan(body, options)
        assert plan.conflicts
        assert report(plan) == report(make_plan(body, options))
    with pytest.raises(BadRequest, match="the last is 0") as error:
        await Planner(workers=pool).make_plan(bodies[0], Options(evidence=[{"message": 1, "start": 0, "end": 1}]))
    assert error.value.param == "evenhand.evidence"


async def test_small_request_is_planned_without_worker():
    plan = await Planner(workers=WorkerPool(timeout_seconds=0)).make_plan(BOUNDED["brackets"](RECORDS, QUESTION))
    assert plan.conflicts


async def test_worker_timeout_forwards_original():
    body = BOUNDED["brackets"]([*RECORDS, PADDING], QUESTION)
    plan = await Planner(workers=WorkerPool(timeout_seconds=0)).make_plan(body)
    assert plan.request is body
    assert plan.unchecked_reason == "planning_timeout"


def block_after_connecting(port, *_):
    """Stands in for the rule stages. The connection closes only when the process ends."""
    with socket.create_connection(("127.0.0.1", port)):
        time.sleep(600)


async def test_cancelled_planning_kills_worker(pool, monkeypatch):
    connections = asyncio.Queue()
    server = await asyncio.start_server(lambda *streams: connections.put_nowait(streams), "127.0.0.1", 0)
    port, run_function = server.sockets[0].getsockname()[1], pool.run_function
    monkeypatch.setattr(pool, "run_function", lambda *_: run_function(block_after_connecting, port))
    planning = asyncio.create_task(Planner(workers=pool).make_plan(BOUNDED["brackets"]([*RECORDS, PADDING], QUESTION)))
    async with asyncio.timeout(60):
        reader, writer = await connections.get()
        planning.cancel()
        assert await reader.read() == b""
        with pytest.raises(asyncio.CancelledError):
            await planning
        assert await run_function(operator.add, 1, 2) == 3
    writer.close()
    server.close()
