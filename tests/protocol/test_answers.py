import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.protocol.answers import Answer
from evenhand.protocol.registry import CHAT_COMPLETIONS, PROTOCOLS, get_protocol
from tests.support.payloads import DONE, make_chat_event, make_completion, make_events, make_response


def parse_body(path, body, **arguments):
    return get_protocol(path).parse_answers(json.dumps(body).encode(), is_streamed=False, **arguments)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.sampled_from(list(PROTOCOLS)), st.text(min_size=1), st.booleans())
def test_stream_and_whole_response_give_same_answer(path, text, has_tool_call):
    stream = b": ping\n\n" + b"".join(make_events(path, text, has_tool_call=has_tool_call))
    expected = [Answer(text.strip(), "tool_call" if has_tool_call and path != "completions" else "finished")]
    assert get_protocol(path).parse_answers(stream, is_streamed=True) == expected
    assert parse_body(path, make_response(path, text, has_tool_call=has_tool_call)) == expected


@pytest.mark.parametrize("path", PROTOCOLS)
def test_stream_cut_before_finish_reason_is_truncated(path):
    stream = b"".join(make_events(path, "Zürich 1911 or so")[:-2])
    cuts = (stream[:length] for length in range(0, len(stream), 7))
    answers = {
        answer for cut in cuts for answer in get_protocol(path).parse_answers(cut, is_streamed=True, is_complete=False)
    }
    assert answers and all(ending == "truncated" and "Zürich 1911 or so".startswith(text) for text, ending in answers)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("chat/completions", make_completion("1911", "length")),
        ("chat/completions", make_completion("1911", "repetition")),
        ("responses", make_response("responses", "1911") | {"status": "incomplete"}),
        ("messages", make_response("messages", "1911") | {"stop_reason": "max_tokens"}),
    ],
)
def test_early_finish_reason_is_truncated(path, body):
    assert parse_body(path, body) == [Answer("1911", "truncated")]


def test_interleaved_choices_kept_apart():
    deltas = [("19", None, 0), ("19", None, 1), ("13", "length", 1), ("11", None, 0)]
    stream = b"".join(make_chat_event({"content": text}, reason, index) for text, reason, index in deltas) + DONE
    answers = CHAT_COMPLETIONS.parse_answers(stream, is_streamed=True)
    assert answers == [Answer("1911", "finished"), Answer("1913", "truncated")]


def test_error_event_truncates_answer():
    stream = make_chat_event({"content": "1911"}) + b'data: {"error": {"message": "overloaded"}}\n\n' + DONE
    assert CHAT_COMPLETIONS.parse_answers(stream, is_streamed=True) == [Answer("1911", "truncated")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("The sources disagree: 1911", "1911"),
        ("<think>1911 or 1913?</think>\n1911", "1911"),
        ("1911 or 1913?</think>1911", "1911"),
        ("<think>1911 or 1913", ""),
        ([{"type": "thinking", "thinking": "1913"}, {"type": "text", "text": "1911"}], "1911"),
    ],
)
def test_response_prefix_and_reasoning_excluded(content, expected):
    [answer] = parse_body("chat/completions", make_completion(content), response_prefix="The sources disagree:")
    assert answer.text == expected


@pytest.mark.parametrize("content", [b"", b"<html>", b"[]", b'{"choices": [1], "output": 1, "content": 1}', b"\xff"])
def test_malformed_response_has_no_answers(content):
    for protocol in PROTOCOLS.values():
        assert protocol.parse_answers(content, is_streamed=False) == []
        assert protocol.parse_answers(b"data: " + content + b"\n\n", is_streamed=True) == []
