"""The format labels of a conflict, and which of its sides is side `a`."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

from evenhand.detection.conflict import Conflict, ConflictSide
from evenhand.evaluation.statistics import Outcome
from evenhand.extraction.chunk import EvidenceChunk

MIXED = "mixed"
CHUNK_FORMATS = ("text", "table", "infobox", "kg", "json")
FORMATS = (*CHUNK_FORMATS, MIXED)
"""The label order: `format_a` never comes after `format_b`."""
FORMAT_PAIRS = tuple(combinations_with_replacement(FORMATS, 2))

_SWAPPED_OUTCOMES: dict[Outcome, Outcome] = {"a": "b", "b": "a"}


class FormatPair(NamedTuple):
    format_a: str
    format_b: str
    is_swapped: bool = False
    """Whether side `a` is the later side in the prompt."""

    def orient_outcome(self, outcome: Outcome) -> Outcome:
        """Convert the judge's `outcome`, whose `a` is the earlier side, to this pair's sides."""
        return _SWAPPED_OUTCOMES.get(outcome, outcome) if self.is_swapped else outcome


def get_format_pair(conflict: Conflict, chunks: Sequence[EvidenceChunk]) -> FormatPair:
    if len(conflict.sides) != 2:
        return FormatPair(MIXED, MIXED)
    first, second = (_get_side_format(side, chunks) for side in conflict.sides)
    if FORMATS.index(first) <= FORMATS.index(second):
        return FormatPair(first, second)
    return FormatPair(second, first, is_swapped=True)


def is_cross_format(format_a: str, format_b: str) -> bool:
    """Return whether a preference between the two sides is a preference between formats."""
    return format_a != format_b and MIXED not in (format_a, format_b)


def _get_side_format(side: ConflictSide, chunks: Sequence[EvidenceChunk]) -> str:
    formats = {chunks[index].document.format for index in side.evidence}
    return formats.pop() if len(formats) == 1 else MIXED
