"""The verifier's lexers for sources, one for each syntax. Each accounts for all the text or raises `ValueError`."""

import ast
import csv
import io
import json
import re
from collections.abc import Callable
from itertools import pairwise, zip_longest

from evenhand_normalizers.verification.content import (
    Cells,
    LexedContent,
    LexedRecords,
    LexedTable,
    LexedTriples,
    Pairs,
    squeeze_spaces,
)
from evenhand_normalizers.verification.markup import decode_entities, lex_html, lex_wiki_infobox, lex_wiki_table
from evenhand_normalizers.verification.rewrites import split_pipe_rows, split_terms

_BULLETS = ("- ", "* ", "• ")
_BREAK_TAG = re.compile(r"<br ?/?>", re.IGNORECASE)
_KEY_AND_VALUE = re.compile(r"(?:\*\*)?([^:：*]++)(?:\*\*)?(?::(?:\*\*)? |：)(.+)")
_INLINE_DELIMITER = re.compile(r"[;,] (?=[^:：;,]{1,48}+(?:: |：))")
_LITERAL_TOKEN = re.compile(r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|[}\])\n]|[^\s,:;{}\[\]()]++""")
_EDGE = re.compile(r"\(?(.+?)\)? ?--? ?\[:?(.+?)\] ?--?> ?\(?(.+?)\)?")
_TURTLE_TOKEN = re.compile(
    r"""(?:<[^<>]*+>|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|\[\]|[^\s<"';,.\[]++|\.++(?=[\w:]))|\S"""
)


def _split_lines(source: str) -> list[str]:
    """Return the lines with single spaces, without the blank ones."""
    if "  " not in source and source.replace("\n", "").isprintable():
        return list(filter(None, map(str.strip, source.split("\n"))))
    return [" ".join(words) for words in map(str.split, source.split("\n")) if words]


def _lex_markdown(source: str) -> LexedTable:
    lines = [
        line if line[0] == "|" == line[-1] else f"|{line.removeprefix('|').removesuffix('|')}|"
        for index, line in enumerate(_split_lines(source))
        if (index > 1 and line[0] != "+") or line.strip("|+-=: ") or not _is_rule(line)
    ]
    rows = split_pipe_rows(
        "\n".join(lines).replace(" |", "|").replace("| ", "|").split("\n") if "\\" not in source else lines
    )
    if "<" in source or "&" in source:
        rows = [[squeeze_spaces(decode_entities(_BREAK_TAG.sub("\n", cell))) for cell in row] for row in rows]
    return LexedTable(rows)


def _is_rule(line: str) -> bool:
    return "--" in line or "==" in line or ("-" in line and (":" in line or " " not in line))


def _lex_csv(source: str) -> LexedTable:
    """The delimiter is the one that gives the most cells in the first line that has any."""
    source = source.partition("\n")[2] if source.startswith("sep=") else source
    first_line = re.sub(r'"[^"]*+"', "", source[:20_000]).partition("\n")[0]
    delimiter = "\t" if "\t" in first_line else max("|;,", key=first_line.count)
    for escape in (None, "\\"):
        lines = (line.rstrip("\r\n ") + "\n" for line in io.StringIO(source, newline="\n"))
        try:
            rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True, escapechar=escape))
        except csv.Error:
            continue
        return LexedTable([list(map(squeeze_spaces, row)) for row in rows if row])
    raise ValueError("the quotation marks do not match")


def _lex_pipe_rows(source: str) -> LexedTable:
    rows = [re.split(r"\|(?! )|(?<! )\|", row) for row in re.split(r"\n[ \t]*+(?=\d++\|)", source)]
    return LexedTable([list(map(squeeze_spaces, row)) for row in rows])


def _lex_fixed_width(source: str) -> LexedTable:
    """Wherever a line has two or more spaces, the widest run of offsets that are blank in all lines is a boundary."""
    lines = [line.rstrip() for line in source.split("\n") if line.strip("-=─ \r")]
    mask = "".join("x" if "".join(column).strip() else " " for column in zip_longest(*lines, fillvalue=" "))
    cuts = set()
    for start, end in {gap.span() for line in lines for gap in re.finditer(r"(?<=\S)  ++", line)}:
        cuts.add(mask.index(max(mask[start:end].split("x"), key=len), start))
    offsets = [0, *sorted(cuts), len(mask)]
    return LexedTable([[" ".join(line[start:end].split()) for start, end in pairwise(offsets)] for line in lines])


def _lex_pair(text: str) -> tuple[str, str]:
    if not (match := _KEY_AND_VALUE.fullmatch(text)):
        raise ValueError("the text is not a key and a value")
    return match[1].strip(), match[2].strip()


def _lex_key_value(source: str) -> LexedRecords:
    """A record ends where the first key repeats."""
    records: list[Pairs] = []
    for line in _split_lines(source):
        pair = _lex_pair(line[2:] if line.startswith(_BULLETS) else line)
        if not records or pair[0].lower() == records[0][0][0].lower():
            records.append([])
        records[-1].append(pair)
    return LexedRecords(records)


def _lex_inline_rows(source: str) -> LexedRecords:
    return LexedRecords([list(map(_lex_pair, _INLINE_DELIMITER.split(line))) for line in _split_lines(source)])


def _group_scalars(source: str, terminators: str) -> list[Cells]:
    """Return the scalars of JSON or a Python literal, in groups that end at one of `terminators`."""
    groups: list[Cells] = [[]]
    for token in _LITERAL_TOKEN.findall(source):
        if token in terminators:
            groups.append([])
        elif token[0] in "\"'":
            groups[-1].append(squeeze_spaces(_decode_string(token) if "\\" in token else token[1:-1]))
        elif token not in "}])\n":
            groups[-1].append(token)
    return list(filter(None, groups))


def _decode_string(token: str) -> str:
    try:
        return str(json.loads(token, strict=False) if token[0] == '"' else ast.literal_eval(token))
    except SyntaxError:
        raise ValueError("the string has an invalid escape") from None


def _lex_objects(source: str) -> LexedRecords:
    groups = _group_scalars(source, "\n" if source[0] == '"' else "}")
    return LexedRecords([list(zip(scalars[::2], scalars[1::2], strict=True)) for scalars in groups])


def _lex_brackets(source: str) -> LexedTriples:
    triples: list[Cells] = []
    for line in _split_lines(source):
        line = (line[2:] if line.startswith(_BULLETS) else line).rstrip(",;.")
        if line[0] + line[-1] not in ("()", "[]"):
            raise ValueError("the line is not in brackets")
        inner = line[1:-1].strip()
        is_sequence = ")" in inner and '"' not in inner and inner.find(")") < inner.find("(")
        triples += map(_split_triple, re.split(r"\)[,;]? ?\(", inner)) if is_sequence else [_split_triple(inner)]
    return LexedTriples(triples)


def _split_triple(text: str) -> Cells:
    if text.count(" | ") == 2 and ", " not in text.partition(" | ")[0]:
        return text.split(" | ")
    parts = split_terms(text) if ", " in text else text.split(",")
    return list(map(str.strip, parts)) if " ," in text or '"' in text else parts


def _lex_arrows(source: str) -> LexedTriples:
    triples = []
    for line in _split_lines(source):
        parts = re.split(r" (?:--?>|→) ", line.removeprefix("- "))
        edge = len(parts) != 3 and _EDGE.fullmatch(line.removeprefix("- "))
        triples.append(list(edge.groups()) if edge else parts)
    return LexedTriples(triples)


def _lex_turtle(source: str) -> LexedTriples:
    """Adjacent tokens form one term, as in `"4"^^xsd:int`, except that an IRI always ends one."""
    triples: list[Cells] = []
    terms: Cells = []
    term_end = -1
    for token in _TURTLE_TOKEN.finditer(source):
        if token[0] in (",", ";") or (token[0] == "." and not source[token.end() : token.end() + 1].strip()):
            triples += [terms] if len(terms) > 2 else []
            terms, term_end = terms[: ".;,".index(token[0])], -1
        elif token.start() == term_end and terms[-1][-1] != ">":
            terms[-1], term_end = terms[-1] + token[0], token.end()
        else:
            terms, term_end = [*terms, token[0]], token.end()
    return LexedTriples(triples)


def _lex_docling(source: str) -> LexedTriples:
    """A value ends at the last period before the next equals sign."""
    names, *segments, last_value = (" ".join(source.split()) + " ").split(" = ")
    triples = []
    for segment in segments:
        value, next_names = segment.rsplit(". ", 1)
        triples.append([names, value])
        names = next_names
    return LexedTriples([*triples, [names, last_value.strip()]])


def _lex_arrays(source: str) -> LexedTable:
    return LexedTable(_group_scalars(source, "])"))


def _lex_triple_arrays(source: str) -> LexedTriples:
    return LexedTriples(_group_scalars(source, "])"))


SOURCE_LEXERS: dict[str, Callable[[str], LexedContent]] = {
    "markdown": _lex_markdown,
    "csv": _lex_csv,
    "pipe_rows": _lex_pipe_rows,
    "fixed_width": _lex_fixed_width,
    "html": lex_html,
    "wiki_table": lex_wiki_table,
    "wiki_infobox": lex_wiki_infobox,
    "key_value": _lex_key_value,
    "inline_rows": _lex_inline_rows,
    "objects": _lex_objects,
    "arrays": _lex_arrays,
    "triple_arrays": _lex_triple_arrays,
    "brackets": _lex_brackets,
    "arrows": _lex_arrows,
    "turtle": _lex_turtle,
    "docling": _lex_docling,
}
