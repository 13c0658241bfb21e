"""Model names, the models routes, and the model detector's backend and credentials."""

import asyncio

import httpx
import openai
import pytest

from tests.support.chats import make_conflict_request, make_plain_request, post_chat
from tests.support.servers import Upstream, wait_until


def test_model_name_selects_backend_and_options(start_proxy, upstream, second_upstream):
    proxy = start_proxy(
        options={"normalize": "off"},
        models={
            "big": {"upstream": upstream.url, "upstream_model": "org/big-7"},
            "quiet": {"upstream": second_upstream.url, "options": {"disclose": "off"}},
        },
    )
    assert post_chat(proxy, make_conflict_request(model="big")).headers["x-evenhand-applied"] == "disclose"
    assert post_chat(proxy, make_conflict_request(model="quiet")).headers["x-evenhand-applied"] == ""
    assert [received.json["model"] for received in upstream.received + second_upstream.received] == [
        "org/big-7",
        "quiet",
    ]
    assert post_chat(proxy, make_plain_request(model="other")).json()["error"]["code"] == "model_not_found"
    assert [model.id for model in openai.OpenAI(base_url=proxy.url, api_key="-").models.list()] == ["big", "quiet"]


def test_top_level_backend_serves_unlisted_names(start_proxy, upstream, second_upstream):
    proxy = start_proxy(upstream=upstream.url, models={"named": {"upstream": second_upstream.url}})
    post_chat(proxy, make_plain_request(model="anything"))
    assert (len(upstream.received), len(second_upstream.received)) == (1, 0)
    assert [model["id"] for model in httpx.get(f"{proxy.url}/models").json()["data"]] == ["named", "m"]


def test_model_retrieved_from_config_or_upstream_list(start_proxy, upstream, second_upstream):
    proxy = start_proxy(upstream=upstream.url, models={"org/named": {"upstream": second_upstream.url}})
    models = openai.OpenAI(base_url=proxy.url, api_key="-").models
    assert [models.retrieve(name).owned_by for name in ("org/named", "m")] == ["evenhand", "test"]
    for name in ("absent", "%2e%2e/files", "m/%2e%2e/%2e%2e/metrics"):
        assert httpx.get(f"{proxy.url}/models/{name}").status_code == 404


def test_detector_uses_backend_and_credentials_of_request(start_proxy, upstream, second_upstream):
    models = {"a": {"upstream": upstream.url}, "b": {"upstream": second_upstream.url, "upstream_model": "org/b"}}
    proxy = start_proxy(models=models, options={"detect": "reader"}, pass_credentials=True)
    body = make_conflict_request("messages", model="b", cache_salt="salt")
    post_chat(proxy, body, "messages", headers={"x-api-key": "theirs", "x-request-id": "r1"})
    *detector_calls, generation = second_upstream.received
    assert {(call.path, call.json["model"], call.headers["authorization"]) for call in detector_calls} == {
        ("/v1/chat/completions", "org/b", "Bearer theirs")
    }
    assert not any("x-request-id" in call.headers for call in detector_calls)
    assert (generation.path, generation.headers["x-api-key"], upstream.received) == ("/v1/messages", "theirs", [])


def test_reader_backend_gets_no_client_credentials_nor_unauthenticated_work(start_proxy, second_upstream):
    with Upstream(key="theirs") as served:
        reader = {"backend": {"upstream": second_upstream.url, "upstream_model": "small"}}
        proxy = start_proxy(upstream=served.url, options={"detect": "reader"}, reader=reader, pass_credentials=True)
        assert post_chat(proxy, make_conflict_request(), headers={"authorization": "Bearer guess"}).status_code == 401
        assert not second_upstream.received
        assert post_chat(proxy, make_conflict_request(), headers={"authorization": "Bearer theirs"}).is_success
    assert {call.json["model"] for call in second_upstream.received} == {"small"}
    assert not any("theirs" in str(call.headers) for call in second_upstream.received)


def test_detector_timeout_falls_back_to_rules_and_is_reported(start_proxy, upstream, second_upstream):
    second_upstream.handler = lambda _: asyncio.sleep(120)
    proxy = start_proxy(
        options={"detect": "reader"}, reader={"backend": {"upstream": second_upstream.url}, "deadline": 0.2}
    )
    response = post_chat(proxy, make_conflict_request(evenhand={"report": True}))
    assert (response.headers["x-evenhand-skipped"], response.headers["x-evenhand-conflicts"]) == ("reader_timeout", "1")
    assert "reader_timeout" in response.json()["evenhand"]["fallbacks"]


def test_client_disconnect_cancels_detector(start_proxy, upstream):
    upstream.handler = lambda _: asyncio.sleep(120)
    proxy = start_proxy(options={"detect": "reader"}, reader={"deadline": 100})
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(f"{proxy.url}/chat/completions", json=make_conflict_request(), timeout=1)
    wait_until(lambda: upstream.received and all(call.cancelled for call in upstream.received))


def test_missing_required_rebalancing_fails_readiness(start_proxy):
    proxy = start_proxy(require_rebalancing=True)
    readiness = httpx.get(f"{proxy.root}/readyz")
    assert (readiness.status_code, len(readiness.json()["reasons"])) == (503, 1)
    assert "rebalance" not in post_chat(proxy, make_conflict_request()).headers["x-evenhand-applied"]
    assert proxy.get_metric("evenhand_rebalance_total", result="missing") == 1
