"""A unified diff in linear time. difflib alone is far slower when thousands of chunks have lines in common."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher

_CONTEXT_LINE_COUNT = 2
_MAX_LINE_PAIR_COUNT = 10_000
"""Between two anchors. A longer range that differs is shown as replaced whole."""


def format_hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """Yield the lines of the hunks that turn `old` into `new`."""
    for group in _AnchoredMatcher(old, new).get_grouped_opcodes(_CONTEXT_LINE_COUNT):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield f"@@ -{old_start + 1},{old_end - old_start} +{new_start + 1},{new_end - new_start} @@"
        for tag, i, i_end, j, j_end in group:
            if tag == "equal":
                yield from (f" {line}" for line in old[i:i_end])
            else:
                yield from (f"-{line}" for line in old[i:i_end])
                yield from (f"+{line}" for line in new[j:j_end])


class _AnchoredMatcher(SequenceMatcher[str]):
    """Rewriting keeps the chunks in order, so a line that is unique in both texts anchors their alignment."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        blocks = [Match(0, 0, 0)]
        for i, j, size in self._find_matches():
            last = blocks[-1]
            if (last.a + last.size, last.b + last.size) == (i, j):
                blocks[-1] = Match(last.a, last.b, last.size + size)
            elif size:
                blocks.append(Match(i, j, size))
        return [*blocks, Match(len(self._old), len(self._new), 0)]

    def _find_matches(self) -> Iterator[tuple[int, int, int]]:
        old_counts, new_counts = Counter(self._old), Counter(self._new)
        anchors = {line: j for j, line in enumerate(self._new) if old_counts[line] == new_counts[line] == 1}
        i_start = j_start = 0
        for i, line in enumerate(self._old):
            if (j := anchors.get(line, -1)) >= j_start:
                yield from self._match_range(i_start, i, j_start, j)
                yield i, j, 1
                i_start, j_start = i + 1, j + 1
        yield from self._match_range(i_start, len(self._old), j_start, len(self._new))

    def _match_range(self, i: int, i_end: int, j: int, j_end: int) -> Iterator[tuple[int, int, int]]:
        old, new = self._old[i:i_end], self._new[j:j_end]
        if old == new:
            yield i, j, len(old)
        elif len(old) * len(new) <= _MAX_LINE_PAIR_COUNT:
            yield from ((i + a, j + b, size) for a, b, size in SequenceMatcher(None, old, new).get_matching_blocks())
