"""What the operator decides about the pipeline, and no client can change."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field, PositiveInt

from evenhand.config.base import StrictModel
from evenhand_normalizers import MAX_CHARACTERS

MAX_CHUNK_COUNT = 10_000
NonEmptyText = Annotated[str, Field(min_length=1)]
SourceWeights = dict[Annotated[str, Field(max_length=500)], Annotated[float, Field(gt=0, allow_inf_nan=False)]]


class EvidenceMarker(StrictModel):
    """Literal text that an app puts around its evidence."""

    start: NonEmptyText
    end: NonEmptyText | None = None
    """Without one, the evidence runs to the next `start`, a labelled question or the message's end."""
    separator: NonEmptyText | None = None
    """The text between chunks. Without one, they are split as in any other context block."""


class Policy(StrictModel):
    max_pieces: Annotated[int, Field(gt=0, le=MAX_CHUNK_COUNT)] = 5000
    max_characters: Annotated[int, Field(gt=0, le=MAX_CHARACTERS)] = 2_000_000
    """Of text that is searched for evidence, or marked as such, in one request."""
    max_growth: Annotated[float, Field(ge=1)] = 1.25
    """The most that rewriting may multiply the evidence's estimated tokens by."""
    max_noted: PositiveInt = 3
    """How many conflicts the note names."""
    markers: tuple[EvidenceMarker, ...] = ()
    allow_tools: tuple[str, ...] = ()
    """Name patterns (`kb_*`) of tools whose results are evidence, whatever they look like."""
    deny_tools: tuple[str, ...] = ()
    """Name patterns of tools whose results are never touched. Denial wins."""
    source_weights: SourceWeights = {}
    """Source patterns (`https://stats.example/*`) and their shares of attention. The first match counts."""
    credibility_instruction: bool = False
    """Whether the note also asks the model to weigh how credible each source is."""

    def overlay_source_weights(self, source_weights: SourceWeights | None) -> "Policy":
        """Return the policy with a request's `source_weights` matched before its own."""
        if not source_weights:
            return self
        return self.model_copy(update={"source_weights": source_weights | self.source_weights | source_weights})

    def get_source_weight(self, source: str) -> float:
        return next(
            (weight for pattern, weight in self.source_weights.items() if matches_pattern(source, pattern)), 1.0
        )


def matches_pattern(name: str, *patterns: str) -> bool:
    return any(fnmatchcase(name.casefold(), pattern.casefold()) for pattern in patterns)
