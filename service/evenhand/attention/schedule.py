"""Splits one step's rebalanced queries into parts of about equal work, and packs them into a table for the kernel.

A part holds a slice of one group, a slice of the keys outside all groups, or several whole groups. Whole groups are
rebalanced among themselves inside the part, which then counts as one group. So any query fits in two parts, however
many spans it has, and scratch memory has a fixed size.

The table is one int32 array, so that a step costs one copy to the device. Fractions are stored as float32 bits.

    header     query count, part count, and the offsets of groups, parts and segments
    queries    token, first record, record count, strength, first depth, end depth
    groups     the group of each record; 0 is outside all groups
    parts      token, row, later token count, query, first segment, end segment, record; largest first
    segments   first key, end key, and the group's share if the group ends here, else 0
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.attention.arguments import MAX_SPANS, Rebalancing

HEADER_WIDTH, QUERY_WIDTH, PART_WIDTH, SEGMENT_WIDTH = 5, 6, 7, 3
STRENGTH_COLUMN = 3
MAX_PART_COUNT = 32
"""The limit for one query. The merge kernel holds all of a query's parts in registers."""
_KEY_ALIGNMENT = 64

Table = NDArray[np.int32]
Spans = Sequence[tuple[int, int]]


class RebalancedQuery(NamedTuple):
    token_index: int
    row_index: int
    later_token_count: int
    """The number of the row's tokens in this batch that follow the query."""
    length_bound: int
    """An upper bound on the row's key count. The kernel reads the exact count on the device."""
    rebalancing: Rebalancing


class _KeyPart(NamedTuple):
    group_number: int
    members: Sequence[tuple[Spans, float]]
    """The spans and share of each group in the part."""


class _QueryLayout(NamedTuple):
    controls: Table
    """Strength, first depth and end depth."""
    parts: Table
    """Group number, segment count and key count."""
    segments: Table


def get_max_table_size(record_count: int) -> int:
    query_size = QUERY_WIDTH + SEGMENT_WIDTH * (2 * MAX_SPANS + 1 + MAX_PART_COUNT)
    return HEADER_WIDTH + record_count * (1 + PART_WIDTH) + record_count // 2 * query_size


def build_table(
    queries: Sequence[RebalancedQuery],
    *,
    target_part_count: int,
    min_part_size: int,
    record_count: int,
    window: int | None = None,
) -> Table:
    """Return the table for at most `record_count // 2` queries, in at most `record_count` parts.

    `window` only balances the work: every key is in a part, and the kernel skips those that it cannot see.
    """
    if not queries:
        return np.zeros(HEADER_WIDTH, np.int32)
    # Rounded lengths and part sizes let a request reuse its cached layout over many steps.
    lengths = [_round_up(query.length_bound, 2 * _KEY_ALIGNMENT) for query in queries]
    key_ranges = [(max(0, length - window - 2 * _KEY_ALIGNMENT) if window else 0, length) for length in lengths]
    key_count = sum(end - start for start, end in key_ranges)
    part_size = 1 << (max(key_count // target_part_count, min_part_size).bit_length() - 1)
    while True:
        layouts = [
            _build_layout(query.rebalancing, *key_range, part_size)
            for query, key_range in zip(queries, key_ranges, strict=True)
        ]
        if sum(len(layout.parts) for layout in layouts) <= record_count:
            return _pack_layouts(queries, layouts)
        part_size *= 2


def _pack_layouts(queries: Sequence[RebalancedQuery], layouts: Sequence[_QueryLayout]) -> Table:
    part_counts = np.array([len(layout.parts) for layout in layouts])
    indices = np.array([(*query[:3], index) for index, query in enumerate(queries)])
    group_numbers, segment_counts, key_counts = np.concatenate([layout.parts for layout in layouts]).T
    segment_ends = segment_counts.cumsum()
    parts = np.column_stack(
        [indices.repeat(part_counts, axis=0), segment_ends - segment_counts, segment_ends, np.arange(len(key_counts))]
    )
    controls = np.array([layout.controls for layout in layouts])
    sections = [
        np.column_stack([indices[:, 0], part_counts.cumsum() - part_counts, part_counts, controls]),
        group_numbers,
        parts[np.argsort(-key_counts, kind="stable")],
        np.concatenate([layout.segments for layout in layouts]),
    ]
    offsets = HEADER_WIDTH + np.cumsum([section.size for section in sections[:-1]])
    return np.concatenate([np.array([len(queries), len(parts), *offsets]), *sections], axis=None, dtype=np.int32)


@lru_cache(maxsize=4096)
def _build_layout(rebalancing: Rebalancing, first_visible: int, length: int, part_size: int) -> _QueryLayout:
    while len(parts := list(_split_keys(rebalancing, first_visible, length, part_size))) > MAX_PART_COUNT:
        part_size = _round_up(ceil(1.125 * part_size), _KEY_ALIGNMENT)
    part_rows, segments = [], []
    for group_number, members in parts:
        spans = [span for spans, _ in members for span in spans]
        part_rows.append((group_number, len(spans), _count_keys(spans, first_visible)))
        for (*earlier_spans, last_span), share in members:
            segments += [*((*span, 0) for span in earlier_spans), (*last_span, np.float32(share).view(np.int32))]
    controls = np.array([rebalancing.controls.strength, *rebalancing.controls.depth_range], np.float32)
    return _QueryLayout(controls.view(np.int32), np.array(part_rows, np.int32), np.array(segments, np.int32))


def _split_keys(rebalancing: Rebalancing, first_visible: int, length: int, part_size: int) -> Iterator[_KeyPart]:
    edges = [0, *sorted(edge for group in rebalancing.groups for span in group.spans for edge in span), length]
    ungrouped = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]
    yield from (_KeyPart(0, [(spans, 1.0)]) for spans in _split_spans(ungrouped, first_visible, part_size))

    total_weight = sum(group.weight for group in rebalancing.groups)
    packed: list[tuple[Spans, float]] = []
    packed_size = packed_number = 0
    for number, group in enumerate(rebalancing.groups, 1):
        share, size = group.weight / total_weight, _count_keys(group.spans, first_visible)
        if size > part_size:
            slices = _split_spans(group.spans, first_visible, part_size)
            yield from (_KeyPart(number, [(spans, share)]) for spans in slices)
            continue
        if packed_size + size > part_size:
            yield _KeyPart(packed_number, packed)
            packed, packed_size = [], 0
        # Sorted, so that a window hides a group's last segment only if it hides the whole group.
        packed.append((sorted(group.spans), share))
        packed_size, packed_number = packed_size + size, number
    if packed:
        yield _KeyPart(packed_number, packed)


def _split_spans(spans: Spans, first_visible: int, part_size: int) -> Iterator[Spans]:
    """Yield the spans in near-equal slices of at most about `part_size` visible keys."""
    size = max(1, _count_keys(spans, first_visible))
    slice_size = _round_up(ceil(size / ceil(size / part_size)), min(_KEY_ALIGNMENT, part_size))
    current, remaining = [], slice_size
    for start, end in spans:
        while start < end:
            stop = min(end, max(start, first_visible) + remaining)
            current.append((start, stop))
            start, remaining = stop, remaining - _count_keys(current[-1:], first_visible)
            if not remaining:
                yield current
                current, remaining = [], slice_size
    if current:
        yield current


def _count_keys(spans: Spans, first_visible: int) -> int:
    return sum(end - max(start, first_visible) for start, end in spans if end > first_visible)


def _round_up(number: int, multiple: int) -> int:
    return ceil(number / multiple) * multiple
