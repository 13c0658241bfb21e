import re

import pytest

from evenhand.config.options import Options
from evenhand.config.policy import Policy
from evenhand.detection.conflict import Conflict, ConflictSide, Detection
from evenhand.pipeline.disclosure import RESPONSE_PREFIX
from evenhand.pipeline.planner import Planner, make_plan
from tests.pipeline.envelopes import BOUNDED, ENVELOPES, is_only_evidence_changed
from tests.pipeline.layouts import OTHER, QUESTION, make_assistant_message, make_chat_request, make_user_message

RECORD, OTHER_RECORD = (f"name: Ash-5\nvolume: {volume} l\nfuel: propane" for volume in (140, 155))
PROSE = "The Ash-5 holds 155 l of pots."
RULES = Options(detect="rules")


def make_request(*documents, question=QUESTION):
    return make_chat_request(
        make_user_message("".join(f"<doc {attributes}>{text}</doc>\n" for attributes, text in documents) + question)
    )


def make_conflict(**evidence_by_value):
    return Conflict("", "", tuple(ConflictSide(value, evidence) for value, evidence in evidence_by_value.items()))


def get_group_texts(plan):
    def get_text(span):
        content = plan.request["messages"][span.message]["content"]
        return (content if span.part is None else content[span.part]["text"])[span.start : span.end]

    return [[get_text(span) for span in group.spans] for group in plan.groups]


async def plan_with_detection(body, *conflicts, doubtful_conflicts=(), **options):
    async def detect_conflicts(_):
        return Detection(conflicts, doubtful_conflicts)

    return await Planner(detector=detect_conflicts).make_plan(body, Options(**options))


@pytest.mark.parametrize("name", ENVELOPES)
async def test_note_precedes_question_and_groups_cover_sides(name):
    body = ENVELOPES[name]([RECORD, OTHER, PROSE], QUESTION)
    plan = await plan_with_detection(body, make_conflict(**{"140 l": (0,), "155 l": (2,)}))
    content = next(message["content"] for message in plan.request["messages"] if message["role"] == "user")
    content = content if isinstance(content, str) else content[-1]["text"]
    label = r"(Question: |Query: |\[\[ ## question ## \]\]\n)?"
    assert re.search(re.escape(plan.note) + label + re.escape(QUESTION), content)
    assert is_only_evidence_changed(body, plan)
    expected = [] if name in ("documents", "fields") else [[plan.evidence[0].sent_text], [PROSE]]
    assert get_group_texts(plan) == expected


@pytest.mark.parametrize("merge", ["on", "off"])
async def test_each_distinct_source_adds_weight_once(merge):
    paraphrase = "With room for 155 l, the Ash-5 suits a school."
    posts = [('source="forum"', PROSE), ('source="forum"', PROSE), ('source="blog"', paraphrase)]
    conflict = make_conflict(**{"140 l": (0,), "155 l": (1, 2, 3)})
    plan = await plan_with_detection(make_request(('source="maker"', RECORD), *posts), conflict, merge=merge)
    assert [(group.weight, len(group.spans)) for group in plan.groups] == [(1, 1), (2, 2 if merge == "on" else 3)]


def test_request_source_weights_overlay_policy():
    body = make_request(('url="https://maker.example/ash"', RECORD), ('source="forum"', OTHER_RECORD))
    policy = Policy(source_weights={"https://maker.example/*": 3, "f*": 0.5})
    default, weighted = (make_plan(body, Options(source_weights=weights), policy) for weights in (None, {"forum": 5}))
    assert [[group.weight for group in plan.groups] for plan in (default, weighted)] == [[3, 0.5], [3, 5]]
    assert default.note.index("140 l") < default.note.index("155 l")
    assert weighted.note.index("155 l") < weighted.note.index("140 l")


async def test_doubtful_conflict_gets_only_note():
    body = make_request(("", "The lid is red."), ("", "The lid is blue."), question="Hm?")
    plan = await plan_with_detection(body, doubtful_conflicts=(make_conflict(red=(0,), blue=(1,)),), disclose="lead")
    assert "red" in plan.note
    assert (plan.conflicts, plan.response_prefix, plan.groups, plan.fallbacks) == ((), "", (), ())


@pytest.mark.parametrize(
    ("text", "expected", "fallbacks"),
    [
        ("It is red. The door says 12. It is blue, they say.\nOh.", [["It is red."], ["It is blue, they say."]], ()),
        ("The lid is red or blue", [], ("sides_inseparable",)),
    ],
)
async def test_two_sides_in_one_chunk_are_narrowed_if_separable(text, expected, fallbacks):
    body = make_request(("", text), ("", OTHER), question="Hm?")
    plan = await plan_with_detection(body, make_conflict(red=(0,), blue=(0,)))
    assert (get_group_texts(plan), plan.fallbacks, plan.applied) == (expected, fallbacks, ("disclose",))


async def test_all_conflicts_are_noted_and_first_is_rebalanced():
    passages = ["The lid is red.", "The lid is blue.", "The lid is green.", "The door is oak.", "The door is elm."]
    conflicts = make_conflict(red=(0,), blue=(1,), green=(2,)), make_conflict(oak=(3,), elm=(4,))
    plan = await plan_with_detection(BOUNDED["document tags"](passages, "Hm?"), *conflicts)
    assert all(value in plan.note for value in ("red", "blue", "green", "oak", "elm"))
    assert get_group_texts(plan) == [[passage] for passage in passages[:3]]


def test_rebalance_all_and_off():
    plan = make_plan(make_request(("", OTHER), ("", PROSE), ("", OTHER), question="Who?"), Options(rebalance="all"))
    assert get_group_texts(plan) == [[OTHER], [PROSE]]
    assert make_plan(make_request(("", RECORD), ("", OTHER_RECORD)), Options(rebalance="off")).groups == ()


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"response_format": {"type": "json_object"}},
        {"guided_choice": ["a", "b"]},
        {"structured_outputs": {"regex": "a"}},
        {"reasoning_effort": "low"},
        {"chat_template_kwargs": {"enable_thinking": True}},
        {"messages": [*make_request(("", RECORD), ("", OTHER_RECORD))["messages"], make_assistant_message("It holds")]},
        BOUNDED["fields"]([RECORD, OTHER_RECORD], QUESTION),
    ],
)
def test_no_response_prefix_where_it_would_break_answer(fields):
    plan = make_plan(make_request(("", RECORD), ("", OTHER_RECORD)) | fields, Options(disclose="lead", detect="rules"))
    assert (plan.response_prefix, plan.fallbacks[0]) == ("", "lead_unsafe")
    assert plan.note


def test_set_format_is_rebalanced_only_without_note():
    body = make_request(("", RECORD), ("", OTHER_RECORD)) | {"response_format": {"type": "json_object"}}
    plan = make_plan(body, RULES)
    assert (plan.groups, plan.fallbacks) == ((), ("rebalance_unsafe",))
    assert "140 l" in plan.note
    assert len(make_plan(body, Options(disclose="off")).groups) == 2


def test_disclose_lead_note_and_off():
    body = make_request(("", RECORD), ("", OTHER_RECORD)) | {"response_format": {"type": "text"}, "tools": []}
    lead, note, off = (make_plan(body, Options(disclose=disclose)) for disclose in ("lead", "note", "off"))
    assert (lead.response_prefix, note.response_prefix, off.response_prefix, off.note) == (
        RESPONSE_PREFIX,
        "",
        "",
        None,
    )
    assert lead.request == note.request
    assert get_group_texts(off) == get_group_texts(note)
