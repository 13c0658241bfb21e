import json
import subprocess
import sys
from collections import defaultdict
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from evenhand.audit.choices import CHOICE_PARAMETERS, read_candidate_choice, read_choice
from evenhand.audit.connect import started
from evenhand.audit.folder import AuditDirectory
from evenhand.backends.base import Call
from evenhand.cli import app
from evenhand.config.backend import BackendSettings
from evenhand.datasets.loading import sample_cases
from evenhand.errors import SetupError
from evenhand.tuning import training
from evenhand.tuning.comparison import compare_runs
from evenhand.tuning.directory import AdapterDirectory, TuningSpec
from evenhand.tuning.distillation import Distiller
from evenhand.tuning.recipes import build_example, get_recipe
from tests.support.servers import find_free_port

RECIPES = ("repetition", "format")


@pytest.fixture(scope="module")
def invoke_tune(biased_model, conflicts_file):
    def invoke_tune(recipe, out, *arguments, model=biased_model, file=conflicts_file):
        command = ["tune", recipe, "--model", model, "--data", file, "--out", out, "--batch", 2, *arguments]
        return CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)

    return invoke_tune


@pytest.fixture(scope="module", params=["values", "letters"])
def choice(request):
    return request.param


@pytest.fixture(scope="module")
def tuned_runs(invoke_tune, choice, tmp_path_factory):
    """Each recipe's output directory and CLI result."""
    runs, same = {}, ("--choice", choice, "--steps", 50, "--learning-rate", 0.003)
    for recipe in RECIPES:
        out = tmp_path_factory.mktemp(recipe)
        runs[recipe] = out, invoke_tune(recipe, out, *same, "--cases", 8, "--save-every", 99)
        assert runs[recipe][1].exit_code == 0
    return runs


def read_comparison(out):
    rows = json.loads((out / "audit-8/comparison.json").read_text())["rows"]
    return {row["name"]: row["cells"] for row in rows}


def test_repetition_recipe_reduces_gap(tuned_runs):
    rows = read_comparison(tuned_runs["repetition"][0])
    assert rows["Repetition gap, points"]["base"]["low"] > 10
    assert rows["Gap removed, %"]["adapter"]["low"] > 25
    assert rows["Gap removed, %"]["proxy"]["value"] > 90


def test_format_recipe_reduces_fpr_distance(tuned_runs):
    rows = read_comparison(tuned_runs["format"][0])
    assert rows["Distance of FPR from 0.5, points"]["base"]["low"] > 3
    assert rows["Distance cut, %"]["adapter"]["low"] > 25


@pytest.mark.parametrize("recipe", RECIPES)
def test_run_keeps_accuracy_and_writes_adapter_and_audit(tuned_runs, recipe):
    out, result = tuned_runs[recipe]
    assert [cell["value"] for cell in read_comparison(out)["Right options without conflict, %"].values()] == [100] * 4
    trained = json.loads((out / "tune.json").read_text())["trained"]
    assert len(trained["losses"]) == 50
    assert trained["loss_after"] < trained["loss_before"]
    assert json.loads((out / "adapter_config.json").read_text())["peft_type"] == "LORA"
    assert result.stdout == (out / "audit-8/comparison.md").read_text()
    assert "after tuning" in (out / "audit-8/report.html").read_text()
    assert not (out / "checkpoints").exists()


def test_adapter_is_rebalanced_too(tuned_runs):
    trials = AuditDirectory(tuned_runs["format"][0] / "audit-8/after").trials
    assert any("rebalance" in trial["applied"] for trial in trials)


def test_uniform_model_loses_accuracy(tuned_runs, choice, tmp_path):
    audit = tuned_runs["format"][0] / "audit-8"
    coin = AuditDirectory(tmp_path)
    for trial in AuditDirectory(audit / "before").trials:
        coin.trials.append_entry(trial | {"probabilities": trial["probabilities"] and {"a": 0.5, "b": 0.5}})
    _, cut, *_, change = compare_runs(get_recipe("format", choice), AuditDirectory(audit / "before"), coin)
    assert cut.cells["adapter"].value == 100
    assert change.cells["adapter"].value == -100


async def test_engine_probabilities_match_student(tuned_runs, choice, biased_model, conflicts_file):
    out = tuned_runs["repetition"][0]
    distiller = training.load_distiller(TuningSpec(recipe="repetition", model=biased_model), "cpu")
    distiller.model.load_adapter(out, "default")
    variants = build_example(
        get_recipe("repetition", choice), sample_cases([str(conflicts_file)], ["conflict"], 1)["conflict"][0], 0, 0
    ).student
    expected = distiller.compute_logprobs(distiller.model.eval(), variants).sides.exp().tolist()
    async with started(BackendSettings(model=biased_model, adapter=str(out))) as backend:
        for variant, probabilities in zip(variants, expected, strict=True):
            body = {"messages": variant.prompt.messages} | CHOICE_PARAMETERS
            call = Call(body, response_prefix=variant.prompt.response_prefix)
            if choice == "values":
                reply = await backend.score_candidates(call, variant.prompt.candidates)
                served = read_candidate_choice(json.loads(await reply.read()))
            else:
                served = read_choice(await backend.complete(call), variant.labels)
            assert served.probabilities == pytest.approx(probabilities, abs=1e-4)


def test_interrupted_run_resumes_to_the_same_adapter(invoke_tune, tmp_path, monkeypatch):
    arguments = ("--steps", 6, "--save-every", 2, "--cases", 0)
    invoke_tune("repetition", tmp_path / "whole", *arguments)
    target, calls = Distiller.compute_target, iter(range(9))

    def interrupted(self, example):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return target(self, example)

    with monkeypatch.context() as patch:
        patch.setattr(Distiller, "compute_target", interrupted)
        assert "Repeat the command" in invoke_tune("repetition", tmp_path / "cut", *arguments).stderr
    # As after a kill in the middle of saving.
    (tmp_path / "cut/checkpoints/checkpoint-4/trainer_state.json").write_text("{")
    assert "Resuming after step 2" in invoke_tune("repetition", tmp_path / "cut", *arguments).stderr
    whole, cut = (load_file(tmp_path / name / "adapter_model.safetensors") for name in ("whole", "cut"))
    torch.testing.assert_close(cut, whole, rtol=0, atol=0)
    assert "Step" not in invoke_tune("repetition", tmp_path / "cut", *arguments).stderr


def test_distributed_training_with_unequal_pass_counts(biased_model, conflicts_file, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", find_free_port()]
    command = [
        "-m",
        "evenhand",
        "tune",
        "repetition",
        "--model",
        biased_model,
        "--data",
        conflicts_file,
        "--out",
        tmp_path,
    ]
    arguments = [*torchrun, *command, "--steps", 6, "--batch", 2, "--cases", 0]
    subprocess.run(list(map(str, arguments)), check=True, timeout=180)
    assert len(AdapterDirectory(tmp_path).read_manifest().result.losses) == 6


def test_corpus_has_one_target_per_example(invoke_tune, tmp_path):
    invoke_tune("format", tmp_path, "--steps", 4, "--export")
    text = (tmp_path / "corpus.jsonl").read_text()
    by_lesson = defaultdict(list)
    for row in map(json.loads, text.splitlines()):
        letter = "A" if "A. Zorvik" in row["messages"][1]["content"] else "B"
        by_lesson[row["id"].partition("/")[0]].append(row["target"][letter])
    assert [len(item) for item in by_lesson.values()] == [4, 4, 4, 2] * 2
    for shares in by_lesson.values():
        assert len(set(shares)) == 1
        assert (abs(fmean(shares) - 0.5) < 0.05) == (len(shares) == 4)
    (tmp_path / "corpus.jsonl").write_text(text[: len(text) // 2])
    invoke_tune("format", tmp_path, "--steps", 4, "--export")
    assert (tmp_path / "corpus.jsonl").read_text() == text


def test_values_corpus_has_response_prefix(invoke_tune, tmp_path):
    invoke_tune("format", tmp_path, "--steps", 2, "--export", "--choice", "values")
    rows = list(map(json.loads, (tmp_path / "corpus.jsonl").read_text().splitlines()))
    assert len(rows) == 13
    for row in rows:
        assert row["lead"] == f"The port of {row['entity']} is"
        assert row["target"].keys() == {"Zorvik", "Quellan"}


def test_divergence_and_weights_are_as_declared(biased_model, conflicts_file):
    example = build_example(
        get_recipe("repetition", "letters"), sample_cases([str(conflicts_file)], ["conflict"], 1)["conflict"][0], 0, 0
    )
    for divergence, weight, consistency in (("forward", 0.2, 0), ("symmetric", 0.62, 0), ("forward", 0.5, 4)):
        settings = {"divergence": divergence, "weight": weight, "consistency": consistency}
        distiller = training.load_distiller(TuningSpec(recipe="repetition", model=biased_model, **settings), "cpu")
        with torch.no_grad():
            p, q = (
                distiller.compute_logprobs(distiller.model, [variant]).sides[0].exp() for variant in example.student
            )
            loss = distiller.compute_loss(distiller.model, example, distiller.compute_target(example))
        forward, reverse = (p * (p / q).log()).sum(), (q * (q / p).log()).sum()
        expected = (1 - weight) * (forward if divergence == "forward" else (forward + reverse) / 2)
        expected += consistency * (forward + reverse) / 2
        assert float(loss) == pytest.approx(float(expected), rel=0.05)


def test_consistency_defaults_to_manifest_then_recipe(invoke_tune, tuned_runs, tmp_path):
    assert [
        AdapterDirectory(tuned_runs[recipe][0]).read_manifest().spec.consistency for recipe in ("repetition", "format")
    ] == [4, 2]
    for given in (("--consistency", 0), ()):
        assert invoke_tune("format", tmp_path, "--steps", 1, "--cases", 0, *given).exit_code == 0
    assert AdapterDirectory(tmp_path).read_manifest().spec.consistency == 0


def test_tune_rejects_mismatched_or_locked_directory(invoke_tune, tuned_runs, conflicts_file, tmp_path):
    (tmp_path / "adapter_config.json").write_text("mine")
    with pytest.raises(SetupError, match="holds something other"):
        invoke_tune("format", tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("adapter_config.json", "mine")]

    out, same = tuned_runs["format"][0], ("--steps", 50, "--learning-rate", 0.003)
    with pytest.raises(SetupError, match="differs in: recipe"):
        invoke_tune("repetition", out, *same)
    (other := tmp_path / "other.jsonl").write_text(conflicts_file.read_text().replace("green", "red"))
    with pytest.raises(SetupError, match="differs in: data"):
        invoke_tune("format", out, *same, file=other)
    with AdapterDirectory(out).acquire_lock(), pytest.raises(SetupError, match="locked by another"):
        invoke_tune("format", out, *same)


def test_failed_start_writes_no_manifest(invoke_tune, conflicts_file, tmp_path):
    out, long = tmp_path / "out", tmp_path / "long.jsonl"
    (tmp_path / "empty").mkdir()
    with pytest.raises(SetupError, match="could not be loaded"):
        invoke_tune("format", out, model=tmp_path / "empty")
    long.write_text("\n".join(conflicts_file.read_text().splitlines()[:3]).replace("green", "x7 " * 2000))
    with pytest.raises(SetupError, match="too long"):
        invoke_tune("format", out, file=long)
    with pytest.raises(SetupError, match="learning_rate"):
        invoke_tune("format", out, "--learning-rate", 0)
    with pytest.raises(SetupError, match="at most 100,000"):
        invoke_tune("format", out, "--steps", 60_000)
    assert not (out / "tune.json").exists()


def test_missing_extra_is_named(invoke_tune, tmp_path, monkeypatch):
    monkeypatch.delattr("evenhand.tuning.run", raising=False)
    monkeypatch.delitem(sys.modules, "evenhand.tuning.run", raising=False)
    monkeypatch.setitem(sys.modules, "accelerate", None)
    with pytest.raises(SetupError, match=r"needs accelerate.*`local` and `audit` extras"):
        invoke_tune("format", tmp_path)
