import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.attention.groups import PAPER_RULE, TokenGroup
from evenhand.protocol.spans import AttentionGroup, TextSpan
from evenhand.protocol.token_spans import build_controls, map_token_groups


def map_character_spans(messages, spans, prompt):
    """With one token a character, token spans are offsets in the prompt."""
    offsets = [(index, index + 1) for index in range(len(prompt))]
    groups = map_token_groups(messages, [AttentionGroup((span,)) for span in spans], prompt, offsets)
    return [span for group in groups for span in group.spans]


def make_messages(*contents):
    return [{"role": "user", "content": content} for content in contents]


def test_repeated_passage_maps_to_its_own_message():
    spans = [TextSpan(1, None, 4, 7), TextSpan(2, None, 0, 3)]
    assert map_character_spans(make_messages("red red", "red red", "red"), spans, "<red red><red red><red>") == [
        (14, 17),
        (19, 22),
    ]


def test_controls_release_only_after_the_values_differ():
    prompt = "1933 or 1920"
    tokens = [(index, index + 1) for index in range(len(prompt))], list(prompt.encode())
    controls = build_controls([AttentionGroup((), value=value) for value in ("1933", "1920")], prompt, *tokens)
    assert {bytes(sequence) for sequence in controls.release_sequences} == {b"193", b"192"}
    assert build_controls([AttentionGroup(()), AttentionGroup(())], prompt, *tokens) == PAPER_RULE


def test_parts_and_trimmed_whitespace():
    content = [{"type": "image_url"}, {"type": "text", "text": "\n  one two \n"}]
    spans = [TextSpan(1, 1, 0, 6), TextSpan(1, 1, 7, 12)]
    assert map_character_spans(make_messages(None, content), spans, "<><one two>") == [(3, 6), (7, 10)]


@pytest.mark.parametrize("ascii_only", [False, True])
def test_json_encoded_message(ascii_only):
    text = 'Größe: "12"\nHöhe: 7'
    prompt = f"<{json.dumps(text, ensure_ascii=ascii_only)}>"
    ((start, end),) = map_character_spans(make_messages(text), [TextSpan(0, None, 12, 19)], prompt)
    assert json.loads(f'"{prompt[start:end]}"') == "Höhe: 7"


def test_moved_system_message():
    spans = [TextSpan(0, None, 0, 5), TextSpan(1, None, 0, 5)]
    assert map_character_spans(make_messages("rules", "first", "last"), spans, "<first><rules last>") == [
        (8, 13),
        (1, 6),
    ]


def test_altered_text_gives_no_spans():
    assert (
        map_character_spans(
            make_messages("one", "two"), [TextSpan(0, None, 0, 3), TextSpan(1, None, 0, 3)], "<one><TWO>"
        )
        == []
    )


def test_token_belongs_to_first_overlapping_span():
    groups = [AttentionGroup((TextSpan(0, None, 4, 7),), 2.0), AttentionGroup((TextSpan(0, None, 1, 4),))]
    # A start token without text, and two tokens that each hold some bytes of the last character of a span.
    offsets = [(0, 0), (0, 2), (2, 5), (5, 6), (6, 7), (6, 7), (7, 8)]
    expected = (TokenGroup(((3, 6),), 2.0), TokenGroup(((1, 3),)))
    assert map_token_groups(make_messages("abcdef橋h"), groups, "abcdef橋h", offsets) == expected


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text('ab "\n橋', min_size=1, max_size=6).map(lambda text: f"a{text}b"), min_size=1), st.data())
def test_any_span_maps_to_its_own_characters(contents, data):
    index = data.draw(st.integers(0, len(contents) - 1))
    start, end = sorted(data.draw(st.sets(st.integers(0, len(contents[index])), min_size=2, max_size=2)))
    shift = sum(len(content) + 2 for content in contents[:index]) + 1
    prompt = "".join(f"<{content}>" for content in contents)
    assert map_character_spans(make_messages(*contents), [TextSpan(index, None, start, end)], prompt) == [
        (shift + start, shift + end)
    ]


def test_import_does_not_load_torch():
    code = "import sys, evenhand.protocol.token_spans; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
