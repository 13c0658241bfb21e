"""Combines a candidate's signals into one confidence."""

import math
from typing import NamedTuple

_MAX_LOGIT = 8.0
_SUBJECT_WEIGHT = 0.7
_RELEVANCE_WEIGHT = 0.3
_RULE_WEIGHT = 3.5
_BIAS = -2.0
_DIFFERENCE_WEIGHT = 1.5
_DIFFERENCE_BIAS = -2.3


class Signals(NamedTuple):
    same_subject: float
    """The probability that both values describe the same property of the same thing."""
    different_values: float
    """The probability that the values do not mean the same."""
    relevance: float
    """The probability that the less relevant of the two chunks answers the question."""
    is_rule_finding: bool


def compute_logit(probability: float) -> float:
    """Clipped, since models differ most in how close to 0 and 1 their probabilities come."""
    bound = 1 / (1 + math.exp(_MAX_LOGIT))
    clipped = min(max(probability, bound), 1 - bound)
    return math.log(clipped / (1 - clipped))


def compute_confidence(signals: Signals) -> float:
    """A logistic score that two answers compete, times one that their values differ."""
    score = (
        _BIAS
        + _SUBJECT_WEIGHT * compute_logit(signals.same_subject)
        + _RELEVANCE_WEIGHT * compute_logit(signals.relevance)
        + _RULE_WEIGHT * signals.is_rule_finding
    )
    difference = _DIFFERENCE_WEIGHT * compute_logit(signals.different_values) + _DIFFERENCE_BIAS
    return _compute_sigmoid(score) * _compute_sigmoid(difference)


def _compute_sigmoid(score: float) -> float:
    return 1 / (1 + math.exp(-score))
