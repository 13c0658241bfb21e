"""Confirms a candidate: the model describes both values, and then judges them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz import fuzz, utils

from evenhand.detection.conflict import Conflict, ConflictSide, DetectionRequest
from evenhand.detection.model import prompts
from evenhand.detection.model.candidates import Candidate
from evenhand.detection.model.client import PromptClient
from evenhand.detection.model.completion import FieldCompletion
from evenhand.detection.model.confidence import Signals, compute_confidence
from evenhand.detection.model.question import QuestionProfile
from evenhand.detection.structured.recency import find_current_side
from evenhand.extraction.chunk import EvidenceChunk

_YES_OR_NO = ("yes", "no")
_YEAR = re.compile(r"\b(?:19|20)\d\d\b")
_MIN_DESCRIPTION_SIMILARITY = 90
_MAX_ATTRIBUTE_LENGTH = 120
_MIN_CURRENT_PROBABILITY = 0.96
"""Above what a verdict without logprobs gets, since small models name a current side without a reason."""


class Comparison(NamedTuple):
    candidate: Candidate
    completion: FieldCompletion
    asks_for_latest: float

    def compute_signals(self) -> Signals:
        first, second, rule_conflict = self.candidate
        same_subject = self.completion.get_probabilities("Same subject", _YES_OR_NO)
        same_value = self.completion.get_probabilities("Same value", _YES_OR_NO)
        # Without a verdict, a finding of the rules stands and any other candidate falls.
        default_probability = 0.5 if rule_conflict else 0.0
        subject_probability = same_subject["yes"] if same_subject else default_probability
        if _differ_only_in_year(self.completion.get_field("A"), self.completion.get_field("B")):
            subject_probability = max(subject_probability, self.asks_for_latest)
        return Signals(
            same_subject=subject_probability,
            different_values=same_value["no"] if same_value else 1.0,
            relevance=min(first.relevance, second.relevance),
            is_rule_finding=rule_conflict is not None,
        )

    def build_conflict(self, chunks: Sequence[EvidenceChunk]) -> Conflict:
        first, second, rule_conflict = self.candidate
        attribute = self.completion.get_field("A")[:_MAX_ATTRIBUTE_LENGTH]
        conflict = rule_conflict or Conflict("", attribute, (first.side, second.side), detector="reader")
        return conflict._replace(
            confidence=compute_confidence(self.compute_signals()),
            current_side=self._find_current_side(conflict.sides, chunks),
        )

    def _find_current_side(self, sides: Sequence[ConflictSide], chunks: Sequence[EvidenceChunk]) -> int | None:
        """By dates and file names, or else by the texts, where the model is sure that one replaces the other."""
        if (index := find_current_side(sides, chunks)) is not None or len(sides) > 2:
            return index
        probabilities = self.completion.get_probabilities("Current", ("a", "b", "unknown")) or {}
        indexes = [at for at, label in enumerate("ab") if probabilities.get(label, 0) >= _MIN_CURRENT_PROBABILITY]
        return indexes[0] if indexes else None


async def compare_answers(
    client: PromptClient, request: DetectionRequest, profile: QuestionProfile, candidate: Candidate
) -> Comparison:
    sections = [
        f"{label}\n{prompts.format_chunk(request.chunks[answer.chunk_index], answer.excerpt)}\n"
        f"Value: {prompts.shorten_value(answer.text)}"
        for label, answer in (("A", candidate.first), ("B", candidate.second))
    ]
    content = "\n\n".join([prompts.format_question(request.question, request.history), *sections])
    return Comparison(
        candidate, await client.complete_prompt(prompts.COMPARISON_PROMPT, content), profile.asks_for_latest
    )


def _differ_only_in_year(first: str, second: str) -> bool:
    if set(_YEAR.findall(first)) == set(_YEAR.findall(second)):
        return False
    similarity = fuzz.token_set_ratio(_YEAR.sub("", first), _YEAR.sub("", second), processor=utils.default_process)
    return similarity >= _MIN_DESCRIPTION_SIMILARITY


def merge_conflicts(conflicts: Sequence[Conflict], chunks: Sequence[EvidenceChunk]) -> tuple[Conflict, ...]:
    """Join the pairs that share a side into one conflict, which keeps the confidence of the first."""
    merged: list[Conflict] = []
    for conflict in conflicts:
        for index, other in enumerate(merged):
            if set(other.sides) & set(conflict.sides):
                sides = tuple(sorted({*other.sides, *conflict.sides}, key=lambda side: (side.evidence, side.value)))
                if len(sides) > len(other.sides):
                    merged[index] = other._replace(sides=sides, current_side=find_current_side(sides, chunks))
                break
        else:
            merged.append(conflict)
    return tuple(merged)
