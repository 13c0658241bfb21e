"""Each directory here was written by a release that used its format version. Never regenerate one."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from evenhand.audit.analysis import analyse
from evenhand.audit.folder import AuditDirectory, Shard
from evenhand.audit.report import write_report
from evenhand.audit.scoring import score
from evenhand.backends.base import Capabilities
from evenhand.cli import app
from evenhand.config.options import Options
from evenhand.evaluation.judge import LlmJudge
from tests.audit.scripted import IntrospectiveBackend, PlantedBiasModel, ScriptedBackend, run_audit

V1 = Path(__file__).parent / "v1"
CALL_KINDS_SPEC = {
    "cases": 1,
    "conditions": ("defaults-lead", "exact-2", "none-none:repeated", "kg-text"),
    "options": Options(),
}
CALL_KINDS_EXPERIMENTS = ("stages", "copies-values", "repetition", "attention-gap")


async def test_finished_audit_is_reported_without_calls(tmp_path):
    path = shutil.copytree(V1 / "audit", tmp_path / "run")
    counts = analyse([path]).find("overview", "defaults").counts
    assert [counts[outcome] for outcome in ("a", "b", "both")] == [1, 1, 2]
    backend = ScriptedBackend(PlantedBiasModel())
    assert (await run_audit(path, backend, "overview", cases=2, options=Options())).passed
    assert not backend.calls
    assert (path / "run.json").read_bytes() == (V1 / "audit/run.json").read_bytes()


async def test_partial_audit_resumes_with_version_1_defaults(tmp_path):
    directory = AuditDirectory(shutil.copytree(V1 / "audit", tmp_path / "run"))
    for journal in (directory.calls, directory.trials, directory.scores):
        journal.path.write_text("".join(journal.path.read_text().splitlines(keepends=True)[:3]))
    # The experiments and options are the current defaults, and the backend has gained capabilities.
    backend = ScriptedBackend(PlantedBiasModel(), Capabilities(rebalance=True, lead=True))
    report = await run_audit(
        directory.path, backend, "format-bias", "repetition-bias", "overview", cases=2, options=Options()
    )
    assert report.passed and len(backend.calls) == 5 and not any(call.groups for call in backend.calls)
    assert "mix two releases" in report.verdicts[0].not_tested[-1]


async def test_new_shard_joins_version_1_shard(tmp_path):
    await run_audit(tmp_path, PlantedBiasModel(), "overview", cases=2, shard=Shard(0, 2))
    stored = json.loads((V1 / "audit/run.json").read_text())
    (tmp_path / "shard-0-of-2/run.json").write_text(json.dumps(stored | {"shard": [0, 2], "trials": 4}))
    for _ in range(2):
        report = await run_audit(
            tmp_path, PlantedBiasModel(), "overview", cases=2, shard=Shard(1, 2), options=Options()
        )
        assert report.passed and report.runs[0]["trials"] == 8


async def test_call_ids_and_trial_entries_are_stable(tmp_path):
    directory = AuditDirectory(shutil.copytree(V1 / "audit_call_kinds", tmp_path / "run"))
    stored = directory.trials.read_latest_entries()
    directory.trials.path.unlink()
    backend = IntrospectiveBackend(PlantedBiasModel(), Capabilities(rebalance=True, lead=True))
    await run_audit(directory.path, backend, *CALL_KINDS_EXPERIMENTS, **CALL_KINDS_SPEC)
    rebuilt = directory.trials.read_latest_entries()
    assert rebuilt.keys() == stored.keys()
    # Only treated prompts depend on the release.
    untreated = [key for key in stored if "defaults" not in key]
    assert len(backend.calls) <= len(stored) - len(untreated)
    for key in untreated:
        assert rebuilt[key] | {"attention": None} == stored[key] | {"attention": None}


async def test_audit_keeps_its_judge_and_can_be_rescored(tmp_path):
    directory = AuditDirectory(shutil.copytree(V1 / "audit_call_kinds", tmp_path / "run"))
    judge = ScriptedBackend(lambda _: "NONE")
    await score(directory, LlmJudge(judge, "judge", always_votes=True))
    report = analyse([directory.path])
    assert report.passed and not judge.calls and report.find("stages", "untreated").get_value("dcr") == 1
    assert "Verdict on scripted" in write_report(report, tmp_path).read_text()
    await score(directory, LlmJudge(judge, "other", always_votes=True))
    assert analyse([directory.path]).find("stages", "untreated").counts["neither"] == 2


def test_embedded_default_command_resumes_version_1_run(tmp_path):
    path = shutil.copytree(V1 / "audit", tmp_path / "run")
    manifest = json.loads((path / "run.json").read_text())
    backend = {"kind": "embedded", "dtype": "auto", "adapter": None}
    manifest["spec"] |= {"model": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "backend": backend}
    (path / "run.json").write_text(json.dumps(manifest))
    result = CliRunner().invoke(app, ["audit", "run", "--out", str(path)], catch_exceptions=False)
    assert result.exit_code == 0 and result.stderr.startswith("0 trials to run")


async def test_capture_is_replayed(tmp_path):
    report = await run_audit(tmp_path, lambda _: "140 l or 155 l.", "replay", data=(str(V1 / "capture"),))
    assert report.find("replay", "defaults").counts["both"] == 1


def test_trained_adapter_is_not_retrained(tmp_path):
    pytest.importorskip("peft")
    path = shutil.copytree(V1 / "adapter", tmp_path / "adapter")
    command = "tune format --model HuggingFaceTB/SmolLM2-135M-Instruct --steps 8 --batch 2 --cases 0 --out"
    result = CliRunner().invoke(app, [*command.split(), str(path)], catch_exceptions=False)
    assert "The adapter is in" in result.stderr
    assert (path / "tune.json").read_bytes() == (V1 / "adapter/tune.json").read_bytes()
