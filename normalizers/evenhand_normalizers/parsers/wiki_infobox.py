"""MediaWiki infoboxes, complete or truncated."""

import re

from evenhand_normalizers.annotations import has_annotations, make_plain_record, strip_annotations
from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.parsers.wikitext import render_wikitext, split_parameters
from evenhand_normalizers.records import Block, BlockContent, Pair, Record
from evenhand_normalizers.skip_reasons import SkipReason, StructureError
from evenhand_normalizers.tables.cells import NAME_KEYS
from evenhand_normalizers.tables.subjects import build_block, build_pair_record, build_record

PARAMETER = re.compile(r"\| ?\w[\w ]{0,60}+=(?:[^|\[{]++|\[\[[^\[\]]*+\]\]|\{\{[^{}]*+\}\})*+")

_OPENING = re.compile(r"\{\{\s*+(?:infobox|ficha|[\w ]{0,24}box\b)", re.IGNORECASE)
_BRACES = re.compile(r"\{\{|(\}\})")
_TEMPLATE_PREFIX = re.compile(r"^[Ii]nfobox[ _]?")
_LOST_PARAMETER = re.compile(r"\n[^\n=<*]{1,60} [=＝] ")
_PARAGRAPH_BREAK = re.compile(r"\S *+\r?\n\r?\n\w")
_NAME_LABEL = re.compile(r"(?:official|common|conventional_long|company|show|club|full)?[_ ]?name|title")
_MEDIA_LABEL = re.compile("image|logo|map|color|colour|background", re.IGNORECASE)
# With a lost pipe or equals sign, a line is parsed as part of the previous value.
_INTACT_LINES = re.compile(r"[^\n]*+(?:\n[ \t]*+\|[^\n=]*+=[^\n]*+)*+\s*+")
_PLAIN_TEXT = r"[^\s|{}\[<&']++(?: [^\s|{}\[<&']++)*+"
_PLAIN_PARAMETER = re.compile(rf"\n\| ?(\w++(?: \w++)*+) *+= ?({_PLAIN_TEXT})")
_PLAIN_INFOBOX = re.compile(rf"\{{\{{Infobox ?((?:\w++ ?)*+)(?<! )(?:{_PLAIN_PARAMETER.pattern})++\n\}}\}}")


def parse_plain_infobox(lines: SourceLines, first: int) -> ParseResult:
    """The fast path for an intact infobox with one parameter on each line and no markup in its values."""
    match = _PLAIN_INFOBOX.match(lines.text, lines.get_start(first))
    if not match:
        return first
    records = (_build_infobox_record(_PLAIN_PARAMETER.findall(match[0]), has_opening=True),)
    plain = (make_plain_record(records[0]),) if has_annotations(records[0].key) else records
    return [Block("infobox", *match.span(), plain, "", (), None, BlockContent("wiki_infobox", records, (), match[1]))]


def find_intact_infobox_end(lines: SourceLines, first: int) -> int | None:
    """Return the end of the closed template on line `first`, if each of its lines is one whole parameter."""
    start = lines.get_start(first)
    end = lines.find_bracket_end(_BRACES, start)
    return end if end and _INTACT_LINES.fullmatch(lines.text, start, end - 2) else None


def parse_wiki_infobox(lines: SourceLines, first: int) -> ParseResult:
    start = lines.get_start(first)
    is_open = _OPENING.match(lines.text, start) is not None
    if is_open and (end := lines.find_bracket_end(_BRACES, start)):
        return [build_infobox_block((start, end), lines.text[start:end])]
    stop = lines.find_run_end(first + is_open, PARAMETER.fullmatch)
    if stop - first < 2:
        return stop
    span = lines.get_span(first, stop + (lines.get_line(stop) == "}}"))
    return [build_infobox_block(span, lines.text[span[0] : span[1]], "read an infobox that was cut")]


def build_infobox_block(span: tuple[int, int], source: str, *repairs: str) -> Block:
    """Parse `source`, which may lack the opening line or the closing braces. The infobox's type is the caption."""
    body = source.removeprefix("{{")
    if body.count("}}") > body.count("{{"):
        body = body.removesuffix("}}")
    try:
        template, *parameters = split_parameters(body)
        pairs = [pair for pair in map(_parse_parameter, parameters) if pair[1]]
        caption = render_wikitext(_TEMPLATE_PREFIX.sub("", template.strip()))
        if not pairs:
            raise StructureError(SkipReason.MALFORMED)
    except StructureError as error:
        return Block("infobox", *span, skip_reason=error.reason)
    record = _build_infobox_record(pairs, has_opening=source.startswith("{{"))
    return build_block("infobox", span, BlockContent("wiki_infobox", (record,), (), caption), "", repairs)


def _build_infobox_record(pairs: list[Pair], has_opening: bool) -> Record:
    """The first parameter is as often an image as a name, so a name parameter has priority."""
    for index, (label, value) in enumerate(pairs):
        if (label.lower() in NAME_KEYS or _NAME_LABEL.fullmatch(label.lower())) and strip_annotations(value):
            return build_record(pairs, index)
    return (
        build_pair_record(pairs) if has_opening and not _MEDIA_LABEL.search(pairs[0][0]) else build_record(pairs, None)
    )


def _parse_parameter(parameter: str) -> Pair:
    label, equals, value = parameter.partition("=")
    if not equals or "{{" in label or "[[" in label or "<" in label:
        label, value = "", parameter
    value = value.rstrip()
    if "\n" in value:
        if _PARAGRAPH_BREAK.search(value):
            raise StructureError(SkipReason.MULTILINE_VALUE)
        if "{{" not in value and "<!--" not in value and _LOST_PARAMETER.search(value):
            raise StructureError(SkipReason.AMBIGUOUS_DELIMITERS)
    return render_wikitext(label), render_wikitext(value)
