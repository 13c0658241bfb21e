"""N-Triples, and Turtle without nested nodes or collections. A rewrite keeps each term as it is written."""

import re

from evenhand_normalizers.annotations import annotate
from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.records import BlockContent
from evenhand_normalizers.tables.subjects import build_block, group_triples

_NAME = r"""(?:<[^\s<>]*+>|[\w.-]*+:(?:[^\s<>;,."'\[\]()#]++|\.++(?=[\w:]))*+|\[\])"""
_STRING = r"""(?:"(?:[^"\\\s]++| (?! )|\\.)*+"|'(?:[^'\\\s]++| (?! )|\\.)*+')"""
_OBJECT = (
    rf"(?:{_NAME}|{_STRING}(?:@[a-zA-Z\d-]++|\^\^{_NAME})?|[-+]?\d*+\.?\d++(?:[eE][-+]?\d++)?|[-+]?\d++|true|false)"
)
_PREDICATE_OBJECTS = rf"(?:{_NAME}|a\b)\s*+{_OBJECT}(?:\s*+,\s*+{_OBJECT})*+"
_STATEMENT = re.compile(
    rf"\s*+(?!<\w++><){_NAME}\s*+{_PREDICATE_OBJECTS}(?:\s*+;[\s;]*+{_PREDICATE_OBJECTS})*+[\s;]*+\.(?=\s|$)"
)
_TOKEN = re.compile(rf"{_OBJECT}|a\b|[;,]")
_IRI_OR_PREFIXED_NAME = re.compile(r"(<[^<>]*[/#]|[\w.-]*+:)([^/#<>]++)(>?)")
_QUOTED_LITERAL = re.compile(r"""(["'])(.+)(\1[^"']*+)""")


def parse_turtle(lines: SourceLines, first: int) -> ParseResult:
    """Parse consecutive statements. Directives and comments between them stay in the text."""
    start = end = lines.get_start(first)
    triples: list[tuple[str, str, str]] = []
    while statement := _STATEMENT.match(lines.text, end):
        subject, predicate, *tokens = _TOKEN.findall(statement[0])
        for previous, token in zip(["", *tokens], tokens, strict=False):
            if previous == ";" and token != ";":
                predicate = token
            elif token not in (";", ","):
                triples.append((_annotate_term(subject), _annotate_term(predicate), _annotate_term(token)))
        end = statement.end()
    if not triples:
        return first
    return [build_block("kg", (start, end), BlockContent("turtle", group_triples(triples)))]


def _annotate_term(term: str) -> str:
    """The plain value of a name is its local part, and that of a literal is its text."""
    match = _QUOTED_LITERAL.fullmatch(term) or _IRI_OR_PREFIXED_NAME.fullmatch(term)
    return annotate(match[1]) + match[2] + annotate(match[3]) if match else term
