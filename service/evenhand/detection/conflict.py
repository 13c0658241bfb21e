"""The values that a conflict detector takes and returns."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

from evenhand.extraction.chunk import EvidenceChunk

ConflictKind = Literal["contradiction", "outdated"]
DetectorName = Literal["rules", "reader"]


class ConflictSide(NamedTuple):
    """One value, as written, and the indexes of the chunks that state it."""

    value: str
    evidence: tuple[int, ...]
    quote: str = ""
    """The sentence or row that states `value`, copied from one of the chunks."""


class Conflict(NamedTuple):
    """Two or more sides, in the order of their first chunks."""

    subject: str
    attribute: str
    sides: tuple[ConflictSide, ...]
    confidence: float = 1.0
    detector: DetectorName = "rules"
    current_side: int | None = None
    """The index of the side that replaces the others, if one does."""

    @property
    def kind(self) -> ConflictKind:
        return "contradiction" if self.current_side is None else "outdated"


class Turn(NamedTuple):
    role: Literal["user", "assistant"]
    text: str


class DetectionRequest(NamedTuple):
    question: str
    chunks: tuple[EvidenceChunk, ...]
    history: tuple[Turn, ...] = ()
    """The turns before the question, oldest first, without their evidence."""
    rule_conflicts: tuple[Conflict, ...] = ()
    """The rules' findings. The detector takes them as candidates, and its result replaces them."""


class Detection(NamedTuple):
    conflicts: tuple[Conflict, ...] = ()
    doubtful_conflicts: tuple[Conflict, ...] = ()
    """Candidates below the threshold. The note states their values without asserting a disagreement."""
    note_instruction: str = ""
    """The note's instruction in the question's language, if the model translated it."""


ConflictDetector = Callable[[DetectionRequest], Awaitable[Detection]]
"""Raises `evenhand.errors.Overloaded` when its model has no capacity."""
