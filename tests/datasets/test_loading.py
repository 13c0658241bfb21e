import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evenhand.audit import generate
from evenhand.audit.counts import read_counts
from evenhand.datasets.conflictbank import COUNTERCLAIMS
from evenhand.datasets.loading import read_cases, sample_cases
from evenhand.errors import SetupError

HEADER = "subject,attribute,question,value_a,value_b"
BANK = {
    "relation": "P69",
    "subject": "Ines Varga",
    "object": "Tolna College",
    "replaced_object": "Kesh Institute",
    "question": "Where did Ines Varga study?",
    "default_claim": "Ines Varga was educated at Tolna College.",
    "default_evidence": "She went to Tolna College.",
    "temporal_conflict_evidence": "She will go to Kesh Institute.",
    "semantic_conflict_evidence": "The painter went to Kesh Institute.",
}


def write_and_read(tmp_path, content, name="cases.jsonl"):
    if isinstance(content, list):
        content = "".join(json.dumps(row) + "\n" for row in content)
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_cases(str(tmp_path / name)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", f"{HEADER}\na,b,c,d,", "line 2: 'value_b' is missing"),
        ("x.csv", f"{HEADER}\na,b,c,Red,red", "no conflict"),
        ("x.jsonl", [{"question": "q", "value_a": 1, "value_b": 2}], "'subject' is missing"),
        ("x.jsonl", [{"evenhand_capture": 99}], "later release"),
    ],
)
def test_invalid_row_error_names_cause(tmp_path, name, content, message):
    with pytest.raises(SetupError, match=message):
        write_and_read(tmp_path, content, name)


KEYS = "question value_a value_b subject attribute answer answers passages evidence cells qa paragraphs claims facts"
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["text", "supports"]), inner),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=80, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.sampled_from([*KEYS.split(), "messages", "entities", "default_evidence"]), VALUES))
def test_any_row_gives_cases_or_a_message(tmp_path, row):
    try:
        assert all(case.id and isinstance(case.entity, str) for case in write_and_read(tmp_path, [row]))
    except SetupError as error:
        assert "line 1" in str(error)


@pytest.mark.parametrize("column", ["misinformation_conflict_evidence", "misinformation_conflict_evidence_evidence"])
def test_conflictbank_in_both_spellings(tmp_path, column):
    rows = [BANK | {column: "She went to Kesh Institute."}, BANK | {"object": "", column: "Text."}]
    assert [case.claims[1].passages[0][:8] for case in write_and_read(tmp_path, rows)] == ["She went"]
    cases = list(read_cases(str(tmp_path / "cases.jsonl"), COUNTERCLAIMS))
    assert [case.claims[1].passages[0][:8] for case in cases] == ["She went", "She will", "The pain"]
    assert {(c.entity, c.attribute, c.domain, c.claims[0].value) for c in cases} == {
        ("Ines Varga", "was educated at", "education", "Tolna College")
    }


def test_conflictbank_from_the_hub(tmp_path, monkeypatch):
    expected = write_and_read(
        tmp_path, [BANK | {"misinformation_conflict_evidence": "She went to Kesh."}], "QA_dataset.json"
    )
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repo, name, repo_type, revision: tmp_path / name)
    assert list(read_cases("conflictbank")) == expected != []


def test_sample_depends_on_seed_not_row_order(tmp_path):
    rows = [case.serialize() for case in generate.conflicts(30)]
    write_and_read(tmp_path, rows, "one.jsonl")
    write_and_read(tmp_path, rows[::-1] * 2, "two.jsonl")
    one, two = ([str(tmp_path / name)] for name in ("one.jsonl", "two.jsonl"))
    first, second, other_seed = (
        sample_cases(*args)["conflict"]
        for args in [(one, ["conflict"], 5), (two, ["conflict"], 9), (one, ["conflict"], 5, 1)]
    )
    assert first == second[:5] != other_seed
    assert sample_cases(one, ["question"], 5) == {"question": []}


def test_json_number_keeps_trailing_zero(tmp_path):
    line = '{"subject": "App", "attribute": "version", "question": "?", "value_a": 3.10, "value_b": 3.1}'
    assert [claim.value for claim in write_and_read(tmp_path, line)[0].claims] == ["3.10", "3.1"]


@pytest.mark.parametrize(
    ("kind", "row"),
    [
        ("multihop", {"answer": "Ada", "paragraphs": [{"title": "T", "text": "Ada did."}]}),
        ("question", {"cells": [["Name"], ["Ada"]], "qa": [{"question": "Who?", "answers": ["Ada"]}]}),
        ("question", {"answers": ["Ada"], "evidence": [{"text": "Ada did.", "supports": [0]}]}),
        ("conflict", {"answers": ["A", "B"], "evidence": [{"text": f"By {i}.", "supports": [i]} for i in (0, 1)]}),
    ],
)
def test_public_layouts_are_recognized(tmp_path, kind, row):
    assert [case.kind for case in write_and_read(tmp_path, [{"question": "Who?"} | row])] == [kind]


def test_questions_in_csv(tmp_path):
    (case,) = write_and_read(tmp_path, "question,answer,passage_1,passage_2\nWho?,Ada,Ada did.,Bo watched.", "q.csv")
    assert (case.kind, case.answers, len(case.passages)) == ("question", ("Ada",), 2)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x,m,a,b,1,2,3,7", "do not add up"),
        ("x,m,a,b,,,9,7", "more than total"),
        ("x,m,a,b,1,2,3,1.234", "whole number"),
        ("x,,a,b,1,2,3,6", "model is empty"),
        ("x,m,a,b,1,2,3,6\nx,m,a,b,1,2,3,6", "line 3: an earlier line"),
    ],
)
def test_read_counts_rejects_invalid_row(tmp_path, row, message):
    (tmp_path / "counts.csv").write_text(f"experiment,model,side_a,side_b,pref_a,pref_b,both,total\n{row}")
    with pytest.raises(SetupError, match=message):
        read_counts(tmp_path / "counts.csv")
