"""Keys and values of recent prompts, so that a prompt with a cached prefix is prefilled from where it differs.

Rebalancing starts at a prompt's last token, and only the positions before it are cached. So an entry does not depend on
the groups of the request that wrote it.
"""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor

from evenhand.attention.cache import PagedCache, SequenceContext

BLOCK_SIZE = 8


def hash_blocks(token_ids: Sequence[int], salt: str, unsalted_token_count: int = 0) -> list[bytes]:
    """Return a hash for each whole block, of every token up to its end.

    The salt is part of the hash of every block that ends after `unsalted_token_count`.
    """
    hashes, digest = [], hashlib.sha256()
    for index in range(len(token_ids) // BLOCK_SIZE):
        if index == unsalted_token_count // BLOCK_SIZE:
            digest.update(hashlib.sha256(salt.encode(errors="surrogatepass")).digest())
        digest.update(array("q", token_ids[index * BLOCK_SIZE : (index + 1) * BLOCK_SIZE]))
        hashes.append(digest.digest())
    return hashes


class PrefixCache:
    """Holds at most `max_token_count` tokens, and evicts the least recently used blocks."""

    def __init__(self, max_token_count: int) -> None:
        self._max_block_count = max_token_count // BLOCK_SIZE
        self._blocks: OrderedDict[bytes, Tensor] = OrderedDict()

    def match_prefix(self, hashes: Sequence[bytes]) -> list[bytes]:
        return list(takewhile(self._blocks.__contains__, hashes))

    def restore_blocks(self, cache: PagedCache, context: SequenceContext, cached_hashes: Sequence[bytes]) -> None:
        if cached_hashes:
            cache.append_positions(context, torch.cat([self._blocks[block_hash] for block_hash in cached_hashes]))

    def store_blocks(self, cache: PagedCache, context: SequenceContext, hashes: Sequence[bytes]) -> None:
        """Cache those of the blocks that `context` has prefilled."""
        hashes = hashes[: min(context.length // BLOCK_SIZE, self._max_block_count)]
        cached_count = len(self.match_prefix(hashes))
        if new_hashes := hashes[cached_count:]:
            states = cache.read_positions(context, cached_count * BLOCK_SIZE, len(hashes) * BLOCK_SIZE)
            self._blocks.update(zip(new_hashes, map(torch.clone, torch.split(states, BLOCK_SIZE)), strict=True))
        # A block is unusable without those before it, so the later ones must be evicted first.
        for block_hash in reversed(hashes):
            self._blocks.move_to_end(block_hash)
        while len(self._blocks) > self._max_block_count:
            self._blocks.popitem(last=False)
