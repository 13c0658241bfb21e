"""The labels that end evidence in a prompt: the question's, the answer's, and those of further guidance."""

import re
from bisect import bisect_left
from functools import lru_cache
from typing import Literal, NamedTuple

from evenhand.extraction.layout import LABEL_PREFIX, LABEL_SUFFIX, LinePattern

_QUESTION = (
    r"(?:(?:the|user|user's|customer|original|current|my|new|follow[- ]up)[ _])?(?:question|query)(?: is)?"
    r"|(?:user|human|user input|q)(?=:)"
)
_ANSWER = (
    r"(?:(?:final|helpful|your|concise|detailed|original|new) )?(?:answer|response)(?: in \w+)?|(?:assistant|ai|a)(?=:)"
)
_GUIDANCE = (
    r"(?:(?:response|output|answer|citation|house|additional) )?(?:instructions?|rules|guidelines|format)"
    r"|examples|(?:example|sample|expected) (?:response|output|answer)s?|goal|task"
    r"|(?:chat|conversation) history|current conversation|end of (?:the )?\w+(?: \w+)?"
)
_KNOWN_LABEL = LinePattern(
    rf"{LABEL_PREFIX}(?:(?P<question>{_QUESTION})|(?P<answer>{_ANSWER})|{_GUIDANCE}){LABEL_SUFFIX}"
)
_ANY_LABEL = rf"{LABEL_PREFIX}[^\W\d]{{1,20}}+(?: [^\W\d]{{1,20}}+){{0,2}}+(?:\*\*)? ?[:：](?:\*\*)?"
_ANY_QUESTION = LinePattern(rf"(?P<label>{_ANY_LABEL})\s{{0,4}}+[^\n]{{1,1000}}+(?:(?<=[?？؟])|(?<=[?？؟][ \r]))")
_FINAL_LABEL = re.compile(rf"\n({_ANY_LABEL})\s*+\Z")
_LAST_FIELD = re.compile(rf"\n\r?\n({_ANY_LABEL})\s{{0,4}}+[^\n]++\s*+\Z")
_QUESTION_SEARCH_LENGTH = 1200


class TurnLabel(NamedTuple):
    start: int
    end: int
    kind: Literal["question", "answer", "guidance"]
    is_answered: bool = False
    """Whether this is an answer's label with an answer after it, and not the cue for the model's."""


def find_turn_labels(text: str, start: int = 0, end: int | None = None) -> tuple[TurnLabel, ...]:
    """Return the labels that start within `start:end`."""
    labels = _scan_labels(text)
    return labels[bisect_left(labels, (start,)) : None if end is None else bisect_left(labels, (end,))]


def has_question_label(text: str, start: int = 0, end: int | None = None) -> bool:
    return any(label.kind == "question" for label in find_turn_labels(text, start, end))


def find_closing_label(text: str, start: int, end: int) -> TurnLabel | None:
    """Find the label that ends the evidence at `start`. The answered questions of a retrieved FAQ do not."""
    labels = find_turn_labels(text, start, end)
    last_question = next((label for label in reversed(labels) if label.kind == "question"), None)
    for index, label in enumerate(labels):
        if label.kind == "question":
            may_be_faq = label is not last_question or is_faq_label(text, label)
            if not (may_be_faq and index + 1 < len(labels) and labels[index + 1].is_answered):
                return label
        elif not label.is_answered:
            return label
    return None


def is_faq_label(text: str, label: TurnLabel) -> bool:
    return text[label.start : label.end].strip("*#: ").casefold() == "q"


# Every mechanism asks for the labels of the same text.
@lru_cache(maxsize=1)
def _scan_labels(text: str) -> tuple[TurnLabel, ...]:
    labels = []
    for match in _KNOWN_LABEL.finditer(text):
        if match["answer"]:
            labels.append(TurnLabel(*match.span(), "answer", bool(text[match.end() : match.end() + 40].strip())))
        else:
            labels.append(TurnLabel(*match.span(), "question" if match["question"] else "guidance"))
    if not any(label.kind == "question" for label in labels):
        known_starts = {label.start for label in labels}
        labels += (label for label in _infer_labels(text) if label.start not in known_starts)
    return tuple(sorted(labels))


def _infer_labels(text: str) -> list[TurnLabel]:
    """Infer, in any language, a labelled question at either end of `text`, and a last label that cues the answer."""
    tail_start = max(len(text) - _QUESTION_SEARCH_LENGTH, 0)
    cue = _FINAL_LABEL.search(text, max(len(text) - 100, 0))
    end = cue.start() if cue else len(text)
    matches = [match for match in _ANY_QUESTION.finditer(text, tail_start, end) if not text[match.end() : end].strip()]
    if not matches and not text[tail_start:end].rstrip().endswith(("?", "？", "؟")):
        matches = list(_ANY_QUESTION.finditer(text, 0, min(end, _QUESTION_SEARCH_LENGTH // 2)))
    labels = [TurnLabel(*cue.span(1), "answer")] if cue else []
    # A label that repeats belongs to worked examples, or to the evidence.
    if len(matches) == 1 and text.count(matches[0]["label"]) == 1:
        return [TurnLabel(*matches[0].span("label"), "question"), *labels]
    last_field = _LAST_FIELD.search(text, tail_start, end) if cue else None
    return [TurnLabel(*last_field.span(1), "guidance"), *labels] if last_field else labels
