import json

from evenhand.config.options import Options
from evenhand.detection.conflict import Conflict, ConflictSide, Detection
from evenhand.pipeline.planner import Planner, make_plan
from evenhand.pipeline.report import format_diff, report, report_conflicts
from tests.pipeline.layouts import PROSE, QUESTION, make_chat_request, make_system_message, make_user_message

DOCUMENTS = [
    {"text": "The fee is 4 crowns.", "url": "old.md", "date": "2021-03-01"},
    {"text": "It costs 4 crowns.", "title": "Leaflet", "date": "2022-01-09"},
    {"text": "The fee is now 6 crowns.", "id": "d3"},
]
BODY = make_chat_request(
    make_system_message("A secret instruction."), make_user_message("What is the fee?"), documents=DOCUMENTS
)
SIDES = ConflictSide("4 crowns", (0, 1), DOCUMENTS[0]["text"]), ConflictSide("6 crowns", (2,), DOCUMENTS[2]["text"])
CONFLICT = Conflict("", "fee", SIDES, 0.9, "reader", current_side=1)


async def plan_with_detection(detection):
    async def detect_conflicts(_):
        return detection

    return await Planner(detector=detect_conflicts).make_plan(BODY)


async def test_conflict_report_holds_only_sides_with_current_first():
    sides = [
        {"value": "6 crowns", "sources": ["d3"], "date": None, "quote": "The fee is now 6 crowns."},
        {"value": "4 crowns", "sources": ["old.md", "Leaflet"], "date": "2022-01-09", "quote": "The fee is 4 crowns."},
    ]
    expected = {"conflicts": [{"kind": "outdated", "confidence": 0.9, "detector": "reader", "sides": sides}]}
    assert report_conflicts(await plan_with_detection(Detection((CONFLICT,)))) == expected


async def test_report_lists_doubtful_conflicts_apart():
    plan = await plan_with_detection(Detection(doubtful_conflicts=(CONFLICT,)))
    result = json.loads(json.dumps(report(plan)))
    assert (result["conflicts"], result["detector"], result["not_checked"]) == ([], "reader", None)
    assert [side["evidence"] for side in result["doubtful_conflicts"][0]["sides"]] == [[2], [0, 1]]
    assert result["request"]["messages"][1]["content"] == result["note"] + "What is the fee?"
    assert "Doubtful conflict: fee (outdated, reader, confidence 0.90)" in format_diff(BODY, plan)


def test_report_without_model_says_only_rules_ran():
    result = report(make_plan(BODY))
    assert (result["detector"], result["fallbacks"]) == ("rules", ["reader_missing"])
    assert "Only the rules ran" in result["summary"]


def test_unchecked_request_is_not_reported_as_conflict_free():
    plan = make_plan(BODY, Options(mode="off"))
    assert (report(plan)["detector"], report(plan)["not_checked"]) == (None, "mode_off")
    assert "Not checked: the mode is off" in format_diff(BODY, plan)
    assert "No conflict" not in format_diff(BODY, plan)


def test_diff_escapes_control_characters():
    body = make_chat_request(make_user_message(f"[1] \x1b[2J{PROSE}\n\n[2] \x1b[2J{PROSE}\n\n{QUESTION}"))
    diff = format_diff(body, make_plan(body))
    assert "-[2] \\x1b[2J" in diff
    assert "\x1b" not in diff
