"""Finds passages inside JSON, JSON Lines and Python reprs. It scans them itself, since no parser gives offsets."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from evenhand.extraction.annotations import (
    BODY_KEYS,
    SOURCE_NAME,
    Fields,
    get_role,
    infer_role,
    normalize_key,
    set_metadata,
)
from evenhand.extraction.layout import is_sentence
from evenhand.extraction.spans import ChunkSpan, Span, collect_bounded, trim_span

IN_JSON = "it is a part of a JSON value"

_STRING = re.compile(r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'""")
_TOKEN = re.compile(
    rf"""[\s,]*+(?:(?P<open>[\[{{]|\w*+\(|<Record\b|<Node\b)|(?P<close>[\]}})>])"""
    rf"""|(?P<value>{_STRING.pattern}|[\w.+-]++)(?P<key>[ ]*+[:=])?)"""
)
_VALUE_START = re.compile(r"[\[{]|Document\(|<Record |page_content=")
_OBJECT_START = re.compile(r'\s*+\{\s*+"')
_LIST_START = re.compile(r"""\[\s{0,20}(?:[{"']|Document\(|\(["'])|\{\s{0,20}["']""")
_LIST_END = re.compile(r""".*(?:[})"']\s{0,20}\]|\})""", re.DOTALL)
_MAX_DEPTH = 32
_MIN_PASSAGE_LENGTH = 30
_WRAPPER_KEYS = ("context", "result", "output")
_LIST_KEYS = ("results", "hits", "documents", "chunks", "passages", "matches")
_IGNORED_KEYS = frozenset({"metadata", "meta", "annotations", "error", "errors", "query", "queries", "images"})


@dataclass(slots=True)
class LiteralNode:
    """A scalar, or a container whose children have keys if it is a mapping."""

    start: int
    end: int
    key: str = ""
    children: list["LiteralNode"] | None = None


def scan_values(text: str, start: int, end: int) -> list[LiteralNode]:
    """Scan a span that holds only values. One that is cut short yields what is whole in it; any other, nothing."""
    if not _VALUE_START.match(text, start, end):
        return []
    roots: list[LiteralNode] = []
    stack: list[list[LiteralNode]] = []
    siblings, key, offset = roots, "", start
    while token := _TOKEN.match(text, offset, end):
        offset, kind = token.end(), token.lastgroup
        if kind == "key":
            key = token["value"].strip("\"'") or "_"
            continue
        if kind == "value":
            siblings.append(LiteralNode(token.start(kind), offset, key))
        elif kind == "open" and len(stack) < _MAX_DEPTH:
            children: list[LiteralNode] = []
            siblings.append(LiteralNode(token.start(kind), end, key, children))
            stack.append(siblings)
            siblings = children
        elif kind == "close" and stack:
            siblings = stack.pop()
            siblings[-1].end = offset
        else:
            return []
        key = ""
    rest = text[offset:end].strip(", \r\n\t")
    return [] if rest and not (stack and rest[0] in "\"'") else _wrap_roots(roots, start, end)


def scan_object(text: str) -> list[LiteralNode]:
    """Scan the members of a text that is one JSON object."""
    nodes = scan_values(text, *trim_span(text, 0, len(text))) if _OBJECT_START.match(text) else []
    return (nodes[0].children or []) if len(nodes) == 1 else []


def find_list(text: str, start: int, end: int) -> Span | None:
    """Find the span from the first opening of an object or a list to the last closing of one."""
    opening = _LIST_START.search(text, start, end) if "[" in text or "{" in text else None
    closing = _LIST_END.match(text, opening.start(), end) if opening else None
    return closing.span() if closing else None


def extract_passages(text: str, nodes: Sequence[LiteralNode]) -> list[ChunkSpan]:
    """Extract each text under a key such as `content`, with the keys beside it as metadata, or a list's sentences."""
    chunks = collect_bounded(chunk for node in nodes for chunk in _iter_passages(text, node, []))
    if chunks or len(nodes) != 1:
        return chunks
    sentences = (extract_string(text, node) for node in _find_sentences(text, nodes[0]))
    return [chunk for chunk in sentences if chunk]


def extract_records(text: str, nodes: Sequence[LiteralNode]) -> list[ChunkSpan]:
    """Extract each record of a result that has no passages. Records can conflict, but are not rewritten."""
    items = [item for node in nodes for item in _get_items(node) if _is_mapping(item)] or nodes
    chunks = []
    for item in collect_bounded(items):
        if item.children and len(item.children) > 1:
            chunk = ChunkSpan(item.start, item.end, text[item.start : item.end], skip_reason=IN_JSON)
            fields = [field for field in _get_fields(text, item) if normalize_key(field[0]) in ("source", "url")]
            chunks.append(set_metadata(chunk, fields))
    return chunks


def extract_string(text: str, node: LiteralNode) -> ChunkSpan | None:
    """Extract the decoded content of `node`, if it is a quoted string that is not blank."""
    raw = text[node.start : node.end]
    decoded = _decode_string(raw) if _STRING.fullmatch(raw) else None
    if not decoded or decoded.isspace():
        return None
    return ChunkSpan(node.start + 1, node.end - 1, decoded, _select_escape(raw))


def iter_scalars(nodes: Sequence[LiteralNode]) -> Iterator[LiteralNode]:
    for node in nodes:
        yield from [node] if node.children is None else iter_scalars(node.children)


def _wrap_roots(roots: list[LiteralNode], start: int, end: int) -> list[LiteralNode]:
    """Wrap top-level `key=value` pairs in a mapping. A bare scalar means that the span is no literal."""
    if not roots or not all(node.children is not None or node.key for node in roots):
        return []
    return [LiteralNode(start, end, "", roots)] if roots[0].key else roots


def _is_mapping(node: LiteralNode) -> bool:
    return bool(node.children and node.children[0].key)


def _has_sentence(text: str, node: LiteralNode) -> bool:
    return text.count(" ", node.start, node.end) > 2 or text.find("。", node.start, node.end) > 0


def _find_sentences(text: str, node: LiteralNode) -> list[LiteralNode]:
    """Find the passages of a list of strings, a list of tuples such as (text, score), or a mapping from id to text."""
    items = _get_items(node) or node.children or []
    if any(map(_is_mapping, items)):
        return []
    strings = [scalar for scalar in iter_scalars(items) if _has_sentence(text, scalar)]
    is_flat_list = all(item.children is None and not item.key for item in items)
    are_sentences = all(is_sentence(text[string.start : string.end - 1]) for string in strings)
    return strings if is_flat_list or (len(strings) == len(items) > 1 and are_sentences) else []


def _get_items(node: LiteralNode) -> list[LiteralNode]:
    """Return a list's items, also from inside a wrapper such as {"results": [...]}."""
    children = node.children or []
    if not _is_mapping(node):
        return children
    lists = [child.children for child in children if child.children and not _is_mapping(child)]
    is_wrapper = len(lists) == 1 and len(children) <= 4 and not any(get_role(child.key) for child in children)
    return lists[0] if is_wrapper else []


def _iter_passages(text: str, node: LiteralNode, parent_fields: Fields) -> Iterator[ChunkSpan]:
    if not node.children:
        return
    body = _find_body(text, node.children)
    fields = _get_fields(text, node, body)
    if body:
        if chunk := extract_string(text, body):
            yield set_metadata(chunk, fields + parent_fields)
        return
    for child in node.children:
        if child.children and normalize_key(child.key) not in _IGNORED_KEYS:
            # A hit's id and source are often one level above its text. A list's are not its items'.
            yield from _iter_passages(text, child, fields if child.key and _is_mapping(child) else [])


def _find_body(text: str, members: list[LiteralNode]) -> LiteralNode | None:
    # A wrapper's own `text` ("3 hits") is no passage when a list of them is beside it.
    if any(member.children and normalize_key(member.key) in _LIST_KEYS for member in members):
        return None
    strings = {normalize_key(member.key): member for member in members if member.key and text[member.start] in "\"'"}
    summary_keys = ("description", "summary") if "url" in strings or "link" in strings else ()
    for key in (*BODY_KEYS, *_WRAPPER_KEYS, *summary_keys):
        if key in strings and (not (get_role(key) or key in _WRAPPER_KEYS) or _has_sentence(text, strings[key])):
            return strings[key]
    return _infer_body(text, members)


def _infer_body(text: str, members: list[LiteralNode]) -> LiteralNode | None:
    """Under keys in any language, infer that the longest string beside a file name or URL is the passage."""
    scalars = [node for node in members if node.children is None and node.key]
    if not any(SOURCE_NAME.fullmatch(text[node.start + 1 : node.end - 1]) for node in scalars):
        return None
    *others, longest = sorted(scalars, key=lambda node: (not get_role(node.key), node.end - node.start))
    # A record's other values are evidence too. One may be a title, under an unknown key.
    values = [text[node.start : node.end].strip("\"'") for node in others]
    unknown = [value for node, value in zip(others, values, strict=True) if not infer_role(node.key, value)]
    is_passage = longest.end - longest.start > _MIN_PASSAGE_LENGTH and _has_sentence(text, longest)
    return longest if is_passage and len(unknown) < 2 and not any(map(str.isdigit, "".join(unknown))) else None


def _get_fields(text: str, node: LiteralNode, body: LiteralNode | None = None) -> Fields:
    fields, nested_fields = [], []
    for child in node.children or ():
        if child.children is None and child is not body and child.key and (body or get_role(child.key)):
            raw = text[child.start : child.end]
            if raw not in ("null", "None"):
                fields.append((child.key, (_decode_string(raw) or "") if raw[0] in "\"'" else raw))
        elif child.children and normalize_key(child.key) in ("metadata", "meta"):
            nested_fields += _get_fields(text, child)
    return fields + nested_fields


def _decode_string(raw: str) -> str | None:
    if "\\" not in raw:
        return raw[1:-1]
    try:
        # `raw` is one quoted string, so there is nothing in it to evaluate.
        is_json = raw[0] == '"' and "\\x" not in raw.replace("\\\\", "")
        return str(json.loads(raw, strict=False) if is_json else ast.literal_eval(raw))
    except (ValueError, SyntaxError):
        return None


def _select_escape(raw: str) -> Callable[[str], str]:
    return _escape_python if raw[0] == "'" else partial(_escape_json, is_ascii="\\u" in raw and raw.isascii())


def _escape_json(text: str, is_ascii: bool) -> str:
    return json.dumps(text, ensure_ascii=is_ascii)[1:-1]


def _escape_python(text: str) -> str:
    # With a double quote in it, repr always chooses single quotes.
    return repr('"' + text)[2:-1]
