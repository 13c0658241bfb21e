"""MediaWiki markup inside a value. Markup without an exact rendering, such as an unknown template, stays verbatim."""

import re

from evenhand_normalizers.annotations import annotate, decode_entities, emphasize, join_lines
from evenhand_normalizers.skip_reasons import SkipReason, StructureError

MAX_VALUE_LENGTH = 8000
MAX_DEPTH = 12

_INLINE_MARKUP = re.compile(r"[\[{<&\n]|''")
_NESTING = re.compile(r"\{\{|\}\}|\[\[|\]\]|<!--|-->|\|")
_ASIDE = re.compile(r"(<!--(?:(?!<!--).)*?-->|<ref\b[^<>]*/>|<ref\b[^<>]*+>(?:(?!<ref\b).)*?</ref>)", re.DOTALL)
_LINK = re.compile(r"\[\[([^\[\]|:{}]++)(?:\|([^\[\]|{}]++))?\]\]")
_CONVERT = re.compile(
    r"\{\{(?:convert|cvt)\|([\d.,]++)\|(?!(?:to|and|or|by|x)\|)([a-zA-Z][\w/]*+)(?:\|(?:[a-zA-Z][\w/]*+(?:=\w++)?))*+(?:\|\d)?\}\}"
)
_DATE = re.compile(
    r"\{\{(?:birth|death|start|end) date(?: and age)?\|(\d{4})\|(\d\d?)\|(\d\d?)(?:\|[dm]f=\w++)?\}\}", re.I
)
_WRAPPER = re.compile(r"\{\{(?:nowrap|small|plainlist|flatlist)\s*+\|([^{}|=]*+)\}\}", re.IGNORECASE)
_LINE_BREAK = re.compile(r"</?br ?/?>|\n\*(?!\*) ?", re.IGNORECASE)
_EMPHASIS = re.compile(r"('{5}|'{2,3})(?!')(.+?)\1")
_EMPHASIS_MARKERS = {"''": "*", "'''": "**", "'''''": "***"}


def split_parameters(text: str) -> list[str]:
    """Split `text` at the pipes that are outside links, templates and comments."""
    if "[[" not in text and "{{" not in text and "<!--" not in text:
        return text.split("|")
    parts = []
    depth = position = 0
    is_in_comment = False
    for token in _NESTING.finditer(text):
        if token[0] in ("<!--", "-->"):
            is_in_comment = token[0] == "<!--"
        elif is_in_comment:
            continue
        elif token[0] != "|":
            depth = depth + 1 if token[0] in ("{{", "[[") else max(0, depth - 1)
            if depth > MAX_DEPTH:
                raise StructureError(SkipReason.TOO_LARGE)
        elif not depth:
            parts.append(text[position : token.start()])
            position = token.end()
    if depth:
        raise StructureError(SkipReason.MALFORMED)
    return [*parts, text[position:]]


def render_wikitext(value: str) -> str:
    """Return `value` as annotated text on one line."""
    if not _INLINE_MARKUP.search(value):
        return " ".join(value.split())
    if len(value) > MAX_VALUE_LENGTH:
        raise StructureError(SkipReason.TOO_LARGE)
    if "{|" in value or "<nowiki" in value or "<math" in value:
        raise StructureError(SkipReason.UNSUPPORTED_MARKUP)
    parts = _ASIDE.split(value)
    parts[1::2] = [annotate(" ".join(aside.split())) for aside in parts[1::2]]
    parts[::2] = map(_render_inline, parts[::2])
    return join_lines(decode_entities("".join(parts)))


def _render_inline(text: str) -> str:
    text = _LINK.sub(_render_link, text)
    if "{{" in text:
        text = _WRAPPER.sub(r"\1", _DATE.sub(r"\1-\2-\3", _CONVERT.sub(r"\1 \2", text)))
    return _LINE_BREAK.sub("\n", _EMPHASIS.sub(lambda match: emphasize(match[2], _EMPHASIS_MARKERS[match[1]]), text))


def _render_link(link: re.Match[str]) -> str:
    target, label = link.groups()
    return target if label in (None, target) else f"{label} {annotate(f'({target})')}"
