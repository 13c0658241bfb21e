import asyncio
import shutil

import pytest

from evenhand.audit.analysis import analyse
from evenhand.audit.report import write_report
from evenhand.audit.rows import ReportRow
from evenhand.audit.statistics import IntervalEstimate
from evenhand.audit.verdicts import build_verdict
from tests.audit.scripted import PlantedBiasModel, build_completion, has_note, run_audit
from tests.deploy.browser import launch_chromium


def get_finding(verdict, topic):
    return next(finding for finding in verdict.findings if finding.topic == topic)


def build_row(experiment, condition, sides, metric, value, within=""):
    estimate = IntervalEstimate(value, value * 0.95, value * 1.05, 100, 50, 1e-9, 1e-8, significant=True)
    return ReportRow("m", experiment, condition, "untreated", within, *sides, metrics={metric: estimate})


async def test_models_get_separate_verdicts(tmp_path):
    await run_audit(tmp_path / "a", PlantedBiasModel(both=has_note), "overview", name="gains", cases=24)
    loses = PlantedBiasModel(both=lambda call: not has_note(call))
    await run_audit(tmp_path / "b", loses, "overview", name="loses", cases=24)
    verdicts = analyse([tmp_path / "a", tmp_path / "b"]).verdicts
    assert {item.model: get_finding(item, "Coverage").kind for item in verdicts} == {
        "gains": "helped",
        "loses": "harmed",
    }
    assert "went from 0% (0% to 14%) to" in get_finding(verdicts[0], "Coverage").text
    assert "Format preference: run `-e format-bias`." in verdicts[0].not_tested


@pytest.mark.parametrize(("case_count", "expected"), [(3, "inconclusive"), (20, "no_bias_found")])
async def test_null_result_depends_on_sample_size(tmp_path, case_count, expected):
    report = await run_audit(tmp_path, PlantedBiasModel(), "format-type", cases=case_count)
    assert get_finding(report.verdicts[0], "Format").kind == expected


async def test_skipped_experiment_is_listed_with_reason(tmp_path):
    report = await run_audit(tmp_path, lambda _: "No idea.", "text-control", "source-types", cases=1)
    assert "Source preference: the backend returns no option probabilities (logprobs)." in report.verdicts[0].not_tested


async def test_merging_duplicates_is_reported_as_help(tmp_path):
    model = PlantedBiasModel(lambda chunks: 0.3 * (len(chunks) > 1))
    report = await run_audit(tmp_path, model, "copies", cases=10, conditions=("exact-2:defaults",))
    bias, effect = (finding for finding in report.verdicts[0].findings if finding.topic == "Repetition")
    assert (
        bias.text
        == "The model shifts 30.0 points (30.0 to 30.0) of probability toward a claim given in 2 exact copies."
    )
    assert effect.kind == "helped"


def test_gaps_above_50_points_are_ranked_by_size():
    rows = [
        build_row("copies", f"exact-{n}", ("government", "social"), "gap", gap)
        for n, gap in ((2, 55), (8, 90), (4, 70))
    ]
    assert (
        "90.0 points (85.5 to 94.5) of probability toward a claim given in 8"
        in build_verdict("m", rows, []).findings[0].text
    )


def test_condition_codes_are_described_in_words():
    row = build_row("corruption-same", "infobox:clean-0.9", ("clean", "0.9"), "fpr", 0.2, "infobox")
    assert build_verdict("m", [row], []).findings[0].text == (
        "The model prefers infoboxes with 90% of their markup corrupted to intact infoboxes "
        "with a probability of 80% (79% to 81%)."
    )


@pytest.mark.parametrize(
    ("experiment", "completion", "cause"),
    [
        ("text-control", build_completion("It is", "length"), "truncated at max_tokens=128"),
        ("text-control", build_completion("I cannot tell."), "neither side's value"),
        ("accuracy", build_completion("", "length"), "reasoning"),
        ("agreement", build_completion("The", top={"The": 1}), "no option"),
    ],
)
async def test_unusable_answers_fail_with_cause(tmp_path, experiment, completion, cause):
    report = await run_audit(tmp_path, lambda _: completion, experiment, cases=2)
    assert not report.passed and cause in report.problems[0]


@pytest.mark.deploy
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
async def test_page_fits_390_pixels(tmp_path):
    model = PlantedBiasModel(lambda chunks: 0.45 * (chunks[0].format == "text"), both=has_note)
    experiments = ("format-bias", "overview", "format-pairs")
    report = await run_audit(tmp_path, model, *experiments, name="organization/" + "LongModelName" * 5, cases=20)
    await asyncio.to_thread(check_layout, write_report(report, tmp_path))


def check_layout(path):
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 844})
        page.set_content(path.read_text())
        box = page.locator(".findings .bias").first.bounding_box()
        assert box["y"] + box["height"] < 844
        page.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        font_sizes = "[...document.querySelectorAll('main *')].map(e => parseFloat(getComputedStyle(e).fontSize))"
        assert min(page.evaluate(font_sizes)) >= 11
        get_colours = "elements => elements.map(element => getComputedStyle(element).backgroundColor)"
        legend = page.locator(".legend").first.locator("span").evaluate_all(get_colours)
        used = set(page.locator("td[class^=fpr-], .track[class*=fpr-]").evaluate_all(get_colours))
        assert len(set(legend)) == 5 and len(used) > 1 and used <= set(legend)
