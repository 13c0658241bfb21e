"""The verifier's lexers for HTML and MediaWiki markup, which compute the text that each cell must become."""

import html
import re
from typing import NamedTuple

from evenhand_normalizers.verification.content import (
    Cells,
    LexedContent,
    LexedRecords,
    LexedTable,
    Pairs,
    squeeze_spaces,
)

_MAX_CELL_COUNT = 2_000_000
_TAG = re.compile(r"""<(/?)(\w++)((?:[^<>"']++|"[^"]*+"|'[^']*+')*+)>""")
_TABLE_TAG = re.compile(
    r"""<(/?)(table|caption|thead|tbody|tfoot|tr|td|th|colgroup|col)\b((?:[^<>"]++|"[^"]*+")*+)>""", re.I
)
_ATTRIBUTE = re.compile(r"""([\w-]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s"']++)))?""")
_NOTED_STYLE = re.compile(r"(?:^|;)(color|background|font-weight|font-style)(?:-color)?:([^;]*+)")
_NEUTRAL_VALUES = ("", "transparent", "none", "inherit", "normal", "400")
_EMPHASIS = {"b": "**", "strong": "**", "i": "*", "em": "*", "u": "__", "''": "*", "'''": "**", "'''''": "***"}
_WIKI_ADDRESS = re.compile(r"(?:(?:https?:)?//\w+\.wikipedia\.org)?/(?:wiki/|w/index\.php\?title=)")
_BREAKING_TAGS = "br p div ul li dl dd dt hr center".split()
_TRANSPARENT_TAGS = "td th caption span small big abbr a code tt time nobr wbr bdi cite img".split()
_VERBATIM = re.compile(r"(<!--.*?-->|<ref\b[^<>]*/>|<ref\b.*?</ref>)", re.DOTALL)
_NESTED = re.compile(r"\[\[[^\[\]]*+\]\]|\{\{[^{}]*+\}\}|<!--.*?-->", re.DOTALL)
_MASKS = str.maketrans("|[]{}<=\n", "\ue000\ue001\ue002\ue003\ue004\ue005\ue006\ue007")
_UNMASKS = {mask: character for character, mask in _MASKS.items()}
_WIKITEXT_RULES = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"\[\[(?-i:([^\[\]|:{}]++)(?:\|\1)?)\]\]", r"\1"),
        (r"\[\[([^\[\]|:{}]++)\|([^\[\]|{}]++)\]\]", r"\2 (\1)"),
        (
            r"\{\{(?-i:convert|cvt)\|([\d.,]++)\|(?!(?:to|and|or|by|x)\|)([a-z][\w/]*+)(?:\|[a-z][\w/]*+(?:=\w++)?)*+(?:\|\d)?\}\}",
            r"\1 \2",
        ),
        (
            r"\{\{(?:birth|death|start|end) date(?: and age)?\|(\d{4})\|(\d\d?)\|(\d\d?)(?:\|[dm]f=\w+)?\}\}",
            r"\1-\2-\3",
        ),
        (r"\{\{(?:nowrap|small|plainlist|flatlist)\s*\|([^{}|=]*+)\}\}", r"\1"),
        (r"('{5}|'{2,3})(?!')(.+?)\1", lambda match: _add_emphasis(match[1], match[2])),
        (r"</?br ?/?>|\n\*(?!\*) ?", "\n"),
    )
]


class LexedCell(NamedTuple):
    text: str
    is_header: bool
    attributes: dict[str, str]


def decode_entities(text: str) -> str:
    return re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), text)


def lex_html(source: str) -> LexedContent:
    _, *parts = _TABLE_TAG.split(source)
    rows: list[list[LexedCell]] = [[]]
    caption = ""
    row_notes: list[str] = []
    is_in_head = False
    for slash, name, attribute_text, text in zip(*(parts[start::4] for start in range(4)), strict=True):
        tag, attributes = slash + name.lower(), _lex_attributes(attribute_text)
        if tag == "caption":
            caption += _lex_cell_markup(tag, attributes, text, [])
        elif tag in ("td", "th"):
            cell = _lex_cell_markup(tag, attributes, text, row_notes if tag == "td" and not rows[-1] else [])
            rows[-1].append(LexedCell(cell, is_in_head or tag == "th", attributes))
        elif text.strip():
            raise ValueError("the table has text outside its cells")
        elif tag == "tr":
            rows.append([])
            row_notes = _get_style_notes(tag, attributes)
        elif tag in ("thead", "/thead", "tbody"):
            is_in_head = tag == "thead"
    return _arrange_cells(list(filter(None, rows)), caption)


def lex_wiki_table(source: str) -> LexedContent:
    rows: list[list[LexedCell]] = [[]]
    caption = ""
    row_notes: list[str] = []
    for line in map(str.strip, re.split(r"\n\s*+(?=[|!])", _mask_nested(source))):
        if line.startswith(("{|", "|-", "|}")):
            if "\n" in line:
                raise ValueError("the table has text outside its cells")
            rows.append([])
            row_notes = _get_style_notes("tr", _lex_attributes(line[2:])) if line[1] == "-" else []
        elif line.startswith("|+"):
            caption += _lex_wiki_cell(line[2:], "caption", []).text
        else:
            tag = {"!": "th", "|": "td"}[line[0]]
            for text in re.split(r"!!|\|\|" if tag == "th" else r"\|\|", line[1:]):
                rows[-1].append(_lex_wiki_cell(text, tag, row_notes if tag == "td" and not rows[-1] else []))
    return _arrange_cells(list(filter(None, rows)), caption)


def lex_wiki_infobox(source: str) -> LexedRecords:
    """A parameter without a value is not displayed, so it is not content."""
    template, *parameters = _mask_nested(source.removeprefix("{{")).removesuffix("}}").split("|")
    pairs = []
    for parameter in parameters:
        label, equals, value = parameter.partition("=")
        pair = (_lex_wikitext(label), _lex_wikitext(value)) if equals else ("", _lex_wikitext(label))
        if pair[1]:
            pairs.append(pair)
    template = template.strip()
    return LexedRecords(
        [pairs], _lex_wikitext(template[7:].removeprefix("_") if template[1:7] == "nfobox" else template)
    )


def _mask_nested(source: str) -> str:
    """Replace the delimiters inside links, templates and comments, from the innermost outwards."""
    for _ in range(13):
        source, count = _NESTED.subn(lambda match: match[0].translate(_MASKS), source)
        if not count:
            break
    return source


def _lex_wikitext(text: str) -> str:
    if text.isascii() and "<" not in text and "'" not in text and "&" not in text and "\n" not in text.rstrip():
        return " ".join(text.split())
    parts = _VERBATIM.split(text.translate(_UNMASKS))
    for pattern, replacement in _WIKITEXT_RULES:
        parts[::2] = [pattern.sub(replacement, part) for part in parts[::2]]
    parts[1::2] = [" ".join(part.split()) for part in parts[1::2]]
    return squeeze_spaces(decode_entities("".join(parts)))


def _lex_wiki_cell(text: str, tag: str, row_notes: list[str]) -> LexedCell:
    attribute_text, pipe, content = text.partition("|")
    if pipe and attribute_text.strip() and "=" not in attribute_text and attribute_text.strip() != "nowrap":
        raise ValueError("the text before the pipe is not attributes")
    attributes = _lex_attributes(attribute_text) if pipe else {}
    if _get_wrapper(tag, attributes):
        raise ValueError("the cell is hidden or struck out")
    value = (
        _lex_wikitext(content if pipe else text)
        + _join_notes(_get_style_notes(tag, attributes))
        + _join_notes(row_notes)
    )
    return LexedCell(value.strip(), tag == "th", attributes)


def _lex_attributes(text: str) -> dict[str, str]:
    return {
        name.lower(): " ".join(html.unescape("".join(values)).split()) for name, *values in _ATTRIBUTE.findall(text)
    }


def _get_style(attributes: dict[str, str]) -> str:
    return attributes.get("style", "").replace(" ", "").lower()


def _get_style_notes(tag: str, attributes: dict[str, str]) -> list[str]:
    if not attributes or tag in ("th", "caption"):
        return []
    styles = [
        ("background", attributes.get("bgcolor", "").replace(" ", "").lower()),
        *_NOTED_STYLE.findall(_get_style(attributes)),
    ]
    return [f"{name} {value}" for name, value in styles if value not in _NEUTRAL_VALUES]


def _get_wrapper(tag: str, attributes: dict[str, str]) -> str:
    style = _get_style(attributes)
    if "hidden" in attributes or "display:none" in style or "visibility:hidden" in style:
        return "hidden"
    if tag in ("s", "del", "strike") or "line-through" in style:
        return "struck out"
    return "footnote" if attributes.get("class") == "reference" else ""


def _join_notes(notes: list[str]) -> str:
    return f" ({', '.join(notes)})" if notes else ""


def _lex_cell_markup(tag: str, attributes: dict[str, str], markup: str, row_notes: list[str]) -> str:
    """Replace each element, from the innermost outwards, by its text and what its tag and attributes add."""
    first_text, *parts = _TAG.split(markup.replace("\n", " "))
    stack = [(tag, attributes, [html.unescape(first_text)])]
    for slash, name, attribute_text, text in zip(*(parts[start::4] for start in range(4)), strict=True):
        name = name.lower()
        if not slash:
            stack.append((name, _lex_attributes(attribute_text), []))
        if slash or name in ("br", "hr", "wbr", "img"):
            open_name, open_attributes, texts = stack.pop()
            if open_name != name:
                raise ValueError(f"</{name}> closes <{open_name}>")
            stack[-1][2].append(_replace_element(name, open_attributes, _join_texts(texts)))
        stack[-1][2].append(html.unescape(text))
    ((_, _, texts),) = stack
    cell = squeeze_spaces(_replace_element(tag, attributes, _join_texts(texts)).strip() + _join_notes(row_notes))
    return re.sub(r"\^\(([-−]?\d+)\)(?=[\s)]|$)", r"^\1", cell) if parts or attributes or row_notes else cell


def _join_texts(texts: list[str]) -> str:
    if re.search(r"\d[*_]*+\0++[*_]*+\d", "\0".join(texts)):
        raise ValueError("removing a tag would join two numbers")
    return "".join(texts)


def _replace_element(tag: str, attributes: dict[str, str], text: str) -> str:
    if notes := _get_payload(tag, attributes, " ".join(text.split())) + _get_style_notes(tag, attributes):
        text = text.rstrip() + _join_notes(notes) + text[len(text.rstrip()) :]
    wrapper, content = _get_wrapper(tag, attributes), squeeze_spaces(text)
    if wrapper and content:
        text = f" ({wrapper}: {content}) "
    elif tag in ("sup", "sub") and content:
        text = f"{'^' if tag == 'sup' else '_'}({content})"
    elif tag in _EMPHASIS:
        text = _add_emphasis(tag, text)
    elif not wrapper and tag not in (*_BREAKING_TAGS, *_TRANSPARENT_TAGS, "sup", "sub"):
        raise ValueError(f"<{tag}> has no rendering")
    return f"\n{text}\n" if tag in _BREAKING_TAGS else text


def _add_emphasis(markup: str, text: str) -> str:
    start, end, marker = len(text) - len(text.lstrip()), len(text.rstrip()), _EMPHASIS[markup]
    return f"{text[:start]}{marker}{text[start:end]}{marker}{text[end:]}" if end else text


def _get_payload(tag: str, attributes: dict[str, str], text: str) -> list[str]:
    values = {name: attributes[name] for name in ("title", "href", "alt", "src") if attributes.get(name)}
    address = values.get("href", "")
    if address.startswith("#cite_") or ("title" in values and _WIKI_ADDRESS.match(address)):
        del values["href"]
    payload = [value for value in values.values() if value != text]
    return ["image: " + ", ".join(payload)] if payload and tag == "img" else payload


def _arrange_cells(rows: list[list[LexedCell]], caption: str) -> LexedContent:
    if _has_side_labels(rows):
        rows = [row for row in rows if any(cell.text for cell in row)]
        if not caption and len(rows) > 1 and len(rows[0]) == 1 and rows[0][0].is_header:
            caption = rows.pop(0)[0].text
        return LexedRecords([_pair_cells(rows)], caption)
    header_count = next((i for i, row in enumerate(rows) if any(c.text and not c.is_header for c in row)), len(rows))
    return LexedTable(_fill_grid(rows), caption, header_count)


def _has_side_labels(rows: list[list[LexedCell]]) -> bool:
    shapes = {tuple(cell.is_header for cell in row) for row in rows if len(row) > 1}
    has_row_spans = any(_get_span(cell, "rowspan") > 1 for row in rows for cell in row)
    return (True, False) in shapes and shapes <= {(True, False), (False, False)} and not has_row_spans


def _get_span(cell: LexedCell, name: str) -> int:
    return int(cell.attributes.get(name, "1").strip("; ") or 1)


def _pair_cells(rows: list[list[LexedCell]]) -> Pairs:
    """A heading row is a prefix of the labels below it. Without rows below it, it is a value without a label."""
    texts = [[cell.text for cell in row if cell.text] for row in rows]
    has_no_value = [row[0].is_header and not any(cell.text for cell in row[1:]) for row in rows]
    pairs = []
    heading = ""
    for index, (*label, value) in enumerate(texts):
        if not has_no_value[index]:
            pairs.append((" / ".join(filter(None, [heading, *(text.rstrip(": ") for text in label)])), value))
        elif len(rows[index]) > 1:
            heading = ""
            pairs.append((value.rstrip(": "), ""))
        else:
            heading = value
            pairs += [("", heading)] * all(has_no_value[index + 1 : index + 2])
    return pairs


def _fill_grid(rows: list[list[LexedCell]]) -> list[Cells]:
    """Copy each cell to every position that it spans. A row with a single cell keeps its text in the first."""
    grid: list[dict[int, str]] = [{} for _ in rows]
    budget = _MAX_CELL_COUNT
    for index, row in enumerate(rows):
        is_single = len(row) == 1 and not grid[index]
        column = 0
        for cell in row:
            height, width = _get_span(cell, "rowspan"), _get_span(cell, "colspan")
            width = len(grid[0]) if is_single and width > 1 and index else width
            while column in grid[index]:
                column += 1
            if (budget := budget - min(height, len(rows)) * width) < 0:
                raise ValueError(f"the table has more than {_MAX_CELL_COUNT} cells")
            for covered in grid[index : index + height]:
                covered.update(dict.fromkeys(range(column, column + width), "" if is_single else cell.text))
                covered[column] = cell.text
            column += width
    return [[cells[column] for column in range(len(cells))] for cells in grid]
