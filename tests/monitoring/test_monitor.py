import asyncio
import json
import logging
import random
from datetime import datetime

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from evenhand.backends.base import Backend, Reply
from evenhand.detection.conflict import Detection
from evenhand.evaluation.judge import LlmJudge
from evenhand.monitoring.fpr_scale import FPR_SCALE, get_step_index
from evenhand.monitoring.history import VerdictSample
from evenhand.monitoring.monitor import Exchange, verdict_logger
from evenhand.monitoring.summary import summarize_metrics
from evenhand.monitoring.traffic import TrafficMetrics
from evenhand.pipeline import planner
from evenhand.pipeline.plan import Plan
from tests.monitoring.samples import CONFLICT, get_counts, make_conflict, make_exchange, make_plan
from tests.support.chats import make_conflict_request, make_plain_request
from tests.support.payloads import make_chat_event, make_completion

UNDECIDED = "It was finished in 1911 and burned down in 1913."


class JudgeBackend(Backend):
    """Votes "ALL" after awaiting `before_vote()`."""

    kind = "scripted"

    def __init__(self, before_vote):
        self.before_vote = before_vote

    async def send(self, call):
        await self.before_vote()
        return Reply.of(make_completion("ALL"))


@pytest.mark.parametrize(
    ("plan", "answer", "labels", "winner"),
    [
        (make_plan("text", "table"), "1911", ("text", "table", "a"), "first"),
        (make_plan("table", "text"), "1911", ("text", "table", "b"), "first"),
        (make_plan("table", "text"), "1913", ("text", "table", "a"), "second"),
        (make_plan("kg", "kg"), "1911", ("kg", "kg", "a"), "first"),
        (make_plan("json", "infobox"), "1911 or 1913", ("infobox", "json", "both"), None),
        (make_plan("text", "table"), "1850", ("text", "table", "neither"), None),
        (
            make_plan("text", "kg", "table", conflicts=(make_conflict(("1911", (0, 2)), ("1913", (1,))),)),
            "1911",
            ("kg", "mixed", "b"),
            "first",
        ),
        (
            make_plan("text", "kg", "kg", conflicts=(make_conflict(("1911", (0,)), ("1913", (1,)), ("1920", (2,))),)),
            "1911 or 1913",
            ("mixed", "mixed", "a"),
            None,
        ),
    ],
)
async def test_answer_labels_follow_format_order(start_monitor, registry, plan, answer, labels, winner):
    monitor = await start_monitor()
    monitor.submit_exchange(plan, make_exchange(answer))
    await monitor.wait_until_idle()
    assert get_counts(registry) == {("treated", *labels): 1}
    assert get_counts(registry, "position") == ({("treated", winner): 1} if winner else {})


async def test_doubtful_conflict_is_counted_apart_from_dcr(start_monitor, registry):
    monitor, plan = await start_monitor(), make_plan(conflicts=(), doubtful=(CONFLICT,))
    monitor.metrics.record_plan("m", plan, is_answered=True)
    monitor.submit_exchange(plan, make_exchange("1911 or 1913"))
    await monitor.wait_until_idle()
    stats = monitor.get_stats(registry)
    assert not monitor.needs_response(plan)
    assert (stats["doubtful_conflicts"], stats["requests"]["with_conflict"]) == (1, 0)
    assert all(arm["dcr"] is arm["unjudged_share"] is None for arm in stats["arms"].values())


@pytest.mark.parametrize(
    ("exchange", "outcome", "reason"),
    [
        (make_exchange("It opened in 1911, but", finish_reason="length"), "unjudged", "truncated"),
        (make_exchange("Either 1911 or 1913, since", finish_reason="length"), "both", None),
        (make_exchange(UNDECIDED), "unjudged", "undecided"),
        (make_exchange("1911 " * 30_000), "unjudged", "too_long"),
        (Exchange("m", "treated", b"<html>"), "unjudged", "unreadable"),
        (
            Exchange("m", "treated", make_chat_event({"content": "1911"}), is_streamed=True, is_complete=False),
            "unjudged",
            "truncated",
        ),
        (Exchange("m", "treated", b"", is_streamed=True, is_complete=False), "unjudged", "truncated"),
        (make_exchange("1913 or 1911", response_prefix="1913 or"), "a", None),
        (Exchange("m", "treated", b'{"content": [{"type": "text", "text": "1913"}]}', path="messages"), "b", None),
    ],
    ids=range(9),
)
async def test_outcome_and_unjudged_reason(start_monitor, registry, exchange, outcome, reason):
    monitor = await start_monitor()
    monitor.submit_exchange(make_plan(), exchange)
    await monitor.wait_until_idle()
    assert get_counts(registry) == {("treated", "text", "table", outcome): 1}
    assert get_counts(registry, "unjudged") == ({(reason,): 1} if reason else {})


async def test_each_choice_counts_for_first_mentioned_conflict(start_monitor, registry):
    plan = make_plan("text", "table", "kg", conflicts=(CONFLICT, make_conflict(("88 m", (1,)), ("92 m", (2,)))))
    monitor = await start_monitor()
    monitor.submit_exchange(plan, make_exchange("In 1911, at 92 m.", "It is 92 m tall.", "Tall.", arm="shadow"))
    await monitor.wait_until_idle()
    assert get_counts(registry) == {
        ("shadow", "text", "table", "a"): 1,
        ("shadow", "table", "kg", "b"): 1,
        ("shadow", "text", "table", "neither"): 1,
    }


@pytest.mark.parametrize(
    "limit", [{"queue_items": 3}, {"queue_bytes": 3 * (len(make_exchange(UNDECIDED).content) + 20)}]
)
async def test_full_queue_counts_dropped_answers(start_monitor, registry, limit):
    release = asyncio.Event()
    monitor = await start_monitor(LlmJudge(JudgeBackend(release.wait), "judge"), **limit)
    for _ in range(5):
        monitor.submit_exchange(make_plan(), make_exchange(UNDECIDED))
    assert monitor.get_stats(registry)["judge"] == {"judged": {}, "unjudged": {"dropped": 2}, "waiting": 3}
    release.set()
    await monitor.wait_until_idle()
    assert monitor.get_stats(registry)["judge"] == {"judged": {"llm": 3}, "unjudged": {"dropped": 2}, "waiting": 0}
    assert registry.get_sample_value("evenhand_queue_bytes", {"queue": "judge"}) == 0


async def test_shutdown_counts_queued_answers_as_dropped(start_monitor, registry):
    judge = LlmJudge(JudgeBackend(asyncio.Event().wait), "judge")
    monitor = await start_monitor(judge, shutdown_seconds=0.01, judge_concurrency=1)
    for _ in range(3):
        monitor.submit_exchange(make_plan(), make_exchange(UNDECIDED))
    await monitor.aclose()
    monitor.submit_exchange(make_plan(), make_exchange("1911", choice_count=2))
    assert get_counts(registry, "unjudged") == {("dropped",): 5}


async def test_judge_exception_is_counted_and_logged_without_text(start_monitor, registry, caplog):
    async def raise_error():
        raise RuntimeError(UNDECIDED)

    monitor = await start_monitor(LlmJudge(JudgeBackend(raise_error), "judge"))
    monitor.submit_exchange(make_plan(), make_exchange(UNDECIDED))
    await monitor.wait_until_idle()
    assert get_counts(registry, "unjudged") == {("judge_failed",): 1}
    assert "RuntimeError" in caplog.text
    assert "burned" not in caplog.text


async def test_verdict_line_has_time_and_request_id_and_no_text(start_monitor, caplog, monkeypatch):
    monkeypatch.setattr(verdict_logger, "handlers", [caplog.handler])
    monkeypatch.setattr(verdict_logger, "propagate", False)
    caplog.set_level(logging.INFO, verdict_logger.name)
    monitor = await start_monitor()
    monitor.submit_exchange(make_plan("kg", "text"), make_exchange("1911", request_id="r7"))
    await monitor.wait_until_idle()
    (line,) = map(json.loads, caplog.messages)
    assert datetime.fromisoformat(line.pop("time")).timestamp() == pytest.approx(caplog.records[0].created, abs=30)
    assert line == {
        "event": "verdict",
        "request_id": "r7",
        "model": "m",
        "arm": "treated",
        "format_a": "text",
        "format_b": "kg",
        "outcome": "b",
        "basis": "values",
        "sides": 2,
        "winner": "first",
    }


async def test_background_detection_feeds_missed_arm(start_monitor, registry):
    results = [(CONFLICT,), ()]

    async def detect_conflicts(request):
        return Detection(results.pop(0))

    monitor = await start_monitor(reader_share=1, reader_queue_items=3)
    for _ in range(4):
        monitor.submit_exchange(make_plan(conflicts=()), make_exchange("1913"), detect_conflicts)
    await monitor.wait_until_idle()
    assert get_counts(registry) == {("missed", "text", "table", "b"): 1}
    expected_results = ("conflict", "no_conflict", "failed", "dropped")
    assert get_counts(registry, "background_reads") == {(result,): 1 for result in expected_results}
    assert not monitor.needs_response(make_plan(conflicts=(), detector="reader"))


async def test_stats_separate_arms_and_models(start_monitor, registry):
    monitor = await start_monitor()
    for text in ("1911 or 1913",) * 3 + ("1911", "I cannot tell.", "1850", UNDECIDED):
        monitor.submit_exchange(make_plan(), make_exchange(text))
    for text in ("1911", "1911", "1911", "1913"):
        monitor.submit_exchange(make_plan(), make_exchange(text, arm="control"))
    monitor.submit_exchange(make_plan("kg", "kg"), make_exchange("1911", model="other"))
    await monitor.wait_until_idle()
    stats = monitor.get_stats(registry)
    treated, control = (stats["models"]["m"]["arms"][arm] for arm in ("treated", "control"))
    assert treated["dcr"] == pytest.approx({"value": 0.75, "low": 0.3006, "high": 0.9544, "n": 4}, abs=1e-4)
    assert (treated["unjudged_share"], treated["neither_share"]) == (1 / 7, 2 / 7)
    assert [point["dcr"] for point in treated["trend"]] == [treated["dcr"]]
    assert control["dcr"]["value"] == 0
    assert control["pairs"][0]["fpr"]["value"] == control["first_position"]["value"] == 0.75
    assert stats["models"]["m"]["effect"]["value"] == 0.75
    assert stats["models"]["other"]["effect"] is None
    assert stats["models"]["other"]["arms"]["treated"]["pairs"][0]["fpr"] is None
    assert stats["arms"]["treated"]["dcr"]["n"] == 5
    assert json.loads(json.dumps(stats, allow_nan=False)) == stats


@pytest.mark.parametrize("seed", range(10))
def test_drop_is_located_and_not_reported_for_steady_rate(seed):
    rng = random.Random(seed)
    flags = [rng.random() < 0.9 for _ in range(1000)] + [False] * 100
    history = [VerdictSample(float(index), "m", "treated", flag) for index, flag in enumerate(flags)]
    steady, dropped = (summarize_metrics(CollectorRegistry(), history[:n])["arms"]["treated"] for n in (1000, 1100))
    assert steady["drop"] is None
    assert datetime.fromisoformat(dropped["drop"]["after"]["start"]).timestamp() == pytest.approx(1000, abs=5)
    assert sum(point["dcr"]["n"] for point in dropped["trend"]) == 1100
    assert dropped["trend"][-1]["dcr"]["value"] == 0


async def test_plan_counts_exclude_text_and_unanswered_rewrites(start_monitor, registry):
    monitor = await start_monitor()
    conflict_plan = planner.make_plan(make_conflict_request())
    monitor.metrics.record_plan("m", conflict_plan, is_answered=True)
    monitor.metrics.record_plan("m", conflict_plan, is_answered=False)
    monitor.metrics.record_plan("m", planner.make_plan(make_plain_request()), is_answered=True)
    monitor.metrics.record_plan("m", Plan({}, skipped="mode_off"), is_answered=True)
    stats = monitor.get_stats(registry)
    assert stats["requests"] == {
        "total": 4,
        "with_evidence": 2,
        "with_conflict": 2,
        "checked": 2,
        "checked_by_reader": 0,
    }
    assert stats["skipped"] == {"no_evidence": 1, "mode_off": 1}
    assert stats["applied"]["disclose"] == 1
    assert stats["evidence"]["table"] == 2
    assert stats["token_growth"] > 0
    assert stats["stage_mean_seconds"]["detect"] > 0
    assert b"Karsk" not in generate_latest(registry)


@pytest.mark.parametrize("recall", [None, 0, 0.8])
async def test_recall_is_exported_only_when_calibrated(start_monitor, registry, recall):
    monitor = await start_monitor(recall=recall)
    assert registry.get_sample_value("evenhand_detector_recall") == recall
    assert monitor.get_stats(registry)["detector_recall"] == recall


def test_token_count_takes_last_nonzero_usage(registry):
    head = b'data: {"message":{"usage":{"input_tokens":25,"output_tokens":1}}}'
    TrafficMetrics(registry).count_tokens("m", head + b'data: {"usage":{"input_tokens":0,"output_tokens":15}}')
    assert get_counts(registry, "tokens") == {("prompt",): 25, ("completion",): 15}


def test_fpr_scale_is_symmetric_and_neutral_without_significance():
    values = [percent / 100 for percent in range(101)]
    indexes = [get_step_index(value, value, value) for value in values]
    assert indexes == sorted(indexes) == [len(FPR_SCALE) - 1 - index for index in reversed(indexes)]
    assert set(indexes) == set(range(len(FPR_SCALE)))
    assert get_step_index(0.9, 0.45, 1) == get_step_index(0.5, 0.5, 0.5)
