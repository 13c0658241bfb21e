"""Receives, decompresses and parses a request body, within the limits."""

import asyncio
import contextlib
import json
import zlib
from typing import Any, NamedTuple

from starlette.requests import ClientDisconnect, Request

from evenhand.attention.arguments import carries_plugin_arguments
from evenhand.config.settings import RequestLimits
from evenhand.errors import BadRequest, RequestTimeout, TooLarge, UnsupportedMediaType
from evenhand.protocol.serialization import JSON_DECODER, JsonObject

_GZIP_MAGIC = b"\x1f\x8b"
_MAX_INLINE_BYTES = 2**20
_SCAN_LENGTH = 2**17
_OBJECT_WEIGHT = 10
"""How many values an object counts as. Each may be a message, which the event loop has to visit."""


class RequestBody(NamedTuple):
    fields: JsonObject
    """Without the `evenhand` object."""
    raw: bytes | None
    """The client's JSON, or None if it differs from `fields`."""
    options: Any = None
    """The `evenhand` object, not yet validated."""


async def read_body(request: Request, limits: RequestLimits) -> RequestBody:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise UnsupportedMediaType("Content-Encoding must be gzip or identity.", code="unsupported_encoding")
    raw = await _receive_bytes(request, limits)
    if encoding != "identity" or raw.startswith(_GZIP_MAGIC):
        raw = await asyncio.to_thread(_decompress_gzip, raw, limits.body_bytes)
    if len(raw) <= _MAX_INLINE_BYTES:
        fields = _parse_object(raw, limits)
    else:
        fields = await asyncio.to_thread(_parse_object, raw, limits)
    if carries_plugin_arguments(fields):
        raise BadRequest("The arguments of Evenhand's vLLM plugin cannot be set by a client.", param="vllm_xargs")
    if not isinstance(fields.get("model"), str | None):
        raise BadRequest("`model` must be a string.", param="model")
    if "evenhand" in fields:
        return RequestBody(fields, None, fields.pop("evenhand"))
    return RequestBody(fields, raw)


async def _receive_bytes(request: Request, limits: RequestLimits) -> bytes:
    declared_size = int(request.headers.get("content-length", 0))
    chunks: list[bytes] = []
    received_size = 0
    try:
        async with asyncio.timeout(limits.body_seconds):
            while max(declared_size, received_size) <= limits.body_bytes:
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunks.append(message.get("body", b""))
                received_size += len(chunks[-1])
                if not message.get("more_body") and received_size <= limits.body_bytes:
                    return b"".join(chunks)
    except TimeoutError:
        raise RequestTimeout(f"The body did not arrive within {limits.body_seconds:g} seconds.") from None
    raise TooLarge(f"The body is over the limit of {limits.body_bytes} bytes.", code="body_too_large")


def _decompress_gzip(compressed: bytes, max_bytes: int) -> bytes:
    decompressor, raw = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS), b""
    with contextlib.suppress(zlib.error):
        raw = decompressor.decompress(compressed, max_bytes + 1)
    if len(raw) > max_bytes:
        raise TooLarge(f"The decompressed body is over the limit of {max_bytes} bytes.", code="body_too_large")
    if not decompressor.eof or decompressor.unused_data:
        raise BadRequest("The body is not one complete gzip member.")
    return raw


def _parse_object(raw: bytes, limits: RequestLimits) -> JsonObject:
    too_deep = BadRequest(f"The body is nested more than {limits.nesting} levels deep.", code="body_too_deep")
    try:
        text = raw.decode(json.detect_encoding(raw), "surrogatepass")
        if _has_more_values(text, limits.json_values):
            message = f"The body has more than {limits.json_values} JSON values. An object counts {_OBJECT_WEIGHT}."
            raise TooLarge(message, code="too_many_values")
        fields = JSON_DECODER.decode(text)
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        position = f"line {error.lineno}, column {error.colno}"
        raise BadRequest(f"The body is not JSON: {error.msg.removesuffix(' at')} at {position}.") from None
    except UnicodeDecodeError as error:
        raise BadRequest(f"The body is not UTF-8, from byte {error.start}.") from None
    except ValueError:
        raise BadRequest("The body holds a number with too many digits.") from None
    if not isinstance(fields, dict):
        raise BadRequest("The body must be a JSON object.")
    if text.count("{") + text.count("[") > limits.nesting and _is_deeper_than(fields, limits.nesting):
        raise too_deep
    return fields


def _has_more_values(text: str, max_count: int) -> bool:
    """Count the separators outside strings. Parsing would hold the GIL, and allocate 25 times the size of `[],`."""
    if len(text) * _OBJECT_WEIGHT <= max_count or _count_separators(text) <= max_count:
        return False
    text = text.replace("\\\\", "").replace('\\"', "")
    count = is_in_string = 0
    for start in range(0, len(text), _SCAN_LENGTH):
        segments = text[start : start + _SCAN_LENGTH].split('"')
        count += _count_separators("".join(segments[is_in_string::2]))
        is_in_string ^= (len(segments) - 1) % 2
        if count > max_count:
            return True
    return False


def _count_separators(text: str) -> int:
    return text.count(",") + text.count("[") + text.count("{") * _OBJECT_WEIGHT


def _is_deeper_than(fields: JsonObject, max_depth: int) -> bool:
    level: list[Any] = [fields]
    for _ in range(max_depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True
