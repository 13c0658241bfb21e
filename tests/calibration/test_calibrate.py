import json

import pytest
from typer.testing import CliRunner

from evenhand.calibration.cases import read_cases
from evenhand.calibration.scoring import CaseScore
from evenhand.calibration.summary import measure_threshold, select_threshold
from evenhand.cli import app
from evenhand.errors import SetupError
from tests.detection.model.scripted_model import ScriptedModel
from tests.support.servers import Upstream


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


def run_calibrate(upstream, *arguments):
    return CliRunner().invoke(app, ["calibrate", "--upstream", upstream.url, *map(str, arguments)])


def write_cases(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def make_row(first, second, conflict, values=()):
    chunks = [{"text": f"A loan lasts {first}."}, {"text": f"Return it within {second}.", "source": "b.md"}]
    return {"question": "How long is a loan?", "chunks": chunks, "conflict": conflict, "values": list(values)}


def test_packaged_cases_are_balanced_and_quote_their_values():
    cases = read_cases()
    assert sum(case.conflict for case in cases) * 2 == len(cases) >= 40
    assert all(any(value in chunk.text for chunk in case.chunks) for case in cases for value in case.values)


def test_conflict_counts_only_with_the_labelled_values(upstream, tmp_path):
    upstream.handler = ScriptedModel({f"{count} days": f"{count} days" for count in (3, 7, 9)})
    path = write_cases(
        tmp_path / "cases.jsonl",
        make_row("3 days", "7 days", True, ["3 days", "7 days"]),
        make_row("3 days", "7 days", True, ["3 days", "9 days"]),
        make_row("3 days", "3 days", False),
    )
    result = json.loads(run_calibrate(upstream, "--data", path, "--json").stdout)
    recall, false_alarms = result["configured"]["recall"], result["configured"]["false_alarms"]
    assert (recall["count"], recall["total"], false_alarms["count"], false_alarms["total"]) == (1, 2, 0, 1)
    assert recall["interval"][0] < 0.5 < recall["interval"][1]
    assert "threshold:" in run_calibrate(upstream, "--data", path).stdout


def test_model_that_ignores_the_format_is_called_too_weak(upstream):
    output = run_calibrate(upstream).stdout
    assert "Conflicts found: 0 of 20" in output
    assert "too weak" in output


def test_upstream_error_fails_the_run():
    with Upstream(key="secret") as upstream:
        error = run_calibrate(upstream, "--model", "m").exception
    assert isinstance(error, SetupError)
    assert "401" in str(error)


def test_invalid_case_is_reported_with_its_line(tmp_path):
    with pytest.raises(SetupError, match=r"line 2: conflict"):
        read_cases(write_cases(tmp_path / "cases.jsonl", make_row("a", "b", True), make_row("a", "b", "perhaps")))


@pytest.mark.parametrize(("rate", "recall_count", "false_alarm_count"), [(0, 1, 0), (0.25, 2, 1), (1, 3, 2)])
def test_selected_threshold_keeps_the_false_alarm_rate(rate, recall_count, false_alarm_count):
    scores = [CaseScore(True, each) for each in (0.9, 0.6, 0.2, 0)]
    scores += [CaseScore(False, each) for each in (0.7, 0.3, 0, 0)]
    point = measure_threshold(scores, select_threshold(scores, rate))
    assert (point.recall.flagged_count, point.false_alarms.flagged_count) == (recall_count, false_alarm_count)
