"""The development part of the layouts. The held-out part is scored only by `benchmarks.extraction`."""

import pytest

from evenhand.config.options import Options
from evenhand.pipeline.planner import make_plan
from tests.extraction.application_layouts import (
    LAYOUTS,
    NO_EVIDENCE,
    REGRESSION_LAYOUTS,
    check_layout,
    is_held_out,
    make_messages,
    make_request,
)
from tests.pipeline.layouts import OTHER, PROSE, QUESTION, RECORD, TABLE

DEVELOPMENT_LAYOUTS = {name: layout for name, layout in LAYOUTS.items() if not is_held_out(name)} | REGRESSION_LAYOUTS


@pytest.mark.parametrize("name", DEVELOPMENT_LAYOUTS)
def test_each_document_is_one_chunk_with_its_metadata(name):
    properties = check_layout(DEVELOPMENT_LAYOUTS[name])
    assert [key for key in ("chunks", "metadata", "question") if not properties[key]] == []


@pytest.mark.parametrize("name", [name for name in NO_EVIDENCE if not is_held_out(name)])
def test_request_without_evidence_is_skipped(name):
    assert make_plan(make_messages(NO_EVIDENCE[name])).skipped == "no_evidence"


@pytest.mark.parametrize("name", ["pipe_joined", "separator_token"])
def test_unmarked_evidence_is_not_rewritten(name):
    body = make_request(LAYOUTS[name])
    plan = make_plan(body, Options(normalize="kg", disclose="off"))
    assert plan.request is body
    assert {chunk.skip_reason for chunk in plan.evidence} == {"nothing marks it as retrieved"}


@pytest.mark.parametrize(
    "call", ["Action: search[Ash-5]", "Action: search\nAction Input: Ash-5", '```json\n{"tool": "search"}\n```']
)
def test_observation_in_user_message_answers_earlier_question(call):
    observation = f"Observation: {PROSE}\n\nThe Ash-5 holds a volume of 140 l."
    plan = make_plan(make_messages([("user", QUESTION), ("assistant", call), ("user", observation)]))
    assert plan.question == QUESTION
    assert [chunk.original for chunk in plan.evidence] == [PROSE, "The Ash-5 holds a volume of 140 l."]


def test_follow_up_after_json_answer_is_the_question():
    pairs = [("system", f"Context:\n{PROSE}\n\n{OTHER}"), ("user", QUESTION), ("assistant", '{"volume": 155}')]
    assert make_plan(make_messages([*pairs, ("user", "and the lining")])).question == "and the lining"


@pytest.mark.parametrize(
    "passage",
    [
        f"{RECORD}\nwebsite: https://a.example",
        "name: Ash-5\nurl: https://a.example\nvolume: 140 l",
        "| Kiln | Note |\n|---|---|\n| Ash-5 | It is large. | Sold out. |",
        "1,https://a.example,140\n2,https://b.example,155",
        f"{PROSE} (The manual a.pdf gives 140 litres for the same kiln instead.)",
    ],
)
@pytest.mark.parametrize("template", ["[1] {}\n\n[2] {}", "Context:\n{}\n\n{}"])
def test_source_name_inside_passage_is_not_metadata(template, passage):
    plan = make_plan(make_messages([("user", f"{template.format(passage, TABLE)}\n\nQuestion: {QUESTION}")]))
    assert [chunk.original for chunk in plan.evidence] == [passage, TABLE]


def test_source_line_below_record_leaves_its_date_in_the_chunk():
    record = f"{RECORD}\ndate: 2024-05-01"
    plan = make_plan(make_messages([("user", f"[1] {record}\nSource: a.csv\n\n[2] {PROSE}\n\n{QUESTION}")]))
    assert (plan.evidence[0].original, plan.evidence[0].source) == (record, "a.csv")
