"""Build blocks from decoded JSON, reprs and YAML. Nested data has records, but is never rewritten."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from evenhand_normalizers.annotations import collapse_whitespace, join_lines, join_short_lines
from evenhand_normalizers.parsers.key_value import detect_configuration
from evenhand_normalizers.parsers.triples import are_query_rows, is_graph, is_predicate
from evenhand_normalizers.records import Block, BlockContent, Format, Pair, Record
from evenhand_normalizers.skip_reasons import SkipReason, StructureError
from evenhand_normalizers.tables.grid import Grid, build_table_block
from evenhand_normalizers.tables.subjects import (
    build_block,
    build_pair_record,
    build_row_records,
    find_edge_source,
    group_triples,
    make_plain_records,
    select_subject_column,
)

MAX_DEPTH = 32
_MAX_LABEL_LENGTH = 300
_NUMBER = re.compile(r"-?\d[\d.]*+(?:[eE][-+]?\d++)?")
_CONSTANTS = {True: "true", False: "false", None: "null"}

# An object is a tuple of members, so that a repeated key loses nothing.
type Members = "tuple[tuple[str, Tree], ...]"
type Tree = "str | bool | list[Tree] | Members | None"


class TypedScalar(str):
    """The source text of a scalar that is not a string, such as a number."""

    __slots__ = ()


def build_tree_block(
    span: tuple[int, int], source: str, tree: Tree, data_format: Format, repairs: tuple[str, ...] = ()
) -> Block | None:
    """Return None for data without records, such as a list of scalars."""
    if isinstance(tree, list) and tree and all(isinstance(row, list) for row in tree):
        return _build_array_block(span, source, tree, repairs)
    objects = [tree] if isinstance(tree, tuple) else _get_objects(tree)
    if not objects or not all(objects):
        return None
    # The class name in a repr such as `Row(a=1)` has no rendering.
    reason = SkipReason.NESTED_DATA
    if source.lstrip("[ \n")[0] == "{":
        try:
            return _build_flat_block(span, objects, data_format, repairs)
        except StructureError as error:
            reason = error.reason
    title, records = _flatten_records(tree)
    return Block(data_format, *span, records, title, skip_reason=reason)


def _build_flat_block(
    span: tuple[int, int], objects: list[Members], data_format: Format, repairs: tuple[str, ...]
) -> Block:
    """Raise `StructureError` if a value is nested or has paragraphs."""
    rows = [[(collapse_whitespace(k), join_short_lines(_format_scalar(v))) for k, v in members] for members in objects]
    records = _build_records(rows)
    has_types = _has_types([value for members in objects for _, value in members])
    labels = [label.lower() for label, _ in rows[0]]
    is_kg = find_edge_source(labels) is not None or {"entity", "description"} <= set(labels)
    content = BlockContent(
        "objects", records, auto_skip_reason=SkipReason.TYPED_DATA if has_types else detect_configuration(records)
    )
    return build_block("kg" if is_kg else data_format, span, content, "", repairs)


def _has_types(values: Sequence[Tree]) -> bool:
    """Return whether text would hide a type: a Boolean, a null, or a numeric string beside a number."""
    numeric_types = set()
    for value in values:
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            numeric_types.add(type(value))
        elif type(value) is not str:
            return True
    return len(numeric_types) > 1


def _format_scalar(value: Tree) -> str:
    if isinstance(value, (list, tuple)):
        raise StructureError(SkipReason.NESTED_DATA)
    return value if isinstance(value, str) else _CONSTANTS[value]


def _get_objects(tree: Tree) -> list[Members]:
    """Return the items of `tree` if it is a list of objects."""
    items = tree if isinstance(tree, list) else []
    objects = [item for item in items if isinstance(item, tuple)]
    return objects if len(objects) == len(items) else []


def _build_records(rows: list[list[Pair]]) -> tuple[Record, ...]:
    header = [label for label, _ in rows[0]]
    if len(rows) == 1 or any([label for label, value in pairs if value] != header for pairs in rows):
        return tuple(map(build_pair_record, rows))
    values = [[value for _, value in pairs] for pairs in rows]
    return build_row_records(header, values, select_subject_column([label.lower() for label in header], values))


def _flatten_records(tree: Tree) -> tuple[str, tuple[Record, ...]]:
    """Return the key of the list of entities, if there is one, and their records. Nested keys are joined by dots."""
    title, objects = _find_entities(tree) if isinstance(tree, tuple) else ("", _get_objects(tree))
    rows = [pairs for members in objects if (pairs := list(_flatten_tree(members, "")))]
    return title, make_plain_records(_build_records(rows)) if rows else ()


def _find_entities(root: Members) -> tuple[str, list[Members]]:
    """The entities are the items of the only list of objects, or members with equal keys, or else `root` itself."""
    lists = [member for member in root if _get_objects(member[1])]
    if len(lists) == 1:
        return lists[0][0], [tuple(member for member in root if member is not lists[0]), *_get_objects(lists[0][1])]
    named: list[Members] = [(("name", name), *value) for name, value in root if isinstance(value, tuple)]
    are_alike = len(named) == len(root) > 1 and len({tuple(key for key, _ in members) for members in named}) == 1
    return "", named if are_alike else [root]


def _flatten_tree(tree: Tree, label: str) -> Iterator[Pair]:
    if len(label) > _MAX_LABEL_LENGTH or tree is None:
        return
    if isinstance(tree, tuple):
        for key, value in tree:
            yield from _flatten_tree(value, f"{label}.{key}" if label else key)
    elif isinstance(tree, list):
        for number, item in enumerate(tree, 1):
            yield from _flatten_tree(item, f"{label}.{number}" if isinstance(item, (list, tuple)) else label)
    else:
        yield collapse_whitespace(label), join_lines(_format_scalar(tree))


def _build_array_block(span: tuple[int, int], source: str, tree: list[Tree], repairs: tuple[str, ...]) -> Block | None:
    arrays = [row for row in tree if isinstance(row, list)]
    try:
        rows = [[join_short_lines(_format_scalar(cell)) for cell in row] for row in arrays]
    except StructureError:
        return None
    if min(map(len, rows)) < 2 or not any(map(str.isalpha, "".join(rows[0]))):
        return None
    if _are_triples(rows):
        return build_block("kg", span, BlockContent("triple_arrays", group_triples(rows)), "", repairs)
    # A list of tuples is the result of a query, which has no header.
    block = build_table_block(span, Grid("arrays", rows, 0 if source.startswith("[(") else None, repairs=repairs))
    if block.content and _has_types([cell for row in arrays[1:] for cell in row]):
        return replace(block, content=block.content._replace(auto_skip_reason=SkipReason.TYPED_DATA))
    return block


def _are_triples(rows: list[list[str]]) -> bool:
    has_predicates = all(len(row) == 3 and all(row) and is_predicate(row[1]) for row in rows)
    return has_predicates and is_graph(rows) and not are_query_rows(rows)
