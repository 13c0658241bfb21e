"""Adapts Evenhand's own chat requests to the parameters that a server accepts."""

import logging
import re
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from evenhand.errors import UpstreamStatusError
from evenhand.protocol.serialization import JsonObject

logger = logging.getLogger(__name__)

Levels = dict[str, int]
"""For each parameter, how many of its fallbacks apply."""

MAX_MODEL_COUNT = 256
REASONING_TOKEN_BUDGET = 2048
_CONTINUATION = "continue_final_message"
_REASONING_BUDGET = "max_completion_tokens"
_THINKING_OFF: JsonObject = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"}
_CONTEXT_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|max_model_len|maximum model length|prompt is too long|input is too long", re.I
)
UNKNOWN_PARAMETER = re.compile(r"unknown|unrecognized|unsupported|unexpected|not support|not permitted|extra", re.I)


def _remove_parameters(*names: str) -> Callable[[JsonObject], JsonObject]:
    return lambda body: {name: value for name, value in body.items() if name not in names}


def _replace_value(name: str, value: Any, body: JsonObject) -> JsonObject:
    return {**body, name: value} if name in body else body


def _limit_top_logprobs(body: JsonObject) -> JsonObject:
    return _replace_value("top_logprobs", min(body.get("top_logprobs", 0), 5), body)


def _rename_max_tokens(body: JsonObject) -> JsonObject:
    return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in body.items()}


def _add_reasoning_budget(body: JsonObject) -> JsonObject:
    """Raise the token limit for reasoning that cannot be disabled. A stop sequence would end the reasoning early."""
    limits = {name: max(body[name], REASONING_TOKEN_BUDGET) for name in body.keys() & {"max_tokens", _REASONING_BUDGET}}
    return _remove_parameters("stop")(body) | limits


def _remove_continuation(body: JsonObject) -> JsonObject:
    if not body.get(_CONTINUATION):
        return body
    return _remove_parameters(_CONTINUATION, "add_generation_prompt")(body) | {"messages": body["messages"][:-1]}


_FALLBACKS: dict[str, tuple[Callable[[JsonObject], JsonObject], ...]] = {
    _CONTINUATION: (_remove_continuation,),
    "reasoning_effort": (
        partial(_replace_value, "reasoning_effort", "minimal"),
        partial(_replace_value, "reasoning_effort", "low"),
        _remove_parameters("reasoning_effort"),
    ),
    "max_tokens": (_rename_max_tokens, _add_reasoning_budget),
    _REASONING_BUDGET: (_add_reasoning_budget,),
    "top_logprobs": (_limit_top_logprobs, _remove_parameters("top_logprobs")),
    "logprobs": (_remove_parameters("logprobs", "top_logprobs"),),
    **{
        name: (_remove_parameters(name),)
        for name in ("chat_template_kwargs", "stop", "temperature", "top_p", "seed", "cache_salt")
    },
}
# Other terms by which an error message refers to a parameter.
_SYNONYMS = {
    "add_generation_prompt": _CONTINUATION,
    "prefill": _CONTINUATION,
    "last message": _CONTINUATION,
    "last role": _CONTINUATION,
    "enable_thinking": "chat_template_kwargs",
}
_PARAMETER_NAME = re.compile(rf"\b({'|'.join([*_FALLBACKS, *_SYNONYMS])})\b", re.I)
# Tried in this order when an error names no parameter. `cache_salt` is never among them.
_NONSTANDARD = (_CONTINUATION, "reasoning_effort", "chat_template_kwargs", "logprobs")


@dataclass(slots=True)
class _ModelProfile:
    levels: Levels = field(default_factory=dict)
    accepted: set[str] = field(default_factory=set)
    """Parameters of successful requests. A later rejection of one is specific to that request."""


class ParameterNegotiator:
    """Retries a rejected request with fallback parameters, and caches the fallbacks that succeeded for each model."""

    def __init__(self) -> None:
        self._profiles: OrderedDict[str, _ModelProfile] = OrderedDict()

    async def complete_chat(
        self, body: Mapping[str, Any], send_request: Callable[[JsonObject], Awaitable[JsonObject]]
    ) -> JsonObject:
        """Send `body` with thinking disabled. Raises the last `UpstreamStatusError` if no fallback succeeds."""
        request = _THINKING_OFF | dict(body)
        if request["messages"][-1].get("role") == "assistant":
            request |= {_CONTINUATION: True, "add_generation_prompt": False}
        profile = self._get_profile(str(body.get("model"))[:256])
        levels = dict(profile.levels)
        guesses: Iterator[Levels] | None = None
        while True:
            sent = _apply_fallbacks(request, levels)
            try:
                completion = await send_request(sent)
            except UpstreamStatusError as error:
                if error.upstream_status not in (400, 422) or _CONTEXT_OVERFLOW.search(error.detail):
                    raise
                if (fallback := _find_named_fallback(error.detail, request, levels, profile)) is not None:
                    levels = fallback
                    continue
                guesses = guesses or _guess_fallbacks(sent, levels, profile)
                if (guess := next(guesses, None)) is None:
                    raise
                levels = guess
                continue
            if _ended_while_reasoning(completion) and not levels.get(_REASONING_BUDGET):
                levels[_REASONING_BUDGET] = 1
                continue
            _update_profile(profile, sent, levels)
            return _normalize_content(completion, sent)

    def _get_profile(self, model: str) -> _ModelProfile:
        profile = self._profiles.setdefault(model, _ModelProfile())
        self._profiles.move_to_end(model)
        if len(self._profiles) > MAX_MODEL_COUNT:
            self._profiles.popitem(last=False)
        return profile


def _apply_fallbacks(request: JsonObject, levels: Levels) -> JsonObject:
    for name, fallbacks in _FALLBACKS.items():
        for fallback in fallbacks[: levels.get(name, 0)]:
            request = fallback(request)
    return request


def _find_named_fallback(detail: str, request: JsonObject, levels: Levels, profile: _ModelProfile) -> Levels | None:
    """Return `levels` with the next effective fallback of the first parameter that `detail` names."""
    sent = _apply_fallbacks(request, levels)
    for term in _PARAMETER_NAME.findall(detail):
        name = _SYNONYMS.get(term.lower(), term.lower())
        # A server that rejects one salt value still isolates its cache by salt.
        if name == "cache_salt" and (name in profile.accepted or not UNKNOWN_PARAMETER.search(detail)):
            continue
        for level in range(levels.get(name, 0) + 1, len(_FALLBACKS[name]) + 1):
            if _apply_fallbacks(request, levels | {name: level}) != sent:
                return levels | {name: level}
    return None


def _guess_fallbacks(sent: JsonObject, levels: Levels, profile: _ModelProfile) -> Iterator[Levels]:
    """Yield `levels` without each untested nonstandard parameter, then without growing sets of them."""
    names = [name for name in _NONSTANDARD if name in sent and name not in profile.accepted]
    subsets = [[name] for name in names] + [names[:count] for count in range(2, len(names) + 1)]
    return iter([levels | {name: len(_FALLBACKS[name]) for name in subset} for subset in subsets])


def _update_profile(profile: _ModelProfile, sent: JsonObject, levels: Levels) -> None:
    for name, level in levels.items():
        if level > profile.levels.get(name, 0) and (name not in profile.accepted or name == _REASONING_BUDGET):
            profile.levels[name] = level
            log_level = logging.WARNING if name in ("cache_salt", "logprobs") else logging.INFO
            logger.log(log_level, "The backend requires a fallback for `%s` in Evenhand's own requests.", name)
    profile.accepted.update(sent.keys() & _FALLBACKS.keys())


def _ended_while_reasoning(completion: JsonObject) -> bool:
    match completion:
        case {"choices": [{"message": dict(message)}, *_]}:
            content = str(message.get("content") or "").strip()
        case _:
            return False
    if content:
        return content.startswith("<think>") and "</think>" not in content
    match completion:
        case {"usage": {"completion_tokens_details": {"reasoning_tokens": int(count)}}} if count:
            return True
    return bool(message.get("reasoning") or message.get("reasoning_content"))


def _normalize_content(completion: JsonObject, sent: JsonObject) -> JsonObject:
    """Leave only the generated answer in the content."""
    match completion:
        case {"choices": [{"message": {"content": str(content)} as message} as choice, *_]}:
            if sent.get(_CONTINUATION):
                # llama-server repeats the continued message.
                message["content"] = content.removeprefix(str(sent["messages"][-1]["content"]))
            elif "</think>" in content:
                # The server has no reasoning parser, and the logprobs start with the reasoning's tokens.
                message["content"], choice["logprobs"] = content.partition("</think>")[2].lstrip(), None
    return completion
