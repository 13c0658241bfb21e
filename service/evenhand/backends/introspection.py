"""Measurements that the audit takes inside a model. Only the embedded backend provides them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from evenhand.backends.base import Call, Reply

if TYPE_CHECKING:
    from evenhand.engine.probe import GroupAttention


@runtime_checkable
class ModelIntrospection(Protocol):
    async def score_candidates(self, call: Call, candidates: Sequence[str]) -> Reply:
        """Score two continuations of `call.response_prefix` at the first token where they differ.

        The reply is a chat completion whose `top_logprobs` lists that token for each candidate, in order.
        """

    async def measure_attention(self, call: Call) -> "tuple[GroupAttention, ...]":
        """Return the unrebalanced attention on each of `call.groups`, or () if the chat template altered their text."""
