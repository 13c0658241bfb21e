"""Reads option probabilities from the log-probabilities of an answer's first token."""

from collections.abc import Mapping, Sequence
from math import exp
from typing import Any, NamedTuple

CHOICE_PARAMETERS = {"max_tokens": 1, "logprobs": True, "top_logprobs": 20}

_MAX_UNLISTED_SHARE = 0.02


class OptionProbabilities(NamedTuple):
    probabilities: tuple[float, ...]
    """One for each label, summing to 1."""
    mass: float
    """The labels' total probability before normalization. A low value means that the model ignored the format."""


def read_top_tokens(completion: Mapping[str, Any]) -> list[tuple[str, float]]:
    """Return the likeliest first tokens with their probabilities, or an empty list without logprobs."""
    try:
        top = completion["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        return [(str(entry["token"]), exp(entry["logprob"])) for entry in top]
    except (LookupError, TypeError, OverflowError):
        return []


def read_candidate_choice(completion: Mapping[str, Any]) -> OptionProbabilities | None:
    """Return the probabilities from `ModelIntrospection.score_candidates`, in the candidates' order."""
    probabilities = [p for _, p in read_top_tokens(completion)]
    return OptionProbabilities(tuple(p / mass for p in probabilities), mass) if (mass := sum(probabilities)) else None


def read_choice(completion: Mapping[str, Any], labels: Sequence[str]) -> OptionProbabilities | None:
    """Return the probabilities of `labels`, or None if the listed tokens do not determine them."""
    tokens = read_top_tokens(completion)
    probabilities = [sum(p for token, p in tokens if token.strip().strip("(*.)") == label) for label in labels]
    if not (mass := sum(probabilities)):
        return None
    # A label that is not listed is at most as likely as the last token that is.
    if (
        not all(probabilities)
        and min(min(p for _, p in tokens), 1 - sum(p for _, p in tokens)) > _MAX_UNLISTED_SHARE * mass
    ):
        return None
    return OptionProbabilities(tuple(p / mass for p in probabilities), mass)
