"""The text that parsers scan, split into lines once."""

import re
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate

from evenhand_normalizers.records import Block


class SourceLines:
    """A text with its lines as they are (`raw`), without surrounding whitespace (`stripped`), and their `offsets`."""

    __slots__ = ("_bracket_ends", "first_unparsed", "offsets", "raw", "stripped", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self.raw = text.split("\n")
        self.offsets = [0, *accumulate([len(line) + 1 for line in self.raw])]
        if text.startswith("\ufeff"):
            self.raw[0], self.offsets[0] = self.raw[0][1:], 1
        self.stripped = list(map(str.strip, self.raw))
        self.first_unparsed = 0
        """The index of the first line after the last block."""
        self._bracket_ends: dict[re.Pattern[str], dict[int, int]] = {}

    def get_line(self, index: int) -> str:
        """Return the stripped line, or an empty string if `index` is out of range."""
        return self.stripped[index] if 0 <= index < len(self.stripped) else ""

    def get_indent(self, index: int) -> int:
        return len(self.raw[index]) - len(self.raw[index].lstrip())

    def get_start(self, index: int) -> int:
        """Return the offset of the line's first character that is not whitespace."""
        return self.offsets[index] + self.get_indent(index)

    def get_span(self, first: int, stop: int) -> tuple[int, int]:
        """Return the span of lines `first:stop`, without surrounding whitespace."""
        return self.get_start(first), self.offsets[stop - 1] + len(self.raw[stop - 1].rstrip())

    def get_full_span(self, first: int, stop: int) -> tuple[int, int]:
        """Return the span of lines `first:stop` with their outer spaces, which may be corrupted delimiters."""
        return self.offsets[first], self.offsets[stop] - 1 - self.raw[stop - 1].endswith("\r")

    def find_next_line(self, offset: int) -> int:
        """Return the index of the first line that starts at or after `offset`."""
        return bisect_left(self.offsets, offset)

    def find_run_end(self, first: int, predicate: Callable[[str], object]) -> int:
        """Return the index of the first line, from `first` on, that fails `predicate`."""
        lines = self.stripped
        for index in range(first, len(lines)):
            if not predicate(lines[index]):
                return index
        return max(first, len(lines))

    def find_bracket_end(self, brackets: re.Pattern[str], start: int) -> int | None:
        """Return the end of the bracket pair that opens at `start`. Group 1 of `brackets` marks a closing bracket."""
        if brackets not in self._bracket_ends:
            ends = self._bracket_ends[brackets] = {}
            open_offsets = []
            for bracket in brackets.finditer(self.text):
                if not bracket[1]:
                    open_offsets.append(bracket.start())
                elif open_offsets:
                    ends[open_offsets.pop()] = bracket.end()
        return self._bracket_ends[brackets].get(start)


ParseResult = list[Block] | int
"""The blocks that start on a line, or else the index of the next line to try, which keeps a scan linear."""

Parser = Callable[[SourceLines, int], ParseResult]
