"""Responses and streams of each protocol, as vLLM writes them."""

import json
import re

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}


def make_completion(content="Fine.", finish_reason="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return {"id": "c1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": USAGE}


def make_chat_event(delta, finish_reason=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
    chunk = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def make_response(path, text, *, has_tool_call=False):
    """Return the JSON body with which the route `path` answers `text`."""
    if path == "completions":
        return _make_text_completion(text, "stop") | {"usage": USAGE}
    if path == "responses":
        return _make_response_object("completed", _make_output_items(text, has_tool_call))
    if path == "messages":
        return _make_message(_make_content_blocks(text, has_tool_call), "tool_use" if has_tool_call else "end_turn", 7)
    completion = make_completion(text, "tool_calls" if has_tool_call else "stop")
    if has_tool_call:
        completion["choices"][0]["message"]["tool_calls"] = [_TOOL_CALL]
    return completion


def make_events(path, text, *, has_tool_call=False):
    """Return the events with which the route `path` streams `text`, one word each."""
    words = re.findall(r"\S+\s*|\s+", text)
    if path == "completions":
        chunks = [*(_make_text_completion(word, None) for word in words), _make_text_completion("", "stop")]
        return [*(f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks), DONE]
    if path in ("responses", "messages"):
        payloads = (_make_response_events if path == "responses" else _make_message_events)(words, has_tool_call)
        return [f"event: {payload['type']}\ndata: {json.dumps(payload)}\n\n".encode() for payload in payloads]
    deltas = [{"content": word} for word in words] + [{"tool_calls": [_TOOL_CALL | {"index": 0}]}] * has_tool_call
    return [*map(make_chat_event, deltas), make_chat_event({}, "tool_calls" if has_tool_call else "stop") + DONE]


_TOOL_CALL = {"id": "call_1", "type": "function", "function": {"name": "search", "arguments": "{}"}}


def _make_text_completion(text, finish_reason):
    choice = {"index": 0, "text": text, "finish_reason": finish_reason}
    return {"id": "c1", "object": "text_completion", "created": 1, "model": "m", "choices": [choice]}


def _make_output_items(text, has_tool_call):
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    call = {"id": "fc_1", "type": "function_call", "call_id": "call_1", "name": "search", "arguments": "{}"}
    return [message, call] if has_tool_call else [message]


def _make_response_object(status, output):
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18} | details
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": status, "output": output}
    return response | {
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage if output else None,
    }


def _make_response_events(words, has_tool_call):
    message, *calls = output = _make_output_items("".join(words), has_tool_call)
    [part], position = message["content"], {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    events = [
        ("created", {"response": _make_response_object("in_progress", [])}),
        ("output_item.added", {"output_index": 0, "item": message | {"status": "in_progress", "content": []}}),
        ("content_part.added", position | {"part": part | {"text": ""}}),
        *(("output_text.delta", position | {"delta": word, "logprobs": []}) for word in words),
        ("output_text.done", position | {"text": part["text"], "logprobs": []}),
        ("content_part.done", position | {"part": part}),
        ("output_item.done", {"output_index": 0, "item": message}),
        *((f"output_item.{step}", {"output_index": 1, "item": call}) for call in calls for step in ("added", "done")),
        ("completed", {"response": _make_response_object("completed", output)}),
    ]
    return [{"type": f"response.{name}", "sequence_number": index} | data for index, (name, data) in enumerate(events)]


def _make_content_blocks(text, has_tool_call):
    call = {"type": "tool_use", "id": "call_1", "name": "search", "input": {}}
    return [{"type": "text", "text": text}] + [call] * has_tool_call


def _make_message(content, stop_reason, output_tokens):
    message = {"id": "m1", "type": "message", "role": "assistant", "model": "m", "content": content}
    return message | {"stop_reason": stop_reason, "usage": {"input_tokens": 11, "output_tokens": output_tokens}}


def _make_message_events(words, has_tool_call):
    events = [{"type": "message_start", "message": _make_message([], None, 0)}]
    for index, block in enumerate(_make_content_blocks("", has_tool_call)):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        for word in words if block["type"] == "text" else ():
            events.append(
                {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": word}}
            )
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": "tool_use" if has_tool_call else "end_turn"}
    return [*events, {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 7}}, {"type": "message_stop"}]
