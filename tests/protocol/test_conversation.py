"""One conversation in each protocol gives one analysis, and edits return to the client's own body."""

import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.config.options import Options
from evenhand.pipeline.planner import make_plan
from evenhand.protocol.registry import PROTOCOLS, get_protocol
from evenhand.protocol.texts import get_value, iter_texts
from tests.support.chats import QUESTION, TABLE, make_plain_request

OPTIONS = Options(detect="rules")
KEYS = "role content text source data input output results citations cache_control".split()
TYPES = (
    "user text document search_result tool_use tool_result function_call function_call_output file_search_call".split()
)
JSON_VALUES = st.recursive(
    st.sampled_from([*TYPES, None, 1, True]),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(["type", *KEYS]), children, max_size=4)
    ),
    max_leaves=6,
)
BLOCKS = st.fixed_dictionaries({"type": st.sampled_from(TYPES)}, optional=dict.fromkeys(KEYS, JSON_VALUES))


@st.composite
def generate_evidence(draw):
    """Return evidence in one of three layouts, and whether it holds a conflict."""
    height = draw(st.sampled_from([41, 47, 52]))
    filler = "The harbour café opens at nine. " + draw(st.text('ab é😀"\\', max_size=12))
    chunks = draw(st.permutations([TABLE, f"Lighthouse: Karsk Point\nHeight: {height} m\nFoundation: granite", filler]))
    template = draw(
        st.sampled_from(['<document id="{}">\n{}\n</document>', "[{0}] notes-{0}.md\n{1}", "Source {}:\n{}"])
    )
    return "\n\n".join(template.format(index, chunk) for index, chunk in enumerate(chunks, 1)), height != 41


def make_bodies(location, evidence, has_parts):
    """Return the conversation in each protocol that can express it."""

    def wrap_text(text, part_type="text"):
        return [{"type": part_type, "text": text}] if has_parts else text

    if location == "prompt":
        return {path: make_plain_request(f"Context:\n{evidence}\n\nQuestion: {QUESTION}", path) for path in PROTOCOLS}
    system = f"Context:\n{evidence}" if location == "system" else "Be brief."
    history = [("user", "Hello"), ("assistant", "Hello."), ("user", QUESTION)]
    turns = [{"role": role, "content": wrap_text(text)} for role, text in history]
    chat, messages = [{"role": "system", "content": system}, *turns], list(turns)
    items = [{"role": role, "content": wrap_text(text, "input_text")} for role, text in history]
    if location == "tool":
        function = {"name": "search", "arguments": json.dumps({"query": "Karsk"})}
        chat.append({"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]})
        chat.append({"role": "tool", "tool_call_id": "1", "content": wrap_text(evidence)})
        items += [{"type": "reasoning", "summary": []}, {"type": "function_call", "call_id": "1", **function}]
        items.append({"type": "function_call_output", "call_id": "1", "output": wrap_text(evidence, "input_text")})
        tool_use = {"type": "tool_use", "id": "1", "name": "search", "input": {"query": "Karsk"}}
        tool_result = {"type": "tool_result", "tool_use_id": "1", "content": wrap_text(evidence)}
        messages += [{"role": "assistant", "content": [tool_use]}, {"role": "user", "content": [tool_result]}]
    return {
        "chat/completions": {"messages": chat},
        "responses": {"instructions": system, "input": items},
        "messages": {"system": system, "messages": messages},
    }


def list_texts(view):
    return [pair for index, message in enumerate(view["messages"]) for pair in iter_texts(index, message)]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from(["prompt", "system", "tool"]), generate_evidence(), st.booleans())
def test_same_analysis_and_rewrite_in_every_protocol(location, generated, has_parts):
    evidence, has_conflict = generated
    results = []
    for path, body in make_bodies(location, evidence, has_parts).items():
        protocol, original = get_protocol(path), copy.deepcopy(body)
        conversation = protocol.parse_conversation(body)
        plan = make_plan(conversation.view, OPTIONS)
        rewritten = conversation.apply_edits(plan.rewrite.edits)
        assert body == original and rewritten.keys() == body.keys()
        assert bool(plan.conflicts) == has_conflict
        results.append((plan.analysis, plan.groups, list_texts(protocol.parse_conversation(rewritten).view)))
    assert all(result == results[0] for result in results)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(JSON_VALUES, st.lists(BLOCKS, max_size=3))
def test_every_text_of_arbitrary_body_maps_to_its_origin(value, blocks):
    messages = [{"role": "assistant", "content": blocks}, {"role": "user", "content": value}]
    body = {
        "messages": messages,
        "input": [*blocks, *messages],
        **dict.fromkeys(("system", "prompt", "tools", "text"), value),
    }
    for protocol in PROTOCOLS.values():
        conversation = protocol.parse_conversation(body)
        for view_path, text in list_texts(conversation.view):
            assert get_value(body, conversation.get_body_path(view_path)) == text
