"""Requests for the embedded engine's tests, and parsers for its responses."""

import json

from transformers.convert_slow_tokenizer import bytes_to_unicode

from evenhand.backends.base import Call
from evenhand.protocol.spans import AttentionGroup, TextSpan

_CHARACTERS = bytes_to_unicode()

FIRST = "The Øster bridge opened in 1931, after six years of work."
OTHER = "A ferry ran there until the war."
SECOND = "(Øster bridge, opened, 1936) 橋"
THIRD = "| opened | 1940 |"
CONTENT = f"[1] {FIRST}\n[2] {OTHER}\n[3] {SECOND}\n[4] {THIRD}\n\nWhen did the bridge open?"


def find_span(passage, content=CONTENT, message=0, part=None):
    start = content.index(passage)
    return TextSpan(message, part, start, start + len(passage))


SIDES = (AttentionGroup((find_span(FIRST),)), AttentionGroup((find_span(SECOND),)))


def make_call(content=CONTENT, *, groups=(), response_prefix="", **parameters):
    body = {"model": "any", "messages": [{"role": "user", "content": content}], "max_tokens": 8, "temperature": 0}
    return Call(body | parameters, groups=groups, response_prefix=response_prefix)


async def generate_choice(backend, *args, **parameters):
    return (await backend.complete(make_call(*args, **parameters)))["choices"][0]


async def generate_text(backend, *args, **parameters):
    return (await generate_choice(backend, *args, **parameters))["message"]["content"]


async def collect_events(backend, *args, **parameters):
    reply = await backend.send(make_call(*args, stream=True, **parameters))
    *lines, done, rest = (await reply.read()).split(b"\n\n")
    assert (done, rest) == (b"data: [DONE]", b"")
    return [json.loads(line.removeprefix(b"data: ")) for line in lines]


def get_token_id(tokenizer, entry):
    """Return the id of an entry of `logprobs`, for a byte-level tokenizer."""
    return tokenizer.convert_tokens_to_ids("".join(map(_CHARACTERS.get, entry["bytes"])))
