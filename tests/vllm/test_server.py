"""The plugin in a real vLLM server, called directly and through the proxy, against the float64 reference."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import httpx
import openai
import pytest

from evenhand.attention.arguments import Rebalancing, hash_token_ids
from evenhand.attention.groups import TokenGroup
from evenhand.backends.vllm import VllmBackend
from evenhand.config.options import Options
from evenhand.pipeline.planner import make_plan
from evenhand.protocol.token_spans import map_token_groups
from tests.support.chats import make_conflict_request, make_plain_request
from tests.support.servers import Proxy, run_proxy, wait_until
from tests.vllm.server import MODEL, ON_GPU

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]

TOLERANCE = 3e-2 if ON_GPU else 2e-5
"""Of a logprob: the servers compute in float16 on a GPU, and in float32 on the CPU."""
SIDES = (TokenGroup(((5, 19),)), TokenGroup(((23, 37),)))
WEIGHTED = (TokenGroup(((2, 7), (30, 33)), 3), TokenGroup(((7, 21),), 1), TokenGroup(((35, 36),), 0.5))
GREEDY = {"model": MODEL, "temperature": 0, "ignore_eos": True}
_REFERENCE_LOCK = threading.Lock()


@cache
def load_reference(directory):
    from tests.support.reference import ReferenceModel

    return ReferenceModel(directory)


def measure_error(server, prompt, answer, logprobs, groups):
    with _REFERENCE_LOCK:
        expected = load_reference(server.model).compute_logprobs(prompt, answer, groups)
    return max(abs(row[token].item() - actual) for row, token, actual in zip(expected, answer, logprobs, strict=True))


def generate_prompt(length, seed):
    return random.Random(seed).choices(range(10, 300), k=length)


def encode_spans(prompt, groups):
    return Rebalancing(groups, len(prompt) - 1, hash_token_ids(prompt)).encode()


def post_request(server, path, body):
    return httpx.post(f"{server.url}/{path}", json=body, headers=server.headers, timeout=600)


def complete_prompt(server, prompt, groups=(), token_count=4, **fields):
    """Complete a prompt on vLLM itself, check the logprobs, and return the answer's ids and the cached token count."""
    body = {**GREEDY, "prompt": prompt, "max_tokens": token_count, "logprobs": 0, "return_token_ids": True, **fields}
    if groups:
        body["vllm_xargs"] = {"evenhand": encode_spans(prompt, groups)}
    response = post_request(server, "completions", body).raise_for_status().json()
    answer, logprobs = response["choices"][0]["token_ids"], response["choices"][0]["logprobs"]["token_logprobs"]
    assert measure_error(server, prompt, answer, logprobs, groups) < TOLERANCE
    if groups:
        assert measure_error(server, prompt, answer, logprobs, ()) > max(0.01, TOLERANCE)
    return answer, response["usage"]["prompt_tokens_details"]["cached_tokens"]


def run_concurrently(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def test_mixed_batch_with_chunked_prefill(qwen3):
    cases = [(150, SIDES), (60, ()), (97, WEIGHTED), (41, ())]
    run_concurrently(
        *(lambda n=n, groups=groups: complete_prompt(qwen3, generate_prompt(n, n), groups, 6) for n, groups in cases)
    )


def test_reused_slot_drops_previous_spans(qwen3):
    for seed, groups in enumerate([SIDES, (), WEIGHTED]):
        complete_prompt(qwen3, generate_prompt(40, seed), groups, token_count=2)


def test_prefix_cache_shares_only_blocks_before_rebalancing(qwen3):
    # The last prompt token ends the third block, so that block is the first that depends on the spans.
    prompt = generate_prompt(48, "cache")
    answer, _ = complete_prompt(qwen3, prompt, SIDES, token_count=18)
    assert complete_prompt(qwen3, prompt + answer, token_count=1)[1] == 32
    assert complete_prompt(qwen3, prompt + answer, token_count=1)[1] == 64
    assert complete_prompt(qwen3, prompt, WEIGHTED, token_count=2)[1] == 32


def test_preempted_request_is_recomputed_with_spans(qwen3):
    # Together the prompts just fit the cache, and the answers do not.
    run_concurrently(
        *(lambda n=n: complete_prompt(qwen3, generate_prompt(252, f"full {n}"), SIDES, 16) for n in range(4))
    )
    assert Proxy(qwen3.root).get_metric("vllm:num_preemptions_total") > 0


def test_invalid_spans_fail_only_their_request(qwen3):
    prompt = generate_prompt(40, "bad")
    good = json.loads(encode_spans(prompt, SIDES))
    bad = {
        "another prompt": json.dumps({**good, "prompt": hash_token_ids([1])}),
        "must start at": json.dumps({**good, "start": 900, "groups": [[[[0, 800]], 1]]}),
        "ends after the prompt": json.dumps({**good, "groups": [[[[0, 800]], 1]]}),
        "JSON string": [1, 2],
    }
    for reason, argument in bad.items():
        response = post_request(
            qwen3, "completions", {**GREEDY, "prompt": prompt, "vllm_xargs": {"evenhand": argument}}
        )
        assert (response.status_code, reason in response.json()["error"]["message"]) == (400, True)
    complete_prompt(qwen3, prompt, SIDES, token_count=1)


def test_status_lists_layers_and_requires_key(qwen3):
    assert httpx.get(f"{qwen3.url}/evenhand/status").status_code == 401
    assert httpx.get(f"{qwen3.url}/evenhand/status", headers=qwen3.headers).json()["layers"] == {
        "FlashAttentionImpl": 2
    }


def test_llama_on_triton_backend_with_speculation(llama):
    # A forced, repeated token makes n-gram drafts that are accepted, so rows have several queries.
    repeating = {"token_count": 7, "allowed_token_ids": [77]}
    run_concurrently(
        lambda: complete_prompt(llama, [*generate_prompt(37, 1), 77, 77, 77], WEIGHTED, **repeating),
        lambda: complete_prompt(llama, generate_prompt(20, 2)),
    )
    assert Proxy(llama.root).get_metric("vllm:spec_decode_num_accepted_tokens_total") > 0


def test_unsupported_model_is_served_without_rebalancing(unsupported):
    status = httpx.get(f"{unsupported.url}/evenhand/status").json()
    assert (status["layers"], status["unsupported"]) == ({}, ["ALiBi"])
    body = {**GREEDY, "prompt": generate_prompt(20, 0), "max_tokens": 2}
    responses = [post_request(unsupported, path, body) for path in ("completions", "evenhand/completions")]
    assert [response.status_code for response in responses] == [200, 404]


async def test_unsupported_model_fails_required_readiness(unsupported):
    backend = VllmBackend(unsupported.url, require_rebalancing=True)
    try:
        assert not await backend.ready()
        assert "ALiBi" in backend.get_health()[0].rebalancing_disabled_reason
    finally:
        await backend.aclose()


def create_client(proxy, server):
    return openai.OpenAI(base_url=proxy.url, api_key=server.key, max_retries=0, timeout=600)


def send_chat(client, body=None, **fields):
    body = {**(body or make_conflict_request()), **GREEDY, "max_tokens": 4, **fields}
    known = {name: body.pop(name) for name in ("model", "messages", "stream") if name in body}
    response = client.chat.completions.with_raw_response.create(**known, extra_body=body)
    return response.parse(), response.headers["x-evenhand-applied"].split(",")


@pytest.fixture(scope="module")
def client(qwen3):
    """The proxy has no key of its own, so it can verify the plugin only with its client's."""
    with run_proxy(upstream=qwen3.url) as proxy, create_client(proxy, qwen3) as client:
        wait_until(lambda: "rebalance" in send_chat(client, max_tokens=1)[1], 600)
        yield client


NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
WITH_LOGPROBS = {"logprobs": True, "top_logprobs": 0, "return_token_ids": True}


def assert_chat_matches_reference(server, completion, find_groups):
    """`find_groups` finds the token groups in the prompt's ids, without the plugin's help."""
    prompt = completion.prompt_token_ids
    for choice in completion.choices:
        observed = server, prompt, choice.token_ids, [entry.logprob for entry in choice.logprobs.content]
        assert measure_error(*observed, find_groups(prompt)) < TOLERANCE


def make_group_finder(server, options):
    from transformers import AutoTokenizer

    plan, tokenizer = make_plan(make_conflict_request(), options), AutoTokenizer.from_pretrained(server.model)

    def find_groups(prompt):
        text = tokenizer.decode(prompt)
        offsets = tokenizer(text, return_offsets_mapping=True)["offset_mapping"]
        groups = map_token_groups(plan.request["messages"], plan.groups, text, offsets)
        sides = [tokenizer.decode([t for start, end in group.spans for t in prompt[start:end]]) for group in groups]
        assert [("41 m" in side, "47 m" in side) for side in sides] == [(True, False), (False, True)]
        return groups

    return find_groups


def test_sdk_to_proxy_to_vllm_in_mixed_batch(qwen3, client):
    (treated, applied), (untreated, not_applied), (other, _) = run_concurrently(
        lambda: send_chat(client, **WITH_LOGPROBS, n=2, temperature=1, seed=1),
        lambda: send_chat(client, **WITH_LOGPROBS, evenhand={"rebalance": "off"}),
        lambda: send_chat(client, make_plain_request(), **WITH_LOGPROBS),
    )
    assert ("rebalance" in applied, "rebalance" in not_applied) == (True, False)
    assert_chat_matches_reference(qwen3, treated, make_group_finder(qwen3, Options()))
    assert_chat_matches_reference(qwen3, untreated, lambda prompt: ())
    assert_chat_matches_reference(qwen3, other, lambda prompt: ())


def test_response_fields_and_client_salt_are_unchanged(client):
    salted, applied = send_chat(client, cache_salt="one tenant", vllm_xargs={"theirs": 1})
    unbalanced, _ = send_chat(client, cache_salt="one tenant", evenhand={"rebalance": "off"})
    assert "rebalance" in applied
    assert [answer.usage.prompt_tokens_details.cached_tokens > 0 for answer in (salted, unbalanced)] == [False, True]

    def list_fields(model):
        return model.to_dict(exclude_none=True).keys()

    assert (list_fields(salted), list_fields(salted.choices[0])) == (
        list_fields(unbalanced),
        list_fields(unbalanced.choices[0]),
    )


def test_stream_keeps_reasoning_parser(client):
    whole, _ = send_chat(client)
    chunks, applied = send_chat(client, stream=True)
    assert "rebalance" in applied
    reasoning = "".join(getattr(chunk.choices[0].delta, "reasoning", None) or "" for chunk in chunks)
    assert reasoning == whole.choices[0].message.reasoning != ""


def test_forced_tool_call_is_parsed(qwen3, client):
    from transformers import AutoTokenizer

    # The grammar allows any amount of whitespace, and a random model would never leave it.
    tokenizer = AutoTokenizer.from_pretrained(qwen3.model)
    biases = {"<tool_call>": 100, "}": 100, " ": -100, "\n": -100, "\t": -100, "\r": -100, "<|im_end|>": 100}
    bias = {tokenizer.encode(text)[0]: value for text, value in biases.items()}
    parameters = {"type": "object", "properties": {}, "additionalProperties": False}
    tool = {"type": "function", "function": {"name": "ask", "parameters": parameters}}
    choice = {"type": "function", "function": {"name": "ask"}}
    answer, applied = send_chat(
        client, **NO_THINKING, tools=[tool], tool_choice=choice, logit_bias=bias, max_tokens=60, ignore_eos=False
    )
    assert "rebalance" in applied
    assert [call.function.name for call in answer.choices[0].message.tool_calls or ()] == ["ask"], answer


def assert_response_prefix(client, **fields):
    whole, applied = send_chat(client, evenhand={"disclose": "lead"}, **fields)
    chunks, _ = send_chat(client, evenhand={"disclose": "lead"}, stream=True)
    content = whole.choices[0].message.content
    assert content.startswith("The sources disagree:")
    assert content == "".join(chunk.choices[0].delta.content or "" for chunk in chunks) != "The sources disagree:"
    return whole, applied


def test_response_prefix_is_continued_and_rebalanced(qwen3, client):
    whole, applied = assert_response_prefix(client, **WITH_LOGPROBS)
    assert "rebalance" in applied
    assert_chat_matches_reference(qwen3, whole, make_group_finder(qwen3, Options(disclose="lead")))


def test_mistral_with_its_own_tokenizer(mistral):
    def find_groups(prompt):
        body = {**make_plan(make_conflict_request()).request, "model": MODEL}
        rendered = post_request(mistral, "evenhand/render", body).json()
        groups = map_token_groups(
            body["messages"], make_plan(make_conflict_request()).groups, rendered["text"], rendered["offsets"]
        )
        sides = [[token for start, end in group.spans for token in prompt[start:end]] for group in groups]
        texts = [httpx.post(f"{mistral.root}/detokenize", json={"tokens": side}).json()["prompt"] for side in sides]
        assert [("41" in text, "47" in text) for text in texts] == [(True, False), (False, True)]
        return groups

    with run_proxy(upstream=mistral.url, require_rebalancing=True) as proxy, create_client(proxy, mistral) as client:
        wait_until(lambda: httpx.get(f"{proxy.root}/readyz", timeout=60).is_success, 600)
        answer, applied = send_chat(client, **WITH_LOGPROBS)
        assert "rebalance" in applied
        assert_chat_matches_reference(mistral, answer, find_groups)
        assert "rebalance" in assert_response_prefix(client)[1]


async def test_disabled_plugin_ignores_spans(stock):
    prompt = generate_prompt(40, "stock")
    complete_prompt(stock, prompt, vllm_xargs={"evenhand": encode_spans(prompt, SIDES)})
    backend = VllmBackend(stock.url, require_rebalancing=True)
    try:
        assert (await backend.verify())._asdict() == {"rebalance": False, "lead": True}
        assert not await backend.ready()
    finally:
        await backend.aclose()


def test_response_prefix_on_stock_vllm(stock):
    with run_proxy(upstream=stock.url) as proxy, create_client(proxy, stock) as client:
        assert "rebalance" not in assert_response_prefix(client)[1]
