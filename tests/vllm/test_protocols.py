"""The four protocols, through the proxy to a real vLLM with the plugin."""

import httpx
import pytest

from evenhand.api.app import create_app
from evenhand.attention.arguments import Rebalancing
from evenhand.backends.base import Call
from evenhand.backends.vllm import VllmBackend
from evenhand.config.settings import Settings
from evenhand.protocol.registry import get_protocol
from evenhand.protocol.spans import AttentionGroup, TextSpan
from tests.support.chats import make_conflict_request
from tests.support.servers import Proxy, run_proxy, serve_app, wait_until
from tests.vllm.server import MODEL

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]

PATHS = ("chat/completions", "completions", "responses", "messages")
PROMPT = make_conflict_request()["messages"][0]["content"]


def make_body(path, text=PROMPT, token_count=8, **fields):
    body = {"model": MODEL, "temperature": 0, **fields}
    if path == "completions":
        return body | {"prompt": text, "max_tokens": token_count}
    body["chat_template_kwargs"] = {"enable_thinking": False}
    if path == "responses":
        return body | {"input": text, "max_output_tokens": token_count}
    return body | {"messages": [{"role": "user", "content": text}], "max_tokens": token_count}


def post_request(server, url, path, body):
    response = httpx.post(f"{url}/{path}", json=body, headers=server.headers, timeout=600)
    assert response.status_code == 200, response.text
    return response


def parse_text(path, content, is_streamed=False):
    (answer,) = get_protocol(path).parse_answers(content, is_streamed=is_streamed)
    return answer.text


@pytest.fixture(scope="module")
def proxy(qwen3):
    with run_proxy(upstream=qwen3.url, upstream_api_key=qwen3.key, require_rebalancing=True) as proxy:
        wait_until(lambda: httpx.get(f"{proxy.root}/readyz", timeout=60).is_success, 600)
        yield proxy


@pytest.fixture
async def backend(qwen3):
    backend = VllmBackend(qwen3.url, api_key=qwen3.key)
    assert (await backend.verify()).rebalance
    yield backend
    await backend.aclose()


@pytest.mark.parametrize("path", PATHS)
def test_protocol_is_rebalanced_streamed_and_not(qwen3, proxy, path):
    texts = []
    for is_streamed in (False, True):
        response = post_request(qwen3, proxy.url, path, make_body(path, stream=is_streamed))
        assert {"disclose", "rebalance"} <= set(response.headers["x-evenhand-applied"].split(","))
        texts.append(parse_text(path, response.content, is_streamed))
    assert texts[0] == texts[1] != "", response.text


SHORT_TEXT = "north is 41, south is 47. Which?"
SKEWED_GROUPS = (AttentionGroup((TextSpan(0, None, 0, 20),)), AttentionGroup((TextSpan(0, None, 22, 24),), 1000))


@pytest.mark.parametrize("path", PATHS)
async def test_spans_change_the_answer(backend, path):
    body = make_body(path, SHORT_TEXT)
    replies = [await backend.send(Call(body, path=path, groups=groups)) for groups in (SKEWED_GROUPS, ())]
    assert [reply.rebalanced for reply in replies] == [True, False]
    assert parse_text(path, await replies[0].read()) != parse_text(path, await replies[1].read())


@pytest.mark.parametrize("path", PATHS)
async def test_stream_with_stale_spans_is_answered_without_rebalancing(backend, monkeypatch, path):
    monkeypatch.setattr("evenhand.backends.vllm.backend.Rebalancing", lambda *args: Rebalancing(*args[:2], "stale"))
    reply = await backend.send(Call(make_body(path, SHORT_TEXT, stream=True), path=path, groups=SKEWED_GROUPS))
    assert (reply.status, reply.rebalanced) == (200, False)
    assert parse_text(path, await reply.read(), is_streamed=True)


def test_offsets_are_recovered_from_token_ids(qwen3):
    path = "evenhand/render/completions"
    token_ids = post_request(qwen3, qwen3.root, "tokenize", {"prompt": SHORT_TEXT}).json()["tokens"]
    from_text, from_ids = (post_request(qwen3, qwen3.url, path, {"prompt": p}).json() for p in (SHORT_TEXT, token_ids))
    assert from_ids == from_text


def test_default_model_detector_runs_on_vllm(stock, caplog):
    documents = "<document>Karsk is 41 m tall.</document>\n<document>Karsk is 47 m tall.</document>\nHow tall is Karsk?"
    # A random model answers in the detector's format only under a constraint.
    parameters = {"structured_outputs": {"choice": ["Answers: no"]}, "max_tokens": 16}
    settings = Settings(upstream=stock.url, reader={"deadline": 500, "parameters": parameters})
    initial_count = Proxy(stock.root).get_metric("vllm:request_success_total")
    with caplog.at_level("INFO", "evenhand.backends.compatibility"), serve_app(create_app(settings)) as proxy:
        response = post_request(stock, proxy.url, "responses", make_body("responses", documents, token_count=1))
    assert "x-evenhand-skipped" not in response.headers
    assert Proxy(stock.root).get_metric("vllm:request_success_total") >= initial_count + 3
    assert "requires a fallback" not in caplog.text
