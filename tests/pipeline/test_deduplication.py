import pytest

from evenhand.config.options import Options
from evenhand.pipeline.planner import make_plan
from tests.pipeline.envelopes import BOUNDED
from tests.pipeline.layouts import make_assistant_message, make_chat_request, make_tool_exchange, make_user_message

TEXT = "The Orlo bridge spans the Vell. It is 412 m long. Its towers are painted grey. Trams cross it all night."
INFOBOX = "{{Infobox\n| name = Orlo Bridge\n| span = 412 m\n| opened = 1931\n}}"
TRIPLES = "(Orlo Bridge, span, 412 m)\n(Orlo Bridge, opened, 1931)"
TABLE = "| Name | span | opened |\n|---|---|---|\n| Orlo Bridge | 412 m | 1931 |"


def plan_passages(*passages, **options):
    return make_plan(BOUNDED["document tags"](passages, "Who crosses it?"), Options(detect="rules", **options))


def get_original_indexes(plan):
    return [chunk.duplicate_of for chunk in plan.evidence]


@pytest.mark.parametrize(
    ("first", "second"),
    [(TEXT, TEXT), (TEXT, TEXT.replace(". ", ".\n  ")), (INFOBOX, TRIPLES), (TABLE, INFOBOX)],
)
def test_duplicate_is_replaced_by_reference(first, second):
    plan = plan_passages(first, second)
    sent = plan.request["messages"][0]["content"][0]["text"]
    assert get_original_indexes(plan) == [None, 0]
    assert sent.count("412") == 1
    assert plan.evidence[0].sent.endswith('(Given by "s1.md"; "s2.md".)')
    assert '<document id="2" source="s2.md">\n(Same as source 1 above.)\n</document>' in sent


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (TEXT, TEXT.replace("412", "41 2")),
        (TEXT.replace("412 m", "412'"), TEXT.replace("412 m", '412"')),
        (TEXT, TEXT.replace("412 m", "412 M")),
        (TEXT, TEXT.replace("Trams cross", "Trams, cross")),
        (TEXT, " ".join(reversed(TEXT.replace(". ", ".|").split("|")))),
        (TEXT, TEXT + " Anglers pay 3 crowns."),
        (INFOBOX, INFOBOX.replace("Infobox", "Infobox demolished")),
        (INFOBOX, "\n".join(reversed(TRIPLES.split("\n")))),
        (INFOBOX, TRIPLES + "\n(Orlo Bridge, opened, 1931)"),
        ("Survey of 2019\n\n" + TABLE, "Survey of 2021\n\n" + TABLE),
        (TABLE.replace("Name", "Open bridge"), TABLE.replace("Name", "Closed bridge")),
        (TABLE, TABLE.replace("412 m", "~~412 m~~")),
        ("Name\tspan\topened\nOrlo\t\t412", "Name\tspan\topened\nOrlo\t412\t"),
        ('{"name": "Orlo Bridge", "open": true}', '{"name": "Orlo Bridge", "open": "true"}'),
        ("See below.", "See below."),
    ],
)
def test_different_chunks_are_not_merged(first, second):
    assert get_original_indexes(plan_passages(first, second)) == [None, None]
    assert get_original_indexes(plan_passages(second, first)) == [None, None]


def test_duplicate_from_same_source_adds_no_attribution():
    plan = make_plan(
        make_chat_request(make_user_message(f"Who?\n\nSources:\na.pdf#page=1: {TEXT}\na.pdf#page=8: {TEXT}"))
    )
    assert get_original_indexes(plan) == [None, 0]
    assert plan.evidence[0].sent is None


def test_duplicates_merge_only_within_turn():
    first_turn = [
        make_user_message("Who?"),
        *make_tool_exchange("search", TEXT),
        *make_tool_exchange("search", TEXT, call_id="c2"),
    ]
    plan = make_plan(
        make_chat_request(
            *first_turn,
            make_assistant_message("Trams."),
            make_user_message("Sure?"),
            *make_tool_exchange("search", TEXT, call_id="c3"),
        )
    )
    assert get_original_indexes(plan) == [None, 0, None]


def test_message_does_not_refer_to_top_level_documents():
    assert get_original_indexes(
        make_plan(make_chat_request(make_user_message(f"<doc>{TEXT}</doc>\nWho?"), documents=[TEXT]))
    ) == [None, None]


def test_merge_off_keeps_duplicates():
    plan = plan_passages(TEXT, TEXT, merge="off")
    assert (get_original_indexes(plan), plan.skipped) == ([None, None], "nothing_to_change")
