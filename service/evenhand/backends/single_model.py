"""`/v1/models` for a backend that serves one model under any name."""

from urllib.parse import unquote

from evenhand.backends.base import Call, Reply
from evenhand.protocol.serialization import JsonObject


def is_models_call(call: Call) -> bool:
    return call.body is None and call.method in (None, "GET") and call.path.partition("/")[0] == "models"


def build_models_reply(call: Call, model: str, owner: str) -> Reply:
    requested_name = unquote(call.path.partition("/")[2])
    entry = describe_model(requested_name or model, owner)
    return Reply.of(entry if requested_name else {"object": "list", "data": [entry]})


def describe_model(name: str, owner: str = "evenhand") -> JsonObject:
    return {"id": name, "object": "model", "created": 0, "owned_by": owner}
