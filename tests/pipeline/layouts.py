"""Sample passages, and constructors for the requests that hold them."""

import json
import re

TABLE = "| Kiln | Volume (l) | Peak (°C) |\n|---|---|---|\n| Ash-2 | 60 | 1280 |\n| Ash-5 | 140 | 1300 |"
RECORD = "kiln: Ash-9\nvolume_l: 210\npeak_c: 1320\nserial: 0031"
TRIPLES = "(Ash-5, maker, Corvane Works)\n(Ash-5, fuel, propane)"
PROSE = "The Ash-5 has a volume of 155 litres. It is lined with soft brick."
OTHER = "Corvane Works ships every kiln on a pallet, within nine days."
QUESTION = "What is the volume of the Ash-5?"


def make_system_message(text, **more):
    return {"role": "system", "content": text, **more}


def make_user_message(text, **more):
    return {"role": "user", "content": text, **more}


def make_assistant_message(text):
    return {"role": "assistant", "content": text}


def make_text_parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def make_tool_exchange(name, content, arguments='{"query": "kiln"}', call_id="c1"):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": content},
    ]


def make_chat_request(*messages, **more):
    return {"model": "m", "messages": list(messages), **more}


def make_tool_request(name, content, description="", arguments='{"query": "kiln"}'):
    tool = {"type": "function", "function": {"name": name, "description": description}}
    return make_chat_request(make_user_message(QUESTION), *make_tool_exchange(name, content, arguments), tools=[tool])


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def strip_marks(value):
    """Return the request without its marks, and the evidence that they marked."""
    expected = []

    def strip_value(item):
        if isinstance(item, str):
            expected.extend(re.findall("⟦(.*?)⟧", item, re.DOTALL))
            return item.replace("⟦", "").replace("⟧", "")
        if isinstance(item, dict):
            return {key: strip_value(each) for key, each in item.items()}
        return [strip_value(each) for each in item] if isinstance(item, list) else item

    return strip_value(value), expected
