"""The generation routes: rewriting, options, response headers, the report and the live metrics."""

import json

import httpx
import psutil
import pytest
from aiohttp import web

from evenhand.protocol.sse import parse_events
from tests.support.chats import (
    BOTH,
    DOCUMENTS,
    QUESTION,
    RECORD,
    TABLE,
    make_conflict_request,
    make_plain_request,
    post_chat,
)
from tests.support.payloads import make_completion
from tests.support.servers import run_proxy_process, wait_until


def get_stats(proxy):
    return httpx.get(f"{proxy.url}/evenhand/stats").json()


def test_upstream_request_equals_inspect_report(proxy, upstream, path):
    body = make_conflict_request(path, future={"a": 1})
    report = httpx.post(f"{proxy.url}/evenhand/inspect", params={"route": path}, json=body).json()
    assert not upstream.received
    response = post_chat(proxy, body, path)
    [received] = upstream.received
    assert (received.path, received.json, received.json.keys()) == (f"/v1/{path}", report["request"], body.keys())
    assert [side["value"] for side in report["conflicts"][0]["sides"]] == ["41 m", "47 m"]
    assert json.dumps(report["note"])[1:-1] in json.dumps(received.json)
    assert response.headers["x-evenhand-conflicts"] == "1"
    assert response.headers["x-evenhand-applied"] == "normalize,disclose"
    assert "x-evenhand-skipped" not in response.headers


def test_answers_counted_in_dcr_and_fpr(start_proxy, upstream, path):
    proxy = start_proxy()
    for upstream.answer in (BOTH, BOTH, "It is 47 m tall.", "The height is 41 m."):
        for stream in (False, True):
            post_chat(proxy, make_conflict_request(path, stream=stream), path)
    wait_until(lambda: get_stats(proxy)["arms"]["treated"]["answers"] == 8)
    [pair] = get_stats(proxy)["models"]["m"]["arms"]["treated"]["pairs"]
    assert (pair["dcr"]["value"], pair["fpr"]["value"]) == (0.5, 0.5)
    # The scripted chat and completions streams have no usage.
    count = 8 if path in ("responses", "messages") else 4
    tokens = [proxy.get_metric("evenhand_tokens_total", kind=kind) for kind in ("prompt", "completion")]
    assert tokens == [11 * count, 7 * count]
    assert proxy.get_metric("evenhand_rebalance_total", result="unavailable") == 8


def test_echoed_prompt_not_counted_as_answer(start_proxy, upstream):
    async def echo_prompt(request):
        upstream.answer = (await request.json())["prompt"] + " It is 47 m tall."
        return await upstream.send_answer(request)

    proxy, upstream.handler = start_proxy(), echo_prompt
    post_chat(proxy, make_conflict_request("completions", echo=True), "completions")
    wait_until(lambda: proxy.get_metric("evenhand_answers_total") == 1)
    assert proxy.get_metric("evenhand_answers_total", outcome="both") == 0


@pytest.mark.parametrize(("mode", "conflicts"), [("shadow", "1"), ("off", "0")])
def test_shadow_and_off_modes_forward_original(start_proxy, upstream, mode, conflicts):
    proxy = start_proxy()
    raw = json.dumps(make_conflict_request(), indent=3).encode()
    by_header = post_chat(proxy, content=raw, headers={"X-Evenhand-Mode": mode})
    by_object = post_chat(proxy, make_conflict_request(evenhand={"mode": mode}))
    assert upstream.received[0].raw == raw
    assert upstream.received[1].json == make_conflict_request()
    for response in (by_header, by_object):
        assert (response.headers["x-evenhand-conflicts"], response.headers["x-evenhand-applied"]) == (conflicts, "")
    wait_until(lambda: proxy.get_metric("evenhand_answers_total", arm="shadow") == 2 * int(conflicts))


def test_control_arm_forwards_original(start_proxy, upstream):
    proxy = start_proxy(monitor={"control_share": 1})
    post_chat(proxy, make_conflict_request())
    assert upstream.received[0].json == make_conflict_request()
    wait_until(lambda: proxy.get_metric("evenhand_answers_total", arm="control") == 1)
    assert proxy.get_metric("evenhand_skipped_total", reason="control") == 1


def test_report_added_to_body_or_first_event(proxy, upstream, path, stream):
    def get_report(value):
        response = post_chat(proxy, make_conflict_request(path, stream=stream, evenhand={"report": value}), path)
        first, *others = (
            [event.parse_json() for event in parse_events(response.content)] if stream else [response.json()]
        )
        assert not any("evenhand" in payload for payload in others if payload)
        return first["evenhand"]

    assert get_report(True)["request"] == upstream.received[0].json
    report = get_report("conflicts")
    assert list(report) == ["conflicts"] and QUESTION not in json.dumps(report)
    assert [(side["value"], side["sources"]) for side in report["conflicts"][0]["sides"]] == [
        ("41 m", ["1"]),
        ("47 m", ["2"]),
    ]


def test_question_and_source_weights_options_shape_note(proxy):
    documents = DOCUMENTS.replace('id="1"', 'source="register.md"').replace('id="2"', 'source="guide.txt"')
    for source, first_value in (("register.*", "41 m"), ("guide.*", "47 m")):
        options = {"report": True, "question": QUESTION, "source_weights": {source: 5}}
        report = post_chat(proxy, make_plain_request(f"{documents}\n\nAnd that one?", evenhand=options)).json()[
            "evenhand"
        ]
        assert report["question"] == QUESTION
        assert min(("41 m", "47 m"), key=report["note"].index) == first_value


def test_request_id_unique_and_skip_reason_reported(proxy, path):
    responses = [post_chat(proxy, path=path), post_chat(proxy, path=path, headers={"x-evenhand-mode": "off"})]
    assert [response.headers["x-evenhand-skipped"] for response in responses] == ["no_evidence", "mode_off"]
    assert len({response.headers["x-evenhand-request-id"] for response in responses}) == 2


@pytest.mark.parametrize(
    ("route", "body", "reason", "conflict_count"),
    [
        ("responses", make_plain_request(path="responses", previous_response_id="resp_0"), "hidden_evidence", "0"),
        ("responses", make_conflict_request("responses", previous_response_id="resp_0"), "hidden_evidence", "1"),
        ("responses", make_plain_request(path="responses", tools=[{"type": "file_search"}]), "hidden_evidence", "0"),
        ("completions", {"prompt": [1, 2, 3]}, "hidden_evidence", "0"),
        ("completions", {"prompt": ["One", "Two"]}, "batched_prompts", "0"),
    ],
)
def test_invisible_evidence_reported_as_not_checked(proxy, route, body, reason, conflict_count):
    response = post_chat(proxy, body | {"evenhand": {"report": True}}, route)
    assert response.headers["x-evenhand-skipped"] == response.json()["evenhand"]["not_checked"] == reason
    assert response.headers["x-evenhand-conflicts"] == conflict_count


def test_messages_document_blocks_are_evidence(proxy, upstream):
    document = {"type": "document", "title": "Register", "source": {"type": "text", "data": TABLE}}
    result = {
        "type": "search_result",
        "source": "guide.txt",
        "title": "Guide",
        "content": [{"type": "text", "text": RECORD}],
    }
    cited = document | {"citations": {"enabled": True}}
    content = [cited, result, {"type": "text", "text": QUESTION}]
    body = {"messages": [{"role": "user", "content": content}], "evenhand": {"report": "conflicts"}}
    [conflict] = post_chat(proxy, body, "messages").json()["evenhand"]["conflicts"]
    assert [side["sources"] for side in conflict["sides"]] == [["Register"], ["guide.txt"]]
    first_block, _, last_block = upstream.received[0].json["messages"][0]["content"]
    assert first_block == cited
    assert "disagree" in last_block["text"] and last_block["text"].endswith(QUESTION)


@pytest.mark.parametrize(("context_tokens", "reason"), [(10_000, None), (1_000, "prompt_truncated")])
def test_silent_truncation_detected_on_ollama(second_upstream, start_proxy, stream, context_tokens, reason):
    async def truncate_prompt(request):
        body = await request.json()
        if body.get("max_tokens") != 1:
            return await second_upstream.send_answer(request)
        lengths = [len(message["content"]) // 3 for message in body["messages"]]
        token_count = sum(lengths) if sum(lengths) <= context_tokens else lengths[-1]
        return web.json_response(make_completion() | {"usage": {"prompt_tokens": token_count}})

    second_upstream.owner, second_upstream.handler = "library", truncate_prompt
    proxy, body = start_proxy(upstream=second_upstream.url), make_conflict_request(stream=stream)
    body["messages"][:0] = [{"role": "user", "content": "Hello there. " * 300}, {"role": "assistant", "content": "Hi"}]
    wait_until(lambda: post_chat(proxy, body) and any(sent.json.get("max_tokens") for sent in second_upstream.received))
    assert post_chat(proxy, body).headers.get("x-evenhand-skipped") == reason
    assert (second_upstream.received[-1].json == body) == bool(reason)


def test_refused_rewrite_resends_original(start_proxy, upstream):
    proxy = start_proxy()
    context_length = len(make_conflict_request()["messages"][0]["content"])

    async def handle_request(request):
        if len((await request.json())["messages"][0]["content"]) > context_length:
            return web.json_response({"error": {"message": "too long"}}, status=400)
        return await upstream.send_answer(request)

    upstream.handler = handle_request
    response = post_chat(proxy, make_conflict_request(evenhand={"report": True}))
    assert (response.status_code, response.headers["x-evenhand-applied"]) == (200, "")
    assert upstream.received[-1].json == make_conflict_request() == response.json()["evenhand"]["request"]
    assert proxy.get_metric("evenhand_skipped_total", reason="rewrite_refused") == 1


def test_rewrite_independent_of_later_messages(proxy, upstream):
    documents = make_conflict_request()["messages"][0]["content"].removesuffix(QUESTION)
    cached = {
        "role": "system",
        "content": [{"type": "text", "text": documents, "cache_control": {"type": "ephemeral"}}],
    }
    first = [cached, {"role": "user", "content": QUESTION}]
    later = [*first, {"role": "assistant", "content": BOTH}, {"role": "user", "content": "When was Ebb Rock lit?"}]
    for messages in (first, later):
        post_chat(proxy, make_plain_request() | {"messages": messages})
    [one], [other] = (received.json["messages"][0]["content"] for received in upstream.received)
    assert one == other
    assert one["text"] != documents
    assert one["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("tool", "policy", "is_rewritten"),
    [
        ("read_file", {}, False),
        ("search_documents", {}, True),
        ("search_documents", {"deny_tools": ["search_*"]}, False),
        ("almanac", {"allow_tools": ["almanac"]}, True),
    ],
)
def test_tool_result_rewritten_only_for_retrieval_tools(start_proxy, upstream, tool, policy, is_rewritten):
    body = make_plain_request(QUESTION)
    call = {"id": "c1", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "c1", "content": f"{TABLE}\n\n{RECORD}"}
    body["messages"] += [{"role": "assistant", "tool_calls": [call]}, result]
    post_chat(start_proxy(policy=policy), body)
    assert (upstream.received[0].json != body) == is_rewritten


def test_skipped_request_counted_with_reason(start_proxy, upstream):
    proxy = start_proxy(policy={"max_pieces": 1})
    assert post_chat(proxy, make_conflict_request()).is_success
    post_chat(proxy)
    assert upstream.received[0].json == make_conflict_request()
    assert get_stats(proxy)["skipped"] == {"too_many_pieces": 1, "no_evidence": 1}
    marks = [{"message": 0, "start": at, "end": at + 5} for at in (0, 10)]
    assert post_chat(proxy, make_conflict_request(evenhand={"evidence": marks})).status_code == 413


def test_large_request_planned_in_worker(proxy, upstream):
    body = make_conflict_request()
    body["messages"].insert(0, {"role": "system", "content": "Be brief. " * 20_000})
    assert post_chat(proxy, body).headers["x-evenhand-conflicts"] == "1"
    assert upstream.received[0].json["messages"][1]["content"].endswith(QUESTION)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b'{"messages": [\n}', "line 2"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b"[]", "JSON object"),
        (b"{}", "`messages`"),
        (b'{"messages": ["hi"]}', "messages[0]"),
        (make_plain_request(model=7), "`model`"),
        (make_plain_request(evenhand="on"), "must be an object"),
        (make_plain_request(evenhand={"mode": "loud"}), "evenhand.mode"),
        (make_plain_request(evenhand={"upstream": "x"}), "evenhand.upstream: unknown key"),
        (make_plain_request(evenhand={"evidence": [{"message": 3, "start": 0, "end": 1}]}), "message"),
    ],
)
def test_invalid_body_returns_400_with_cause(proxy, upstream, body, cause):
    response = post_chat(proxy, content=body if isinstance(body, bytes) else json.dumps(body))
    error = response.json()["error"]
    assert (response.status_code, error["type"]) == (400, "invalid_request_error")
    assert cause in error["message"]
    assert not upstream.received


def test_traffic_metrics_count_requests_and_tokens(start_proxy):
    proxy = start_proxy()
    post_chat(proxy)
    post_chat(proxy, make_plain_request(stream=True))
    wait_until(
        lambda: proxy.get_metric("evenhand_requests_total", route="/v1/chat/completions", model="m", status="200") == 2
    )
    assert proxy.get_metric("evenhand_request_duration_seconds_count", model="m") == 2
    assert proxy.get_metric("evenhand_time_to_first_token_seconds_count") == 1
    assert [proxy.get_metric("evenhand_tokens_total", kind=kind) for kind in ("prompt", "completion")] == [11, 7]


def test_counters_summed_across_workers(upstream):
    upstream.answer = BOTH
    with run_proxy_process("--upstream", upstream.url, "--workers", 2) as proxy:
        sent = 0

        def count_used_workers():
            nonlocal sent
            sent += post_chat(proxy, make_conflict_request()).is_success
            return len(find_connected_workers(proxy, upstream))

        wait_until(lambda: count_used_workers() == 2, 120)
        wait_until(lambda: get_stats(proxy)["arms"]["treated"]["counts"]["both"] == sent)
        assert {proxy.get_metric("evenhand_requests_total", route="/v1/chat/completions") for _ in range(10)} == {sent}


def find_connected_workers(proxy, upstream):
    ports = {received.client_port for received in upstream.received}
    workers = psutil.Process(proxy.process.pid).children()
    return [worker for worker in workers if any(c.laddr.port in ports for c in worker.net_connections())]
