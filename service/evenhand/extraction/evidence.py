"""Collects the evidence of all messages, and groups it into batches.

Evidence that may be rewritten depends only on its message and those before it, which keeps prefix caches warm.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from evenhand.config.options import EvidenceSpan, Options
from evenhand.config.policy import Policy
from evenhand.errors import TooLarge
from evenhand.extraction import cues, explicit, tools
from evenhand.extraction.messages import TextMessage, find_originating_index, parse_messages
from evenhand.extraction.prompts import MAY_BE_USER_TEXT, find_marker_regions, find_prompt_regions
from evenhand.extraction.question import find_question, iter_adjacent_paragraphs
from evenhand.extraction.spans import ChunkSpan, EvidenceRegion, Question, TextPart, TooManyChunksError, set_skip_reason
from evenhand.extraction.unmarked import find_unmarked_evidence
from evenhand.protocol.texts import get_part_index

ExtractionSkip = Literal["no_evidence", "too_many_pieces", "too_much_text"]

_STANDING_ROLES = ("system", "developer")
_CODE_FILE = re.compile(
    r"(?:\.(?:py|[jt]sx?|java|go|rs|[ch]|cpp|cs|rb|php|sh|sql|tf|ya?ml|toml|ini|cfg|conf|env|properties|lock)"
    r"|Dockerfile|Makefile)(?:#\S*)?$"
)
_IS_CODE = "it is source code or a configuration file"
_IS_CITED = "the model cites it by character offsets"
_MAX_HISTORY_LENGTH = 6
_MAX_TURN_LENGTH = 600


class ChunkBatch(NamedTuple):
    """Chunks that may affect each other's rewrite: those of one message, up to a cache breakpoint."""

    indexes: range
    turn: int
    is_stale: bool
    """Whether it was retrieved for an earlier question."""


class Extraction(NamedTuple):
    spans: list[ChunkSpan]
    batches: list[ChunkBatch]
    question: Question | None
    earlier_messages: Sequence[TextMessage] = ()
    """The messages before the question."""


def extract_evidence(body: Mapping[str, Any], options: Options, policy: Policy) -> Extraction | ExtractionSkip:
    """Return the evidence and the question, or the reason why there is nothing to plan."""
    if options.evidence is not None:
        return _extract_explicit(body, options.evidence, policy)
    try:
        messages = parse_messages(body["messages"], splits_flattened_chat=True)
        if sum(len(part.text) for message in messages for part in message.parts) > policy.max_characters:
            return "too_much_text"
        extraction = _search_conversation(body, messages, policy)
    except TooManyChunksError:
        return "too_many_pieces"
    if len(extraction.spans) > policy.max_pieces:
        return "too_many_pieces"
    if _count_characters(extraction) > policy.max_characters:
        return "too_much_text"
    return extraction if extraction.spans else "no_evidence"


def extract_history(extraction: Extraction) -> list[tuple[Literal["user", "assistant"], str]]:
    """Return the role and text of the last turns before the question, oldest first, without their evidence."""
    history: list[tuple[Literal["user", "assistant"], str]] = []
    for message in reversed(extraction.earlier_messages):
        if message.role == "assistant" and (answer := "\n".join(part.text for part in message.parts).strip()):
            history.append(("assistant", answer[:_MAX_TURN_LENGTH]))
        elif message.role == "user" and (question := find_question(message.parts)) and question.text:
            history.append(("user", question.text[-_MAX_TURN_LENGTH:]))
        if len(history) == _MAX_HISTORY_LENGTH:
            break
    return history[::-1]


def _count_characters(extraction: Extraction) -> int:
    return sum(max(span.end - span.start, len(span.text)) for span in extraction.spans)


def _extract_explicit(
    body: Mapping[str, Any], spans: Sequence[EvidenceSpan], policy: Policy
) -> Extraction | ExtractionSkip:
    if len(spans) > policy.max_pieces:
        raise TooLarge(f"At most {policy.max_pieces} chunks of evidence can be marked.", param="evenhand.evidence")
    regions = explicit.resolve_spans(body["messages"], spans)
    messages = [
        message._replace(parts=[part._replace(regions=regions.get(part.path, ())) for part in message.parts])
        for message in parse_messages(body["messages"], splits_flattened_chat=False)
    ]
    extraction = _build_extraction(messages, [], _find_question_index(messages))
    if _count_characters(extraction) > policy.max_characters:
        raise TooLarge(f"At most {policy.max_characters} characters can be marked.", param="evenhand.evidence")
    return extraction if extraction.spans else "no_evidence"


def _search_conversation(body: Mapping[str, Any], messages: list[TextMessage], policy: Policy) -> Extraction:
    """Search with the last user message as the question, unless it holds the evidence that a ReAct agent asked for."""
    last_index = _find_question_index(messages)
    if (question_index := find_originating_index(messages, last_index)) < last_index:
        extraction = _search_messages(body, messages, question_index, policy)
        result_paths = {part.path for message in messages[question_index + 1 :] for part in message.parts}
        if any(span.path in result_paths for span in extraction.spans):
            return extraction
    return _search_messages(body, messages, last_index, policy)


def _search_messages(
    body: Mapping[str, Any], messages: list[TextMessage], question_index: int, policy: Policy
) -> Extraction:
    tool_kinds = dict(_classify_results(body, messages, policy))
    searched = []
    for index, message in enumerate(messages):
        parts = message.parts
        if index in tool_kinds:
            parts = [_search_result(part, tool_kinds[index], policy) for part in parts]
        elif message.role != "assistant" and not _is_named_example(message):
            parts = _search_prompt(message, messages[0], index == question_index, policy)
        searched.append(TextMessage(message.role, parts, message.fields))
    documents = list(explicit.extract_documents(body.get("documents")))
    if documents or any(part.regions for message in searched for part in message.parts):
        return _build_extraction(searched, documents, question_index)
    return _search_unmarked(messages, tool_kinds, question_index) or Extraction([], [], None)


def _is_named_example(message: TextMessage) -> bool:
    return str(message.fields.get("name")).startswith("example")


def _find_question_index(messages: Sequence[TextMessage]) -> int:
    return next((index for index in reversed(range(len(messages))) if messages[index].role == "user"), 0)


def _classify_results(
    body: Mapping[str, Any], messages: Sequence[TextMessage], policy: Policy
) -> Iterator[tuple[int, tools.ToolKind]]:
    calls: dict[str, tools.FunctionCall] = {}
    descriptions = None
    for index, (role, _, fields) in enumerate(messages):
        if role == "assistant" and "tool_calls" in fields:
            calls |= tools.parse_tool_calls(fields)
        elif role in ("tool", "function"):
            descriptions = tools.parse_tool_descriptions(body) if descriptions is None else descriptions
            call = calls.get(str(fields.get("tool_call_id"))) or tools.FunctionCall(str(fields.get("name", "")))
            yield index, tools.classify_tool(call, descriptions.get(call.name, ""), policy)


def _search_result(part: TextPart, kind: tools.ToolKind, policy: Policy) -> TextPart:
    if kind == "denied":
        return part
    if part.document is not None:
        return part._replace(regions=explicit.extract_document_part(part))
    is_json = part.text.lstrip().startswith(("{", "[{", "[\n"))
    if not is_json and (regions := find_marker_regions(part.text, policy.markers, is_from_user=False)):
        return part._replace(regions=regions)
    chunks = tools.extract_result_chunks(part.text) if kind == "retrieval" else []
    return part._replace(regions=[EvidenceRegion(0, len(part.text), chunks)]) if chunks else part


def _find_declared_regions(part: TextPart, policy: Policy, is_from_user: bool) -> list[EvidenceRegion]:
    if part.document is not None:
        return explicit.extract_document_part(part)
    return find_marker_regions(part.text, policy.markers, is_from_user=is_from_user) if policy.markers else []


def _search_prompt(message: TextMessage, first: TextMessage, is_last: bool, policy: Policy) -> Sequence[TextPart]:
    is_from_user = message.role == "user"
    parts = []
    is_declared = False
    for part in message.parts:
        regions = _find_declared_regions(part, policy, is_from_user)
        is_declared |= bool(regions)
        regions = regions or find_prompt_regions(part.text, is_from_user=is_from_user, is_last=is_last)
        parts.append(part._replace(regions=regions) if regions else part)
    if not any(part.regions for part in parts):
        return parts
    question = find_question(parts) if is_from_user else None
    is_task_input = _is_task_input(parts, question, first)
    if is_task_input or (question and cues.mentions_syntax(question.text)):
        set_skip_reason((chunk for part in parts for chunk in _iter_chunks(part)), MAY_BE_USER_TEXT)
    return message.parts if is_task_input and not is_declared else parts


def _is_task_input(parts: Sequence[TextPart], question: Question | None, first: TextMessage) -> bool:
    """Whether the message hands over its text to be worked on, and not to answer from."""
    if question and cues.sets_task(question.text):
        return True
    if question and not question.text and first.role != "user":
        return any(cues.sets_standing_task(part.text) for part in first.parts)
    is_asked = question is not None and cues.has_question_mark(question.text)
    return not is_asked and any(map(cues.sets_standing_task, iter_adjacent_paragraphs(parts)))


def _search_unmarked(
    messages: Sequence[TextMessage], tool_kinds: Mapping[int, tools.ToolKind], question_index: int
) -> Extraction | None:
    turns = _number_turns(messages)
    context_parts = [
        part
        for index, message in enumerate(messages)
        if message.role in _STANDING_ROLES or (message.role != "assistant" and turns[index] >= turns[question_index])
        if index != question_index and tool_kinds.get(index, "unknown") == "unknown" and not _is_named_example(message)
        for part in message.parts
    ]
    found = find_unmarked_evidence(context_parts, messages[question_index].parts)
    if found is None:
        return None
    regions, question = found
    searched = [
        message._replace(
            parts=[
                part._replace(regions=[regions[key]]) if (key := (part.path, part.offset)) in regions else part
                for part in message.parts
            ]
        )
        for message in messages
    ]
    return _build_extraction(searched, [], question_index)._replace(question=question)


def _iter_chunks(part: TextPart) -> Iterator[ChunkSpan]:
    return (chunk for region in part.regions for chunk in region.chunks)


def _build_extraction(messages: Sequence[TextMessage], documents: list[ChunkSpan], question_index: int) -> Extraction:
    role, question_parts, _ = messages[question_index]
    question = find_question(question_parts) if role in ("user", "system") else None
    spans = list(documents)
    # A chat template may omit `documents`, so no message may refer to them: they get a turn of their own.
    batches = [ChunkBatch(range(len(documents)), -1, is_stale=False)] if documents else []
    turns = _number_turns(messages)
    for message, turn in zip(messages, turns, strict=True):
        is_stale = message.role not in _STANDING_ROLES and turn < turns[question_index]
        for parts in _split_at_breakpoints(message):
            start = len(spans)
            spans += (_anchor_chunk(chunk, part) for part in parts for chunk in _iter_chunks(part))
            batches.append(ChunkBatch(range(start, len(spans)), turn, is_stale))
    for span in spans:
        if (name := span.source or span.title) and _CODE_FILE.search(name[-200:]):
            span.skip_reason = _IS_CODE
    return Extraction(spans, batches, question, messages[:question_index])


def _anchor_chunk(chunk: ChunkSpan, part: TextPart) -> ChunkSpan:
    """Make the offsets of `chunk` relative to the string at its path."""
    chunk.path = part.path
    chunk.start += part.offset
    chunk.end += part.offset
    if part.document and part.document.get("is_immutable"):
        chunk.skip_reason = _IS_CITED
    return chunk


def _number_turns(messages: Sequence[TextMessage]) -> list[int]:
    """Return each message's turn. A turn ends with an answer that calls no tool."""
    turns, turn = [], 0
    for role, _, fields in messages:
        turns.append(turn)
        turn += role == "assistant" and not (fields.get("tool_calls") or fields.get("function_call"))
    return turns


def _split_at_breakpoints(message: TextMessage) -> list[list[TextPart]]:
    """Group the parts that hold evidence. A part with `cache_control` ends its group."""
    groups: list[list[TextPart]] = []
    for part in message.parts:
        if not part.regions:
            continue
        between = (
            message.fields["content"][get_part_index(groups[-1][-1].path) : get_part_index(part.path)] if groups else []
        )
        if not groups or any(isinstance(item, dict) and "cache_control" in item for item in between):
            groups.append([])
        groups[-1].append(part)
    return groups
