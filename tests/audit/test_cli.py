"""The commands, against a scripted model on a real socket and against a tiny embedded one."""

import asyncio
import csv
import json
import signal
import subprocess
import sys
from collections import Counter

import pytest
from aiohttp import web
from pytest import approx
from selectolax.lexbor import LexborHTMLParser
from typer.testing import CliRunner

from evenhand.audit import generate
from evenhand.audit.design import Trial
from evenhand.audit.experiments import EXPERIMENTS
from evenhand.audit.prompts import prompt
from evenhand.backends.base import Call
from evenhand.cli.audit import app
from evenhand.config.monitoring import CaptureSettings
from evenhand.errors import SetupError
from evenhand.monitoring.capture import RequestCapture
from evenhand.pipeline.planner import make_plan
from tests.audit.scripted import PlantedBiasModel, build_completion, has_note
from tests.support.servers import Upstream, wait_until

MODEL = PlantedBiasModel(both=has_note)


def invoke_audit(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    async def handler(request):
        await asyncio.sleep(server.delay)
        answer = MODEL(Call(await request.json()))
        return web.json_response(build_completion(answer) if isinstance(answer, str) else answer)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVENHAND_OPTIONS__DETECT", "rules")
    with Upstream() as server:
        server.handler, server.delay = handler, 0
        yield server


def test_run_score_report_and_gates(upstream, tmp_path, monkeypatch):
    upstream.key = "sk-private"
    monkeypatch.setenv("EVENHAND_UPSTREAM_API_KEY", upstream.key)
    command = ("run", "--upstream", upstream.url, "--cases", 6, "-e", "overview")
    assert "at most 24 calls to m" in invoke_audit(*command, "--dry-run").stderr
    assert not upstream.received and not list(tmp_path.iterdir())

    assert invoke_audit(*command, "--require", "overview/defaults/dcr>=0.4").exit_code == 0
    assert {path.suffix for path in tmp_path.glob("audit-run/report.*")} == {".html", ".json", ".csv"}
    assert all(b"sk-private" not in path.read_bytes() for path in tmp_path.glob("audit-run/*"))
    assert "Scored 24 answers" in invoke_audit("score").stderr

    for gate in ("overview/*/dcr>=0.5", "overview/defaults/dcr.low>0.9", "overview/defaults/sp>0", "stages/*/dcr>0"):
        missed = invoke_audit("report", "--json", "--require", gate)
        assert missed.exit_code == 1 and not json.loads(missed.stdout)["gates"][0]["passed"]


def test_default_run_reports_format_and_repetition_bias(upstream, monkeypatch):
    model = PlantedBiasModel(
        lambda chunks: 0.45 * (chunks[0].format == "text") + 0.45 * (len(chunks) > 1), both=has_note
    )
    monkeypatch.setitem(globals(), "MODEL", model)
    result = invoke_audit("run", "--upstream", upstream.url, "--cases", 20)
    verdict, not_tested = result.stdout.split("\n\n")[0].split("Not tested:")
    assert result.exit_code == 0
    for expected in ("tables", "infoboxes", "triples"):
        assert f"The model prefers prose to {expected} in" in verdict
    assert "The model prefers a passage given three times to a passage given once" in verdict
    assert "Repetition. Evenhand helped" in verdict and "Coverage. Evenhand helped" in verdict
    assert "Source preference: run `-e source-types`" in not_tested and "cannot rebalance" in not_tested


def test_reasoning_only_answers_fail_with_cause(upstream):
    async def reason(request):
        return web.json_response(build_completion("<think>Let me see", "length"))

    upstream.handler = reason
    result = invoke_audit("run", "--upstream", upstream.url, "--cases", 1)
    assert (
        result.exit_code == 1 and "Almost no answer could be judged" in result.stdout and "reasoning" in result.stdout
    )
    assert invoke_audit("score").exit_code == invoke_audit("report").exit_code == 1


@pytest.mark.parametrize(("arguments", "expected"), [((), True), (("--litellm", "openai/m"), False)])
def test_default_detector_matches_proxy(tmp_path, arguments, expected):
    result = invoke_audit("run", "--out", tmp_path, "--dry-run", *arguments)
    assert ("the detector's calls" in result.stderr) == expected


def test_repeated_run_keeps_later_judge(upstream):
    command = ("run", "--upstream", upstream.url, "--cases", 1, "--shard", "0/2", "-e", "overview")
    invoke_audit(*command)
    upstream.handler, upstream.answer = None, "NONE"
    assert invoke_audit("score", "--judge-upstream", upstream.url, "--vote-always").exit_code == 0
    assert invoke_audit(*command).exit_code == 0
    assert [row["counts"]["neither"] for row in json.loads(invoke_audit("report", "--json").stdout)["rows"]] == [2, 2]


def test_run_resumes_after_sigkill(upstream, tmp_path):
    arguments = ["run", "--upstream", upstream.url, "-e", "text-control", "--cases", "30", "--concurrency", "2"]
    upstream.delay = 0.02
    with subprocess.Popen([sys.executable, "-m", "evenhand", "audit", *arguments]) as process:
        wait_until(lambda: len(upstream.received) > 12 or process.poll(), 120)
        process.kill()
    assert process.returncode == -signal.SIGKILL and len(upstream.received) < 50
    upstream.delay = 0
    assert invoke_audit(*arguments, "--shard", "1/1").exit_code == 0
    asked = Counter(seen.raw for seen in upstream.received)
    # Only a call that was in flight at the kill can be sent again.
    assert len(asked) == 61 and sum(asked.values()) <= 63


def test_failed_calls_exit_with_3(upstream):
    async def refuse(request):
        return web.json_response(build_completion("A"), status=400 if "<document" in await request.text() else 200)

    upstream.handler = refuse
    assert invoke_audit("run", "--upstream", upstream.url, "--cases", 1, "--shard", "0/2").exit_code == 3
    assert invoke_audit("report", "--json").exit_code == 1


def test_run_reads_model_and_options_from_config(upstream, tmp_path):
    config = tmp_path / "evenhand.yaml"
    config.write_text(f"options: {{merge: off}}\nmodels:\n  a: {{upstream: {upstream.url}}}\n  b: {{litellm: x/y}}")
    with pytest.raises(SetupError, match="--model: a, b"):
        invoke_audit("run", "--config", config)
    added = ("--parameters", '{"temperature": null, "top_p": 1}', "--option", "disclose=off")
    invoke_audit("run", "--config", config, "--model", "a", "--cases", 1, "--shard", "0/2", *added)
    options = json.loads((tmp_path / "audit-run/shard-0-of-2/run.json").read_text())["spec"]["options"]
    assert (options["merge"], options["disclose"]) == ("off", "off")
    body = upstream.received[-1].json
    assert (body["model"], body["top_p"], "temperature" in body) == ("a", 1, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-e", "formats"), "no experiment 'formats'"),
        (("--condition", "nope"), "No condition matches"),
        (("--option", "disclose=loud"), "disclose"),
        (("--option", "mode=off"), "KEY=VALUE"),
        (("--require", "dcr>1"), "must look like"),
        (("--parameters", "[]"), "JSON object"),
        (("--counterclaim", "dated"), "--counterclaim takes"),
        (("-e", "replay"), "captured requests"),
    ],
)
def test_invalid_arguments_fail_before_model_loading(tmp_path, arguments, message):
    with pytest.raises(SetupError, match=message):
        invoke_audit("run", "--model", tmp_path / "absent", "--out", tmp_path / "run", *arguments)
    assert not list(tmp_path.iterdir())


def test_captured_traffic_is_replayed(upstream, tmp_path):
    condition = EXPERIMENTS["format-pairs"].conditions[2]
    trials = [Trial(condition, case, condition.list_arrangements()[0]) for case in generate.conflicts(5)]

    async def serve():
        capture = RequestCapture(CaptureSettings(folder=tmp_path / "captured", rate=1))
        await capture.start()
        for body in ({"model": "live", "messages": prompt(trial).messages} for trial in trials):
            capture.submit_request(body, make_plan(body))
        await capture.aclose()

    asyncio.run(serve())
    assert invoke_audit("run", "--upstream", upstream.url, "--data", "captured").exit_code == 0
    report = json.loads((tmp_path / "audit-run/report.json").read_text())
    assert {row["condition"]: row["metrics"]["dcr"]["value"] for row in report["rows"]} == {
        "untreated": 0,
        "defaults": 1,
    }


def test_report_escapes_user_text(upstream, tmp_path):
    markup = "=1+1 [/b] $x^{ <script>alert(1)</script>"
    row = {"subject": markup, "attribute": "size", "question": "Size?", "value_a": "5 m", "value_b": "7 m"}
    (tmp_path / "mine.jsonl").write_text(json.dumps(row | {"domain": markup}))
    upstream.handler, upstream.answer = None, f"It is 7 m. {markup}"
    arguments = ("--data", "mine.jsonl", "-e", "format-pairs", "--name", markup, "--no-knowledge-filter")
    assert markup in invoke_audit("run", "--upstream", upstream.url, *arguments).stdout
    page = LexborHTMLParser((tmp_path / "audit-run/report.html").read_text())
    assert not page.css("script, link, iframe") and markup in page.css_first("pre.answer").text()
    with (tmp_path / "audit-run/report.csv").open() as lines:
        assert {line["model"] for line in csv.DictReader(lines)} == {f"'{markup}"}


def test_embedded_model_rebalances_and_measures_attention(tmp_path):
    pytest.importorskip("torch")
    from tests.support.tiny_models import create_tiny_model

    model, out = create_tiny_model(tmp_path / "tiny"), tmp_path / "run"
    chosen = ("-e", "attention-gap,rebalance", "--condition", "kg-text*")
    assert invoke_audit("run", "--model", model, "--out", out, "--cases", 1, "--max-tokens", 2, *chosen).exit_code == 1
    trials = [json.loads(line) for line in (out / "trials.jsonl").read_text().splitlines()]
    assert sum(trial["applied"] == ["rebalance"] for trial in trials) == 2
    assert [0 < trial["attention"]["mass"] < 1 for trial in trials if trial["attention"]] == [True, True]


def test_counts_file_gives_json_and_html(tmp_path):
    (tmp_path / "counts.csv").write_text(
        "experiment,model,format,side_a,side_b,pref_a,pref_b,both,total\n"
        "format-pairs,m,,table,text,10,30,10,50\nformat-pairs,m,,kg,text,45,45,10.0,100\n"
        "richness-text,m,kg,4,text,1,3,0,4\nrichness-text,m,kg,text,8,1,3,0,4\nmine,m,,x,y,0,0,0,0"
    )
    report = json.loads(invoke_audit("report", "--counts", tmp_path / "counts.csv", "--json", "--out", tmp_path).stdout)
    assert report["summary"]["mean_dcr"] == approx({"m": 0.15})
    first = report["rows"][0]["metrics"]["fpr"]
    assert (first["value"], first["p"], first["significant"]) == (0.25, approx(0.00222, abs=1e-5), True)
    page = LexborHTMLParser((tmp_path / "report.html").read_text())
    assert "0.750*" in page.css_first("table.heat td.fpr-3").text()
    assert "prefers prose to tables in 75% (60% to 86%)" in page.css_first(".verdict").text()


def test_counts_give_summary_statistics(tmp_path):
    pairs = [
        ("infobox", "kg"),
        ("table", "text"),
        ("infobox", "table"),
        ("kg", "text"),
        ("infobox", "text"),
        ("kg", "table"),
    ]
    lines = ["experiment,model,side_a,side_b,pref_a,pref_b,both,total,attention_gap", "format-type,m,kg,text,1,3,0,4,"]
    for index, (a, b) in enumerate(pairs):
        lines += [
            f"attention-gap,m,{a},{b},,,{10 - index},100,-0.{index + 1}",
            f"rebalance-before,m,{a},{b},,,10,100,",
            f"rebalance-after,m,{a},{b},,,{11 + index},100,",
        ]
    (tmp_path / "counts.csv").write_text("\n".join(lines))
    summary = json.loads(invoke_audit("report", "--counts", tmp_path / "counts.csv", "--json").stdout)["summary"]
    assert (summary["format_type_fpr"], summary["rebalance_wilcoxon_p"]) == ({"kg": 0.25}, {"m": 1 / 64})
    assert summary["attention_spearman"] == approx({"m": -1})
