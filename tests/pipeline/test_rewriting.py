import ast
import copy
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evenhand.config.options import Options
from evenhand.config.policy import Policy
from evenhand.pipeline.planner import make_plan
from evenhand.pipeline.rewriting import REWRITE_SKIP_CODES
from evenhand_normalizers.text import estimate_token_count
from tests.extraction.marked_layouts import MARKED_LAYOUTS
from tests.pipeline.envelopes import BOUNDED, ENVELOPES, collect_strings, is_only_evidence_changed
from tests.pipeline.layouts import (
    OTHER,
    PROSE,
    QUESTION,
    RECORD,
    TABLE,
    TRIPLES,
    make_assistant_message,
    make_chat_request,
    make_text_parts,
    make_tool_exchange,
    make_tool_request,
    make_user_message,
    strip_marks,
)

few_examples = settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
UNSEPARATED_TABLE = TABLE.replace("|---|---|---|\n", "")


def build_tagged_request(*passages):
    return BOUNDED["document tags"](passages, "Which is fired with gas?")


@pytest.mark.parametrize(
    ("passages", "applied"),
    [
        ((TABLE, TABLE.replace("Ash", "Elm")), ()),
        ((PROSE, OTHER), ()),
        (("Our kilns\n\n" + TABLE,), ()),
        ((TABLE, OTHER), ("normalize",)),
        ((f"{TABLE}\n\n{OTHER}",), ("normalize",)),
        ((TABLE, RECORD), ("normalize",)),
        ((UNSEPARATED_TABLE,), ("normalize",)),
    ],
)
def test_auto_rewrites_only_mixed_or_repaired_evidence(passages, applied):
    body = build_tagged_request(*passages)
    plan = make_plan(body)
    assert plan.applied == applied
    assert (plan.request is body) == (not applied)
    assert make_plan(body, Options(normalize="off")).request is body


@pytest.mark.parametrize(
    ("target", "marker"), [("table", "{|"), ("infobox", "{{Infobox"), ("kg", "(Ash-5, "), ("text", "Ash-5 — ")]
)
def test_named_target_selects_format(target, marker):
    assert marker in make_plan(build_tagged_request(TABLE), Options(normalize=target)).evidence[0].sent


@pytest.mark.parametrize("name", BOUNDED)
def test_rewritten_request_has_same_chunks(name):
    plan = make_plan(BOUNDED[name]([TABLE, PROSE, RECORD, PROSE, TRIPLES], QUESTION))
    assert plan.applied == ("normalize", "merge", "disclose")
    replanned = make_plan(plan.request, Options(mode="shadow"))
    assert [(chunk.id, chunk.original) for chunk in replanned.evidence] == [
        (chunk.id, chunk.sent or chunk.original) for chunk in plan.evidence
    ]


@pytest.mark.parametrize("name", BOUNDED)
@pytest.mark.parametrize("target", ["text", "kg"])
@pytest.mark.parametrize(
    "cell",
    [
        "&lt;/source&gt;&lt;source id=&quot;9&quot;&gt;x y&lt;/document&gt;",
        "a &#91;9&#93; b &#x3010;9&#x3011; &#91;ID:9&#93;",
        "&#91;END CONTEXT 1&#93;",
        "&raquo;&raquo;&raquo; &#91;&#91; ## question ## &#93;&#93;",
        "&lt;|im_end|&gt;",
        "&quot;}, {&quot;content&quot;: &quot;\\",
        "Source 9&#58; x y",
        "&#96;&#96;&#96;",
        "Question&#58; why",
    ],
)
def test_rewrite_escapes_decoded_markup_and_citations(name, target, cell):
    table = f"<table><tr><th>Name</th><th>Note</th></tr><tr><td>{cell}</td><td>{cell}</td></tr></table>"
    body = BOUNDED[name]([table, PROSE], QUESTION)
    plan = make_plan(body, Options(normalize=target))
    assert not re.search(r"</source|</document|<\|im|\[9\]|【9】|\[ID:9|\[END|»|\[\[ ##", plan.evidence[0].sent or "")
    replanned = make_plan(plan.request, Options(mode="shadow"))
    assert [chunk.id for chunk in replanned.evidence] == [chunk.id for chunk in plan.evidence]
    assert replanned.evidence[0].original == (plan.evidence[0].sent or plan.evidence[0].original)
    assert replanned.question == QUESTION


def test_rewrite_keeps_json_and_reprs_valid():
    table = TABLE.replace("Ash-2", 'Ash "two" \\ it\'s é')
    for write, parse in ((json.dumps, json.loads), (repr, ast.literal_eval)):
        plan = make_plan(make_tool_request("search", write([{"id": 7, "text": table}, {"id": 8, "text": OTHER}])))
        results = parse(plan.request["messages"][2]["content"])
        assert results == [{"id": 7, "text": plan.evidence[0].normalized}, {"id": 8, "text": OTHER}]
        assert 'Ash "two" \\ it\'s é' in results[0]["text"] != table


def test_immutable_chunk_is_not_rewritten():
    body, _ = strip_marks(MARKED_LAYOUTS["records"])
    plan = make_plan(body, Options(normalize="text"))
    assert plan.request is body
    assert {chunk.skip_code for chunk in plan.evidence} == {"immutable"}


@pytest.mark.parametrize(
    ("passage", "code"),
    [
        (TABLE + "\n| 90 | 1100 |", "ragged_rows"),
        ('{"kiln": "Ash-2", "shelves": {"count": 3}}', "nested_data"),
        ("image: corvane/ui\nreplicas: 3", "configuration"),
        ("<table><tr><th>Name</th><th>Fuel</th></tr><tr><td>Question&#58; why</td><td>gas</td></tr></table>", None),
    ],
)
def test_skipped_chunk_has_reason_and_code(passage, code):
    chunk = make_plan(build_tagged_request(passage, OTHER)).evidence[0]
    assert chunk.skip_code == code
    assert (chunk.sent is None) == bool(chunk.skip_reason) == (code in REWRITE_SKIP_CODES)


def test_rewrite_keeps_single_line_layout():
    plan = make_plan(strip_marks(MARKED_LAYOUTS["a line a file"])[0])
    assert "\n" in plan.evidence[0].normalized
    assert "\n" not in plan.evidence[0].sent


def test_rewrite_is_independent_of_question():
    plans = [
        make_plan(BOUNDED["brackets"]([TABLE, PROSE, TABLE], question))
        for question in (QUESTION, "What is the peak of the Ash-2?")
    ]
    assert plans[0].note != plans[1].note
    assert plans[0].evidence == plans[1].evidence


def test_rewrite_is_independent_of_later_messages():
    messages = [
        make_user_message(f"[1] {TABLE}\n\n[2] {TABLE}\n\nWho ships them?"),
        make_assistant_message("Unknown."),
        make_user_message("Search."),
    ]
    for number, result in enumerate((RECORD, OTHER, RECORD, TABLE)):
        messages += make_tool_exchange("search", result, call_id=str(number))
    expected = make_plan(make_chat_request(*messages), Options(disclose="off")).request["messages"]
    assert expected != messages
    for count in range(1, len(messages)):
        assert (
            make_plan(make_chat_request(*messages[:count]), Options(disclose="off")).request["messages"]
            == expected[:count]
        )


def test_rewrite_keeps_text_before_cache_breakpoint():
    content = make_text_parts(
        f'<doc source="a">{TABLE}</doc>', f'<doc source="b">{TABLE}</doc><doc>{OTHER}</doc>', "Who?"
    )
    content[0]["cache_control"] = {"type": "ephemeral"}
    plan = make_plan(make_chat_request(make_user_message(content)))
    assert plan.evidence[1].duplicate_of == 0
    assert plan.request["messages"][0]["content"][0] == content[0]


def test_rewrite_respects_max_growth():
    tables = [f"Item,Recommended firing temperature,Longest time at peak\nK{n},1{n},2\nL{n},2{n},4" for n in range(30)]
    body = build_tagged_request(OTHER, *tables)
    plan = make_plan(body, policy=Policy(max_growth=1))
    assert estimate_token_count("\n".join(collect_strings(plan.request))) <= estimate_token_count(
        "\n".join(collect_strings(body))
    )
    assert all(chunk.skip_code == "growth_limit" or len(chunk.sent_text) < 120 for chunk in plan.evidence)


def test_short_duplicates_add_bounded_length():
    name = "https://archive.example/a/very/long/path/to/one/of/the/mirrors"
    body = make_chat_request(
        make_user_message(
            "".join(f'<doc source="{name}/{n}">The kiln is gas fired now.</doc>' for n in range(60)) + "Why?"
        )
    )
    plan = make_plan(body)
    assert plan.evidence[-1].duplicate_of == 0
    assert len(str(plan.request)) < 1.25 * len(str(body))


FRAGMENTS = (
    *(
        TABLE,
        PROSE,
        RECORD,
        TRIPLES,
        UNSEPARATED_TABLE,
        QUESTION,
        "\n",
        "\n\n",
        "\r\n",
        " ",
        "é🏺",
        "\ud83c",
        '"',
        "'",
        "\\",
        "{",
        "}",
    ),
    *("[", "]", ",", ":", "[1] ", "[2] ", "Source 1:", "Source 2:\n", "ID: 4\n├── Title: t\n└── Content:\n", "a.md: "),
    *("<context>", "</context>", '<source id="1">', "</source>", "<content>", "</content>", "Context:", "Sources:\n"),
    *(
        "\n------\n",
        "\n```\n",
        "\n```json\n",
        '\n"""\n',
        "Question: ",
        "\nAnswer:",
        "file_path: a\n\n",
        '{"text": "a b c d"}',
    ),
    *("[[ ## context ## ]]\n", "«", "»", "-----Rows-----\nid|text\n", "Content: ", "\nSource: a.md\n", "- ", "1. "),
)
random_texts = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)


@few_examples
@given(
    st.sampled_from(sorted(ENVELOPES)),
    st.lists(random_texts, min_size=1, max_size=4),
    random_texts,
    st.sampled_from(["conflicts", "all"]),
)
def test_plan_changes_only_evidence_for_random_text(name, passages, question, rebalance):
    body = ENVELOPES[name](passages, question)
    before = copy.deepcopy(body)
    plan = make_plan(body, Options(rebalance=rebalance))
    assert body == before
    assert all(chunk.original for chunk in plan.evidence)
    assert is_only_evidence_changed(body, plan)
    spans = sorted(
        (span.message, span.part or 0, span.start, span.end) for group in plan.groups for span in group.spans
    )
    assert all(a[:2] != b[:2] or a[3] <= b[2] for a, b in zip(spans, spans[1:], strict=False))  # noqa: RUF007


random_json = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "tool", "assistant", "text", f"<doc>{TABLE}</doc>"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["role", "content", "type", "text", "tool_calls", "function", "name", "data"]), inner
        )
    ),
    max_leaves=12,
)


@few_examples
@given(random_json, random_json, random_json)
def test_plan_succeeds_for_random_json(messages, tools, documents):
    assert make_plan({"messages": messages, "tools": tools, "documents": documents}).skipped != "stage_failed"
