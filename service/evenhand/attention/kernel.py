"""Rebalanced attention over a paged KV cache, in two Triton kernels that read the table from `schedule.py`.

`attend_parts` writes one record for each part and head: attention over the part's keys alone, their log mass, and their
log target, which is log(m^(1 - s) * w^s) in the terms of `rule.py`. `merge_records` combines a query's records.
Logarithms are to base 2. Both kernels run a fixed grid of programs that share whatever work the table holds, so a
captured graph stays valid when the spans change.
"""

# Triton reads annotations as its own types, so only compile-time constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators, allow-untyped-calls

import math

import triton
import triton.language as tl

from evenhand.attention import schedule

HEADER_WIDTH = tl.constexpr(schedule.HEADER_WIDTH)
QUERY_WIDTH = tl.constexpr(schedule.QUERY_WIDTH)
PART_WIDTH = tl.constexpr(schedule.PART_WIDTH)
SEGMENT_WIDTH = tl.constexpr(schedule.SEGMENT_WIDTH)
STRENGTH_COLUMN = tl.constexpr(schedule.STRENGTH_COLUMN)
MAX_PART_COUNT = tl.constexpr(schedule.MAX_PART_COUNT)
BLOCK_SEGMENTS = tl.constexpr(32)
LOG2_E = tl.constexpr(math.log2(math.e))
NO_MASS = tl.constexpr(-1e30)
"""The log mass of no keys. It is finite, so that differences are never NaN."""


@triton.jit
def attend_parts(
    table,
    item_counter,
    queries,
    keys,
    values,
    page_table,
    lengths,
    query_scales,
    key_scales,
    value_scales,
    record_outputs,
    record_logs,
    scale,
    depth,
    page_table_stride,
    query_token_stride,
    query_head_stride,
    KEY_STRIDES: tl.constexpr,
    VALUE_STRIDES: tl.constexpr,
    SCALE_STRIDES: tl.constexpr,
    DOT_DTYPE: tl.constexpr,
    WINDOW: tl.constexpr,
    SOFTCAP: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    HEAD_COUNT: tl.constexpr,
    KV_HEAD_COUNT: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    ROPE_SIZE: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    BLOCK_DIMS: tl.constexpr,
    USE_PDL: tl.constexpr,
):
    """With ROPE_SIZE, the cache is latent: a key is its own value followed by ROPE_SIZE more elements."""
    # The query heads that share a KV head are the rows of one tile, or of several if there are many.
    SIBLING_COUNT: tl.constexpr = HEAD_COUNT // KV_HEAD_COUNT
    HEAD_BLOCK_COUNT: tl.constexpr = (SIBLING_COUNT + BLOCK_HEADS - 1) // BLOCK_HEADS
    ITEMS_PER_PART: tl.constexpr = KV_HEAD_COUNT * HEAD_BLOCK_COUNT
    dims = tl.arange(0, BLOCK_DIMS)[None, :]
    is_dim = dims < VALUE_SIZE
    item_count = tl.load(table + 1) * ITEMS_PER_PART
    parts = table + tl.load(table + 3)
    segments = table + tl.load(table + 4)
    _wait_for_previous_kernel(USE_PDL)

    # Parts come largest first, and a program takes the next one when it is free.
    item = tl.program_id(0)
    while item < item_count:
        part = parts + item // ITEMS_PER_PART * PART_WIDTH
        kv_head = tl.cast(item % ITEMS_PER_PART // HEAD_BLOCK_COUNT, tl.int64)
        siblings = item % HEAD_BLOCK_COUNT * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)
        is_head = siblings < SIBLING_COUNT
        heads = kv_head * SIBLING_COUNT + siblings
        token, row = tl.load(part).to(tl.int64), tl.load(part + 1).to(tl.int64)
        first_segment, end_segment = tl.load(part + 4), tl.load(part + 5)
        end_visible = tl.load(lengths + row) - tl.load(part + 2)
        strength = _load_strength(table + HEADER_WIDTH + tl.load(part + 3) * QUERY_WIDTH, depth)
        last_share = tl.load(segments + end_segment * SEGMENT_WIDTH - 1)
        records = tl.load(part + 6) * HEAD_COUNT + heads
        pages = page_table + row * page_table_stride

        query_rows = queries + token * query_token_stride + heads[:, None] * query_head_stride
        query = _load_tile(query_rows + dims, is_head[:, None] & is_dim, DOT_DTYPE)
        if ROPE_SIZE:
            rope_dims = VALUE_SIZE + tl.arange(0, ROPE_SIZE)[None, :]
            rope_query = _load_tile(query_rows + rope_dims, is_head[:, None], DOT_DTYPE)
        score_scale = scale * _load_scale(query_scales, kv_head * SCALE_STRIDES[0])
        score_scale *= _load_scale(key_scales, kv_head * SCALE_STRIDES[1])

        part_output = tl.zeros([BLOCK_HEADS, BLOCK_DIMS], tl.float32)
        part_mass = tl.full([BLOCK_HEADS], NO_MASS, tl.float32)
        part_target = tl.full([BLOCK_HEADS], NO_MASS, tl.float32)
        # The online softmax of the current group.
        weighted = tl.zeros([BLOCK_HEADS, BLOCK_DIMS], tl.float32)
        max_score = tl.full([BLOCK_HEADS], NO_MASS, tl.float32)
        total = tl.zeros([BLOCK_HEADS], tl.float32)

        for segment_offset in range(first_segment, end_segment, BLOCK_SEGMENTS):
            numbers = segment_offset + tl.arange(0, BLOCK_SEGMENTS)
            is_segment = numbers < end_segment
            starts = tl.load(segments + numbers * SEGMENT_WIDTH, mask=is_segment, other=0)
            ends = tl.minimum(tl.load(segments + numbers * SEGMENT_WIDTH + 1, mask=is_segment, other=0), end_visible)
            shares = tl.load(segments + numbers * SEGMENT_WIDTH + 2, mask=numbers < end_segment - 1, other=0)
            if WINDOW:
                starts = tl.maximum(starts, end_visible - WINDOW)
            tile_counts = (tl.maximum(ends - starts, 0) + BLOCK_KEYS - 1) // BLOCK_KEYS
            tile_ends = tl.cumsum(tile_counts, 0)
            tile_starts = tile_ends - tile_counts

            # One loop over the tiles of all segments, so that loads stay in flight across a segment boundary.
            for tile in range(tl.sum(tile_counts, 0)):
                is_current = (tile_starts <= tile) & (tile < tile_ends)
                first_key = tl.sum(tl.where(is_current, starts + (tile - tile_starts) * BLOCK_KEYS, 0), 0)
                positions = first_key + tl.arange(0, BLOCK_KEYS)
                is_key = positions < tl.sum(tl.where(is_current, ends, 0), 0)
                page = tl.load(pages + positions // PAGE_SIZE, mask=is_key, other=0).to(tl.int64)
                slot = (positions % PAGE_SIZE).to(tl.int64)
                key_rows = keys + (page * KEY_STRIDES[0] + kv_head * KEY_STRIDES[1] + slot * KEY_STRIDES[2])[:, None]
                key = _load_tile(key_rows + dims * KEY_STRIDES[3], is_key[:, None] & is_dim, DOT_DTYPE)
                scores = tl.dot(query, tl.trans(key), input_precision="ieee")
                if ROPE_SIZE:
                    rope_key = _load_tile(key_rows + rope_dims * KEY_STRIDES[3], is_key[:, None], DOT_DTYPE)
                    scores = tl.dot(rope_query, tl.trans(rope_key), scores, input_precision="ieee")
                    value = key
                else:
                    offsets = page * VALUE_STRIDES[0] + kv_head * VALUE_STRIDES[1] + slot * VALUE_STRIDES[2]
                    value_pointers = values + offsets[:, None] + dims * VALUE_STRIDES[3]
                    value = _load_tile(value_pointers, is_key[:, None] & is_dim, DOT_DTYPE)

                scores = tl.where(is_key[None, :], _scale_scores(scores, score_scale, SOFTCAP), NO_MASS)
                new_max = tl.maximum(max_score, tl.max(scores, 1))
                weights = tl.exp2(scores - new_max[:, None])
                decay = tl.exp2(max_score - new_max)
                weighted = tl.dot(weights.to(DOT_DTYPE), value, weighted * decay[:, None], input_precision="ieee")
                total = total * decay + tl.sum(weights, 1)
                max_score = new_max

                share = tl.sum(tl.where(is_current & (tile == tile_ends - 1), shares, 0), 0)
                if share != 0:
                    part_output, part_mass, part_target = _add_group(
                        part_output, part_mass, part_target, weighted, max_score, total, share, strength
                    )
                    # The next tile's decay is then 0, which clears `weighted` and `total`.
                    max_score = tl.full([BLOCK_HEADS], NO_MASS, tl.float32)

        item = tl.num_programs(0) + tl.atomic_add(item_counter, 1, sem="relaxed")
        part_output, part_mass, part_target = _add_group(
            part_output, part_mass, part_target, weighted, max_score, total, last_share, strength
        )
        part_output *= _load_scale(value_scales, kv_head * SCALE_STRIDES[2])
        tl.store(record_outputs + records[:, None] * VALUE_SIZE + dims, part_output, mask=is_head[:, None] & is_dim)
        tl.store(record_logs + 2 * records, part_mass, mask=is_head)
        tl.store(record_logs + 2 * records + 1, part_target, mask=is_head)


@triton.jit
def merge_records(
    table,
    item_counter,
    record_outputs,
    record_logs,
    sinks,
    outputs,
    depth,
    output_token_stride,
    output_head_stride,
    HEAD_COUNT: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    BLOCK_DIMS: tl.constexpr,
    USE_PDL: tl.constexpr,
):
    item_count = tl.load(table) * HEAD_COUNT
    record_groups = table + tl.load(table + 2)
    _wait_for_previous_kernel(USE_PDL)

    for item in range(tl.program_id(0), item_count, tl.num_programs(0)):
        if item == 0:
            tl.store(item_counter, 0)
        query = table + HEADER_WIDTH + item // HEAD_COUNT * QUERY_WIDTH
        head = item % HEAD_COUNT
        is_record = tl.arange(0, MAX_PART_COUNT) < tl.load(query + 2)
        record_numbers = tl.load(query + 1) + tl.arange(0, MAX_PART_COUNT)
        records = record_numbers * HEAD_COUNT + head
        group = tl.load(record_groups + record_numbers, mask=is_record, other=0)
        log_mass = tl.load(record_logs + 2 * records, mask=is_record, other=NO_MASS)
        log_target = tl.load(record_logs + 2 * records + 1, mask=is_record, other=NO_MASS)

        max_mass = tl.max(log_mass, 0)
        mass = tl.exp2(log_mass - max_mass)
        total = tl.sum(mass, 0)
        if sinks is not None:
            total += tl.exp2(tl.load(sinks + head).to(tl.float32) * LOG2_E - max_mass)
        # A slice's fraction of its group is taken against the group's own maximum, since the mass may underflow.
        peers = tl.where(group[:, None] == group[None, :], log_mass[None, :], NO_MASS)
        group_max = tl.max(peers, 1)
        log_fraction = log_mass - group_max - tl.log2(tl.sum(tl.exp2(peers - group_max[:, None]), 1))
        log_target = tl.where(group > 0, log_target + _load_strength(query, depth) * log_fraction, NO_MASS)
        target = tl.exp2(log_target - tl.max(log_target, 0))
        grouped_mass = tl.sum(tl.where(group > 0, mass, 0.0), 0)
        weight = tl.where(group > 0, grouped_mass * target / tl.sum(target, 0), mass) / total

        output = outputs + tl.load(query).to(tl.int64) * output_token_stride + head * output_head_stride
        for first_dim in tl.static_range(0, VALUE_SIZE, BLOCK_DIMS):
            dims = first_dim + tl.arange(0, BLOCK_DIMS)
            is_element = is_record[:, None] & (dims < VALUE_SIZE)[None, :]
            parts = tl.load(record_outputs + records[:, None] * VALUE_SIZE + dims[None, :], mask=is_element, other=0.0)
            merged = tl.sum(parts * weight[:, None], 0)
            tl.store(output + dims, merged.to(outputs.dtype.element_ty), mask=dims < VALUE_SIZE)


@triton.jit
def _add_group(part_output, part_mass, part_target, weighted, max_score, total, share_bits, strength):
    """Fold a finished group into the part. A group with no visible key still has NO_MASS as its `max_score`."""
    is_visible = max_score > NO_MASS
    total = tl.maximum(total, 1.0)
    log_mass = max_score + tl.log2(total)
    log_share = tl.log2(share_bits.to(tl.float32, bitcast=True))
    log_target = tl.where(is_visible, (1 - strength) * log_mass + strength * log_share, NO_MASS)
    new_target = _add_logs(part_target, log_target)
    group_factor = tl.where(is_visible, tl.exp2(log_target - new_target) / total, 0.0)
    part_output = part_output * tl.exp2(part_target - new_target)[:, None] + weighted * group_factor[:, None]
    return part_output, _add_logs(part_mass, log_mass), new_target


@triton.jit
def _add_logs(first, second):
    larger = tl.maximum(first, second)
    return larger + tl.log2(tl.exp2(first - larger) + tl.exp2(second - larger))


@triton.jit
def _scale_scores(scores, scale, SOFTCAP: tl.constexpr):
    if SOFTCAP > 0:
        # tanh(x) = 2 * sigmoid(2 * x) - 1
        return (2 * tl.sigmoid(scores * (2 * scale / SOFTCAP)) - 1) * (SOFTCAP * LOG2_E)
    else:  # noqa: RET505
        return scores * (scale * LOG2_E)


@triton.jit
def _load_tile(pointers, mask, DTYPE: tl.constexpr):
    return tl.load(pointers, mask=mask, other=0.0).to(DTYPE)


@triton.jit
def _load_scale(scales, offset):
    scale = 1.0
    if scales is not None:
        scale = tl.load(scales + offset).to(tl.float32)
    return scale


@triton.jit
def _load_strength(query, depth):
    controls = (query + STRENGTH_COLUMN).to(tl.pointer_type(tl.float32))
    return tl.where((tl.load(controls + 1) <= depth) & (depth < tl.load(controls + 2)), tl.load(controls), 0.0)


@triton.jit
def _wait_for_previous_kernel(USE_PDL: tl.constexpr):
    """With programmatic dependent launch, a kernel starts early, and may read only the table before this call."""
    if USE_PDL:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
