"""Lines and paragraphs: enough to see where a chunk ends, at far less than the cost of parsing it."""

import re
import sys
from collections.abc import Iterator
from itertools import pairwise

from evenhand.extraction.spans import Span, collect_bounded, trim_span

LABEL_PREFIX = r"[ \t]{0,16}+(?:<[a-z/]{1,6}>){0,8}+(?:#{1,6} |[-=]{2,10}+ ?)?+(?:\*\*)?+"
"""What may precede a label on its line: an indent, inline HTML, a heading mark, dashes or bold."""
LABEL_SUFFIX = r"(?:(?:\*\*)? ?[:：](?:\*\*| ?</[a-z]{1,6}>)?|(?:\*\*| ?[-=]{2,10}|</[a-z]{1,6}>)?(?=[ \t]*\r?$))"


class LinePattern:
    """A pattern for the start of a line. Searching for a line break first is ten times as fast as `^`."""

    def __init__(self, pattern: str, *, matches_inline_start: bool = False) -> None:
        flags = re.MULTILINE | re.IGNORECASE
        self.match = re.compile(pattern if matches_inline_start else f"^(?:{pattern})", flags).match
        self._find_line_breaks = re.compile(rf"\n(?![|\n])(?={pattern})", flags).finditer

    def finditer(self, text: str, start: int = 0, end: int = sys.maxsize) -> Iterator[re.Match[str]]:
        if match := self.match(text, start, end):
            yield match
        for line_break in self._find_line_breaks(text, start, end):
            if match := self.match(text, line_break.end(), end):
                yield match

    def search(self, text: str, start: int = 0, end: int = sys.maxsize) -> re.Match[str] | None:
        return next(self.finditer(text, start, end), None)


FENCE = LinePattern(r"[ \t]*+(?:```|~~~)[^`\n]*+$")
_LABEL_MARKS = ":：【#=*("
_MARKED_LINE = LinePattern(rf"[^\n{_LABEL_MARKS}]{{0,80}}+[{_LABEL_MARKS}]")
_UNFINISHED_LINE = re.compile(r"\n(?<![.!?。！？\n]\n)")
GRAPH_EDGE = re.compile(r"[^\n]{1,300}? -> [^\n]{1,300}? -> ")

_BLANK_LINES = re.compile(r"\n[ \t\r]*+\n(?:[ \t\r]*+\n)*+")
_MARKUP = re.compile(r"""[ \t]*(?:[|!<{}(\["｜]|@prefix|[-=+:| ]{3,}\r?$)""")
_FIELD = re.compile(r"[ \t]*(?:[-*] )?[^\s:.][^:.\n]{0,40}:(?: |\r?$)")
_COLUMNS = re.compile(r"\t|\S {2,}\S[^\n]{0,200}? {2}|[,;|][^\s\d]|\D[,;|]\d| \| | -+> | → | = ")
_SENTENCE_ENDS = (".", "!", "?", "。", "！", "？", "।", "؟", '."', ".”", ".)")
# Inside a line, two characters must precede a period, which excludes initials and "p. 2".
_FULL_STOP = re.compile(r"""[.!](?:(?<=\S{3})[\s"'”»)]|["'”»)]?\r?$)|[。！।]""", re.MULTILINE)
_BRACKETS = (("{{", "}}"), ("{|", "|}"), ("<table", "</table"), ("{\n", "\n}"), ("[\n", "\n]"))
_MAX_JOINED_PARAGRAPH_COUNT = 50


def is_plain_prose(text: str) -> bool:
    """Whether every line of `text` is whole sentences, so that none can be a label, a heading or a rule."""
    if "<" in text or "[" in text or "{" in text or _UNFINISHED_LINE.search(text):
        return False
    return not any(map(text.__contains__, _LABEL_MARKS)) or _MARKED_LINE.search(text) is None


def is_structured(line: str) -> bool:
    if _MARKUP.match(line):
        return True
    return not is_sentence(line) and bool(_FIELD.match(line) or _COLUMNS.search(line, 0, 300))


def is_sentence(line: str) -> bool:
    return line.rstrip().endswith(_SENTENCE_ENDS)


def has_sentence(text: str) -> bool:
    return _FULL_STOP.search(text) is not None


def is_caption(paragraph: str) -> bool:
    if "\n" in paragraph or len(paragraph) > 120:
        return False
    if paragraph.startswith("#") or paragraph.endswith((":", "：")):
        return True
    return paragraph.count(" ") < 7 and not (is_sentence(paragraph) or is_structured(paragraph))


def is_lead_in(text: str, start: int, end: int) -> bool:
    """Whether `start:end` holds at most a caption."""
    if end - start >= 400:
        return False
    lead_in = text[start:end].strip(' \t\r\n-=`"')
    return not lead_in or is_caption(lead_in)


def iter_lines(text: str, start: int, end: int) -> Iterator[Span]:
    while start < end:
        line_end = find_line_end(text, start, end)
        yield start, line_end
        start = line_end + 1


def find_line_end(text: str, start: int, end: int) -> int:
    line_end = text.find("\n", start, end)
    return end if line_end < 0 else line_end


def get_first_line(text: str, start: int, end: int) -> str:
    return text[start : min(end, start + 400)].partition("\n")[0]


def split_paragraphs(text: str, start: int, end: int) -> list[Span]:
    """Return the trimmed spans between blank lines. A blank line inside a template or a fence is no break."""
    cuts = [start, *(blank.end() for blank in collect_bounded(_BLANK_LINES.finditer(text, start, end))), end]
    spans = [span for a, b in pairwise(cuts) if (span := trim_span(text, a, b))[0] < span[1]]
    if len(spans) < 2 or not any(text.find(mark, start, end) >= 0 for mark in ("{", "<table", "[\n", "```")):
        return spans
    depths = [_count_open_brackets(text[a:b]) for a, b in spans]
    joined_spans, index = [], 0
    while index < len(spans):
        last_index = _find_closing_paragraph(depths, index)
        joined_spans.append((spans[index][0], spans[last_index][1]))
        index = last_index + 1
    return joined_spans


def _count_open_brackets(paragraph: str) -> tuple[int, int]:
    depth = sum(paragraph.count(opener) - paragraph.count(closer) for opener, closer in _BRACKETS)
    return depth, paragraph.count("```")


def _find_closing_paragraph(depths: list[tuple[int, int]], first_index: int) -> int:
    """Find the paragraph that closes what `first_index` opens. One that a chunker cut short closes itself."""
    depth = fence_count = 0
    for index in range(first_index, min(first_index + _MAX_JOINED_PARAGRAPH_COUNT, len(depths))):
        depth, fence_count = depth + depths[index][0], fence_count + depths[index][1]
        if depth <= 0 and fence_count % 2 == 0:
            return index
    return first_index
