"""Monitoring behind a real server."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from aiohttp import web

from evenhand.monitoring.capture import list_segments
from evenhand.monitoring.history import PUBLISH_DELAY_SECONDS
from evenhand.pipeline.planner import make_plan
from tests.deploy.programs import make_bearer_header
from tests.support.chats import BOTH, make_conflict_request, post_chat
from tests.support.payloads import make_completion
from tests.support.servers import Upstream, run_proxy, run_proxy_process, wait_until

APP, OTHER_APP, METRICS, LOG = map(make_bearer_header, ("app-key", "other-key", "metrics-key", "log-key"))
PROMPT = make_conflict_request()["messages"][0]["content"]
PROTOCOL_CASES = {
    "chat/completions": (make_conflict_request(), make_completion(BOTH)),
    "completions": ({"prompt": PROMPT}, {"choices": [{"index": 0, "text": BOTH, "finish_reason": "stop"}]}),
    "messages": (make_conflict_request(max_tokens=99), {"content": [{"type": "text", "text": BOTH}]}),
    "responses": (
        {"input": PROMPT},
        {"status": "completed", "output": [{"type": "message", "content": [{"type": "output_text", "text": BOTH}]}]},
    ),
}


@pytest.fixture(scope="module")
def upstream():
    async def answer_request(request):
        return web.json_response(PROTOCOL_CASES[request.path.removeprefix("/v1/")][1])

    with Upstream() as upstream:
        upstream.handler = answer_request
        yield upstream


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    with run_proxy(
        upstream=upstream.url,
        api_keys=["app-key", "other-key"],
        metrics_key="metrics-key",
        conflict_log={"url": f"sqlite:///{directory}/log.db", "key": "log-key"},
        capture={"folder": directory / "captures", "rate": 1},
    ) as proxy:
        proxy.capture_directory = directory / "captures"
        yield proxy


def get_log(proxy, headers, path="", **query):
    return httpx.get(f"{proxy.url}/evenhand/conflicts{path}", params=query, headers=headers)


def log_conflict(proxy, path="chat/completions", headers=APP):
    """Send a request with a conflict, and return its log entry."""
    response = httpx.post(f"{proxy.url}/{path}", json={"model": "m"} | PROTOCOL_CASES[path][0], headers=headers)
    request_id = response.raise_for_status().headers["x-evenhand-request-id"]
    (entry,) = wait_until(lambda: get_log(proxy, headers, request_id=request_id).json()["conflicts"])
    return entry


def post_review(proxy, headers, **body):
    return httpx.post(f"{proxy.url}/evenhand/conflicts/reviews", json=body, headers=headers)


@pytest.mark.parametrize("path", PROTOCOL_CASES)
def test_protocol_is_judged_logged_and_captured(proxy, path):
    captured_count = proxy.get_metric("evenhand_captures_total", METRICS)
    entry = log_conflict(proxy, path)
    assert (entry["verdict"], [side["value"] for side in entry["sides"]]) == ("both", ["41 m", "47 m"])
    wait_until(lambda: proxy.get_metric("evenhand_captures_total", METRICS) > captured_count)
    record = json.loads(list_segments(proxy.capture_directory)[-1].read_text().splitlines()[-1])
    assert len(make_plan(record["request"]).conflicts) == 1


def test_app_key_reads_only_its_own_requests(proxy):
    entry = log_conflict(proxy)
    query = {"request_id": entry["request_id"]}
    assert get_log(proxy, LOG, **query).json()["conflicts"] == [entry]
    assert get_log(proxy, OTHER_APP, **query).json()["conflicts"] == []
    assert [get_log(proxy, headers, **query).status_code for headers in (METRICS, {})] == [401, 401]
    assert [get_log(proxy, APP, path).status_code for path in ("", "/pairs", "/cases")] == [403] * 3
    assert post_review(proxy, APP, id=entry["id"], review="dismissed").status_code == 403
    assert post_chat(proxy, headers=LOG).status_code == 401


def test_log_key_is_accepted_in_any_key_header(proxy):
    assert [get_log(proxy, {name: "log-key"}).status_code for name in ("x-api-key", "api-key")] == [200, 200]


def test_cursor_pages_through_all_entries(proxy):
    newest_id = [log_conflict(proxy) for _ in range(3)][-1]["id"]
    ids, query = [], {}
    while query.get("cursor", 0) is not None:
        page = get_log(proxy, LOG, limit=2, **query).json()
        ids += [entry["id"] for entry in page["conflicts"]]
        query = {"cursor": page["next_cursor"]}
    assert ids == list(range(newest_id, 0, -1))
    (pair,) = get_log(proxy, LOG, "/pairs", since="1h").json()["pairs"]
    assert pair["conflicts"] == len(get_log(proxy, LOG, pair=pair["pair"]).json()["conflicts"]) == newest_id


def test_dismissal_stops_note_until_withdrawn(proxy, upstream):
    entry = log_conflict(proxy)
    post_review(proxy, LOG, id=entry["id"], review="dismissed").raise_for_status()
    try:
        assert post_chat(proxy, make_conflict_request(), headers=APP).headers["x-evenhand-conflicts"] == "0"
        assert b"disagree" not in upstream.received[-1].raw
        assert get_log(proxy, LOG, "/cases").json()["conflict"] is False
    finally:
        post_review(proxy, LOG, id=entry["id"], review=None).raise_for_status()
    log_conflict(proxy)
    assert b"disagree" in upstream.received[-1].raw


@pytest.mark.parametrize(
    "query", [{"limit": 0}, {"limit": 501}, {"since": "soon"}, {"cursor": 2**70}, {"request_id": "\0"}, {"page": 2}]
)
def test_bad_query_names_its_parameter(proxy, query):
    response = get_log(proxy, LOG, **query)
    assert response.status_code == 400
    assert response.json()["error"]["message"].startswith(*query)


def test_bad_review_is_rejected(proxy):
    bodies = ({"id": 1, "review": "maybe"}, {"id": 10**6, "review": "dismissed"}, {"id": 1, "review": "x" * 2000})
    assert [post_review(proxy, LOG, **body).status_code for body in bodies] == [400, 404, 413]


def test_keyless_server_does_not_serve_whole_log(upstream, tmp_path):
    with run_proxy(upstream=upstream.url, conflict_log={"url": f"sqlite:///{tmp_path}/log.db"}) as proxy:
        entry = log_conflict(proxy)
        assert get_log(proxy, OTHER_APP, request_id=entry["request_id"]).json()["conflicts"] == []
        assert get_log(proxy, {}).json()["error"]["code"] == "conflict_log_key_unset"


def test_unusable_database_does_not_fail_requests(upstream, tmp_path):
    (tmp_path / "log.db").write_text("This is not a database.")
    settings = {"url": f"sqlite:///{tmp_path}/log.db", "key": "log-key"}
    with run_proxy(upstream=upstream.url, conflict_log=settings) as proxy:
        assert post_chat(proxy, make_conflict_request()).status_code == 200
        wait_until(lambda: proxy.get_metric("evenhand_conflict_log_entries_total", result="dropped") == 1)
        assert get_log(proxy, LOG).status_code == 503


def test_workers_share_trend_and_killed_worker_leaves_no_gauge():
    with Upstream() as upstream, run_proxy_process("--upstream", upstream.url, env={"EVENHAND_WORKERS": "2"}) as proxy:
        assert get_log(proxy, {}).json()["error"]["code"] == "conflict_log_off"
        upstream.answer = BOTH
        for _ in range(6):
            post_chat(proxy, make_conflict_request())

        def has_full_trend():
            treated = httpx.get(f"{proxy.url}/evenhand/stats").json()["arms"]["treated"]
            return treated["answers"] == 6 and [point["dcr"]["n"] for point in treated["trend"]] == [6]

        wait_until(has_full_trend)
        upstream.handler = lambda request: asyncio.Event().wait()
        with ThreadPoolExecutor(1) as executor:
            pending = executor.submit(post_chat, proxy)
            wait_until(lambda: len(upstream.received) == 7)
            assert proxy.get_metric("evenhand_requests_in_flight") == 1
            (worker,) = (
                child
                for child in psutil.Process(proxy.process.pid).children()
                if any(link.laddr.port == upstream.received[-1].client_port for link in child.net_connections("tcp"))
            )
            time.sleep(PUBLISH_DELAY_SECONDS + 0.5)
            worker.kill()
            assert isinstance(pending.exception(), (httpx.ReadError, httpx.RemoteProtocolError))
        wait_until(lambda: proxy.get_metric("evenhand_requests_in_flight") == 0)
        wait_until(has_full_trend)
        assert "Karsk" not in proxy.log.read_text()
