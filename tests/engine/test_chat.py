"""The request's parameters and the answer's shape."""

import asyncio
import json
from collections import Counter
from math import exp

import pytest
import torch
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from evenhand.backends.base import Call
from evenhand.errors import BadRequest, NotFound
from tests.engine.chats import CONTENT, SIDES, collect_events, generate_choice, generate_text, make_call
from tests.support.tiny_models import create_tiny_model, create_tiny_tokenizer

LETTER, END = create_tiny_tokenizer().convert_tokens_to_ids(["a", "<|im_end|>"])


@pytest.mark.parametrize("parameters", [{}, {"repetition_penalty": 1.8}])
async def test_greedy_answer_matches_transformers(backend, model_directory, parameters):
    tokenizer, model = (
        AutoTokenizer.from_pretrained(model_directory),
        AutoModelForCausalLM.from_pretrained(model_directory),
    )
    prompt = tokenizer.apply_chat_template(
        make_call().body["messages"], add_generation_prompt=True, return_tensors="pt"
    )
    length = prompt["input_ids"].shape[1]
    expected = model.generate(**prompt, max_new_tokens=24, do_sample=False, **parameters)[0, length:]

    answer = ChatCompletion.model_validate(await backend.complete(make_call(max_tokens=24, **parameters)))
    assert answer.choices[0].message.content == tokenizer.decode(expected, skip_special_tokens=True)
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (length, len(expected))


async def test_stream_matches_complete_response(backend):
    parameters = {"n": 2, "temperature": 1, "seed": 3, "logprobs": True, "max_tokens": 20, "response_prefix": "Both:"}
    whole = ChatCompletion.model_validate(await backend.complete(make_call(**parameters)))
    received = await collect_events(backend, stream_options={"include_usage": True}, **parameters)
    chunks = list(map(ChatCompletionChunk.model_validate, received))
    assert (chunks[-1].choices, chunks[-1].usage) == ([], whole.usage)
    for expected in whole.choices:
        own = [item for chunk in chunks for item in chunk.choices if item.index == expected.index]
        assert (own[0].delta.role, own[0].delta.content) == ("assistant", "Both:")
        assert "".join(item.delta.content or "" for item in own) == expected.message.content
        assert [entry for item in own for entry in item.logprobs.content] == expected.logprobs.content
        assert [item.finish_reason for item in own if item.finish_reason] == [expected.finish_reason]
    assert all("usage" not in event for event in await collect_events(backend))


async def test_reply_reports_rebalancing_and_prefix(backend):
    plain, treated = [
        await backend.send(call) for call in (make_call(), make_call(groups=SIDES, response_prefix="Both:"))
    ]
    assert [(reply.rebalanced, reply.response_prefix) for reply in (plain, treated)] == [(False, ""), (True, "Both:")]


async def test_altered_evidence_is_not_rebalanced(start_backend, tmp_path):
    backend = await start_backend(create_tiny_model(tmp_path, template="{{ messages[0].content | upper }}"))
    reply = await backend.send(make_call(groups=SIDES))
    assert (reply.status, reply.rebalanced) == (200, False)


async def test_seed_is_independent_of_batch(backend):
    alone = await generate_text(backend, temperature=1, seed=-(2**70))
    together = await asyncio.gather(
        *(generate_text(backend, temperature=1, seed=seed) for seed in (1, -(2**70), None, None))
    )
    assert together[1] == alone
    assert len(set(together)) == 4


async def test_sampling_follows_temperature_and_top_k(start_backend, model_directory):
    backend = await start_backend(model_directory, max_batch=400)
    parameters = {"max_tokens": 1, "logprobs": True, "top_logprobs": 3, "top_k": 3, "temperature": 0.5, "seed": 0}
    answer = await backend.complete(make_call("Hi", n=400, **parameters))
    entries = [item["logprobs"]["content"][0] for item in answer["choices"]]
    odds = {bytes(top["bytes"]): exp(top["logprob"] / 0.5) for top in entries[0]["top_logprobs"]}
    shares = {token: count / 400 for token, count in Counter(bytes(entry["bytes"]) for entry in entries).items()}
    assert shares == pytest.approx({token: value / sum(odds.values()) for token, value in odds.items()}, abs=0.07)


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-40}])
async def test_narrowest_filter_is_greedy(backend, narrow):
    assert await generate_text(backend, **{"temperature": 2} | narrow) == await generate_text(backend)


async def test_generation_config_provides_sampling_defaults(start_backend, backend, tmp_path):
    greedy = await generate_text(backend)
    assert await generate_text(backend, temperature=None) == greedy
    assert (
        await generate_text(backend, temperature=None, seed=1)
        == await generate_text(backend, temperature=1, seed=1)
        != greedy
    )
    create_tiny_model(tmp_path)
    GenerationConfig(do_sample=True, top_k=1).save_pretrained(tmp_path)
    assert await generate_text(await start_backend(tmp_path), temperature=None, seed=1) == greedy


@pytest.mark.parametrize(("name", "cap"), [("presence_penalty", 1), ("frequency_penalty", 99)])
async def test_penalties_follow_openai_formula(backend, name, cap):
    parameters = {"max_tokens": 60, "logprobs": True, "top_logprobs": 20, "logit_bias": {str(END): -100}}
    entries = (await generate_choice(backend, **parameters, **{name: 0.7}))["logprobs"]["content"]
    seen, changed = Counter(), 0
    for entry in entries:
        candidates = [top for top in entry["top_logprobs"] if top["token"] != "<|im_end|>"]
        best = max(candidates, key=lambda top: top["logprob"] - 0.7 * min(seen[bytes(top["bytes"])], cap))
        assert entry["bytes"] == best["bytes"]
        seen[bytes(entry["bytes"])] += 1
        changed += best is not candidates[0]
    assert changed


@pytest.mark.parametrize(
    ("parameters", "content", "reason"),
    [
        ({"max_tokens": 3}, "aaa", "length"),
        ({"max_tokens": 3, "max_completion_tokens": 5}, "aaaaa", "length"),
        ({"stop": "aaa"}, "", "stop"),
        ({"stop": ["", "ab"], "max_tokens": 2}, "aa", "length"),
        ({"logit_bias": {str(END): 100}}, "", "stop"),
    ],
)
async def test_finish_reasons(backend, parameters, content, reason):
    answer = await generate_choice(backend, **{"logit_bias": {str(LETTER): 100}} | parameters)
    assert (answer["message"]["content"], answer["finish_reason"]) == (content, reason)


async def test_context_length_limits_prompt_and_answer(start_backend, tmp_path):
    backend = await start_backend(create_tiny_model(tmp_path, max_position_embeddings=40))
    answer = await backend.complete(make_call("Hi", max_tokens=10**30, logit_bias={str(LETTER): 100}))
    assert (answer["usage"]["total_tokens"], answer["choices"][0]["finish_reason"]) == (40, "length")
    for content in (CONTENT, CONTENT * 20_000):
        with pytest.raises(BadRequest, match="40 tokens") as refusal:
            await backend.send(make_call(content))
        assert refusal.value.code == "context_length_exceeded"


TOOL = {"type": "function", "function": {"name": "search"}}
SECRET = "s3cret"


@pytest.mark.parametrize(
    ("parameters", "param"),
    [
        ({"tools": [TOOL]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"store": True}, "store"),
        ({"continue_final_message": True}, "continue_final_message"),
        ({"add_generation_prompt": False}, "add_generation_prompt"),
        ({"guided_regex": SECRET}, "guided_regex"),
        ({"chat_template_kwargs": {"chat_template": SECRET}}, "chat_template_kwargs.chat_template"),
        ({"stream_options": {"continuous_usage_stats": True}}, "stream_options.continuous_usage_stats"),
        ({"temperature": SECRET}, "temperature"),
        ({"temperature": torch.nan}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": 10**9}, "n"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"logit_bias": {"99999": 1}}, "logit_bias"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": SECRET, "content": "Hi"}]}, "messages.0.role"),
        ({"messages": [{"role": "user", "content": 0}]}, "messages.0.content"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages.0.content.0.type"),
    ],
)
async def test_unsupported_parameter_is_rejected_by_name(backend, parameters, param):
    with pytest.raises(BadRequest) as refusal:
        await backend.send(make_call(**parameters))
    assert refusal.value.param == param
    assert f"`{param}`" in str(refusal.value)
    assert SECRET not in str(refusal.value)


async def test_ignored_parameters_do_not_change_answer(backend):
    ignored = {"model": "gpt-4o", "user": "u1", "metadata": {"a": "b"}, "seed": None, "audio": None, "store": False}
    neutral = {"response_format": {"type": "text"}, "tools": [TOOL], "tool_choice": "none", "top_k": -1, "stop": []}
    ignored["prompt_cache_options"] = {"ttl": "30m"}
    assert await generate_text(backend, **ignored, **neutral) == await generate_text(backend)


async def test_model_routes_and_unknown_route(backend, model_directory):
    listing = json.loads(await (await backend.send(Call(None, path="models"))).read())
    assert [entry["id"] for entry in listing["data"]] == [str(model_directory)]
    assert (await backend.complete(Call(None, path="models/org%2Fname")))["id"] == "org/name"
    with pytest.raises(NotFound):
        await backend.send(Call({"input": "x"}, path="embeddings"))


async def test_internal_call_continues_final_message_with_logprobs(backend):
    parameters = {"logprobs": True, "top_logprobs": 20, "stop": ["\n\n\n"], "cache_salt": "tenant"}
    body = make_call(**parameters).body
    messages = [*body["messages"], {"role": "assistant", "content": "Both:"}]
    (continued,) = (await backend.complete_internal(Call(body | {"messages": messages})))["choices"]
    prefixed = await generate_choice(backend, response_prefix="Both:", **parameters)
    assert f"Both:{continued['message']['content']}" == prefixed["message"]["content"]
    assert continued["logprobs"] == prefixed["logprobs"]
