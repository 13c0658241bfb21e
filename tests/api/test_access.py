"""API keys, origin checks, locked options, request limits and redaction."""

import asyncio
import gzip
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from evenhand.backends.base import Backend
from tests.support.chats import BOTH, make_conflict_request, make_plain_request, post_chat
from tests.support.servers import Upstream, run_proxy, run_proxy_process, wait_until


def make_bearer_header(key):
    return {"authorization": f"Bearer {key}"}


def get_statuses(proxy, headers=None):
    posts = (
        httpx.post(f"{proxy.url}/{route}", json=make_plain_request(), headers=headers)
        for route in ("chat/completions", "evenhand/inspect")
    )
    gets = (
        httpx.get(proxy.root + route, headers=headers) for route in ("/v1/models", "/v1/evenhand/stats", "/metrics")
    )
    return [response.status_code for response in (*posts, *gets)]


def test_api_keys_required_except_for_probes_and_status_page(start_proxy, upstream):
    proxy = start_proxy(api_keys="k1, k2", metrics_key="watcher")
    for headers in (
        None,
        make_bearer_header("k3"),
        make_bearer_header("k"),
        {"authorization": "Basic k1"},
        {"authorization": b"Bearer \xff"},
    ):
        assert get_statuses(proxy, headers) == [401] * 5
    assert get_statuses(proxy, make_bearer_header("watcher")) == [401, 401, 401, 200, 200]
    assert not upstream.received
    assert get_statuses(proxy, make_bearer_header("k2")) == [200] * 5
    assert "authorization" not in upstream.received[0].headers
    assert [httpx.get(proxy.root + path).status_code for path in ("/healthz", "/readyz", "/")] == [200] * 3


def test_public_metrics_needs_no_key(start_proxy):
    assert get_statuses(start_proxy(api_keys="k1", public_metrics=True)) == [401, 401, 401, 401, 200]


def test_upstream_key_replaces_client_credentials(start_proxy, upstream):
    post_chat(start_proxy(), headers=make_bearer_header("theirs"))
    post_chat(start_proxy(upstream_api_key="ours"), headers=make_bearer_header("theirs") | {"x-api-key": "theirs"})
    assert [received.headers["authorization"] for received in upstream.received] == ["Bearer theirs", "Bearer ours"]
    assert "x-api-key" not in upstream.received[1].headers


def test_pass_credentials_protects_operator_routes(start_proxy):
    with Upstream(key="theirs") as upstream:
        proxy = start_proxy(upstream=upstream.url, pass_credentials=True)
        assert get_statuses(proxy, make_bearer_header("guess")) == [401] * 5
        assert get_statuses(proxy, make_bearer_header("theirs")) == [200] * 5


def test_serve_refuses_public_host_without_keys(upstream):
    command = [sys.executable, "-m", "evenhand", "serve", "--upstream", upstream.url, "--host", "0.0.0.0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "EVENHAND_API_KEYS" in result.stderr


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://pages.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"host": "rebound.example", "origin": "http://rebound.example"},
        {"host": "localhost.example"},
    ],
)
def test_cross_site_request_refused_without_keys(proxy, upstream, headers):
    assert get_statuses(proxy, headers) == [403] * 5
    assert not upstream.received


def test_same_origin_and_allowed_origins_accepted(start_proxy):
    proxy = start_proxy(allowed_origins="https://app.example", allowed_hosts="proxy.example")
    assert post_chat(proxy, headers={"origin": proxy.root}).is_success
    assert post_chat(proxy, headers={"host": "proxy.example:80"}).is_success
    allowed = post_chat(proxy, headers={"origin": "https://app.example"})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, "https://app.example")


def test_api_key_accepted_in_each_clients_header(start_proxy, upstream):
    proxy = start_proxy(api_keys="k1")
    for headers in ({"x-api-key": "k1"}, {"api-key": "k1"}, {"x-api-key": "k1", "authorization": "Bearer other"}):
        assert post_chat(proxy, path="messages", headers=headers).status_code == 200
    assert not any("k1" in str(received.headers) for received in upstream.received)
    refused = post_chat(proxy, path="messages", headers={"x-api-key": "k2"})
    assert (refused.json()["type"], refused.json()["error"]["type"]) == ("error", "authentication_error")
    assert refused.headers["x-evenhand-request-id"]


def test_conflict_log_key_opens_only_the_log(start_proxy, tmp_path):
    proxy = start_proxy(api_keys="k1, k2", conflict_log={"url": f"sqlite:///{tmp_path}/log.db", "key": "owner"})
    response = post_chat(proxy, make_conflict_request("messages"), "messages", headers={"x-api-key": "k1"})
    query = {"request_id": response.headers["x-evenhand-request-id"]}

    def list_conflicts(key):
        return httpx.get(f"{proxy.url}/evenhand/conflicts", params=query, headers=make_bearer_header(key)).json()

    wait_until(lambda: list_conflicts("owner")["conflicts"])
    assert [len(list_conflicts(key)["conflicts"]) for key in ("k1", "k2")] == [1, 0]
    assert get_statuses(proxy, make_bearer_header("owner")) == [401] * 5


def test_locked_mode_refuses_options_that_disable_it(start_proxy, upstream):
    proxy = start_proxy(locked=["mode"])
    assert post_chat(proxy, headers={"x-evenhand-mode": "off"}).status_code == 403
    for name, value in {
        "mode": "shadow",
        "evidence": [],
        "question": "Hi",
        "disclose": "off",
        "rebalance": "off",
    }.items():
        response = post_chat(proxy, make_conflict_request(evenhand={name: value}))
        assert (response.status_code, response.json()["error"]["param"]) == (403, f"evenhand.{name}")
    assert not upstream.received
    allowed = {"mode": "on", "normalize": "off", "merge": "off", "disclose": "lead", "footer": "on"}
    assert post_chat(proxy, make_conflict_request(evenhand=allowed)).headers["x-evenhand-applied"] == "disclose"


@pytest.mark.parametrize("path", ["chat/completions", "completions", "responses", "embeddings", "evenhand/inspect"])
def test_plugin_arguments_refused_on_every_route(proxy, upstream, path):
    response = httpx.post(f"{proxy.url}/{path}", json=make_plain_request(vllm_xargs={"evenhand": "[1, 2]"}))
    assert (response.status_code, response.json()["error"]["param"]) == (400, "vllm_xargs")
    assert not upstream.received


def test_body_over_size_or_nesting_limit_refused(start_proxy, upstream):
    proxy = start_proxy(limits={"body_bytes": 300_000})
    assert post_chat(proxy, make_plain_request("x" * 300_000)).status_code == 413
    assert post_chat(proxy, content=iter([b" " * 100_000] * 4)).status_code == 413
    for depth in (64, 100_000):
        deep = b'{"messages": [{"role": "user"}], "x": ' + b"[" * depth + b"]" * depth + b"}"
        assert post_chat(proxy, content=deep).json()["error"]["code"] == "body_too_deep"
    assert not upstream.received
    assert post_chat(proxy, content=b'{"messages": [{"role": "user"}], "x": ' + b"[" * 63 + b"]" * 63 + b"}").is_success


def test_concurrency_limit_exempts_probes(start_proxy, upstream):
    release = []

    async def handle_request(request):
        while not release:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return await upstream.send_answer(request)

    upstream.handler = handle_request
    proxy = start_proxy(limits={"concurrency": 2})
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(post_chat, proxy) for _ in range(2)]
        wait_until(lambda: len(upstream.received) == 2)
        refused, probe = post_chat(proxy), httpx.get(f"{proxy.root}/healthz")
        release.append(True)
        assert [future.result().status_code for future in running] == [200, 200]
    assert (refused.status_code, refused.headers["retry-after"], probe.status_code) == (429, "1", 200)
    assert post_chat(proxy).is_success


def test_metric_labels_bounded_for_client_values(start_proxy):
    proxy = start_proxy()
    with httpx.Client() as client:
        for number in range(60):
            client.post(f"{proxy.url}/chat/completions", json=make_plain_request(model=f"typo-{number}"))
            client.post(f"{proxy.url}/path-{number}")
        client.post(f"{proxy.url}/chat/completions", json=make_plain_request(model="a private remark"))
    metrics = httpx.get(f"{proxy.root}/metrics").text
    assert "typo-31" in metrics
    assert not any(text in metrics for text in ("typo-32", "path-", "private"))


def test_log_and_metrics_omit_prompts_and_keys(upstream):
    upstream.answer = BOTH
    variables = {"EVENHAND_API_KEYS": "our-secret", "EVENHAND_UPSTREAM_API_KEY": "their-secret"}
    with run_proxy_process("--upstream", upstream.url, env=variables | {"EVENHAND_LOG_LEVEL": "debug"}) as proxy:
        key = make_bearer_header("our-secret")
        post_chat(proxy, make_conflict_request(), headers=key)
        errors = (
            post_chat(proxy, headers=make_bearer_header("wrong-secret")).text
            + post_chat(proxy, content=b"Karsk", headers=key).text
        )
        wait_until(lambda: '"both"' in proxy.log.read_text())
        exposed = proxy.log.read_text() + errors + httpx.get(f"{proxy.root}/metrics", headers=key).text
    assert not any(text in exposed for text in ("secret", "Karsk", "47 m"))


def test_unexpected_error_returns_500_without_request_text(caplog):
    class FailingBackend(Backend):
        kind = "faulty"

        async def send(self, call):
            raise ValueError(call.raw)

    with run_proxy(lambda _: FailingBackend()) as proxy:
        response = post_chat(proxy, make_conflict_request())
    assert (response.status_code, response.json()["error"]["type"]) == (500, "server_error")
    assert "ValueError" in caplog.text
    assert "Karsk" not in caplog.text + response.text


def test_body_with_too_many_values_refused_before_parsing(proxy, upstream):
    empty_lists = b'{"messages": [{"role": "user"}], "x": [' + b"[]," * 5_000_000 + b"[]]}"
    response = post_chat(proxy, content=empty_lists)
    assert (response.status_code, response.json()["error"]["code"]) == (413, "too_many_values")
    assert post_chat(proxy, {"messages": [{"role": "user"}] * 50_000}).status_code == 413
    assert post_chat(proxy, make_plain_request(padding='[],\\",' * 300_000)).status_code == 200


def test_gzip_body_decompressed_within_size_limit(start_proxy, upstream):
    proxy, headers = start_proxy(limits={"body_bytes": 100_000}), {"content-encoding": "gzip"}
    compressed = gzip.compress(json.dumps(make_conflict_request()).encode())
    assert post_chat(proxy, content=compressed, headers=headers).headers["x-evenhand-conflicts"] == "1"
    assert "content-encoding" not in upstream.received[0].headers
    assert post_chat(proxy, content=gzip.compress(b" " * 10**7), headers=headers).status_code == 413
    assert "gzip" in post_chat(proxy, content=compressed[:-20], headers=headers).json()["error"]["message"]
    assert post_chat(proxy, content=compressed, headers={"content-encoding": "br"}).status_code == 415
