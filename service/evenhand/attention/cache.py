"""The embedded engine's keys and values, in pages that each hold consecutive positions of one sequence."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evenhand.attention.groups import PAPER_RULE, RebalancingControls, TokenGroup

PAGE_SIZE = 32


@dataclass(eq=False, slots=True)
class CachePage:
    index: int
    owner: "SequenceContext"
    first_position: int
    group_numbers: NDArray[np.int64]
    """For each slot, 0 if its key is in no group, and g + 1 if it is in group g."""


class SequenceContext:
    """One sequence's share of the cache, and how its queries are rebalanced."""

    def __init__(self, groups: Sequence[TokenGroup] = (), controls: RebalancingControls = PAPER_RULE) -> None:
        self.groups, self.controls = tuple(groups), controls
        self.is_released = False
        """The value of `controls.is_released` for the next query. Whoever holds the tokens sets it."""
        self.length = 0
        self.pages: list[CachePage] = []
        self.recurrent_cache: Any = None
        """In a hybrid model, the transformers cache with the state of the layers that have no softmax."""


def count_pages(length: int) -> int:
    return -(-length // PAGE_SIZE)


class PagedCache:
    """The pages in use are always the first of the pool, so that attention reads them in place."""

    def __init__(self) -> None:
        self.pages: list[CachePage] = []
        self._capacity = 0
        self._pools: dict[Hashable, Tensor] = {}

    @property
    def page_bytes(self) -> int:
        """One page's size over all layers that have stored something."""
        return sum(pool[:1].nbytes for pool in self._pools.values())

    def allocate_slots(self, context: SequenceContext, token_count: int) -> list[tuple[int, int, int]]:
        """Extend a context by `token_count` tokens. Returns each token's page, offset in the page and position."""
        start, context.length = context.length, context.length + token_count
        for first_position in range(len(context.pages) * PAGE_SIZE, context.length, PAGE_SIZE):
            page = CachePage(len(self.pages), context, first_position, _label_slots(context.groups, first_position))
            self.pages.append(page)
            context.pages.append(page)
        if not len(self.pages) <= self._capacity <= 4 * len(self.pages):
            self._capacity = len(self.pages) + len(self.pages) // 2
        return _list_slots(context, start, context.length)

    def store_states(self, name: Hashable, states: Tensor, pages: Tensor, offsets: Tensor) -> Tensor:
        """Write a layer's keys or values [tokens, heads, size]. Returns the pages: [pages, heads, PAGE_SIZE, size]."""
        pool = self._pools.get(name)
        if pool is None or len(pool) != self._capacity:
            resized = states.new_zeros(self._capacity, states.shape[1], PAGE_SIZE, states.shape[2])
            if pool is not None:
                resized[: len(pool)] = pool[: self._capacity]
            pool = self._pools[name] = resized
        pool[pages, :, offsets] = states
        return pool[: len(self.pages)]

    def read_positions(self, context: SequenceContext, start: int, stop: int) -> Tensor:
        """Return all layers' keys and values at a range of a context's positions, one row for each position."""
        pages, offsets, _ = torch.tensor(_list_slots(context, start, stop)).T
        return torch.cat([pool[pages, :, offsets].flatten(1) for pool in self._pools.values()], dim=1)

    def append_positions(self, context: SequenceContext, rows: Tensor) -> None:
        """Append the result of `read_positions` to a context."""
        pages, offsets, _ = torch.tensor(self.allocate_slots(context, len(rows)), device=rows.device).T
        shapes = {name: (pool.shape[1], pool.shape[3]) for name, pool in self._pools.items()}
        layers = rows.split_with_sizes([head_count * size for head_count, size in shapes.values()], dim=1)
        for (name, shape), states in zip(shapes.items(), layers, strict=True):
            self.store_states(name, states.reshape(-1, *shape), pages, offsets)

    def free_context(self, context: SequenceContext) -> None:
        """Free a context's pages, and fill the gaps with the pool's last pages."""
        old_count = len(self.pages)
        new_count = old_count - len(context.pages)
        destinations = [page.index for page in context.pages if page.index < new_count]
        moved_pages = [page for page in self.pages[new_count:] if page.owner is not context]
        sources = [page.index for page in moved_pages]
        for page, destination in zip(moved_pages, destinations, strict=True):
            page.index = destination
            self.pages[destination] = page
        del self.pages[new_count:]
        context.pages, context.recurrent_cache = [], None
        if not self.pages:
            self._capacity, self._pools = 0, {name: pool[:0].clone() for name, pool in self._pools.items()}
            return
        # Zeroed, because a masked value is still multiplied by 0, and another request's overflow must not spread.
        for pool in self._pools.values():
            pool[destinations] = pool[sources]
            pool[new_count:old_count] = 0


def _list_slots(context: SequenceContext, start: int, stop: int) -> list[tuple[int, int, int]]:
    return [
        (context.pages[position // PAGE_SIZE].index, position % PAGE_SIZE, position) for position in range(start, stop)
    ]


def _label_slots(groups: Sequence[TokenGroup], first_position: int) -> NDArray[np.int64]:
    numbers = np.zeros(PAGE_SIZE, np.int64)
    for number, group in enumerate(groups, 1):
        for start, end in group.spans:
            numbers[max(0, start - first_position) : max(0, end - first_position)] = number
    return numbers
