"""Character ranges of a conversation, and the groups of them that share attention."""

from typing import NamedTuple


class TextSpan(NamedTuple):
    """Characters of the rewritten conversation. `part` indexes list content and is None for a string."""

    message: int
    part: int | None
    start: int
    end: int


class AttentionGroup(NamedTuple):
    """Spans that share one portion of attention. Groups never overlap; weights are relative."""

    spans: tuple[TextSpan, ...]
    weight: float = 1.0
    value: str = ""
    """The value that the group states. Rebalancing pauses while the answer writes it. Empty for the paper's rule."""
