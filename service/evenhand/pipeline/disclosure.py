"""Disclosure: the note that names a conflict, the response prefix, and the footer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from evenhand.config.policy import Policy
from evenhand.detection.conflict import Conflict, ConflictSide, Detection
from evenhand.detection.instructions import NOTE_INSTRUCTIONS, get_note_kind
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.pipeline.quoting import quote_label, quote_value
from evenhand.pipeline.sources import format_sources, select_distinct_sources

RESPONSE_PREFIX = "The sources disagree:"

_CREDIBILITY = "Consider how credible each source is. Repeating a claim does not make it more credible."
_SET_FORMAT = "Keep to the required format, and do this only if it has room."
_MAX_SIDE_COUNT = 5
_MAX_FOOTER_WORD_COUNT = 12
_FORMAT_KEYS = ("structured_outputs", "grammar", "json_schema", "regex", "ebnf", "prediction", "audio")
_CALL_KEYS = ("tools", "functions")
_CONTINUATION_KEYS = ("continue_final_message", "echo")


def write_note(detection: Detection, chunks: Sequence[EvidenceChunk], policy: Policy, *, has_set_format: bool) -> str:
    """Return the note, with the blank line that separates it from the question. Empty when there is nothing to note.

    The lines that list the sides have no words of ours, so only the instruction depends on the language.
    """
    conflicts = (detection.conflicts or detection.doubtful_conflicts[:1])[: policy.max_noted]
    if not conflicts:
        return ""
    lines, quoted_values = ["Note:"], []
    for conflict in conflicts:
        names = [quote_value(name) for name in (conflict.subject, conflict.attribute.replace("_", " "))]
        if conflict.detector == "rules" and (topic := ", ".join(filter(None, names))):
            lines.append(f"{topic}:")
        sides = _order_sides(conflict, chunks, policy)
        for side in sides[:_MAX_SIDE_COUNT]:
            quoted_values.append(quote_value(side.value))
            lines.append(f"- {_format_side(side, quoted_values[-1], chunks)}")
        if len(sides) > _MAX_SIDE_COUNT:
            lines.append(f"- +{len(sides) - _MAX_SIDE_COUNT}")

    instruction = detection.note_instruction or NOTE_INSTRUCTIONS[get_note_kind(detection)]
    if detection.conflicts and all(quoted_values):
        # Small models give both values far more often when the instruction ends with them.
        instruction = f"{instruction.rstrip('.。')}: {', '.join(filter(None, quoted_values))}."
    sentences = [instruction, _SET_FORMAT * has_set_format, _CREDIBILITY * policy.credibility_instruction]
    return "\n".join([*lines, " ".join(filter(None, sentences))]) + "\n\n"


def write_footer(conflict: Conflict, missing_side_indexes: Iterable[int], chunks: Sequence[EvidenceChunk]) -> str:
    """Return the lines to append to an answer that omitted these sides of `conflict`."""
    lines = []
    for index in list(missing_side_indexes)[:_MAX_SIDE_COUNT]:
        side = conflict.sides[index]
        age = (
            "Another" if conflict.current_side is None else "A newer" if index == conflict.current_side else "An older"
        )
        value = quote_value(side.value, _MAX_FOOTER_WORD_COUNT)
        lines.append(f"{age} source differs. {_format_side(side, value, chunks)}")
    return "\n\n" + "\n".join(lines) if lines else ""


def _order_sides(conflict: Conflict, chunks: Sequence[EvidenceChunk], policy: Policy) -> list[ConflictSide]:
    """A model that gives only one value gives the first. That is the current one, or the one with most weight."""

    def get_rank(index: int) -> tuple[bool, float]:
        sources = select_distinct_sources(conflict.sides[index].evidence, chunks)
        return index != conflict.current_side, -sum(
            policy.get_source_weight(chunk.source or chunk.title) for chunk in sources
        )

    return [conflict.sides[index] for index in sorted(range(len(conflict.sides)), key=get_rank)]


def _format_side(side: ConflictSide, quoted_value: str | None, chunks: Sequence[EvidenceChunk]) -> str:
    """The side's sources and its value. A value that cannot be quoted is referred to by its source alone."""
    sources = format_sources(select_distinct_sources(side.evidence, chunks))
    if not sources:
        # Never in brackets, which would read as a citation.
        index = side.evidence[0]
        sources = f"Source {quote_label(chunks[index].id) if chunks[index].id else index + 1}"
    return f"{sources}: {quoted_value}" if quoted_value else sources


def has_set_format(body: Mapping[str, Any]) -> bool:
    response_format = body.get("response_format")
    if response_format and response_format != {"type": "text"}:
        return True
    return any(value and (key in _FORMAT_KEYS or key.startswith("guided_")) for key, value in body.items())


def allows_response_prefix(body: Mapping[str, Any]) -> bool:
    """Whether the answer is free text that starts at its first token: no tool call, reasoning or continuation."""
    if has_set_format(body) or any(body.get(key) for key in _CALL_KEYS + _CONTINUATION_KEYS):
        return False
    if body["messages"][-1].get("role") == "assistant" or body.get("add_generation_prompt") is False:
        return False
    template = body.get("chat_template_kwargs")
    scopes = [body, template] if isinstance(template, dict) else [body]
    is_reasoning = any(scope.get(key) for scope in scopes for key in ("enable_thinking", "thinking", "reasoning"))
    return not is_reasoning and body.get("reasoning_effort") in (None, "none")
