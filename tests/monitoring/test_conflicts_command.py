import csv
import io
import json
from contextlib import closing

import pytest
from typer import Typer
from typer.testing import CliRunner

from evenhand.calibration.cases import read_cases
from evenhand.cli.conflicts import show_conflicts
from evenhand.errors import EvenhandError
from evenhand.monitoring.conflict_log.store import ConflictStore
from tests.monitoring.samples import make_entry

FORMULAS = ('=HYPERLINK("x")', " @SUM(1)", "-2+3", "\t+cmd")


@pytest.fixture
def run_conflicts(tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path}/log.db"
    monkeypatch.setenv("EVENHAND_CONFLICT_LOG__URL", url)
    with closing(ConflictStore(url, 30)) as store:
        old = make_entry(("Preise ü.md", 'b, "c".md'), age=10 * 86400, question="", verdict="a")
        store.insert_entries([old, old, make_entry(FORMULAS[:2], FORMULAS[2:], question="\x1b[2JWhen?\n=1")])
    app = Typer()
    app.command()(show_conflicts)
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_text_output_escapes_control_characters(run_conflicts):
    output = run_conflicts()
    assert output.startswith('1. Conflicts: 2; answered one-sidedly: 2\n   Preise ü.md: 1911\n   b, "c".md: 1913\n')
    assert r"\x1b[2JWhen?\n=1" in output


def test_csv_output_escapes_formulas(run_conflicts):
    plain, hostile = csv.DictReader(io.StringIO(run_conflicts("--csv").removeprefix("\ufeff")))
    assert (plain["document_a"], plain["document_b"], plain["conflicts"]) == ("Preise ü.md", 'b, "c".md', "2")
    cells = {hostile[f"{name}_{side}"] for name in ("document", "value") for side in "ab"}
    assert cells == {f"'{formula.expandtabs(1)}" for formula in FORMULAS}


@pytest.mark.parametrize(
    ("since", "pair_count"), [("7d", 1), ("2w", 2), ("2001-01-01", 2), ("2999-01-01T00:00+02:00", 0)]
)
def test_since_filters_json_output(run_conflicts, since, pair_count):
    assert len(json.loads(run_conflicts("--json", "--since", since))["pairs"]) == pair_count


def test_reviews_are_exported_as_calibration_cases(run_conflicts, tmp_path):
    assert run_conflicts("--dismiss", "3") == "Conflict 3 is dismissed.\n"
    run_conflicts("--confirm", "1")
    (tmp_path / "cases.jsonl").write_text(run_conflicts("--cases"), encoding="utf-8")
    cases = read_cases(tmp_path / "cases.jsonl")
    assert sorted((case.conflict, case.values) for case in cases) == [(False, []), (True, ["1911", "1913"])]
    assert len(json.loads(run_conflicts("--json"))["pairs"]) == 1
    for line in run_conflicts("--cases").splitlines():
        run_conflicts("--withdraw", json.loads(line)["id"])
    assert run_conflicts("--cases") == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--since", "soon"], "such as 30m"),
        (["--json", "--csv"], "only one"),
        (["--dismiss", "9"], "no entry or case with id 9"),
    ],
)
def test_bad_arguments_name_the_cause(run_conflicts, arguments, message):
    with pytest.raises(EvenhandError, match=message):
        run_conflicts(*arguments)


@pytest.mark.parametrize(("url", "message"), [("", "is not set"), ("sqlite:///typo.db", "does not exist")])
def test_missing_log_is_reported_and_not_created(run_conflicts, monkeypatch, tmp_path, url, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVENHAND_CONFLICT_LOG__URL", url)
    with pytest.raises(EvenhandError, match=message):
        run_conflicts()
    assert not (tmp_path / "typo.db").exists()
