"""JSON serialization that loses nothing of a client's or an upstream's values."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import orjson

JsonObject = dict[str, Any]


class _NonFiniteFloat(float):
    """NaN or an infinity. orjson would write a plain float as null, and raises for a subclass."""


JSON_DECODER = json.JSONDecoder(parse_constant=_NonFiniteFloat)


def encode_json(body: Mapping[str, Any]) -> bytes:
    try:
        return orjson.dumps(body)
    except orjson.JSONEncodeError:
        # Slower, but it keeps integers over 64 bits, non-finite floats and lone surrogates.
        return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


def decode_object(content: bytes | None) -> JsonObject | None:
    """Parse `content`, or return None if it is not a JSON object."""
    try:
        value = JSON_DECODER.decode((content or b"").decode())
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def iter_objects(items: object) -> Iterator[tuple[int, JsonObject]]:
    """Yield the index and value of each object in `items`, which may be any JSON value."""
    for index, item in enumerate(items if isinstance(items, list) else ()):
        if isinstance(item, dict):
            yield index, item


def get_object(parent: Mapping[str, Any], key: str) -> JsonObject:
    """Return `parent[key]` if it is an object, and an empty one otherwise."""
    value = parent.get(key)
    return value if isinstance(value, dict) else {}
