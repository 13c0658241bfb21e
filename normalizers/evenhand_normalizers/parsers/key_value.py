"""`key: value` lines, and rows of such pairs on one line."""

import re
from collections.abc import Sequence

from evenhand_normalizers.annotations import annotate, collapse_whitespace, strip_annotations
from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.parsers.statements import is_statement
from evenhand_normalizers.records import BlockContent, Pair, Record
from evenhand_normalizers.skip_reasons import SkipReason
from evenhand_normalizers.tables.cells import NAME_KEYS, is_sentence
from evenhand_normalizers.tables.subjects import build_block, build_pair_record

_KEY = r"\w[\w ()/%#&'’.°²³$€£-]{0,47}+"
_PAIR = re.compile(rf"(?P<bullet>[-*•] ++)?(?:\*\*)?(?P<key>{_KEY})(?:\*\*)?(?::(?:\*\*)?[ \t]++|：)(?P<value>.+)")
_INLINE_KEY = re.compile(rf"(?:^|[;,] )({_KEY})(?:: |：)")
_SHEET_NAME = re.compile(r" ——[^;：]{1,100}$")
_TYPE_ANNOTATION = re.compile(r"(?:int|str|float|bool|list|dict|string|number|boolean|Optional)(?:[;,]?$|\[| [=|])")
_CLAUSE = re.compile(r"(?:[Ii]t|[Ww]e|[Yy]ou|[Tt]hey|[Tt]his|[Tt]here|I|[Ss]?[Hh]e) [a-z]")
_PROSE_KEY = re.compile(
    r"q|a|question|answer|user|assistant|human|ai|query|input|output|note|warning|caution|tip|hint|error|example"
    r"|important|(?:step|chapter|part|section|source|example|day|figure|table|option|phase|tip) ?\d+|\d\d?"
)
_SETTING_KEY = re.compile(r"[a-z_][\w.-]*+|[A-Z]++_[A-Z\d_]++")


def parse_key_value_lines(lines: SourceLines, first: int) -> ParseResult:
    pairs = _read_pairs(lines, first)
    stop = first + len(pairs)
    if len(pairs) < 2 or _is_part_of_larger_text(lines, first, stop) or _is_prose_or_code(pairs):
        return stop
    records = tuple(map(build_pair_record, _split_records(pairs)))
    if not records:
        return stop
    content = BlockContent("key_value", records, auto_skip_reason=detect_configuration(records))
    return [build_block("infobox", lines.get_span(first, stop), content)]


def parse_inline_rows(lines: SourceLines, first: int) -> ParseResult:
    """Parse spreadsheet rows as RAGFlow and LlamaIndex write them: `Product: Desk; Price: 340`, one on each line."""
    rows: list[list[Pair]] = []
    while pairs := _split_inline_row(lines.get_line(first + len(rows))):
        if rows and pairs[0][0] != rows[0][0][0]:
            break
        rows.append(pairs)
    # One line with commas is more likely a sentence.
    if not rows or (len(rows) == 1 and len(rows[0]) < 3 and "; " not in lines.stripped[first]):
        return first
    content = BlockContent("inline_rows", tuple(map(build_pair_record, rows)))
    return [build_block("table", lines.get_span(first, first + len(rows)), content)]


def parse_quoted_rows(lines: SourceLines, first: int) -> ParseResult:
    """Parse spreadsheet rows as Dify writes them: `"key":"value";"key":"value"`, with nothing escaped."""
    records: list[Record] = []
    while (line := lines.get_line(first + len(records))).startswith('"') and line.endswith(('"', '";')):
        cells = [cell.partition('":"') for cell in line.removesuffix(";")[1:-1].split('";"')]
        if len(cells) < 2 or not all(delimiter for _, delimiter, _ in cells):
            break
        records.append(build_pair_record([(collapse_whitespace(key), collapse_whitespace(v)) for key, _, v in cells]))
    if not records:
        return first
    span = lines.get_span(first, first + len(records))
    return [build_block("infobox", span, BlockContent("objects", tuple(records)))]


def detect_configuration(records: Sequence[Record]) -> SkipReason | None:
    """Return `CONFIGURATION` for a single record without a proper name whose keys or values are identifiers."""
    subject, fields, key = records[0]
    is_named = strip_annotations(key).lower() in NAME_KEYS and (" " in subject or subject != subject.lower())
    if len(records) > 1 or is_named:
        return None
    values = "".join([subject, *(value for _, value in fields)])
    if values.islower() and " " not in values + "".join(label for label, _ in fields):
        return SkipReason.CONFIGURATION
    if not all(_SETTING_KEY.fullmatch(label) for label, _ in fields):
        return None
    return SkipReason.CONFIGURATION if sum(" " in value for _, value in fields) * 2 < len(fields) else None


def is_code(values: Sequence[str]) -> bool:
    """Return whether `values` are type annotations, CSS declarations or the members of an object literal."""
    code_count = sum(
        value.endswith((";", ",")) or " = " in value or bool(_TYPE_ANNOTATION.match(value)) for value in values
    )
    return code_count * 2 >= len(values) or any(value.endswith(("{", "[")) or value in ("|", ">") for value in values)


def _read_pairs(lines: SourceLines, first: int) -> list[Pair]:
    """A key without a value ends the run: it is the heading of the lines below it."""
    pairs: list[Pair] = []
    has_bullet, indent = lines.stripped[first][:2] in ("- ", "* ", "• "), lines.get_indent(first)
    for index in range(first, len(lines.stripped)):
        line = lines.stripped[index]
        match = _PAIR.fullmatch(line)
        if not match or bool(match["bullet"]) != has_bullet or lines.get_indent(index) != indent or is_statement(line):
            break
        if match["key"].count(" ") > 5 or ". " in match["key"][5:]:
            break
        value = collapse_whitespace(match["value"])
        if value[0] == value[-1] == '"' and value.count('"') == 2:
            value = annotate('"') + value[1:-1] + annotate('"')
        pairs.append((collapse_whitespace(match["key"]), value))
    return pairs


def _is_part_of_larger_text(lines: SourceLines, first: int, stop: int) -> bool:
    """Return whether the pairs are items of a longer list, or the last value continues on the next line."""
    bullet, next_line = lines.stripped[first][:2], lines.get_line(stop)
    if bullet in ("- ", "* ", "• ") and bullet in (lines.get_line(first - 1)[:2], next_line[:2]):
        return True
    is_indented = bool(next_line) and lines.get_indent(stop) > lines.get_indent(first)
    return is_indented or (next_line[:1].islower() and ":" not in next_line)


def _is_prose_or_code(pairs: Sequence[Pair]) -> bool:
    """Return whether `pairs` are a dialogue, numbered steps, remarks or code."""
    keys, values = [key.lower() for key, _ in pairs], [value for _, value in pairs]
    sentence_count = sum(is_sentence(value) or value.count(" ") > 20 or bool(_CLAUSE.match(value)) for value in values)
    if sentence_count * 2 > len(pairs) and keys[0] not in NAME_KEYS:
        return True
    return sum(_PROSE_KEY.fullmatch(key) is not None for key in keys) * 2 > len(pairs) or is_code(values)


def _split_records(pairs: list[Pair]) -> list[list[Pair]]:
    """Split `pairs` where the same keys repeat. Two alternating keys without digits are a dialogue."""
    keys = [key.lower() for key, _ in pairs]
    size = len(set(keys))
    if size == len(keys):
        return [pairs]
    if size > 1 and keys == keys[:size] * (len(keys) // size) and not any(is_sentence(value) for _, value in pairs):
        is_dialogue = size == 2 and not any(character.isdigit() for _, value in pairs for character in value)
        return [] if is_dialogue else [pairs[start : start + size] for start in range(0, len(pairs), size)]
    return [pairs] if keys.count(keys[0]) == 1 else []


def _split_inline_row(line: str) -> list[Pair]:
    """Return the pairs of `line`. RAGFlow's trailing ` ——Sheet` is an annotation of the last value."""
    prefix, *parts = _INLINE_KEY.split(_SHEET_NAME.sub(lambda sheet: " " + annotate(sheet[0][1:]), line))
    pairs = list(zip(map(collapse_whitespace, parts[::2]), map(collapse_whitespace, parts[1::2]), strict=True))
    if prefix or len(pairs) < 2 or is_sentence(line) or is_statement(line) or len(dict(pairs)) < len(pairs):
        return []
    return [] if any(key.count(" ") > 5 or not value for key, value in pairs) or _is_prose_or_code(pairs) else pairs
