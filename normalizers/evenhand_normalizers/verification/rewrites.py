"""The verifier's lexers for the formats that a rewrite can have."""

import html
import re

from evenhand_normalizers.verification.content import Cells, LexedContent, LexedRecords, LexedTable, LexedTriples, Pairs

_UNESCAPED_PIPE = re.compile(r"(?<!\\)\|")
_QUOTED_SEGMENT = re.compile(r'(?:^|(?<=[:;—] ))(?:"([^"]*+)"|“([^”]*+)”)(?=[:;] | —|$)')
_NEEDS_QUOTES = re.compile(r"[:;] | — |[:;]$|^$")
_TERM = re.compile(r"""(?:"([^"]*+)"|“([^”]*+)”|'([^']*+)'|((?:[^,]++|,(?! ))++))(?:, ++|$)""")


def lex_rewrite(text: str) -> LexedContent:
    lines = text.split("\n")
    caption = lines.pop(0)[:-1] if len(lines) > 1 and lines[0].endswith(":") else ""
    if len(lines) > 2 and lines[1].startswith("|-|") and not lines[1].strip("|-"):
        return LexedTable(split_pipe_rows([lines[0], *lines[2:]]), caption)
    if lines[0] == '{| class="wikitable"':
        return _lex_wiki_tables("\n".join(lines), caption)
    if lines[0] == "{{Infobox":
        boxes = _remove_affixes("\n".join(lines), "{{Infobox\n", "\n}}").split("\n}}\n{{Infobox\n")
        return LexedRecords([list(map(_lex_parameter, box.split("\n"))) for box in boxes], caption)
    if all(map(_is_bracketed, lines)):
        triples = [split_terms(line[1:-1]) for line in lines]
        if all(len(triple) == 3 for triple in triples):
            return LexedTriples(triples, caption)
    return LexedRecords(list(map(_lex_statement, lines)), caption)


def split_pipe_rows(lines: list[str]) -> list[Cells]:
    """Split lines that start and end with a pipe."""
    if not all(line[0] == "|" == line[-1] for line in lines):
        raise ValueError("a row lacks an outer pipe")
    if "\\" in "".join(lines):
        return [[cell.strip().replace("\\|", "|") for cell in _UNESCAPED_PIPE.split(line[1:-1])] for line in lines]
    return [line[1:-1].split("|") for line in lines]


def split_terms(text: str) -> Cells:
    """Split the inside of a triple at commas outside quotation marks."""
    if '"' not in text and "“" not in text and "'" not in text:
        return text.split(", ")
    matches = list(_TERM.finditer(text))
    if sum(len(match[0]) for match in matches) != len(text):
        raise ValueError("a triple has an empty part")
    return ["".join(match.groups("")) for match in matches]


def _is_bracketed(line: str) -> bool:
    return line[0] + line[-1] == "()" and ", " in line and ") — " not in line


def _remove_affixes(text: str, prefix: str, suffix: str = "") -> str:
    if not text.startswith(prefix) or not text.endswith(suffix):
        raise ValueError(f"the text is not enclosed in {prefix!r} and {suffix!r}")
    return text[len(prefix) : len(text) - len(suffix)]


def _lex_parameter(line: str) -> tuple[str, str]:
    label, value = _remove_affixes(line, "| ").split(" =", 1)
    return html.unescape(label) if ";" in label else label, _unescape_wikitext(value.removeprefix(" "))


def _unescape_wikitext(text: str) -> str:
    return re.sub(r"&#(\d+);", lambda entity: chr(int(entity[1])), text)


def _lex_wiki_tables(text: str, caption: str) -> LexedContent:
    opening = '{| class="wikitable"\n'
    tables = []
    for table in _remove_affixes(text, opening, "\n|}").split(f"\n|}}\n{opening}"):
        header, *body = table.split("\n|-\n")
        if header.startswith("|+ ") and not caption:
            caption, header = _unescape_wikitext(header[3:].partition("\n")[0]), header.partition("\n")[2]
        rows = [
            _remove_affixes(header, "! ").split(" !! "),
            *(_remove_affixes(row, "| ").split(" || ") for row in body),
        ]
        tables.append([list(map(_unescape_wikitext, row)) for row in rows])
    if len(tables) == 1:
        return LexedTable(tables[0], caption)
    return LexedRecords([list(zip(labels, values, strict=True)) for labels, values in tables], caption)


def _lex_statement(line: str) -> Pairs:
    """Split `key: subject — label: value; ...`. Spaces inside quotation marks are masked, so they separate nothing."""
    is_masked = '"' in line or "“" in line
    if is_masked:
        line = _QUOTED_SEGMENT.sub(_mask_segment, line)
    subject, dash, fields = (line + " ").partition(" — ")
    segments = [subject, *fields[:-1].split("; ")][: None if fields else 1] if dash else line.split("; ")
    pairs = []
    for segment in segments:
        label, colon, value = segment.partition(": ")
        pairs.append((label, value) if colon else ("", label))
    return [(label.replace("\0", " "), value.replace("\0", " ")) for label, value in pairs] if is_masked else pairs


def _mask_segment(segment: re.Match[str]) -> str:
    text = segment[1] or segment[2] or ""
    return text.replace(" ", "\0") if _NEEDS_QUOTES.search(text) else segment[0]
