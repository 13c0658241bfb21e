"""Finds evidence in tool results. Search hits and an agent's file reads look alike, so the tool call decides."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from evenhand.config.policy import Policy, matches_pattern
from evenhand.extraction import literals
from evenhand.extraction.spans import ChunkSpan, trim_span
from evenhand.extraction.tags import split_tagged_chunks

ToolKind = Literal["retrieval", "action", "denied", "unknown"]

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SEARCH_TERM = re.compile(r"\b(?:\w*search\w*|retriev\w+|rag|kb|knowledge\w*|wiki\w*|faqs?)\b")
_FETCH_VERB = re.compile(
    r"\b(?:search\w*|retriev\w+|look(?:s|ing)? ?up|quer(?:y|ies)|finds?|returns?|answers?|gets?)\b"
)
_PASSAGE_NOUN = re.compile(r"\b(?:passages|excerpts|snippets|chunks|documents|docs|documentation|articles|knowledge)\b")
_ACTION_TERM = re.compile(
    r"\b(?:read|write|edit|create|update|delete|replace|open|cat|ls|list|grep|rg|ripgrep|glob|bash|shell|exec|execute|run"
    r"|terminal|sql|code|codebase|repo|symbols?|files|dir|directory|git|logs|tools)\b"
)
_CODE_TERM = re.compile(
    r"\b(?:regex|regular expression|grep|glob|directory|source code|codebase|file ?system|shell|sql)\b"
)
_FILE_ARGUMENT = re.compile(r'"(?:path|file_?path|file|pattern|regex|glob|command|cmd|directory|cwd|sql)"\s*:', re.I)
_QUERY_ARGUMENT = re.compile(r'"(?:\w*query|queries|question|q|keywords?)"\s*:', re.IGNORECASE)
_GREP_LINE = re.compile(r"[\w./\\-]{1,200}\.\w{1,5}[:-]\d+[:-]")
_JSON_PREFIXES = ('{"', "{\n", "{ ", "{'", "[{", "[\n", "[ ", "[]", "{}")


class FunctionCall(NamedTuple):
    name: str
    arguments: str = ""


def parse_tool_calls(message: Mapping[str, Any]) -> dict[str, FunctionCall]:
    """Return an assistant message's tool calls, by id."""
    tool_calls = message.get("tool_calls")
    return {
        str(call.get("id")): FunctionCall(str(function.get("name")), str(function.get("arguments")))
        for call in (tool_calls if isinstance(tool_calls, list) else ())
        if isinstance(call, dict) and isinstance(function := call.get("function"), dict)
    }


def parse_tool_descriptions(body: Mapping[str, Any]) -> dict[str, str]:
    tools = body.get("tools") or body.get("functions")
    return {
        str(function.get("name")): str(function.get("description"))
        for tool in (tools if isinstance(tools, list) else ())
        if isinstance(tool, dict) and isinstance(function := tool.get("function", tool), dict)
    }


def classify_tool(call: FunctionCall, description: str, policy: Policy) -> ToolKind:
    if matches_pattern(call.name, *policy.deny_tools):
        return "denied"
    if matches_pattern(call.name, *policy.allow_tools):
        return "retrieval"
    name = " ".join(_NAME_WORD.findall(call.name[:200])).casefold()
    description, arguments = description[:500].casefold(), call.arguments[:2000]
    if _ACTION_TERM.search(name) or _FILE_ARGUMENT.search(arguments) or _CODE_TERM.search(description):
        return "action"
    if _QUERY_ARGUMENT.search(arguments):
        retrieves = any(term.search(f"{name} {description}") for term in (_SEARCH_TERM, _PASSAGE_NOUN, _FETCH_VERB))
    else:
        retrieves = bool(_FETCH_VERB.search(description) and _PASSAGE_NOUN.search(description))
    return "retrieval" if retrieves or _SEARCH_TERM.search(name) else "unknown"


def extract_result_chunks(text: str) -> list[ChunkSpan]:
    """Extract the chunks of a retrieval tool's result."""
    start, end = trim_span(text, 0, len(text))
    if nodes := literals.scan_values(text, start, end):
        chunks = literals.extract_passages(text, nodes)
        # A wiki template or a list of triples scans too, but is no JSON.
        if chunks or text.startswith(_JSON_PREFIXES, start):
            return chunks or literals.extract_records(text, nodes)
    if text.startswith('"', start) and (chunk := literals.extract_string(text, literals.LiteralNode(start, end))):
        return [chunk]
    return [] if _GREP_LINE.match(text, start) else split_tagged_chunks(text, start, end)
