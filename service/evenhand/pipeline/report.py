"""Serializes a `Plan` as JSON, and formats it as a diff with reasons."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evenhand.detection.conflict import Conflict, ConflictSide
from evenhand.escaping import escape_terminal_line
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.pipeline.plan import Plan
from evenhand.pipeline.unified_diff import format_hunks
from evenhand.protocol.conversation import Conversation
from evenhand.protocol.spans import AttentionGroup
from evenhand.protocol.texts import iter_texts

REASON_DESCRIPTIONS = {
    "mode_off": "the mode is off",
    "mode_shadow": "the mode is shadow",
    "malformed_request": "it has no list of messages",
    "no_evidence": "no retrieved evidence was found in it",
    "too_many_pieces": "it has more chunks than policy.max_pieces",
    "too_much_text": "it has too many messages, or more text than policy.max_characters",
    "nothing_to_change": "its evidence needs no change",
    "stage_failed": "a stage failed",
    "planning_timeout": "planning timed out",
    "hidden_evidence": "the model reads evidence that the proxy cannot see",
    "batched_prompts": "it holds several prompts",
    "detector_failed": "the detector failed",
    "reader_missing": "no model was given",
    "reader_timeout": "the model timed out",
    "reader_overloaded": "the model was overloaded",
    "reader_failed": "the model call failed",
}
_ISO_DATE = re.compile(r"\d{4}(?:-\d\d|$)")


def report(plan: Plan) -> dict[str, Any]:
    """Serialize all of `plan`, for `report: true` and `evenhand inspect --json`."""
    return {
        "request": plan.request,
        "question": plan.question,
        "evidence": [_serialize_chunk(chunk) for chunk in plan.evidence],
        "conflicts": [serialize_conflict(conflict, plan.evidence) for conflict in plan.conflicts],
        "doubtful_conflicts": [serialize_conflict(conflict, plan.evidence) for conflict in plan.doubtful_conflicts],
        "detector": plan.analysis.detector,
        "not_checked": plan.unchecked_reason,
        "summary": summarize_detection(plan),
        "note": plan.note,
        "lead": plan.response_prefix or None,
        "groups": [_serialize_group(group) for group in plan.groups],
        "applied": list(plan.applied),
        "fallbacks": list(plan.fallbacks),
        "skipped": plan.skipped,
    }


def report_conversation(conversation: Conversation, plan: Plan) -> dict[str, Any]:
    """As `report`, with the request in the client's own protocol. `plan` is that of `conversation.view`."""
    request = conversation.apply_edits(plan.rewrite.edits if plan.rewrite else ())
    return report(plan) | {"request": request, "not_checked": plan.unchecked_reason or conversation.unchecked_reason}


def report_conflicts(plan: Plan) -> dict[str, Any]:
    """Serialize the conflicts for `report: "conflicts"`, without any other part of the prompt."""
    conflicts = [serialize_conflict(conflict, plan.evidence) for conflict in plan.conflicts]
    for conflict in conflicts:
        del conflict["subject"], conflict["attribute"]
        for side in conflict["sides"]:
            del side["evidence"]
    return {"conflicts": conflicts}


def serialize_conflict(conflict: Conflict, chunks: Sequence[EvidenceChunk]) -> dict[str, Any]:
    """Serialize `conflict`, whose sides index `chunks`. The first side of an `outdated` conflict is the current one."""
    sides = list(conflict.sides)
    if conflict.current_side is not None:
        sides.insert(0, sides.pop(conflict.current_side))
    return {
        "subject": conflict.subject,
        "attribute": conflict.attribute,
        "kind": conflict.kind,
        "confidence": round(conflict.confidence, 4),
        "detector": conflict.detector,
        "sides": [_serialize_side(side, chunks) for side in sides],
    }


def summarize_detection(plan: Plan) -> str:
    """Say in one or two sentences whether the request was checked, by which detector, and with what result."""
    if reason := plan.unchecked_reason:
        return f"Not checked: {_describe_reason(reason)}."
    count = len(plan.conflicts)
    result = f"{count} conflict{'s' if count > 1 else ''} found." if count else "No conflict found."
    if plan.analysis.detector == "reader":
        return f"{result} The rules and the model ran."
    cause = f": {_describe_reason(plan.detector_fallback)}" if plan.detector_fallback else ""
    return f"{result} Only the rules ran, which do not compare prose with prose{cause}."


def format_diff(body: Mapping[str, Any], plan: Plan) -> str:
    """Format what would be sent instead of `body`, and why."""
    sections = [list(_format_changes(body, plan.request)), list(_format_chunks(plan)), list(_format_outcome(plan))]
    text = "\n\n".join("\n".join(lines) for lines in sections if lines)
    return "".join(f"{escape_terminal_line(line)}\n" for line in text.split("\n"))


def _describe_reason(reason: str) -> str:
    return f"{REASON_DESCRIPTIONS.get(reason, 'the server skipped it')} ({reason})"


def _serialize_side(side: ConflictSide, chunks: Sequence[EvidenceChunk]) -> dict[str, Any]:
    supporting_chunks = [chunks[index] for index in side.evidence]
    names = (chunk.source or chunk.title or chunk.id for chunk in supporting_chunks)
    dates = [chunk.date for chunk in supporting_chunks if chunk.date]
    return {
        "value": side.value,
        "evidence": list(side.evidence),
        "sources": list(dict.fromkeys(filter(None, names))),
        "date": max(filter(_ISO_DATE.match, dates), default=dates[0] if dates else None),
        "quote": side.quote,
    }


def _serialize_chunk(chunk: EvidenceChunk) -> dict[str, Any]:
    return {
        "message": chunk.message,
        "id": chunk.id,
        "title": chunk.title,
        "source": chunk.source,
        "date": chunk.date,
        "original": chunk.original,
        "format": chunk.document.format,
        "normalized": chunk.normalized,
        "sent": chunk.sent_text,
        "repairs": list(chunk.document.repairs),
        "kept": chunk.skip_reason,
        "duplicate_of": chunk.duplicate_of,
    }


def _serialize_group(group: AttentionGroup) -> dict[str, Any]:
    spans = [{"message": span.message, "part": span.part, "start": span.start, "end": span.end} for span in group.spans]
    return {"spans": spans, "weight": group.weight}


def _format_changes(body: Mapping[str, Any], request: Mapping[str, Any]) -> Iterator[str]:
    if request is body:
        return
    for (name, old), (_, new) in zip(_iter_named_texts(body), _iter_named_texts(request), strict=True):
        if old != new:
            yield from (f"--- {name}", "+++ as sent", *format_hunks(old.split("\n"), new.split("\n")))


def _iter_named_texts(body: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "documents", json.dumps(body.get("documents"), indent=2, ensure_ascii=False)
    for index, message in enumerate(body["messages"]):
        for path, text in iter_texts(index, message):
            part = f", part {path[3]}" if len(path) > 3 else ""
            yield f"message {index} ({message.get('role')}{part})", text


def _format_chunks(plan: Plan) -> Iterator[str]:
    for index, chunk in enumerate(plan.evidence):
        location = "documents" if chunk.message is None else f"message {chunk.message}"
        details = [chunk.document.format, location, chunk.source or chunk.title, chunk.date]
        if chunk.duplicate_of is not None:
            action = f"merged into chunk {_get_chunk_label(plan, chunk.duplicate_of)}"
        elif chunk.normalized != chunk.document.text:
            action = "normalized"
        else:
            action = "unchanged" if chunk.sent is None else "its sources listed"
        yield f"Chunk {_get_chunk_label(plan, index)} ({', '.join(filter(None, details))}): {action}"
        yield from (f"  repair: {repair}" for repair in chunk.document.repairs)
        if chunk.skip_reason:
            yield f"  kept: {chunk.skip_reason}"


def _get_chunk_label(plan: Plan, index: int) -> str:
    """Return the chunk's own id in brackets, or else its position, from 1."""
    chunk_id = plan.evidence[index].id
    return f"[{chunk_id}]" if chunk_id else f"#{index + 1}"


def _format_conflict(plan: Plan, heading: str, conflict: Conflict) -> Iterator[str]:
    topic = ", ".join(filter(None, [conflict.subject, conflict.attribute]))
    details = f"{conflict.kind}, {conflict.detector}, confidence {conflict.confidence:.2f}"
    yield f"{heading}{f': {topic}' if topic else ''} ({details})"
    for side_index, side in enumerate(conflict.sides):
        labels = ", ".join(_get_chunk_label(plan, index) for index in side.evidence)
        yield f"  {side.value} (chunk {labels}{'; current' if side_index == conflict.current_side else ''})"


def _format_outcome(plan: Plan) -> Iterator[str]:
    if plan.question:
        yield f"Question: {plan.question}"
    yield summarize_detection(plan)
    for conflict in plan.conflicts:
        yield from _format_conflict(plan, "Conflict", conflict)
    for conflict in plan.doubtful_conflicts:
        yield from _format_conflict(plan, "Doubtful conflict", conflict)
    if plan.response_prefix:
        yield f"The answer opens with: {plan.response_prefix}"
    if plan.groups:
        yield f"Attention is shared between {len(plan.groups)} groups, if the backend can rebalance."
    if fallbacks := [fallback for fallback in plan.fallbacks if fallback != plan.detector_fallback]:
        yield f"Left out: {', '.join(fallbacks)}"
    if plan.skipped:
        yield f"The request goes upstream as it came: {_describe_reason(plan.skipped)}."
    else:
        yield f"Applied: {', '.join(plan.applied) or 'no change to the text'}"
