import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.config.options import Options
from evenhand.config.policy import EvidenceMarker, Policy
from evenhand.errors import BadRequest, TooLarge
from evenhand.extraction import extract_evidence
from evenhand.pipeline.planner import make_plan
from evenhand.protocol.conversation import DOCUMENT_KEY
from tests.extraction.generic_layouts import GENERIC_LAYOUTS, QUESTIONS
from tests.extraction.marked_layouts import MARKED_LAYOUTS
from tests.extraction.plain_requests import PLAIN_REQUESTS
from tests.pipeline.envelopes import is_only_evidence_changed
from tests.pipeline.layouts import (
    PROSE,
    QUESTION,
    RECORD,
    TABLE,
    make_chat_request,
    make_system_message,
    make_text_parts,
    make_tool_request,
    make_user_message,
    strip_marks,
)


def extract_originals(body, **arguments):
    return [chunk.original for chunk in make_plan(body, **arguments).evidence]


def make_span_options(*spans):
    return Options.model_validate({"evidence": spans})


@pytest.mark.parametrize("name", MARKED_LAYOUTS)
def test_marked_layout_yields_exact_chunks_and_question(name):
    body, expected = strip_marks(MARKED_LAYOUTS[name])
    plan = make_plan(body)
    assert [chunk.original for chunk in plan.evidence] == expected
    assert plan.question in (QUESTION, "Give the volume of the Ash-5.")
    assert is_only_evidence_changed(body, plan)


@pytest.mark.parametrize("name", MARKED_LAYOUTS)
def test_crlf_yields_same_chunks(name):
    body, expected = strip_marks(MARKED_LAYOUTS[name])
    for message in body["messages"]:
        if isinstance(message["content"], str):
            message["content"] = message["content"].replace("\n", "\r\n")
    assert [text.replace("\r\n", "\n") for text in extract_originals(body)] == expected


@pytest.mark.parametrize("name", PLAIN_REQUESTS)
def test_plain_request_has_no_evidence(name):
    plan = make_plan(PLAIN_REQUESTS[name])
    assert plan.request is PLAIN_REQUESTS[name]
    assert plan.skipped == "no_evidence"


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("content then source", ("", "", "b.md", "")),
        ("metadata between rules", ("", "", "b.pdf", "")),
        ("a numbered loop with names", ("2", "b.md", "", "")),
        ("a tree of chunks", ("1", "b.pdf", "", "")),
        ("fenced lines under any heading", ("2", "", "b.md", "")),
        ("a line a file", ("", "", "b.md", "")),
        ("documents on one line", ("b", "Review", "", "2024-05-01")),
        ("bracketed numbers, then rules", ("2", "", "b.md", "")),
        ("serialized content and source", ("", "", "b.md", "")),
        ("nested hits", ("7", "A", "", "")),
        ("headed documents", ("2", "", "b.md", "")),
    ],
)
def test_chunk_metadata_comes_from_label(name, labels):
    last = make_plan(strip_marks(MARKED_LAYOUTS[name])[0]).evidence[-1]
    assert (last.id, last.title, last.source, last.date) == labels


def test_marker_with_end_and_separator():
    body = make_chat_request(
        make_user_message(f"Between @@ and %% is what we know.\n@@{TABLE} ;; {PROSE}%%\n{QUESTION}")
    )
    assert extract_originals(body) == []
    policy = Policy(markers=(EvidenceMarker(start="\n@@", end="%%", separator=";;"),))
    assert extract_originals(body, policy=policy) == [TABLE, PROSE]
    assert make_plan(body, policy=policy).question == QUESTION


def test_marker_without_end():
    body = make_chat_request(make_user_message(f"SHELF\n{TABLE}\n\n{PROSE}\n\n{QUESTION}"))
    policy = Policy(markers=(EvidenceMarker(start="SHELF\n"),))
    assert extract_originals(body, policy=policy) == [TABLE, PROSE]
    assert make_plan(body, policy=policy).question == QUESTION


def test_tool_policy_allows_and_denies_by_name():
    reading, searching = make_tool_request("read_note", PROSE), make_tool_request("search", PROSE)
    assert (extract_originals(reading), extract_originals(searching)) == ([], [PROSE])
    assert extract_originals(reading, policy=Policy(allow_tools=("read_*",))) == [PROSE]
    assert extract_originals(searching, policy=Policy(allow_tools=("*",), deny_tools=("Search",))) == []


def test_explicit_spans_count_code_points_and_replace_search():
    text = f"🏺 {TABLE} 🏺 {PROSE} {QUESTION}"
    offset = text.index(PROSE)
    options = make_span_options(
        {"message": 1, "start": offset, "end": offset + len(PROSE), "source": "b"},
        {"message": 1, "start": 2, "end": 2 + len(TABLE), "source": "a"},
    )
    plan = make_plan(make_chat_request(make_system_message(f"<doc>{PROSE}</doc>"), make_user_message(text)), options)
    assert [(chunk.original, chunk.source) for chunk in plan.evidence] == [(TABLE, "a"), (PROSE, "b")]
    assert plan.question == QUESTION


def test_explicit_span_in_content_part():
    body = make_chat_request(make_user_message(make_text_parts("Read.", PROSE, QUESTION)))
    assert extract_originals(body, options=make_span_options({"message": 0, "start": 5, "end": 5 + len(PROSE)})) == [
        PROSE
    ]
    assert extract_originals(
        body, options=make_span_options({"message": 0, "part": 1, "start": 0, "end": len(PROSE)})
    ) == [PROSE]


def test_explicit_span_in_json_is_decoded_and_escaped():
    content = json.dumps({"blob": TABLE})
    options = Options(normalize="infobox", evidence=[{"message": 2, "start": 10, "end": len(content) - 2}])
    plan = make_plan(make_tool_request("anything", content), options)
    assert json.loads(plan.request["messages"][2]["content"])["blob"].startswith("{{Infobox\n")


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([{"message": 1, "start": 0, "end": 1}], "the last is 0"),
        ([{"message": 0, "start": 3, "end": 3}], "is empty"),
        ([{"message": 0, "start": 0, "end": 99}], "has 10 characters"),
        ([{"message": 0, "start": 3, "end": 7}], "two content parts"),
        ([{"message": 0, "part": 2, "start": 0, "end": 1}], "not a text part"),
        ([{"message": 0, "start": 0, "end": 3}, {"message": 0, "start": 2, "end": 4}], "overlap"),
    ],
)
def test_invalid_explicit_span_names_cause(spans, cause):
    with pytest.raises(BadRequest, match=cause):
        make_plan(make_chat_request(make_user_message(make_text_parts("first", "other"))), make_span_options(*spans))


def test_limits_refuse_explicit_spans_and_skip_other_requests():
    body = make_chat_request(make_user_message(f"[1] {TABLE}\n\n[2] {PROSE}\n\n{QUESTION}"))
    options = make_span_options({"message": 0, "start": 0, "end": 30}, {"message": 0, "start": 30, "end": 60})
    for policy, reason in ((Policy(max_pieces=1), "too_many_pieces"), (Policy(max_characters=50), "too_much_text")):
        plan = make_plan(body, policy=policy)
        assert plan.request is body
        assert plan.skipped == reason
        with pytest.raises(TooLarge):
            make_plan(body, options, policy)
    assert make_plan(make_tool_request("search", "a b\n\n" * 20_000)).skipped == "too_many_pieces"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", GENERIC_LAYOUTS)
def test_generic_layout_yields_one_chunk_for_each_passage(name, line_end):
    body, passages = strip_marks(GENERIC_LAYOUTS[name])
    for message in body["messages"]:
        if isinstance(message["content"], str):
            message["content"] = message["content"].replace("\n", line_end)
    plan = make_plan(body)
    chunks = [chunk.original.replace("\r\n", "\n") for chunk in plan.evidence]
    indexes = [next((index for index, chunk in enumerate(chunks) if passage in chunk), None) for passage in passages]
    assert None not in indexes
    assert len(set(indexes)) == len(passages)
    assert any(question in plan.question for question in (*QUESTIONS, "first Harbour Line ferry from Port Ennis"))


@pytest.mark.parametrize(
    ("layout", "sources"),
    [
        ("<br><b>Text of a.pdf (Page 1): </b> {0} \n<br><br><b>Text of b.pdf (Page 2): </b> {1} \n<br>", None),
        ("File: a.pdf\nMarker: x1\nContent: {0}\n\n---\nFile: b.pdf\nMarker: x2\nContent: {1}\n", None),
        ("Datei: a.pdf\n{0}\n\nDatei: b.pdf\n{1}", None),
        ("=== Kiln Guide.pdf ===\n{0}\n=== b.pdf ===\n{1}", ["Kiln Guide.pdf", "b.pdf"]),
    ],
)
def test_source_labels_and_markup_stay_outside_chunks(layout, sources):
    plan = make_plan(make_tool_request("search", layout.format(TABLE, PROSE)))
    assert [chunk.original for chunk in plan.evidence] == [TABLE, PROSE]
    assert [chunk.source for chunk in plan.evidence] == (sources or ["a.pdf", "b.pdf"])


@pytest.mark.parametrize(
    "body",
    [
        make_chat_request(make_user_message(f"{TABLE}\n\n{PROSE}\n\n{PROSE}\n\n{QUESTION}")),
        make_chat_request(make_user_message(f"Are these the same?\n\n[1] {PROSE}\n[2] {PROSE}")),
        make_chat_request(make_user_message(f"Context:\nOur kiln will not start.\n\n{RECORD}\n\nQuestion: Why?")),
        make_chat_request(
            make_user_message(f"Context:\nThe kiln will not start.\n\n{RECORD}\n\nQuestion: Is this valid YAML?")
        ),
        make_chat_request(make_user_message(f"=== a.md ===\n{TABLE}\n\n=== b.md ===\n{PROSE}\n\nWhich reads better?")),
        make_chat_request(
            make_system_message(f"Context:\n{PROSE}\n\nSample output:\n{RECORD}"), make_user_message("Hi")
        ),
        make_chat_request(make_system_message(f"Kontext:\n{PROSE}\n\nAntworte so:\n{RECORD}"), make_user_message("Hi")),
        make_chat_request(
            make_user_message(f'<doc source="kiln.toml">{RECORD}</doc>\n<doc source="b.md">{PROSE}</doc>\nWho?')
        ),
    ],
)
def test_pasted_text_examples_and_configuration_are_not_rewritten(body):
    assert make_plan(body, Options(normalize="kg", disclose="off")).request is body


def test_flattened_chat_gets_note_inside_last_user_turn():
    records = "\n\n".join(f"name: Ash-5\nvolume: {volume} l\nfuel: propane" for volume in (140, 155))
    prompt = f"system: Context:\n{records}\nuser: Hello\nassistant: Hi.\nuser: {QUESTION}\nassistant: "
    plan = make_plan(make_chat_request(make_user_message(prompt)))
    assert plan.request["messages"][0]["content"].endswith(f"Hi.\nuser: {plan.note}{QUESTION}\nassistant: ")


@pytest.mark.parametrize("is_immutable", [False, True])
def test_document_part_is_one_chunk_without_note(is_immutable):
    texts = [f"name: Ash-5\nvolume: {volume} l\nfuel: propane" for volume in (140, 155)]
    documents = [{"title": title, "source": "", "is_immutable": is_immutable} for title in "AB"]
    content = [
        part | {DOCUMENT_KEY: document} for part, document in zip(make_text_parts(*texts), documents, strict=True)
    ]
    content += make_text_parts(QUESTION)
    plan = make_plan(make_chat_request(make_user_message(content)), Options(normalize="kg"))
    sent = [part["text"] for part in plan.request["messages"][0]["content"]]
    assert [(chunk.original, chunk.title) for chunk in plan.evidence] == [(texts[0], "A"), (texts[1], "B")]
    assert (sent[:2] == texts) == is_immutable
    assert sent[2] == plan.note + QUESTION


FRAGMENTS = [
    *("[1] ", "[2] ", "Source 1:", "Source 2:", "Context:", "Question: ", "Answer:", "user: ", "assistant: ", "ID: 1"),
    *("<doc>", "</doc>", "<context>", "</context>", "---", "```", '"""', "a.pdf", "File: ", "Content: ", "Title: "),
    *("- ", "=== ", " ===", '[{"id": 1, "text": "', '"}]', "[[ ## context ## ]]", " -> ", ":", PROSE, RECORD, QUESTION),
    *["\n", "\n\n", "\r\n"] * 5,
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join), min_size=2, max_size=2))
def test_spans_never_overlap_each_other_or_the_note(texts):
    for body in (
        make_chat_request(make_user_message(texts[0])),
        make_chat_request(make_system_message(texts[0]), make_user_message(texts[1])),
        make_tool_request("search", texts[1]),
    ):
        extraction = extract_evidence(body, Options(), Policy())
        if isinstance(extraction, str):
            continue
        question, previous = extraction.question, None
        for span in extraction.spans:
            assert span.start < span.end <= len(body["messages"][span.path[1]]["content"])
            assert previous is None or previous.path != span.path or previous.end <= span.start
            assert question is None or question.path != span.path or not span.start < question.offset < span.end
            previous = span


def test_top_level_document_without_text_is_checked_as_record():
    documents = [{"name": "Dunmere lighthouse", "built": year, "note": "plain"} for year in (1874, 1881)]
    body = make_chat_request(make_user_message("When was the Dunmere lighthouse built?"), documents=documents)
    plan = make_plan(body, Options(normalize="kg"))
    assert [side.value for side in plan.conflicts[0].sides] == ["1874", "1881"]
    assert plan.request["documents"] == documents
