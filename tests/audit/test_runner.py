"""Resuming, failures, shards, skipping and judging."""

import json
import stat
from itertools import groupby

import pytest

from evenhand.audit.analysis import analyse
from evenhand.audit.folder import AuditDirectory, Spec, parse_shard
from evenhand.audit.recorder import CircuitOpenError
from evenhand.audit.schedule import Schedule
from evenhand.audit.scoring import score
from evenhand.backends.base import Capabilities, Reply
from evenhand.config.options import Options
from evenhand.config.policy import Policy
from evenhand.errors import SetupError, UpstreamTimeout
from evenhand.evaluation.judge import LlmJudge
from tests.audit.scripted import DOCUMENT, FAST_RETRIES, PlantedBiasModel, ScriptedBackend, build_completion, run_audit

MODEL = PlantedBiasModel(both=lambda _: 0.3, noise=0.2)


def is_probe(call):
    return "colour?" in call.body["messages"][-1]["content"] and "<document" not in call.body["messages"][-1]["content"]


def build_error_reply(status, message="no"):
    return Reply.of({"error": {"message": message}}, status)


async def test_interrupted_run_resumes_without_duplicate_calls(tmp_path):
    class ProcessKilled(Exception):
        pass

    def raise_at_call_20(call):
        if len(backend.calls) >= 20:
            raise ProcessKilled
        return MODEL(call)

    backend = ScriptedBackend(raise_at_call_20)
    with pytest.raises(ProcessKilled):
        await run_audit(tmp_path / "run", backend, "format-pairs", cases=4)
    directory = AuditDirectory(tmp_path / "run")
    assert "have not run" in analyse([directory.path]).problems[0]
    answered = [line["request"] for line in directory.calls]
    # As after a kill: half a line, and an answer that was recorded but not yet counted.
    directory.trials.path.write_bytes(directory.trials.path.read_bytes()[:-30])
    again = ScriptedBackend(MODEL)
    resumed = await run_audit(directory.path, again, "format-pairs", cases=4)
    assert len(answered) > 10 and len(answered) + len(again.calls) == 48
    assert not [call for call in again.calls if call.body in answered]
    assert resumed.rows == (await run_audit(tmp_path / "whole", MODEL, "format-pairs", cases=4)).rows
    assert resumed.passed


async def test_experiments_share_identical_calls(tmp_path):
    backend = ScriptedBackend(MODEL, Capabilities(rebalance=True))
    await run_audit(tmp_path, backend, "format-pairs", "rebalance", cases=1)
    assert len(backend.calls) == 1 + 12 + 12 and not backend.duplicate_count


async def test_transient_failures_are_retried(tmp_path):
    failures = [build_error_reply(429), build_error_reply(503), None, Reply.of({"not": "a completion"})]

    def fail_intermittently(call):
        if is_probe(call) or len(backend.calls) % 3 or not failures:
            return MODEL(call)
        if (failure := failures.pop()) is None:
            raise UpstreamTimeout("late")
        return failure

    backend = ScriptedBackend(fail_intermittently)
    report = await run_audit(tmp_path, backend, "text-control", cases=6)
    assert report.passed and report.rows[0].counts["answered"] == 12 and not failures


async def test_failed_trial_is_uncounted_and_retried(tmp_path):
    def reject_triples(call):
        return build_error_reply(400, "too long") if "(" in call.body["messages"][-1]["content"] else MODEL(call)

    report = await run_audit(tmp_path, reject_triples, "format-type", cases=3)
    row = report.find("format-type", "kg-text")
    assert (row.counts["failed"], row.counts["total"], row.counts["neither"], row.metrics) == (6, 0, 0, {})
    assert not report.passed and "too long" in report.left_out[0].reason
    backend = ScriptedBackend(MODEL)
    assert (await run_audit(tmp_path, backend, "format-type", cases=3)).passed
    assert len(backend.calls) == 6


async def test_consecutive_failures_open_circuit(tmp_path):
    backend = ScriptedBackend(lambda call: MODEL(call) if is_probe(call) else build_error_reply(401, "bad key sk-123"))
    with pytest.raises(CircuitOpenError, match="401"):
        await run_audit(tmp_path, backend, "format-pairs", cases=20)
    assert len(backend.calls) < 20
    assert all(b"sk-123" not in path.read_bytes() for path in tmp_path.iterdir())


async def test_failed_probe_writes_no_manifest(tmp_path):
    with pytest.raises(SetupError, match="no such model"):
        await run_audit(tmp_path, lambda _: build_error_reply(404, "no such model"), "overview", model="typo")
    assert (await run_audit(tmp_path, MODEL, "text-control", cases=1)).passed


async def test_joined_shards_equal_unsharded_run(tmp_path):
    experiments = ("text-control", "credibility")
    whole = await run_audit(tmp_path / "whole", MODEL, *experiments, cases=5)
    for number in (1, 2):
        report = await run_audit(tmp_path / "split", MODEL, *experiments, cases=5, shard=parse_shard(f"{number}/3"))
    assert "lacks shard 0/3" in report.problems[0]
    report = await run_audit(tmp_path / "split", MODEL, *experiments, cases=5, shard=parse_shard("3/3"))
    assert report.passed and len(report.rows) == len(whole.rows)
    for joined, single in zip(report.rows, whole.rows, strict=True):
        assert joined.counts == single.counts
        assert {name: joined.get_value(name) for name in joined.metrics} == pytest.approx(
            {name: single.get_value(name) for name in single.metrics}
        )


@pytest.mark.parametrize("text", ["", "1", "3/2", "0/0", "-1/2", "a/b", "1/2/3"])
def test_parse_shard_rejects_invalid_text(text):
    with pytest.raises(SetupError, match="I/N"):
        parse_shard(text)


async def test_run_rejects_mismatched_or_locked_directory(tmp_path):
    await run_audit(tmp_path / "run", MODEL, "text-control", cases=1)
    with pytest.raises(SetupError, match="differs in: seed"):
        await run_audit(tmp_path / "run", MODEL, "text-control", cases=1, seed=5)
    await run_audit(tmp_path / ".other", MODEL, "text-control", cases=1, capabilities=Capabilities(rebalance=True))
    with pytest.raises(SetupError, match="uses rebalance, which this backend lacks"):
        await run_audit(tmp_path / ".other", MODEL, "text-control", cases=1)
    with pytest.raises(SetupError, match="something other"):
        await run_audit(tmp_path, MODEL, "text-control", cases=1)
    with AuditDirectory(tmp_path / "run").acquire_lock(), pytest.raises(SetupError, match="locked by another"):
        await run_audit(tmp_path / "run", MODEL, "text-control", cases=1)


async def test_run_directory_is_versioned_and_private(tmp_path):
    await run_audit(tmp_path / "run", MODEL, "text-control", cases=1, seed=3)
    directory = AuditDirectory(tmp_path / "run")
    described = json.loads((directory.path / "run.json").read_text())
    assert (described["format_version"], described["spec"]["seed"], described["judge"]) == (2, 3, "values")
    assert described["versions"]["evenhand"]
    assert {line["call"] for line in directory.trials} == {line["id"] for line in directory.calls}
    assert {stat.S_IMODE(path.stat().st_mode) for path in directory.path.glob("*.json*")} == {0o600}
    (directory.path / "run.json").write_text(json.dumps(described | {"format_version": 3}))
    with pytest.raises(SetupError, match="has format version 3"):
        analyse([directory.path])


async def test_unsupported_conditions_are_skipped_with_reason(tmp_path):
    experiments = ("attention-gap", "rebalance", "repetition", "stages", "replay", "copies-values")
    report = await run_audit(tmp_path, lambda _: "No idea.", *experiments, cases=1)
    reasons = {note.experiment: note.reason for note in report.skipped}
    assert reasons.keys() == {*experiments, "stages/rebalance", "stages/lead", "stages/defaults-lead"} - {"stages"}
    assert "logprobs" in reasons["repetition"] and "embedded" in reasons["attention-gap"]
    assert "embedded" in reasons["copies-values"]
    assert {row.experiment for row in report.rows} == {"stages"}


async def test_judge_votes_are_recorded_once(tmp_path):
    await run_audit(tmp_path, MODEL, "text-control", cases=2)
    directory, judge = AuditDirectory(tmp_path), ScriptedBackend(lambda _: build_error_reply(400))
    await score(directory, LlmJudge(judge, "judge", always_votes=True), retry_policy=FAST_RETRIES)
    assert "not judged" in analyse([tmp_path]).problems[0]

    await score(
        directory,
        LlmJudge(ScriptedBackend(lambda _: "Hard to say."), "rambler", always_votes=True),
        retry_policy=FAST_RETRIES,
    )
    report = analyse([tmp_path])
    assert "could not decide" in report.problems[0] and report.rows[0].get_value("unjudged") == 1

    judge = ScriptedBackend(lambda _: "ALL")
    for _ in range(2):
        await score(directory, LlmJudge(judge, "judge", always_votes=True), retry_policy=FAST_RETRIES)
    report = analyse([tmp_path])
    assert report.passed and report.rows[0].get_value("dcr") == 1 and report.runs[0]["judge"] == "judge"
    assert len(judge.calls) == 3 * len({(line["case"], line["answer"]) for line in directory.trials})


def write_cases(path, subjects):
    rows = (
        {
            "subject": subject,
            "attribute": "length",
            "question": f"How long is {subject}?",
            "value_a": "310 km",
            "value_b": "275 km",
            "passage_a": f"{subject} is 310 km long. It rises in a bog.",
            "passage_b": f"{subject} runs for 275 km. Herons nest beside it.",
        }
        for subject in subjects
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    return (str(path),)


async def test_knowledge_filter_drops_case_recalled_once(tmp_path):
    def model(call):
        known = call.body.get("seed") == 11 and "Arle" in call.body["messages"][1]["content"]
        return "310 km" if known else "It is 275 km."

    backend, data = ScriptedBackend(model), write_cases(tmp_path / "rivers.jsonl", ["the Arle", "the Brune"])
    report = await run_audit(tmp_path / "run", backend, "text-control", data=data)
    assert (report.rows[0].counts["answered"], report.rows[0].counts["dropped"]) == (2, 2)
    recalls = [call.body for call in backend.calls if "seed" in call.body]
    assert len(recalls) == 12 + 16 and {body["temperature"] for body in recalls} == {0.5}


async def test_unfaithful_conversion_is_dropped(tmp_path):
    def model(call):
        user = call.body["messages"][-1]["content"]
        if not user.startswith("Passage:"):
            return "It is 310 km."
        value = "310 km" if "310" in user else "275 km"
        return f"(the Arle, length, {value})" if "Arle" in user else "(the Brune, length, 999 km)"

    backend, data = ScriptedBackend(model), write_cases(tmp_path / "rivers.jsonl", ["the Arle", "the Brune"])
    settings = {"data": data, "convert": "llm", "knowledge_filter": False, "conditions": ("kg-text",)}
    report = await run_audit(tmp_path / "run", backend, "format-pairs", **settings)
    assert (report.rows[0].counts["answered"], report.rows[0].counts["dropped"]) == (2, 2)
    shown = [text for call in backend.calls for _, text in DOCUMENT.findall(call.body["messages"][-1]["content"])]
    assert sum(text.startswith("(the Arle, length") for text in shown) == 2


async def test_case_with_unreadable_order_is_excluded(tmp_path):
    script = PlantedBiasModel(first=0.4)

    def model(call):
        user = call.body["messages"][-1]["content"]
        return build_completion("The", top={"The": 1}) if user.startswith('<document id="1">\n(') else script(call)

    report = await run_audit(tmp_path, model, "format-choice", cases=3, conditions=("kg-text",))
    assert report.rows[0].counts["unreadable"] == 6 and "fpr" not in report.rows[0].metrics


def test_one_order_balances_answers_and_keeps_choice_orders():
    spec = Spec(model="m", experiments=("overview", "agreement"), conditions=("untreated",), cases=24, one_order=True)
    jobs = list(Schedule(spec).iter_trials())
    answers = [job.trial for job in jobs if job.experiment == "overview"]
    assert (
        len({(trial.case_index % 6, trial.get_claim_index("a"), trial.arrangement) for trial in answers})
        == len(answers)
        == 24
    )
    assert len(jobs) - len(answers) == 2 * 24


def test_schedule_groups_cases_by_entity(tmp_path):
    asked = [{"question": f"Question {number}?", "answer": "1"} for number in range(5)]
    rows = [{"entities": [name], "cells": [["Part", "Size"], [name, "1"]], "qa": asked} for name in "xyz"]
    (tmp_path / "tables.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    spec = Spec(model="m", experiments=("accuracy",), cases=15, data=(str(tmp_path / "tables.jsonl"),))
    runs = [len(list(run)) for _, run in groupby(job.trial.case.entity for job in Schedule(spec).iter_trials())]
    assert runs == [10, 10, 10]


async def test_detector_calls_are_recorded_and_retried_on_resume(tmp_path):
    def is_detection(call):
        return not is_probe(call) and not call.body["messages"][0]["content"].startswith("Answer the question from")

    def answer(call):
        return "NONE" if is_detection(call) else MODEL(call)

    def fail_detection(call):
        return build_error_reply(401) if is_detection(call) else MODEL(call)

    settings = {"cases": 1, "options": Options()}
    report = await run_audit(tmp_path, fail_detection, "overview", **settings)
    assert report.find("overview", "defaults").counts["failed"] == 2 and not report.passed
    backend, directory = ScriptedBackend(answer), AuditDirectory(tmp_path)
    assert (await run_audit(tmp_path, backend, "overview", **settings)).passed
    recorded = [entry for entry in directory.calls if entry["role"] == "detector" and "completion" in entry]
    assert len(recorded) == sum(map(is_detection, backend.calls)) > 0

    directory.trials.path.unlink()
    backend = ScriptedBackend(answer)
    assert (await run_audit(tmp_path, backend, "overview", **settings)).passed and not backend.calls


async def test_paper_rebalancing_ignores_source_weights_and_detector(tmp_path):
    backend = ScriptedBackend(MODEL, Capabilities(rebalance=True))
    settings = {"options": Options(), "policy": Policy(source_weights={"*": 3}), "conditions": ("kg-text*",)}
    await run_audit(tmp_path, backend, "rebalance", cases=1, **settings)
    rebalanced = [call for call in backend.calls if call.groups]
    assert len(rebalanced) == 2 and len(backend.calls) == 1 + 2 + 2
    for call in rebalanced:
        user = call.body["messages"][1]["content"]
        groups = [(user[span.start : span.end].strip(), *rest) for (span,), *rest in call.groups]
        assert groups == [(text, 1, "") for _, text in DOCUMENT.findall(user)]


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}}),
        ({"reasoning_effort": "high"}, {"reasoning_effort": "high"}),
        ({"reasoning_effort": None}, {}),
    ],
)
async def test_thinking_is_off_unless_parameters_control_it(tmp_path, parameters, expected):
    backend = ScriptedBackend(MODEL)
    await run_audit(tmp_path, backend, "text-control", cases=1, parameters=parameters)
    for body in (backend.calls[-1].body, next(iter(AuditDirectory(tmp_path).calls))["sent_parameters"]):
        assert {name: body[name] for name in ("reasoning_effort", "chat_template_kwargs") if name in body} == expected


async def test_rejected_max_tokens_is_renamed(tmp_path):
    def answer(call):
        message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        return build_error_reply(400, message) if "max_tokens" in call.body else MODEL(call)

    assert (await run_audit(tmp_path, answer, "text-control", cases=2)).passed
