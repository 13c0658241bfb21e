"""The table at real sizes, which the interpreter is too slow to run."""

import random
from collections import Counter

import numpy as np
import pytest

from evenhand.attention import schedule
from evenhand.attention.arguments import MAX_SPANS, Rebalancing
from evenhand.attention.groups import TokenGroup


def generate_query(token_index, rng):
    prompt_length = rng.choice([600, 4000, 130_000])
    edges = sorted(rng.sample(range(prompt_length + 1), 2 * rng.choice([1, 2, 20, MAX_SPANS])))
    spans = list(zip(edges[::2], edges[1::2], strict=True))
    count = rng.randint(1, len(spans))
    groups = tuple(TokenGroup(tuple(spans[index::count]), rng.uniform(0.1, 5)) for index in range(count))
    length = prompt_length + rng.randrange(3000)
    return schedule.RebalancedQuery(token_index, token_index, 0, length, Rebalancing(groups, prompt_length - 1))


@pytest.mark.parametrize("window", [None, 1024])
@pytest.mark.parametrize(("query_count", "record_count", "seed"), [(1, 1024, 0), (8, 1024, 1), (40, 80, 2)])
def test_parts_fit_buffers_and_hold_each_key_once(query_count, record_count, seed, window):
    rng = random.Random(seed)
    queries = [generate_query(index, rng) for index in range(query_count)]
    table = schedule.build_table(
        queries, target_part_count=512, min_part_size=256, record_count=record_count, window=window
    )
    _, part_count, group_offset, part_offset, segment_offset = table[: schedule.HEADER_WIDTH]
    parts = table[part_offset:segment_offset].reshape(-1, schedule.PART_WIDTH)
    segments = table[segment_offset:].reshape(-1, schedule.SEGMENT_WIDTH)

    assert len(table) <= schedule.get_max_table_size(record_count)
    assert sorted(parts[:, 6]) == list(range(part_count))
    assert part_count == part_offset - group_offset <= record_count
    assert max(Counter(parts[:, 0]).values()) <= schedule.MAX_PART_COUNT
    for query in queries:
        read_counts = np.zeros(query.length_bound, int)
        for first, end in parts[parts[:, 0] == query.token_index, 4:6]:
            for start, stop, _ in segments[first:end]:
                read_counts[start:stop] += 1
        assert (read_counts == 1).all()
