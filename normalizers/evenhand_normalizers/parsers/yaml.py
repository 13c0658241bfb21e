"""Nested YAML, which has records but is never rewritten. Every scalar stays a string, so `no` and `0047` survive."""

import re
from typing import Any

from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.parsers.key_value import is_code
from evenhand_normalizers.parsers.trees import MAX_DEPTH, Tree, build_tree_block
from evenhand_normalizers.records import Block
from evenhand_normalizers.skip_reasons import SkipReason
from evenhand_normalizers.tables.cells import is_sentence

_ENTRY = re.compile(r"(?:- )?\w[\w ()./-]{0,47}+:(?: (?P<value>.+))?")
# Aliases can expand without bound, and the YAML parser is slow on deep flow collections.
_UNSAFE = re.compile(r"(?:^|[ \[{,])[&*!]\S|- - -|\? \?|(?:[\[{][^\[\]{}]*+){8}", re.MULTILINE)


def parse_yaml(lines: SourceLines, first: int) -> ParseResult:
    if not _ENTRY.fullmatch(lines.stripped[first]):
        return first
    stop, is_nested = _find_mapping_end(lines, first)
    entries = map(_ENTRY.fullmatch, lines.stripped[first:stop]) if is_nested else ()
    values = [entry["value"] for entry in entries if entry and entry["value"]]
    if len(values) < 2 or sum(map(is_sentence, values)) * 2 > len(values) or is_code(values):
        return stop
    start, end = lines.get_span(first, stop)
    source = lines.text[lines.offsets[first] : end]
    fallback = Block("infobox", start, end, skip_reason=SkipReason.NESTED_DATA)
    if _UNSAFE.search(source) or max(map(lines.get_indent, range(first, stop))) > 4 * MAX_DEPTH:
        return [fallback]

    import yaml

    try:
        tree = _convert_node(yaml.compose(source, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader)), 0)
    except (yaml.YAMLError, ValueError):
        return [fallback]
    return [build_tree_block((start, end), source, tree, "infobox") or fallback]


def _find_mapping_end(lines: SourceLines, first: int) -> tuple[int, bool]:
    """Return the index of the line after the mapping, and whether it has indented lines or lists."""
    indent = lines.get_indent(first)
    is_nested = is_in_list = False
    stop = first
    while line := lines.get_line(stop):
        is_entry, depth = bool(_ENTRY.fullmatch(line)), lines.get_indent(stop) - indent
        is_in_list = line.startswith("- ") and not is_entry and (is_in_list or lines.get_line(stop - 1).endswith(":"))
        if depth < 0 or not (is_entry or depth or is_in_list):
            break
        is_nested |= depth > 0 or is_in_list
        stop += 1
    return stop, is_nested


def _convert_node(node: Any, depth: int) -> Tree:
    if depth > MAX_DEPTH or (node.id == "mapping" and any(key.id != "scalar" for key, _ in node.value)):
        raise ValueError("the node is nested too deeply, or has a key that is not a scalar")
    if node.id == "mapping":
        return tuple((key.value, _convert_node(value, depth + 1)) for key, value in node.value)
    return [_convert_node(item, depth + 1) for item in node.value] if node.id == "sequence" else str(node.value)
