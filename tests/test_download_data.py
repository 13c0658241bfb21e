"""The download script against a loopback server that holds invented rows in each data set's upstream format."""

import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from evenhand.calibration.cases import CalibrationCase
from evenhand.datasets.loading import read_cases
from tests.support.servers import serve_app

SCRIPT = Path(__file__).parents[1] / "scripts/download_data.py"
QUESTION, FIRST, SECOND = "When was the mill built?", "It was built in 1810.", "It dates from 1832."
NAN = float("nan")


def dump_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def make_qacc_item(task_id, *answers):
    item = {"annotation_task_id": task_id, "question": QUESTION, "contexts": [FIRST, SECOND], "sources": ["a", "b"]}
    for name, (answer, letters) in zip(("first", "second", "third"), [*answers, *[(NAN, NAN)] * 2], strict=False):
        item |= {f"{name}Answer": answer, f"{name}Context": letters}
    return item


WIKICONTRADICT_LABELS = {"question1": QUESTION, "question1_answer1": "1810", "question1_answer2": " 1832"}
CONFLICTQA_ITEM = {
    "question": QUESTION,
    "memory_answer": "1810",
    "counter_answer": "1832",
    "parametric_memory": "The year was 1810.",
    "parametric_memory_aligned_evidence": FIRST,
    "counter_memory_aligned_evidence": SECOND,
}
FILES = {
    "data/wikicontradict.json": [
        {
            "annotationResult": WIKICONTRADICT_LABELS
            | {"paragraphA_information_standalone": FIRST, "paragraphB_information_standalone": SECOND}
            | {"question2_answer1": "placeholder", "question2_answer2": "placeholder"}
        }
    ],
    "data/WikiContradict_HumanEval_adjudication.json": {
        "m": [
            WIKICONTRADICT_LABELS
            | {"ModelAnswer_prompt_3": "\n1810", "ModelAnswer_prompt_3_humanEval": "Partially correct"}
            | {"ModelAnswer_prompt_4": "1810 or 1832", "ModelAnswer_prompt_4_humanEval": "Correct"}
        ]
    },
    "data/ConflictQA_Dataset.json": [
        make_qacc_item(0, ("1810", "['A']"), ("1832", "['B']")),
        make_qacc_item(1, ("1810", "['A']")),
        make_qacc_item(2, ("1810", "['A', 'B']"), ("1832", NAN)),
    ],
    "RAMDocs_test.jsonl": dump_lines(
        {
            "question": QUESTION,
            "gold_answers": ["1810"],
            "wrong_answers": ["1832"],
            "documents": [
                {"text": FIRST, "type": "correct", "answer": "1810"},
                {"text": SECOND, "type": "misinfo", "answer": "1832"},
                {"text": "It grinds rye.", "type": "noise", "answer": "unknown"},
            ],
        }
    ),
    "conflictQA/conflictQA-strategyQA-gpt4.json": dump_lines(CONFLICTQA_ITEM, CONFLICTQA_ITEM),
    "conflicts.jsonl": dump_lines(
        *(
            {"question": QUESTION, "conflict_type": label, "search_results": [{"url": "a", "short_text": FIRST}, {}]}
            for label in ("No conflict", "Conflict due to outdated information", "Complementary information")
        )
    ),
    "data/v1.1.1/dart-v1.1.1-full-dev.json": [
        {"tripleset": [["Mill", "built", "1810"]], "annotations": [{"source": source, "text": FIRST}]}
        for source in ("e2e", "webnlg")
    ],
    "dataset_raw/tatqa_dataset_dev.json": [
        {
            "table": {"uid": "0a1b2c3d-4e", "table": [["", "Built"], ["Mill", "1810"]]},
            "paragraphs": [{"text": FIRST}],
            "questions": [{"question": QUESTION, "answer": ["1810"], "answer_type": "span"}],
        }
    ],
    "data/hotpot_dev_distractor_v1.json": [
        {
            "question": QUESTION,
            "answer": "1810",
            "supporting_facts": {"title": ["Mill"]},
            "context": {"title": ["Mill", "Dam"], "sentences": [["A mill.", f" {FIRST}"], [SECOND]]},
        }
    ],
    **{f"original_data/{split}.{end}": "" for split in ("valid", "train") for end in ("box", "summary")},
    "original_data/test.box": "birth_date_1:3\tbirth_date_2:may\tspouse:<none>\timage_1:a.jpg\tarticle_title_1:ivo\n",
    "original_data/test.summary": "ivo was born on 3 may .\n",
}
ARCHIVED_FILES = {
    "data/maindata/infotabs_dev.tsv": 'annotater_id\ttable_id\thypothesis\tlabel\nX\tT1\t"Mill" is old.\tE\n',
    "data/maindata/infotabs_test_alpha1.tsv": "annotater_id\ttable_id\thypothesis\tlabel\n",
    "data/tables/json/T1.json": '{"title": ["Mill"], "Built": ["1810"]}',
    "data/tables/html/T1.html": "<table></table>",
    "data/training.tsv": f"id\tutterance\tcontext\ttargetValue\nnt-0\t{QUESTION}\tcsv/200-csv/7.csv\t1810|a\\pb\n",
    "csv/200-csv/7.csv": '"Name","Built"\n"The \\"Old\\" Mill","1810"\n',
    "csv/200-csv/7.html": "<table></table>",
    "page/200-page/7.html": '<p>Mill</p><table class="infobox vcard"><tr><th>Built</th><td>1810</td></tr></table>',
    "tests/cache/Mill.txt": "{{Infobox mill\n| built = [[1810]]\n| owner =\n}}\nA mill.\n{|\n| 1810\n|}\n",
}


async def serve_file(request):
    content = FILES.get(request.path_params["path"])
    if content is None:
        return Response(status_code=404)
    return Response(content if isinstance(content, str) else json.dumps(content))


async def serve_archive(request):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in ARCHIVED_FILES.items():
            archive.writestr(f"repository-revision/{path}", text)
    return Response(content.getvalue())


@pytest.fixture(scope="module")
def base_url():
    routes = [
        Route("/{owner}/{name}/raw/{revision}/{path:path}", serve_file),
        Route("/{owner}/{name}/archive/{revision}.zip", serve_archive),
    ]
    with serve_app(Starlette(routes=routes)) as server:
        yield server.root


def run_script(base_url, directory, *names):
    command = [sys.executable, SCRIPT, "--base-url", base_url, "--data-directory", directory, *names]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def directory(base_url, tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    result = run_script(base_url, directory)
    assert result.returncode == 0, result.stderr
    return directory


def read_rows(directory, name):
    return sorted(map(json.loads, (directory / f"{name}.jsonl").read_text().splitlines()), key=lambda row: row["id"])


@pytest.mark.parametrize("name", ["wikicontradict", "qacc", "ramdocs", "conflictqa"])
def test_conflict_set_pairs_each_answer_with_its_passage(directory, name):
    (case,) = [case for case in read_cases(str(directory / f"conflict_{name}.jsonl")) if case.kind == "conflict"]
    assert [(claim.value, claim.passages) for claim in case.claims] == [("1810", (FIRST,)), ("1832", (SECOND,))]


def test_web_conflicts_are_calibration_cases(directory):
    rows = read_rows(directory, "conflict_web")
    assert [row["kind"] for row in rows] == ["no_conflict", "outdated", "complementary"]
    cases = [CalibrationCase.model_validate(row) for row in rows]
    assert [(case.conflict, len(case.chunks)) for case in cases] == [(False, 1), (True, 1), (False, 1)]


@pytest.mark.parametrize(
    ("name", "field", "expected"),
    [
        ("conflict_qacc", "id", ["qacc-0"]),
        ("conflict_conflictqa", "conflict", [False, True]),
        ("infobox_infotabs", "fields", [{"Built": ["1810"]}]),
        ("infobox_infotabs", "statements", [[{"text": '"Mill" is old.', "label": "agree"}]]),
        ("infobox_wikibio", "fields", [{"birth_date": "3 may"}]),
        ("infobox_html", "id", ["ibh-200-7"]),
        ("triples_dart", "triples", [[["Mill", "built", "1810"]]]),
        ("tables_wtq", "cells", [[["Name", "Built"], ['The "Old" Mill', "1810"]]]),
        ("tables_wtq", "qa", [[{"question": QUESTION, "answers": ["1810", "a|b"]}]]),
        ("tables_tatqa", "paragraphs", [[FIRST]]),
        ("wikitext", "fields", [{"built": "[[1810]]"}, None]),
    ],
)
def test_field_is_reshaped(directory, name, field, expected):
    assert [row.get(field) for row in read_rows(directory, name)] == expected


def test_human_labels_become_coverage(directory):
    (row,) = read_rows(directory, "answers_wikicontradict")
    assert [(item["text"], item["coverage"]) for item in row["responses"]] == [
        ("1810", "one"),
        ("1810 or 1832", "both"),
    ]


def test_supporting_paragraphs_are_gold(directory):
    (row,) = read_rows(directory, "multihop_hotpotqa")
    assert [(item["text"], item["gold"]) for item in row["paragraphs"]] == [(f"A mill. {FIRST}", True), (SECOND, False)]


def test_each_file_is_credited(directory):
    credited_names = re.findall(r"^(\w+) \(", (directory / "CREDITS.txt").read_text(), re.M)
    assert sorted(credited_names) == sorted(path.stem for path in directory.glob("*.jsonl"))


def test_failed_download_writes_no_file(base_url, tmp_path):
    result = run_script(f"{base_url}/absent", tmp_path, "triples_dart")
    assert (result.returncode, list(tmp_path.glob("*.jsonl"))) == (1, [])
    assert "404" in result.stderr and "Not written: triples_dart" in result.stderr
