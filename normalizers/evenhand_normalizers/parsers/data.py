"""JSON, JSON Lines and Python reprs. Numbers stay as written, and nothing is evaluated."""

import ast
import json
import re

from evenhand_normalizers.lines import ParseResult, SourceLines
from evenhand_normalizers.parsers.trees import MAX_DEPTH, Tree, TypedScalar, build_tree_block
from evenhand_normalizers.records import Block, Format
from evenhand_normalizers.skip_reasons import SkipReason, StructureError

MAX_REPR_LENGTH = 200_000
QUOTED = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'"""
OPENING = re.compile(
    r"""\{\s*+["']|\[\s*+(?:\{\s*+["']|[\[(]\s*+["'\d]|[A-Z]\w*+\(\w++=)|<Record \w|[A-Z]\w*+\(\w++="""
)

_LOOKAHEAD_LINE_COUNT = 50
_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_float=TypedScalar, parse_int=TypedScalar, parse_constant=TypedScalar, strict=False
)
_NEXT_DELIMITER = re.compile(rf"""(?:[^"'\[\]{{}}(),\n]++|{QUOTED}|\n(?![ \t\r]*\n))*+([\[\]{{}}(),])""")
_TRAILING_COMMA = re.compile(rf"({QUOTED})|,(?=\s*+[\]}}])")
_RECORD_KEY = re.compile(rf"({QUOTED})| ([\w.]++)=")
_INVALID_ESCAPE = re.compile(r"""\\[^\\'"nrtxuU]""")
_CLOSING_BRACKETS = {"{": "}", "[": "]", "(": ")"}


def parse_data(lines: SourceLines, first: int) -> ParseResult:
    """Parse one value, or consecutive lines with one object each."""
    start = end = lines.get_start(first)
    data_format: Format = "json" if lines.text[start] in "{[" else "infobox"
    trees: list[Tree] = []
    repairs: list[str] = []
    index = first
    while lines.get_line(index) and OPENING.match(lines.text, lines.get_start(index)):
        try:
            tree, value_end = _parse_value(lines, index, repairs)
        except StructureError as error:
            if trees:
                break
            stop = lines.find_run_end(first, bool)
            return (
                [Block("json", *lines.get_span(first, stop), skip_reason=error.reason)]
                if data_format == "json"
                else stop
            )
        if tree is None or (trees and not isinstance(tree, tuple)):
            index = index if trees else lines.find_next_line(value_end)
            break
        trees.append(tree)
        end, index = value_end, lines.find_next_line(value_end)
        if not isinstance(tree, tuple):
            break
    tree = trees[0] if len(trees) == 1 else trees
    block = build_tree_block((start, end), lines.text[start:end], tree, data_format, tuple(dict.fromkeys(repairs)))
    return [block] if block else index


def _parse_value(lines: SourceLines, index: int, repairs: list[str]) -> tuple[Tree, int]:
    """Return the value on line `index` and its end offset. The value is None if it is part of a sentence or code."""
    line, start = lines.stripped[index], lines.get_start(index)
    if line.startswith("<Record "):
        members = _RECORD_KEY.sub(lambda key: key[1] or f", {key[2]!r}: ", line[len("<Record") : -1])
        return _decode_value("{" + members[1:] + "}", repairs), start + len(line)
    if line[0] == "{" and line[-1] == "}" and line.count("{") + line.count("[") <= MAX_DEPTH:
        try:
            return _DECODER.decode(line), start + len(line)
        except ValueError:
            pass
    end, unclosed = _find_value_end(lines.text, start)
    if unclosed:
        below = lines.find_next_line(end)
        last = next((n for n in range(below, below + _LOOKAHEAD_LINE_COUNT) if not lines.get_line(n)), below) - 1
        if lines.stripped[last].endswith(("}", "]")) and end < lines.get_span(last, last + 1)[1]:
            raise StructureError(SkipReason.MALFORMED)
        # The text after the last complete member may be a truncated value, and is not part of the block.
        tree = _decode_value(lines.text[start:end].removesuffix(",") + unclosed, repairs)
        repairs.append("closed JSON that was cut, after its last whole value")
        return tree, end
    if lines.text[end : lines.offsets[lines.find_next_line(end)]].strip() not in ("", ","):
        return None, end
    return _decode_value(lines.text[start:end], repairs), end + lines.text.startswith(",", end)


def _find_value_end(text: str, start: int) -> tuple[int, str]:
    """Return the end of the value. If it is truncated, return the end of its last member and the missing brackets."""
    unclosed = ""
    last_member: tuple[int, str] | None = None
    position = start
    while delimiter := _NEXT_DELIMITER.match(text, position):
        position = delimiter.end()
        if delimiter[1] in _CLOSING_BRACKETS:
            unclosed = _CLOSING_BRACKETS[delimiter[1]] + unclosed
            if len(unclosed) > MAX_DEPTH:
                raise StructureError(SkipReason.TOO_LARGE)
        elif delimiter[1] != "," and not (unclosed := unclosed[1:]):
            return position, ""
        else:
            last_member = position, unclosed
    if last_member is None:
        raise StructureError(SkipReason.MALFORMED)
    return last_member


def _decode_value(source: str, repairs: list[str]) -> Tree:
    tree: Tree
    try:
        tree = _DECODER.decode(source)
    except ValueError:
        try:
            tree = _DECODER.decode(_TRAILING_COMMA.sub(lambda comma: comma[1] or "", source))
            repairs.append("dropped a trailing comma")
        except ValueError:
            tree = _decode_repr(source)
    return tree


def _decode_repr(source: str) -> Tree:
    if len(source) > MAX_REPR_LENGTH:
        raise StructureError(SkipReason.TOO_LARGE)
    if _INVALID_ESCAPE.search(source.replace("\\\\", "")) or "#" in re.sub(QUOTED, "", source):
        raise StructureError(SkipReason.MALFORMED)
    try:
        return _convert_node(ast.parse(source, mode="eval").body, source.encode().splitlines(), 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise StructureError(SkipReason.MALFORMED) from None


def _convert_node(node: ast.expr | None, source_lines: list[bytes], depth: int) -> Tree:
    """Convert strings and containers. Any other literal is kept as its source text."""

    def convert_child(child: ast.expr | None) -> Tree:
        return _convert_node(child, source_lines, depth + 1)

    match node if depth <= MAX_DEPTH else None:
        case ast.Constant(value=str(text)):
            return text
        case ast.Dict(keys=keys, values=values):
            return tuple(zip(map(str, map(convert_child, keys)), map(convert_child, values), strict=True))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(convert_child, items))
        case ast.Call(args=[], keywords=[_, *_] as keywords):
            return tuple((keyword.arg or "", convert_child(keyword.value)) for keyword in keywords)
        case ast.Constant() | ast.UnaryOp() | ast.Call() | ast.Name() as scalar if scalar.lineno == scalar.end_lineno:
            return TypedScalar(source_lines[scalar.lineno - 1][scalar.col_offset : scalar.end_col_offset].decode())
    raise ValueError("the node is not a literal, or is nested too deeply")
