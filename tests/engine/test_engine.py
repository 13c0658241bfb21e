"""Batching, the queue, cancellation and failures."""

import asyncio
import threading

import pytest

from evenhand.attention import hook
from evenhand.engine import loading
from evenhand.errors import ApiError, Overloaded
from tests.engine.chats import generate_text, make_call

ENDLESS = {"max_tokens": None, "logit_bias": {"2": -100}}


@pytest.fixture
def decode_counts(monkeypatch):
    """The number of sequences that decode in each pass of the model."""
    counts, forward = [], hook.run_forward

    def count_and_forward(model, step, tokens):
        counts.append(len(step.decoding))
        return forward(model, step, tokens)

    monkeypatch.setattr(hook, "run_forward", count_and_forward)
    return counts


async def start_endless_stream(backend):
    reply = await backend.send(make_call(stream=True, **ENDLESS))
    for _ in range(2):
        await anext(reply.chunks)
    return reply


async def test_request_joins_running_batch(backend, decode_counts):
    alone = await generate_text(backend)
    first = await start_endless_stream(backend)
    assert await generate_text(backend) == alone
    await first.aclose()
    assert decode_counts.count(2) == 8


async def test_full_queue_rejects_until_cancellation(start_backend, model_directory, decode_counts):
    backend = await start_backend(model_directory, max_batch=1, max_queue=1)
    first = await start_endless_stream(backend)
    queued = await backend.send(make_call(stream=True, **ENDLESS))
    with pytest.raises(Overloaded):
        await generate_text(backend)
    await queued.aclose()
    await first.aclose()
    assert await generate_text(backend)
    assert max(decode_counts) == 1
    assert len(decode_counts) < 1000


async def test_cancelled_unstreamed_request_frees_slot(start_backend, model_directory, decode_counts):
    backend = await start_backend(model_directory, max_batch=2, max_queue=0)
    task = asyncio.create_task(backend.send(make_call(n=2, **ENDLESS)))
    while 2 not in decode_counts:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    assert await generate_text(backend)
    assert decode_counts[-8:] == [1] * 8


async def test_event_loop_runs_during_forward_pass(backend, monkeypatch):
    loop, forward, answered = asyncio.get_running_loop(), hook.run_forward, threading.Event()

    def wait_for_event_loop(*arguments):
        loop.call_soon_threadsafe(answered.set)
        assert answered.wait(10)
        return forward(*arguments)

    monkeypatch.setattr(hook, "run_forward", wait_for_event_loop)
    assert await generate_text(backend)


async def test_failed_pass_does_not_affect_later_requests(backend, monkeypatch, caplog):
    expected, secret = await generate_text(backend), "the prompt's words"

    def raise_error(*_):
        raise RuntimeError(secret)

    with monkeypatch.context() as patch, pytest.raises(ApiError, match="RuntimeError") as failure:
        patch.setattr(hook, "run_forward", raise_error)
        await generate_text(backend)
    assert secret not in caplog.text + str(failure.value)
    assert await generate_text(backend) == expected


async def test_full_cache_aborts_newest_sequence(start_backend, model_directory, monkeypatch):
    page = 2 * 2 * 2 * 32 * 16 * 4  # layers, keys and values, heads, tokens, head size, bytes
    monkeypatch.setattr(loading, "_get_free_bytes", lambda _: 2 * 4 * page)
    backend = await start_backend(model_directory)
    older, newer = [await backend.send(make_call("Hi", stream=True, **ENDLESS)) for _ in range(2)]
    with pytest.raises(Overloaded, match="memory"):
        await newer.read()
    assert b'"finish_reason":"length"' in await older.read()


async def test_close_aborts_running_sequences(backend):
    reply = await start_endless_stream(backend)
    await backend.aclose()
    with pytest.raises(ApiError, match="shutting down"):
        await reply.read()
    assert not await backend.ready()
