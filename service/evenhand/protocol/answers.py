"""The text that the model wrote, independent of the protocol that carried it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Ending = Literal["finished", "truncated", "tool_call"]

_TRUNCATION_REASONS = (
    "abort",
    "cancelled",
    "content_filter",
    "error",
    "failed",
    "incomplete",
    "length",
    "max_tokens",
    "model_context_window_exceeded",
    "model_length",
    "pause_turn",
    "repetition",
)
# Servers without a reasoning parser leave the reasoning in the content. The template may have written the opening tag.
_REASONING_START = re.compile(r"\s*(?:<think(?:ing)?>|\[THINK\])")
_REASONING_ENDS = ("</think>", "</thinking>", "[/THINK]")


class Answer(NamedTuple):
    text: str
    ending: Ending


@dataclass(slots=True)
class AnswerBuilder:
    """Accumulates one choice of a response."""

    texts: list[str] = field(default_factory=list)
    has_tool_call: bool = False
    finish_reason: object = None

    def add_text(self, text: object) -> None:
        if isinstance(text, str):
            self.texts.append(text)

    def build_answer(self, response_prefix: str = "", *, is_complete: bool = True) -> Answer:
        text = extract_answer_text("".join(self.texts), response_prefix)
        if self.has_tool_call:
            return Answer(text, "tool_call")
        is_truncated = self.finish_reason in _TRUNCATION_REASONS or (self.finish_reason is None and not is_complete)
        return Answer(text, "truncated" if is_truncated else "finished")


AnswerBuilders = defaultdict[int, AnswerBuilder]
"""By choice index."""


def extract_answer_text(content: str, response_prefix: str = "") -> str:
    """Return `content` without `response_prefix` and without inline reasoning."""
    content = content.removeprefix(response_prefix)
    for end in _REASONING_ENDS:
        if end in content:
            return content.rpartition(end)[2].strip()
    return "" if _REASONING_START.match(content) else content.strip()
