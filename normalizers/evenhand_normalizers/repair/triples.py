"""Restore the brackets of corrupted triples."""

import re
from collections import Counter
from typing import NamedTuple

from evenhand_normalizers.corruption import LOOK_ALIKES, PUNCTUATION
from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.parsers.triples import (
    IDENTIFIER,
    MAX_LINE_LENGTH,
    build_graph_block,
    is_graph,
    is_predicate,
    split_parts,
)
from evenhand_normalizers.records import Row
from evenhand_normalizers.repair.delimiters import MARK, REPAIR

_OPENING_BRACKETS, _CLOSING_BRACKETS = "(" + LOOK_ALIKES["("], ")" + LOOK_ALIKES[")"]
_NOT_TRIPLE = re.compile(rf"\s*+{MARK} |.?\w++: |[^,]*? — |.*</")
# A mark that may be the end of the value itself: `Inc.`, `U.S.`, `C#`, `A*`.
_VALUE_ENDING = re.compile(r"(?:\b(?:[A-Z][a-z]{0,2}|Corp|Bros)\.|\.\w\.|\b[A-Z][#*])$")
_SENTENCE_ENDINGS = (".", "?")


class CorruptedTriple(NamedTuple):
    """A line as its `text` and the remnants of its brackets, which are empty if they were deleted."""

    opening: str
    text: str
    closing: str
    parts: Row

    @property
    def has_bracket(self) -> bool:
        return self.opening in tuple(_OPENING_BRACKETS) or self.closing in tuple(_CLOSING_BRACKETS)


def repair_triples(lines: SourceLines, first: int) -> ParseResult:
    intact_end = lines.find_run_end(first, _is_intact)
    if intact_end > first and lines.get_line(intact_end).count(", ") < 2:
        return intact_end
    triples = _parse_lines(lines, first)
    stop = first + len(triples)
    if intact_end >= stop:
        return intact_end
    is_plausible = _mark_plausible(triples)
    if not is_plausible[0] and not is_predicate(triples[0].parts[1]) and not triples[0].opening:
        return first + 1 if len(triples) < 8 or is_plausible[1] else stop
    triples = _drop_trailing_sentences(triples, is_plausible)
    if intact_end >= first + len(triples) or not _are_triples(triples):
        return stop
    span = lines.get_full_span(first, first + len(triples))
    block = build_graph_block(span, "brackets", [triple.parts for triple in triples], REPAIR)
    return [block.with_restored_source("\n".join(f"({triple.text})" for triple in triples))]


def _parse_lines(lines: SourceLines, first: int) -> list[CorruptedTriple]:
    triples: list[CorruptedTriple] = []
    while lines.get_line(first + len(triples)) and (
        triple := _parse_line(lines.raw[first + len(triples)].rstrip("\r"))
    ):
        triples.append(triple)
    return triples


def _drop_trailing_sentences(triples: list[CorruptedTriple], is_plausible: list[bool]) -> list[CorruptedTriple]:
    count = len(triples)
    while count and not is_plausible[count - 1] and triples[count - 1].closing in _SENTENCE_ENDINGS:
        count -= 1
    return triples[:count]


def _is_intact(line: str) -> bool:
    return line[:1] + line.rstrip(",;.")[-1:] in ("()", "[]")


def _mark_plausible(triples: list[CorruptedTriple]) -> list[bool]:
    """Return for each line whether it has a bracket's remnant, an identifier, or a part that another line has too."""
    counts = Counter(part for triple in triples for part in {triple.parts[0], triple.parts[1], triple.parts[-1]})
    return [
        triple.has_bracket
        or bool(triple.opening.strip() or IDENTIFIER.fullmatch(triple.parts[1]))
        or max(counts[triple.parts[index]] for index in (0, 1, -1)) > 1
        for triple in triples
    ]


def _are_triples(triples: list[CorruptedTriple]) -> bool:
    """Lists have commas too. Triples have remnants of their brackets, or identifiers as predicates."""
    rows = [triple.parts for triple in triples]
    if not is_graph(rows) or all(map(IDENTIFIER.fullmatch, rows[0])):
        return False
    has_identifiers = all(any(map(IDENTIFIER.fullmatch, row[1:-1])) for row in rows)
    if len(rows) > 1:
        return has_identifiers or _have_remnants(triples)
    if triples[0].has_bracket:
        return has_identifiers or triples[0].closing != "."
    return has_identifiers and len(rows[0]) == 3 and not rows[0][0].islower()


def _have_remnants(triples: list[CorruptedTriple]) -> bool:
    bracket_count = sum(triple.has_bracket for triple in triples)
    if bracket_count * 2 >= len(triples):
        return True
    subjects = {triple.parts[0] for triple in triples}
    is_linked = len(subjects) < len(triples) or any(triple.parts[-1] in subjects for triple in triples)
    remnants = {remnant for triple in triples for remnant in (triple.opening, triple.closing) if remnant}
    are_sentences = sum(triple.closing in _SENTENCE_ENDINGS for triple in triples) * 3 >= len(triples) * 2
    return is_linked and (bracket_count > 0 or (not are_sentences and len(remnants) > 1))


def _parse_line(line: str) -> CorruptedTriple | None:
    if len(line) > MAX_LINE_LENGTH or line.count(", ") < 2 or _is_prose(line) or _NOT_TRIPLE.match(line):
        return None
    if line.endswith(("),", ");", ").")) and line[0] == "(" and line.count("(") == line.count(")"):
        line = line[:-1]
    opening = line[0] if _starts_with_remnant(line) else ""
    closing = line[-1] if _ends_with_remnant(line) else ""
    text = line[len(opening) : len(line) - len(closing)].strip()
    parts = split_parts(text)
    if not 3 <= len(parts) <= 12 or not all(parts) or parts[0].count(" ") > 11:
        return None
    # An unbalanced bracket in the subject is a function call or a numbered reference.
    is_balanced = parts[0].count("(") == parts[0].count(")") and parts[0].count("[") == parts[0].count("]")
    return CorruptedTriple(opening, text, closing, parts) if is_balanced else None


def _is_prose(line: str) -> bool:
    return line[-1] == "." and line[0].isalpha() and (line.find(", ") > 80 or len(line) > 400)


def _starts_with_remnant(line: str) -> bool:
    if line[0] == "[":
        subject = line[: line.find(", ")]
        return subject.count("[") > subject.count("]")
    return line[0] in f" {_OPENING_BRACKETS}{PUNCTUATION}"


def _ends_with_remnant(line: str) -> bool:
    last = line[-1]
    if line[-3:-1] == ", ":
        return False  # The mark is the whole value.
    if last in ")]":
        value = line[line.find(", ") :]
        return value.count(last) > value.count("(" if last == ")" else "[")
    return last in f" {_CLOSING_BRACKETS}{PUNCTUATION}" and not _VALUE_ENDING.search(line[-12:])
