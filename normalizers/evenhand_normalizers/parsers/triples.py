"""Triples as `(subject, predicate, object)` and as `subject -> predicate -> object`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.records import Block, BlockContent, Row, Syntax
from evenhand_normalizers.skip_reasons import SkipReason
from evenhand_normalizers.tables.cells import classify_cell, clean_row, is_figure, is_sentence
from evenhand_normalizers.tables.subjects import group_triples

MAX_LINE_LENGTH = 2000
IDENTIFIER = re.compile(r"[^\W\d_][^\s_]*+_\S++|[a-z]++[A-Z]\w*+|\[?[A-Z]{3}[^\sa-z]*+")

_BULLET = r"(?:[-*•] |\d{1,3}[.)] )?"
_BRACKETED = re.compile(rf"{_BULLET}(?:\((?P<round>.+)\)|\[(?P<square>[^\[\]]+)\])[,;.]?")
_QUOTED_TUPLE = re.compile(rf"""{_BULLET}[(\[]["']""")
_BETWEEN_TRIPLES = re.compile(r"\)[,;]? ?\(")
_PART = re.compile(r""" *+(?:"([^"]*+)"|“([^”]*+)”|'([^']*+)'|((?:[^,]++|,(?! ))++))(?:, |$)""")
_ARROW = re.compile(r" (?:-{1,2}>|→) ")
_CYPHER_EDGE = re.compile(rf"{_BULLET}\(?([^\[\]()]+?)\)? ?-{{1,2}} ?\[:?([^\[\]]++)\] ?-{{1,2}}> ?\(?([^()]++)\)?")
_VERB_PHRASE = re.compile(
    r"(?:Is|Are|Was|Were|Has|Have|Had)\b.*|.+ (?:in|of|by|at|to|for|with|from|on)|[A-Z][a-z]{3,}ed"
)
_CONNECTIVES = frozenset({"and", "or", "but", "however", "though", "which", "who", "then", "e.g.", "i.e.", "see"})
_PLAIN_PART = r"""((?!["'“])[^\s,()|]++(?: [^\s,()|]++)*+)"""
_PLAIN_TRIPLE = re.compile(rf"\({_PLAIN_PART}, {_PLAIN_PART}, {_PLAIN_PART}\)")
_PLAIN_TRIPLES = re.compile(rf"(?:{_PLAIN_TRIPLE.pattern}(?:\n|\Z))++")


def parse_plain_triples(lines: SourceLines, first: int) -> ParseResult:
    """The fast path for a paragraph of bracketed triples without quotation marks or further commas."""
    match = _PLAIN_TRIPLES.match(lines.text, lines.offsets[first])
    rows = _PLAIN_TRIPLE.findall(match[0]) if match else []
    stop = first + len(rows)
    if not rows or lines.get_line(stop) or not is_graph(rows):
        return stop
    return [build_graph_block(lines.get_span(first, stop), "brackets", rows)]


def parse_bracketed_triples(lines: SourceLines, first: int) -> ParseResult:
    rows: list[Row] = []
    stop = first
    while line_rows := _split_bracketed_line(lines.get_line(stop)):
        rows += line_rows
        stop += 1
    is_whole_text = len(lines.stripped) < 3 and not any(lines.stripped[:first] + lines.stripped[stop:])
    if not rows or not is_graph(rows, is_whole_text=is_whole_text):
        return stop
    if _QUOTED_TUPLE.match(lines.stripped[first]) and are_query_rows(rows):
        return stop
    block = build_graph_block(lines.get_span(first, stop), "brackets", rows)
    # List numbers may be cited, and statements have no place for them.
    return [replace(block, skip_reason=SkipReason.UNSUPPORTED_MARKUP) if lines.stripped[first][0].isdigit() else block]


def parse_arrow_triples(lines: SourceLines, first: int) -> ParseResult:
    rows: list[Row] = []
    while row := _split_arrow_line(lines.get_line(first + len(rows))):
        rows.append(row)
    stop = first + len(rows)
    # `File -> Save -> PDF` and `wash -> dry -> fold` are paths. A predicate is written unlike its subject and object.
    has_values = len(rows) > 1 and any(classify_cell(row[2]) != "text" for row in rows)
    if not has_values and sum(map(_has_distinct_predicate, rows)) * 3 < max(len(rows), 1):
        return stop
    return [build_graph_block(lines.get_span(first, stop), "arrows", rows)]


def split_parts(text: str) -> Row:
    """Split the inside of a triple at its commas, except within quotation marks or a number."""
    if text.count(" | ") == 2 and text.find(" | ") < (text + ", ").find(", "):
        return clean_row(text.split(" | "))
    if ", " not in text:
        return clean_row(text.split(",")) if text.count(",") == 2 else [text]
    if '"' in text or "'" in text or "“" in text:
        return clean_row(list(map("".join, _PART.findall(text))))
    return clean_row(text.split(", "))


def is_predicate(part: str) -> bool:
    """Return whether `part` is written as predicates usually are, and names are not."""
    return part[0].islower() or IDENTIFIER.fullmatch(part) is not None


def is_graph(rows: Sequence[Row], *, is_whole_text: bool = False) -> bool:
    """Return whether `rows` are triples, and not coordinates, citations, lists or parenthetical remarks."""
    subject_count = len({row[0] for row in rows})
    if len(rows) > 2 and subject_count == 1 and all(row[1].isidentifier() for row in rows):
        return True
    if any(map(_is_remark, rows)) or max(max(map(len, row)) for row in rows) == 1:
        return False
    if subject_count < len(rows) and all(map(_has_period_predicate, rows)):
        return True
    if sum(any(map(_can_be_predicate, row[1:-1])) for row in rows) * 2 <= len(rows) - (len(rows) > 3):
        return False
    return len(rows) > 1 or _is_single_triple(rows[0], is_whole_text)


def are_query_rows(rows: Sequence[Row]) -> bool:
    """Return whether tuples may be the rows of a table: `('Anna', 'sales', 52000)` does not state Anna's sales."""
    subjects = {row[0] for row in rows}
    is_linked = len(subjects) < len(rows) or any(row[-1] in subjects for row in rows)
    return not is_linked and not any(IDENTIFIER.fullmatch(row[1]) or _VERB_PHRASE.fullmatch(row[1]) for row in rows)


def build_graph_block(span: tuple[int, int], syntax: Syntax, rows: Sequence[Row], *repairs: str) -> Block:
    """Build a block from `rows`, which have more than three parts where a subject or an object contains a comma."""
    triples = [row for row in rows if len(row) == 3]
    if len(triples) < len(rows):
        subjects, predicates = {row[0] for row in triples}, {row[1] for row in triples}
        triples = [triple for row in rows if (triple := _join_surplus_parts(row, subjects, predicates))]
    records = group_triples(triples)
    if len(triples) < len(rows):
        return Block("kg", *span, records, skip_reason=SkipReason.AMBIGUOUS_DELIMITERS)
    return Block("kg", *span, records, "", repairs, None, BlockContent(syntax, records))


def _join_surplus_parts(row: Row, subjects: set[str], predicates: set[str]) -> Row | None:
    """Return `row` as a triple if all the evidence points to one predicate."""
    if len(row) == 3:
        return row
    candidates = {index for index in range(1, min(len(row) - 1, 6)) if _can_be_predicate(row[index])}
    evidence = [
        {index for index in candidates if ", ".join(row[:index]) in subjects},
        {index for index in candidates if row[index] in predicates},
        {index for index in candidates if IDENTIFIER.fullmatch(row[index])},
    ]
    if not any(evidence) and [index for index in candidates if row[index][0].islower()] == [1]:
        candidates = {1}
    indexes = candidates.intersection(*filter(None, evidence))
    if len(indexes) != 1:
        return None
    index = indexes.pop()
    return [", ".join(row[:index]), row[index], ", ".join(row[index + 1 :])]


def _split_bracketed_line(line: str) -> list[Row]:
    match = _BRACKETED.fullmatch(line)
    if not match:
        return []
    inner = match["round"] or match["square"]
    groups = [inner]
    if ")" in inner and not 0 <= inner.find("(") < inner.find(")") and '"' not in inner:
        # Several triples share the line, or it is not in brackets at all: `(a) one, two, three (b)`.
        groups = _BETWEEN_TRIPLES.split(inner)
        if any("(" in group or ")" in group for group in groups):
            return []
    rows = list(map(split_parts, groups))
    return rows if min(map(len, rows)) >= 3 and all(map(all, rows)) else []


def _split_arrow_line(line: str) -> Row | None:
    if len(line) > MAX_LINE_LENGTH or "</" in line or not ("->" in line or "→" in line):
        return None
    edge = _CYPHER_EDGE.fullmatch(line) if "]-" in line or "] -" in line else None
    row = clean_row(_ARROW.split(line.removeprefix("- ")))
    if edge and len(row) != 3:
        row = clean_row(list(edge.groups()))
    if len(row) != 3 or not all(row) or not _can_be_predicate(row[1]):
        return None
    return row if "({" in line or _can_be_subject(row) else None


def _can_be_subject(row: Row) -> bool:
    has_label = ": " in row[0] and not (IDENTIFIER.fullmatch(row[1]) and " " in row[0].partition(": ")[0])
    return not has_label and row[0].count(" ") <= 11 and "::" not in row[0]


def _can_be_predicate(part: str) -> bool:
    words = part.split()
    if not 0 < len(words) <= 8 or words[0].lower() in _CONNECTIVES:
        return False
    return classify_cell(part) != "period" and not is_figure(part)


def _has_period_predicate(row: Row) -> bool:
    """Match triples such as `(Revenue, 2019, 41)`."""
    return len(row) == 3 and classify_cell(row[1]) == "period"


def _is_remark(row: Row) -> bool:
    if row[0].lower() in _CONNECTIVES or row[0].lower().startswith("see "):
        return True
    return len(row) == 3 and any(" " in part and part.partition(" ")[0] in _CONNECTIVES for part in row[1:])


def _is_single_triple(row: Row, is_whole_text: bool) -> bool:
    if any(map(IDENTIFIER.fullmatch, row[1:-1])):
        return True
    return not is_sentence(" ".join(row)) and (_has_distinct_predicate(row) or (is_whole_text and len(row) == 3))


def _has_distinct_predicate(row: Row) -> bool:
    subject, predicate, value = row[:3]
    if IDENTIFIER.fullmatch(predicate):
        return "_" in predicate or not (subject.isupper() and value.isupper())
    return not subject.islower() and (predicate[0].islower() or _VERB_PHRASE.fullmatch(predicate) is not None)
