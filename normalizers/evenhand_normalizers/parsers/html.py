"""HTML tables and infoboxes, complete or truncated."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from evenhand_normalizers.annotations import annotate, emphasize, join_lines
from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.parsers.attributes import ElementStyle, parse_attributes
from evenhand_normalizers.records import Block
from evenhand_normalizers.skip_reasons import SkipReason, StructureError
from evenhand_normalizers.tables.spans import MarkupTable, TableCell, build_markup_block, parse_span

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode

MAX_DEPTH = 100

_OPENING = re.compile(
    r"""<table\b[^<>]*+>(?=\s*+<(?:t[rhd]|tbody|thead|tfoot|caption|col|!--))   # not a mention of the tag
      | <tr\b[^<>]*+>(?=\s*+<t[dh]\b)                                           # rows of a table that began earlier""",
    re.IGNORECASE | re.VERBOSE,
)
_TABLE_TAG = re.compile(r"<(/?)table\b[^<>]*+>", re.IGNORECASE)
_ROWS = re.compile(
    r"(?:(?:[^<]++|<(?!/tr>|/?table\b))*+</tr>)++(?:\s*+</t(?:body|foot)>)?(?:\s*+</table>)?", re.IGNORECASE
)
_NESTING_TAG = re.compile(r"<(/?)(?!(?:br|img|hr|wbr|col|link|t[dhr]|li|p)\b)[a-z]", re.IGNORECASE)
_PARAGRAPH_BREAK = re.compile(r"[^>\s]\n\n[^<\s]")
_WIKI_LINK = re.compile(r"(?:(?:https?:)?//\w+\.wikipedia\.org)?/(?:wiki/|w/index\.php\?title=)")
_SIMPLE_EXPONENT = re.compile(r"\^\(([-−]?\d+)\)(?![^\s)])")
_JOINED_TOKENS = re.compile(r"\d\d|[a-z][A-Z]")
_INLINE_TAGS = frozenset("span b strong i em u small big abbr a code tt time nobr wbr bdi cite".split())
_BLOCK_TAGS = frozenset({"br", "p", "div", "ul", "li", "dl", "dd", "dt", "hr", "center"})
_STRIKE_TAGS = frozenset({"s", "del", "strike"})
_SCRIPT_MARKS = {"sup": "^", "sub": "_"}
_EMPHASIS_MARKERS = {"b": "**", "strong": "**", "i": "*", "em": "*", "u": "__"}
_EMPHASIS_CHARACTERS = annotate("*_")
_ALLOWED_TAGS = _INLINE_TAGS | _BLOCK_TAGS | _STRIKE_TAGS | {*_SCRIPT_MARKS, "img"}


def parse_html_tables(lines: SourceLines, first: int) -> ParseResult:
    text = lines.text
    blocks: list[Block] = []
    position, index = lines.offsets[first], first
    while opening := _OPENING.search(text, position, lines.offsets[min(index + 4, len(lines.raw))]):
        if opening.start() >= lines.offsets[index + 1]:
            break
        start, end = opening.start(), lines.find_bracket_end(_TABLE_TAG, opening.start())
        repairs = () if end else ("closed a table that was cut",)
        if end is None:
            if not (rows := _ROWS.match(text, opening.end())):
                tag = _TABLE_TAG.search(text, opening.end())
                return blocks or (lines.find_next_line(tag.start() + 1) - 1 if tag else len(lines.raw))
            end = rows.end()
        try:
            blocks.append(_parse_table((start, end), text[start:end], repairs))
        except StructureError as error:
            blocks.append(Block("table", start, end, skip_reason=error.reason))
        position, index = end, lines.find_next_line(end) - 1
    return blocks or first


def _parse_table(span: tuple[int, int], markup: str, repairs: tuple[str, ...]) -> Block:
    table = _find_table_node(markup)
    _require_no_style(table)
    caption = ""
    rows: list[list[TableCell]] = []
    errors: list[SkipReason] = []
    for section in table.iter():
        if section.tag == "caption":
            caption = _render_cell(section, (), errors)
        elif section.tag == "colgroup":
            _require_no_style(section, *section.iter())
        elif section.tag != "-comment":
            _require_no_style(section)
            rows += [_parse_row(row, section.tag == "thead", errors) for row in section.iter() if row.tag == "tr"]
    block = build_markup_block(span, MarkupTable("html", rows, caption, markup[:3].lower() == "<tr", repairs))
    if errors or "<!--" in markup:
        return replace(block, repairs=(), skip_reason=SkipReason.UNSUPPORTED_MARKUP, content=None)
    return block


def _require_no_style(*nodes: "LexborNode") -> None:
    if any(parse_attributes(node.tag or "", node.attributes) != ElementStyle() for node in nodes):
        raise StructureError(SkipReason.UNSUPPORTED_MARKUP)


def _find_table_node(markup: str) -> "LexborNode":
    from selectolax.lexbor import LexborHTMLParser

    depth = 0
    for closing_slash in _NESTING_TAG.findall(markup):  # The HTML parser is quadratic in the depth.
        depth = max(0, depth - 1) if closing_slash else depth + 1
        if depth > MAX_DEPTH:
            raise StructureError(SkipReason.TOO_LARGE)
    if "\n\n" in markup and _PARAGRAPH_BREAK.search(markup):
        raise StructureError(SkipReason.MULTILINE_VALUE)
    prefix = "<table>" if markup[:3].lower() == "<tr" else ""
    body = LexborHTMLParser(prefix + markup.encode(errors="replace").decode()).body
    nodes = [node for node in body.iter(include_text=True) if node.text().strip()] if body else []
    if len(nodes) != 1 or nodes[0].tag != "table":
        raise StructureError(SkipReason.MALFORMED)
    return nodes[0]


def _parse_row(row: "LexborNode", is_in_head: bool, errors: list[SkipReason]) -> list[TableCell]:
    """Return the cells of `row`, or none if it is hidden, struck out or has unsupported attributes."""
    try:
        style = parse_attributes("tr", row.attributes) if row.attributes else ElementStyle()
        if style.is_hidden or style.is_struck_out:
            raise StructureError(SkipReason.UNSUPPORTED_MARKUP)
    except StructureError as error:
        errors.append(error.reason)
        return []
    cells: list[TableCell] = []
    for node in row.iter():
        if node.tag in ("td", "th"):
            attributes = node.attributes
            spans = (parse_span(attributes.get("rowspan")), parse_span(attributes.get("colspan"))) if attributes else ()
            # The row's style is noted once, on its first cell.
            text = _render_cell(node, style.notes if node.tag == "td" and not cells else (), errors)
            cells.append(TableCell(text, is_in_head or node.tag == "th", *spans))
    return cells


def _render_cell(cell: "LexborNode", row_notes: tuple[str, ...], errors: list[SkipReason]) -> str:
    """Return the cell's text. A cell with unsupported markup has no plain value, and adds to `errors`."""
    child = cell.child
    if not row_notes and not cell.attributes and (child is None or (child.next is None and child.tag == "-text")):
        return " ".join(cell.text().split())
    try:
        text = join_lines(_render_element(cell, 0).strip() + _format_notes(row_notes))
    except StructureError as error:
        errors.append(error.reason)
        return annotate(" ".join(cell.text().split()))
    return _SIMPLE_EXPONENT.sub(r"^\1", text)


def _render_element(node: "LexborNode", depth: int) -> str:
    tag, attributes = node.tag or "", node.attributes
    if (depth and tag not in _ALLOWED_TAGS) or depth > MAX_DEPTH:
        raise StructureError(SkipReason.UNSUPPORTED_MARKUP)
    style = parse_attributes(tag, attributes) if attributes else ElementStyle()
    text = _render_children(node, depth + 1)
    if notes := (*_get_attribute_notes(tag, attributes, text), *style.notes):
        content = text.rstrip()
        text = content + _format_notes(notes) + text[len(content) :]
    if label := _get_wrapper_label(tag, attributes, style):
        text = f" {annotate(f'({label}: {join_lines(text)})')} " if text.strip() else text
    elif tag in _SCRIPT_MARKS and text.strip():
        text = f"{_SCRIPT_MARKS[tag]}({join_lines(text)})"
    elif tag in _EMPHASIS_MARKERS:
        text = emphasize(text, _EMPHASIS_MARKERS[tag])
    return f"\n{text}\n" if tag in _BLOCK_TAGS else text


def _render_children(node: "LexborNode", depth: int) -> str:
    """Raise `StructureError` where only a tag separates two words or numbers, as in `19<small>99</small>`."""
    parts = [
        (child.text_content or "").replace("\n", " ") if child.tag == "-text" else _render_element(child, depth)
        for child in node.iter(include_text=True)
    ]
    unmarked = filter(None, (part.strip(_EMPHASIS_CHARACTERS) for part in parts))
    if any(_JOINED_TOKENS.fullmatch(left[-1] + right[0]) for left, right in pairwise(unmarked)):
        raise StructureError(SkipReason.UNSUPPORTED_MARKUP)
    return "".join(parts)


def _get_wrapper_label(tag: str, attributes: dict[str, str | None], style: ElementStyle) -> str:
    if style.is_hidden:
        return "hidden"
    if style.is_struck_out or tag in _STRIKE_TAGS:
        return "struck out"
    return "footnote" if attributes.get("class") == "reference" else ""


def _get_attribute_notes(tag: str, attributes: dict[str, str | None], text: str) -> list[str]:
    """Return the attribute values that say more than the element's `text`. A wiki link's title is its address."""
    address, title, alternative, image = (
        " ".join((attributes.get(name) or "").split()) for name in ("href", "title", "alt", "src")
    )
    if address.startswith("#cite_") or (title and _WIKI_LINK.match(address)):
        address = ""
    notes = [note for note in (title, address, alternative, image) if note and note != " ".join(text.split())]
    return [f"image: {', '.join(notes)}"] if tag == "img" and notes else notes


def _format_notes(notes: tuple[str, ...]) -> str:
    return " " + annotate(f"({', '.join(notes)})") if notes else ""
