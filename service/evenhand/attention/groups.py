"""What to rebalance and how strongly, in token positions. Imports no torch, so that the proxy can use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

MAX_RELEASE_COUNT = 64
MAX_RELEASE_LENGTH = 8


class TokenGroup(NamedTuple):
    """Half-open spans of prompt tokens that share one portion of attention.

    Spans are sorted, and no two overlap, within a group or between groups. Weights are relative.
    """

    spans: tuple[tuple[int, int], ...]
    weight: float = 1.0

    @property
    def size(self) -> int:
        return sum(end - start for start, end in self.spans)


@dataclass(frozen=True)
class RebalancingControls:
    """Restrictions on the rebalancing rule. The defaults restrict nothing, which gives the paper's rule.

    Attributes:
        strength: The exponent in `rule.py`, from 0 (ordinary attention) to 1 (exactly the target shares).
        depth_range: The half-open range of `get_layer_depth` in which layers are rebalanced.
        release_sequences: A query is not rebalanced if the tokens up to and including its own end with one of these.
    """

    strength: float = 1.0
    depth_range: tuple[float, float] = (0.0, 1.0)
    release_sequences: tuple[tuple[int, ...], ...] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.strength <= 1:
            raise ValueError(f"strength must be between 0 and 1, got {self.strength}")
        first_depth, end_depth = self.depth_range
        if not 0 <= first_depth < end_depth <= 1:
            raise ValueError(f"depth_range must be a non-empty range between 0 and 1, got {self.depth_range}")
        if len(self.release_sequences) > MAX_RELEASE_COUNT:
            raise ValueError(f"there are more than {MAX_RELEASE_COUNT} release_sequences")
        for sequence in self.release_sequences:
            if not 0 < len(sequence) <= MAX_RELEASE_LENGTH or not all(map(is_valid_index, sequence)):
                raise ValueError(f"each of release_sequences must have 1 to {MAX_RELEASE_LENGTH} token ids")

    def is_released(self, token_ids: Sequence[int]) -> bool:
        """Return whether the query of the last token in `token_ids` gets ordinary attention."""
        return any(tuple(token_ids[-len(sequence) :]) == sequence for sequence in self.release_sequences)


PAPER_RULE = RebalancingControls()


def is_valid_index(value: object) -> bool:
    """Return whether `value` can be a position or a token id in the kernel's int32 tables."""
    return type(value) is int and 0 <= value < 2**30


def get_layer_depth(layer_index: int, layer_count: int) -> float:
    """Return a layer's midpoint as a fraction of the model, so that one `depth_range` suits models of any size."""
    return (layer_index + 0.5) / layer_count


def build_release_sequences(values_by_group: Sequence[Sequence[Sequence[int]]]) -> tuple[tuple[int, ...], ...]:
    """Return the token sequences after which the answer has begun one group's value and not yet finished it.

    Args:
        values_by_group: For each group, the token ids of each spelling of its value.
    """
    prefixes = [
        {tuple(value[:length]) for value in values for length in range(1, len(value) + 1)} for values in values_by_group
    ]
    unfinished = {
        prefix
        for values in values_by_group
        for value in values
        for prefix in (tuple(value[:length]) for length in range(1, len(value)))
        if sum(prefix in group_prefixes for group_prefixes in prefixes) == 1
    }
    shortest = sorted(unfinished, key=lambda prefix: (len(prefix), prefix))[:MAX_RELEASE_COUNT]
    return tuple(prefix[-MAX_RELEASE_LENGTH:] for prefix in shortest)
