"""`Backend.complete_internal` against scripted servers that reject parameters."""

import pytest
from aiohttp import web

from evenhand.backends import compatibility
from evenhand.backends.base import Call
from evenhand.backends.openai import OpenAIBackend
from evenhand.errors import Overloaded, UpstreamStatusError
from tests.support.payloads import make_completion

MESSAGES = [{"role": "user", "content": "Which?"}, {"role": "assistant", "content": "Answer:"}]
BODY = {"model": "m", "messages": MESSAGES, "max_tokens": 4, "temperature": 0, "stop": ["\n"], "cache_salt": "tenant"}
BODY |= {"logprobs": True, "top_logprobs": 20}
FULL_BODY = BODY | {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"}
FULL_BODY |= {"continue_final_message": True, "add_generation_prompt": False}


@pytest.fixture
def received():
    return []


@pytest.fixture
def create_backend(start_server, close_later, received):
    async def create_backend(respond, status=400):
        """`respond` maps a body to an error message, a completion, or None for the default completion."""

        async def handle_request(request):
            received.append(await request.json())
            result = respond(received[-1])
            if isinstance(result, str):
                return web.json_response({"error": {"message": result}}, status=status)
            return web.json_response(result or make_completion())

        return close_later(OpenAIBackend(await start_server(handle_request)))

    return create_backend


def validate_like_reasoning_api(body):
    known = {"model", "messages", "max_completion_tokens", "reasoning_effort"}
    if unknown := sorted(body.keys() - known):
        return f"Unsupported parameter: '{unknown[0]}' is not supported with this model."
    if body["reasoning_effort"] != "low":
        return f"Unsupported value: 'reasoning_effort' does not support '{body['reasoning_effort']}' with this model."
    if body["max_completion_tokens"] < 100:
        return "Could not finish the message because max_tokens or model output limit was reached."
    return None


async def test_permissive_server_gets_every_parameter_in_one_request(create_backend, received):
    await (await create_backend(lambda _: None)).complete_internal(Call(BODY))
    assert received == [FULL_BODY]


async def test_fallbacks_are_cached_per_model(create_backend, received):
    backend = await create_backend(validate_like_reasoning_api)
    await backend.complete_internal(Call(BODY))
    received.clear()
    await backend.complete_internal(Call(BODY))
    assert received == [
        {"model": "m", "messages": MESSAGES[:1], "reasoning_effort": "low", "max_completion_tokens": 2048}
    ]
    await backend.complete_internal(Call(BODY | {"model": "other"}))
    assert received[1] == FULL_BODY | {"model": "other"}


@pytest.mark.parametrize("name", ["continue_final_message", "reasoning_effort", "chat_template_kwargs", "logprobs"])
async def test_unspecific_error_removes_only_the_rejected_parameter(create_backend, received, name):
    backend = await create_backend(lambda body: "Invalid request." if name in body else None, status=422)
    await backend.complete_internal(Call(BODY))
    assert FULL_BODY.keys() - received[-1].keys() - {"add_generation_prompt", "top_logprobs"} == {name}


async def test_top_logprobs_is_reduced_before_it_is_removed(create_backend, received):
    backend = await create_backend(lambda body: "top_logprobs must be at most 5." if body["top_logprobs"] > 5 else None)
    await backend.complete_internal(Call(BODY))
    assert received[-1] == FULL_BODY | {"top_logprobs": 5}


@pytest.mark.parametrize(
    ("message", "max_request_count"),
    [
        ("'max_tokens' is too large: this model's maximum context length is 8 tokens.", 1),
        ("the request exceeds the available context size, try increasing it", 1),
        ("Parameter 'cache_salt' must be a non-empty string.", 8),
        ("Invalid request.", 8),
    ],
)
async def test_failed_call_caches_nothing_and_keeps_salt(create_backend, received, message, max_request_count):
    backend = await create_backend(lambda body: message if body["max_tokens"] == 5 else None)
    with pytest.raises(UpstreamStatusError):
        await backend.complete_internal(Call(BODY | {"max_tokens": 5}))
    assert len(received) <= max_request_count
    assert all("cache_salt" in body for body in received)
    await backend.complete_internal(Call(BODY))
    assert received[-1] == FULL_BODY


async def test_rejection_of_accepted_parameter_is_not_cached(create_backend, received):
    backend = await create_backend(lambda body: "Invalid `stop`." if body.get("stop") == [""] else None)
    for body in (BODY, BODY | {"stop": [""]}, BODY):
        await backend.complete_internal(Call(body))
    assert [body.get("stop") for body in received] == [["\n"], [""], None, ["\n"]]


@pytest.mark.parametrize(
    ("truncated", "complete"),
    [({"content": None, "reasoning": "Hm"}, "A"), ({"content": "<think>Hm"}, "Hm</think>\nA")],
)
async def test_mandatory_reasoning_gets_token_budget(create_backend, truncated, complete):
    def respond(body):
        return make_completion(complete) if body["max_tokens"] > 100 else {"choices": [{"message": truncated}]}

    completion = await (await create_backend(respond)).complete_internal(Call(BODY | {"messages": MESSAGES[:1]}))
    assert completion["choices"][0]["message"]["content"] == "A"


async def test_repeated_prefix_is_removed(create_backend):
    completion = await (await create_backend(lambda _: make_completion("Answer: A"))).complete_internal(Call(BODY))
    assert completion["choices"][0]["message"]["content"] == " A"


@pytest.mark.parametrize("status", [429, 503])
async def test_overload_raises_without_retry(create_backend, received, status):
    with pytest.raises(Overloaded):
        await (await create_backend(lambda _: "Busy.", status)).complete_internal(Call(BODY))
    assert len(received) == 1


async def test_least_recently_used_model_is_evicted(create_backend, received, monkeypatch):
    monkeypatch.setattr(compatibility, "MAX_MODEL_COUNT", 2)
    backend = await create_backend(lambda body: "Unknown parameter: stop" if "stop" in body else None)
    for model in "abacab":
        await backend.complete_internal(Call(BODY | {"model": model}))
    assert [body["model"] for body in received if "stop" in body] == list("abcb")
