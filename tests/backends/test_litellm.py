"""The real litellm library between the proxy and a scripted provider on loopback."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx
import pytest
from aiohttp import web

from evenhand.backends.base import Call
from evenhand.backends.litellm import LiteLLMBackend
from evenhand.errors import BadRequest
from evenhand.protocol.registry import get_protocol
from tests.support.chats import RECORD, TABLE, make_conflict_request, make_plain_request, post_chat
from tests.support.payloads import make_chat_event, make_completion
from tests.support.servers import Upstream, open_stream, run_proxy

MESSAGES = make_conflict_request()["messages"]
BODIES = {
    "chat/completions": {"messages": MESSAGES},
    "completions": {"prompt": MESSAGES[0]["content"]},
    "responses": {"input": MESSAGES[0]["content"]},
    "messages": {"messages": MESSAGES, "max_tokens": 20},
}
# litellm translates every protocol to Chat Completions for this provider.
CHAT_ONLY_MODEL = "cerebras/m"


@pytest.fixture
def provider():
    with Upstream() as server:
        yield server


@pytest.fixture
def start_proxy(provider):
    with ExitStack() as stack:

        def start_proxy(model="hosted_vllm/m", api_base=provider.url):
            settings = {"litellm": model, "litellm_params": {"api_base": api_base}, "upstream_api_key": "ours"}
            return stack.enter_context(run_proxy(**settings))

        yield start_proxy


def make_json_handler(body, **options):
    async def respond(_):
        return web.json_response(body, **options)

    return respond


@pytest.mark.parametrize("model", [CHAT_ONLY_MODEL, "hosted_vllm/m"])
def test_each_protocol_is_served_with_the_note(start_proxy, provider, model):
    proxy = start_proxy(model)
    provider.answer = "One two three"
    for path, body in BODIES.items():
        for is_streamed in (False, True):
            response = httpx.post(f"{proxy.url}/{path}", json={"model": "m", **body, "stream": is_streamed}, timeout=60)
            answers = get_protocol(path).parse_answers(response.content, is_streamed=is_streamed)
            assert [answer.text for answer in answers] == ["One two three"], (path, response.text)
            assert "disclose" in response.headers["x-evenhand-applied"]
            assert provider.received[-1].raw.count(b"47 m") > 1


@pytest.mark.parametrize("path", BODIES)
def test_interrupted_stream_ends_with_error(start_proxy, provider, path):
    async def send_one_event(request):
        response = await open_stream(request)
        await response.write(make_chat_event({"content": "One"}))
        return response

    provider.handler = send_one_event
    url, content = f"{start_proxy(CHAT_ONLY_MODEL).url}/{path}", bytearray()
    with (
        httpx.stream("POST", url, json={"model": "m", **BODIES[path], "stream": True}, timeout=60) as response,
        suppress(httpx.RemoteProtocolError),
    ):
        for chunk in response.iter_bytes():
            content += chunk
    assert b'"error"' in content
    assert not any(marker in content for marker in (b"[DONE]", b"message_stop", b"response.completed"))


def test_native_provider_protocol_and_inlined_documents(start_proxy, provider):
    message = {"id": "m1", "type": "message", "role": "assistant", "model": "any", "stop_reason": "end_turn"}
    message |= {"content": [{"type": "text", "text": "Hi"}], "usage": {"input_tokens": 3, "output_tokens": 2}}
    provider.handler = make_json_handler(message)
    proxy = start_proxy("anthropic/any", provider.url.removesuffix("/v1"))
    response = post_chat(proxy, make_plain_request(documents=[{"text": "Ebb Rock is granite."}], cache_salt="a"))
    assert response.json()["choices"][0]["message"]["content"] == "Hi"
    (received,) = provider.received
    assert (received.path, received.headers["x-api-key"]) == ("/v1/messages", "ours")
    assert "Ebb Rock is granite." in str(received.json["messages"])
    assert received.json.keys().isdisjoint({"documents", "cache_salt"})


def test_client_fields_reach_the_provider(start_proxy, provider):
    fields = {"documents": [{"text": TABLE}, {"text": RECORD}], "verbosity": "low", "store": True, "cache_salt": "a"}
    fields |= {"service_tier": "flex", "prompt_cache_key": "k", "safety_identifier": "s"}
    fields |= {"prompt_cache_options": {"ttl": "30m"}}
    response = post_chat(start_proxy("openai/gpt-5"), make_plain_request(**fields, evenhand={"mode": "shadow"}))
    assert response.status_code == 200, response.text
    assert {name: provider.received[0].json.get(name) for name in fields} == fields


def test_litellm_arguments_from_clients_are_ignored(start_proxy, provider):
    with Upstream() as other:
        arguments = {"api_base": other.url, "base_url": other.url, "mock_response": "forged", "api_key": "theirs"}
        assert (
            post_chat(start_proxy(), make_plain_request(**arguments)).json()["choices"][0]["message"]["content"]
            == "Fine."
        )
    assert (provider.received[0].headers["authorization"], other.received) == ("Bearer ours", [])


@pytest.mark.parametrize("fields", [{"background": True}, {"previous_response_id": "resp_1"}])
async def test_server_side_state_is_rejected_for_translated_provider(provider, fields):
    backend = LiteLLMBackend(CHAT_ONLY_MODEL, api_key="ours", params={"api_base": provider.url})
    await backend.start()
    with pytest.raises(BadRequest, match=next(iter(fields))):
        await backend.send(Call({"input": "Hi", **fields}, path="responses"))


def test_embeddings_and_unknown_route(start_proxy, provider):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    usage = {"prompt_tokens": 1, "total_tokens": 1}
    provider.handler = make_json_handler({"object": "list", "model": "m", "data": data, "usage": usage})
    proxy = start_proxy()
    assert httpx.post(f"{proxy.url}/embeddings", json={"model": "m", "input": "Hello"}).json()["data"] == data
    assert httpx.post(f"{proxy.url}/rerank", json={"model": "m"}).status_code == 404


def test_error_keeps_status_and_hides_message(start_proxy, provider):
    provider.handler = make_json_handler({"error": {"message": "s3cret"}}, status=429, headers={"retry-after": "9"})
    response = post_chat(start_proxy())
    assert (response.status_code, response.headers["retry-after"], len(provider.received)) == (429, "9", 1)
    assert "s3cret" not in response.text


@pytest.mark.parametrize(("model", "keeps_extensions"), [("hosted_vllm/m", True), (CHAT_ONLY_MODEL, False)])
async def test_internal_call_is_adapted(provider, model, keeps_extensions):
    async def reject_stop(request):
        if "stop" in await request.json():
            return web.json_response({"error": {"message": "Unsupported parameter: 'stop'"}}, status=400)
        return web.json_response(make_completion())

    provider.handler = reject_stop
    backend = LiteLLMBackend(model, api_key="ours", params={"api_base": provider.url})
    await backend.start()
    messages = [*MESSAGES, {"role": "assistant", "content": "Answer:"}]
    body = {"messages": messages, "max_tokens": 4, "stop": ["\n"], "logprobs": True, "cache_salt": "tenant"}
    assert (await backend.complete_internal(Call(body)))["choices"][0]["message"]["content"] == "Fine."
    sent = provider.received[-1].json
    assert [name in sent for name in ("cache_salt", "chat_template_kwargs")] == [keeps_extensions] * 2
    assert len(sent["messages"]) == 1 + keeps_extensions


def test_import_opens_no_connection():
    script = """
import os, sys
sys.addaudithook(lambda name, _: os._exit(7) if name in ("socket.connect", "socket.getaddrinfo") else None)
from evenhand.backends.litellm import import_litellm
import_litellm()
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LITELLM_")}
    assert subprocess.run([sys.executable, "-c", script], env=environment, timeout=200).returncode == 0
