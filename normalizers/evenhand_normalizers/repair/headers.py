"""Give a table that a chunker split the header of its first part. The proof is a shared row or a shared source."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from evenhand_normalizers.records import Block, BlockContent, Row
from evenhand_normalizers.skip_reasons import SkipReason
from evenhand_normalizers.tables.cells import SAMPLE_ROW_COUNT, classify_column
from evenhand_normalizers.tables.grid import Grid, build_table_block
from evenhand_normalizers.tables.headers import assess_header, has_proven_labels

_HeaderIndex = dict[Hashable, set[tuple[str, ...]]]


def infer_missing_headers(block_lists: Sequence[list[Block]], sources: Sequence[str]) -> Sequence[list[Block]]:
    """Return each text's blocks, with a header for the tables that lack one and have exactly one candidate."""
    tables = [
        (block, block.content, source)
        for blocks, source in zip(block_lists, sources, strict=True)
        for block in blocks
        if block.content and block.content.rows
    ]
    if len(tables) < 2:
        return block_lists
    replacements = dict(_find_uncertain_headers(tables))
    if headerless := [table for table in tables if table[0].skip_reason is SkipReason.MISSING_HEADER]:
        index = _index_headers(table for table in tables if id(table[0]) not in replacements)
        replacements |= {id(table[0]): _apply_header(*table, index) for table in headerless}
    if not replacements:
        return block_lists
    return [[replacements.get(id(block), block) for block in blocks] for blocks in block_lists]


def _index_headers(tables: Iterable[tuple[Block, BlockContent, str]]) -> _HeaderIndex:
    index: _HeaderIndex = defaultdict(set)
    for block, content, source in tables:
        if block.records and not block.skip_reason and has_proven_labels(content):
            for key in _get_proof_keys(content.rows[1:], source):
                index[key].add(tuple(content.rows[0]))
    return index


def _find_uncertain_headers(tables: Sequence[tuple[Block, BlockContent, str]]) -> Iterator[tuple[int, Block]]:
    """Find tables that may continue an earlier one: converters put a page's first row above the separator."""
    first_headers: dict[tuple[str, int], Row] = {}
    for block, content, source in tables:
        if not source or block.skip_reason or content.syntax != "markdown":
            continue
        header, *rows = content.rows
        if first_headers.setdefault((source, len(header)), header) != header and assess_header(header, rows) == "none":
            yield id(block), Block("table", block.start, block.end, skip_reason=SkipReason.UNCERTAIN_HEADER)


def _get_proof_keys(rows: Sequence[Row], source: str) -> Iterator[Hashable]:
    """Yield each row, and then the source with the column types. Columns of only text match too many tables."""
    yield from (tuple(row) for row in rows if sum(map(bool, row)) > 1)
    sample = [row for row in rows[:SAMPLE_ROW_COUNT] if len(row) == len(rows[0])]
    types = tuple(map(classify_column, zip(*sample, strict=True)))
    if source and not {"text", "blank"}.issuperset(types):
        yield source, types


def _apply_header(block: Block, content: BlockContent, source: str, index: _HeaderIndex) -> Block:
    headers = next((index[key] for key in _get_proof_keys(content.rows, source) if key in index), set())
    if len(headers) != 1:
        return block
    header = list(next(iter(headers)))
    grid = Grid(
        content.syntax, [header, *content.rows], 1, content.caption, ("borrowed the header of a matching table",)
    )
    table = build_table_block((block.start, block.end), grid)
    if table.content is None or table.skip_reason:
        return block if table.content else table
    restored = content.restored_source
    content = table.content._replace(header_markup="explicit", inferred_header=header, restored_source=restored)
    return replace(table, content=content)
