"""`footer: on`, read through the real SDKs where they accumulate a stream."""

import json

import anthropic
import openai
import pytest

from evenhand.protocol.registry import get_protocol
from tests.support.chats import BOTH, make_conflict_request, post_chat
from tests.support.payloads import DONE, make_chat_event, make_events, make_response
from tests.support.servers import open_stream, wait_until

ONE_SIDE = "It is 47 m tall."
FOOTER_ON = {"evenhand": {"footer": "on"}}


def get_texts(response, path, stream):
    return [answer.text for answer in get_protocol(path).parse_answers(response.content, is_streamed=stream)]


def test_footer_appends_missing_side(proxy, upstream, path, stream):
    upstream.answer = ONE_SIDE
    [text] = get_texts(post_chat(proxy, make_conflict_request(path, stream=stream) | FOOTER_ON, path), path, stream)
    assert text.startswith(f"{ONE_SIDE}\n\n")
    assert "41 m" in text and text.count("47 m") == 1


@pytest.mark.parametrize(("answer", "has_tool_call"), [(BOTH, False), (ONE_SIDE, True), ('{"height": "47 m"}', False)])
def test_footer_leaves_complete_answer_tool_call_and_json_unchanged(
    proxy, upstream, path, stream, answer, has_tool_call
):
    if has_tool_call and path == "completions":
        answer = "```\n47 m\n```"
    upstream.answer, upstream.has_tool_call = answer, has_tool_call
    response = post_chat(proxy, make_conflict_request(path, stream=stream) | FOOTER_ON, path)
    whole = json.dumps(make_response(path, answer, has_tool_call=has_tool_call)).encode()
    assert response.content == (b"".join(make_events(path, answer, has_tool_call=has_tool_call)) if stream else whole)


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("chat/completions", {"structured_outputs": {"choice": [ONE_SIDE]}}),
        ("responses", {"text": {"format": {"type": "json_object"}}}),
        ("messages", {"output_config": {"format": {"type": "json_schema", "schema": {}}}}),
        ("completions", {"evenhand": {"footer": "on", "mode": "shadow"}}),
    ],
)
def test_footer_omitted_for_structured_output_and_shadow_mode(proxy, upstream, route, fields):
    upstream.answer = ONE_SIDE
    assert get_texts(post_chat(proxy, make_conflict_request(route) | FOOTER_ON | fields, route), route, False) == [
        ONE_SIDE
    ]


def test_footer_decided_for_each_streamed_choice(proxy, upstream):
    async def stream_two_choices(request):
        response = await open_stream(request)
        await response.write(make_chat_event({"content": BOTH}) + make_chat_event({"content": "It is 47"}, index=1))
        await response.write(make_chat_event({"content": " m."}, "stop", index=1) + make_chat_event({}, "stop") + DONE)
        return response

    upstream.handler = stream_two_choices
    response = post_chat(proxy, make_conflict_request(stream=True, n=2) | FOOTER_ON)
    first, second = get_texts(response, "chat/completions", True)
    assert first == BOTH and second.startswith("It is 47 m.\n\n") and "41 m" in second


def test_responses_footer_consistent_across_events(proxy, upstream):
    upstream.answer = ONE_SIDE
    client = openai.OpenAI(base_url=proxy.url, api_key="-")
    with client.responses.stream(**make_conflict_request("responses"), extra_body=FOOTER_ON) as response_stream:
        events = list(response_stream)
        text = response_stream.get_final_response().output_text
    *_, text_done, part_done, item_done, _ = events
    assert "41 m" in text
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == text
    assert text_done.text == part_done.part.text == item_done.item.content[0].text == text
    assert [event.sequence_number for event in events] == list(range(len(events)))


def test_messages_footer_extends_last_text_block(proxy, upstream):
    upstream.answer = ONE_SIDE
    client = anthropic.Anthropic(base_url=proxy.root, api_key="-")
    with client.messages.stream(**make_conflict_request("messages"), extra_body=FOOTER_ON) as message_stream:
        [block] = message_stream.get_final_message().content
    assert block.text.startswith(ONE_SIDE) and "41 m" in block.text


def test_footer_counted_apart_from_dcr(start_proxy, upstream, stream):
    proxy, upstream.answer = start_proxy(options={"footer": "on"}), ONE_SIDE
    assert "41 m" in post_chat(proxy, make_conflict_request(stream=stream)).text
    wait_until(lambda: proxy.get_metric("evenhand_answers_total") == 1)
    assert proxy.get_metric("evenhand_answers_total", outcome="both") == 0
    assert proxy.get_metric("evenhand_footers_total") == 1
