"""Detects a prompt that the server would truncate. Ollama drops old messages instead of answering 400."""

import re
from collections.abc import Mapping
from typing import Any

from evenhand.backends.base import Backend, Call, Headers
from evenhand.errors import ApiError
from evenhand.protocol.serialization import get_object
from evenhand.protocol.texts import iter_texts

_MIN_CONTEXT_TOKENS = 2048
# Tokenizers split at least this finely, so the count of matches is a lower bound of the token count.
_PRETOKEN = re.compile(r"[^\W\d_]{1,16}|\d{1,3}|(?<= )[^\w\s]+")


async def is_prompt_truncated(backend: Backend, model: str, headers: Headers, view: Mapping[str, Any]) -> bool:
    """Generate one token, and compare `prompt_tokens` with the text. The real request reuses the cached prefill."""
    messages = view["messages"]
    text = "\n".join(text for index, message in enumerate(messages) for _, text in iter_texts(index, message))
    if len(text.encode(errors="replace")) <= _MIN_CONTEXT_TOKENS:
        return False
    body = {"model": model, "messages": messages, "tools": view.get("tools"), "max_tokens": 1}
    try:
        completion = await backend.complete(Call(body, headers=headers))
    except ApiError:
        return False
    token_count = get_object(completion, "usage").get("prompt_tokens")
    return isinstance(token_count, int) and 0 < token_count < len(_PRETOKEN.findall(text))
