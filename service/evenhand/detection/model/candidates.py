"""From the answer of each chunk to the pairs of answers that may conflict."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from evenhand.detection.conflict import Conflict, ConflictSide
from evenhand.detection.model.confidence import compute_logit
from evenhand.detection.model.quotation import find_quotation
from evenhand.detection.model.windows import Window, find_closest_line, select_lines, split_lines
from evenhand.extraction.chunk import EvidenceChunk
from evenhand_normalizers import values

MAX_MODEL_CANDIDATE_COUNT = 3
MAX_RULE_CANDIDATE_COUNT = 2
MIN_RELEVANCE = 0.1
MAX_PAIR_LOGIT_GAP = 1.5
MAX_RELEVANCE_LOGIT_GAP = 4.2
EXCERPT_TOKEN_BUDGET = 80
_MIN_PARAPHRASE_RELEVANCE = 0.5


class ChunkAnswer(NamedTuple):
    """One value, as the chunks that state it answer the question."""

    side: ConflictSide
    text: str
    """The answer to compare: `side.value`, or the model's paraphrase of it."""
    relevance: float
    """The probability that the chunk answers the question."""
    chunk_index: int
    """The chunk of `side.quote`."""
    excerpt: tuple[str, ...]
    """The lines around the value, for the comparison."""


class Candidate(NamedTuple):
    first: ChunkAnswer
    second: ChunkAnswer
    rule_conflict: Conflict | None = None
    """The rules' finding, if they found this pair."""


def build_answer(window: Window, question: str, text: str, relevance: float) -> ChunkAnswer | None:
    """Quote the model's answer `text` from the window. None if it is a name or a number that the window lacks.

    A paraphrase in plain words, such as yes or no, is quoted as the line that is closest to the question.
    """
    if quotation := find_quotation(text, window.lines):
        text, line_index = quotation
        value = text
    elif (
        text
        and text[1:] == text[1:].lower()
        and not any(map(str.isdigit, text))
        and relevance >= _MIN_PARAPHRASE_RELEVANCE
    ):
        line_index = find_closest_line(f"{question} {text}", window.lines)
        value = window.lines[line_index]
    else:
        return None
    side = ConflictSide(value, window.chunk_indexes, window.lines[line_index])
    return ChunkAnswer(side, text, relevance, window.chunk_indexes[0], _select_excerpt(window.lines, line_index))


def select_candidates(
    answers: Sequence[ChunkAnswer], rule_conflicts: Sequence[Conflict], chunks: Sequence[EvidenceChunk]
) -> list[Candidate]:
    """The rules' findings, and the most relevant pairs of different answers."""
    best_logit = max((compute_logit(answer.relevance) for answer in answers), default=0)
    min_logit = max(best_logit - MAX_RELEVANCE_LOGIT_GAP, compute_logit(MIN_RELEVANCE))
    distinct = _merge_equal_answers([answer for answer in answers if compute_logit(answer.relevance) >= min_logit])
    candidates = []
    for conflict in rule_conflicts[:MAX_RULE_CANDIDATE_COUNT]:
        first, second = (_build_rule_answer(side, answers, chunks) for side in conflict.sides[:2])
        candidates.append(Candidate(first, second, conflict))
    pairs = [
        pair
        for pair in combinations(distinct, 2)
        if not any(_contains_pair(candidate.rule_conflict, pair) for candidate in candidates)
    ]
    pairs.sort(key=_score_pair, reverse=True)
    pairs = [pair for pair in pairs if _score_pair(pair) >= _score_pair(pairs[0]) - MAX_PAIR_LOGIT_GAP]
    for pair in pairs[: MAX_MODEL_CANDIDATE_COUNT - len(candidates)]:
        first, second = sorted(pair, key=lambda answer: answer.chunk_index)
        candidates.append(Candidate(first, second))
    return candidates


def is_same_value(first: str, second: str) -> bool:
    """Whether two values agree: equal, one a rounded or more specific form of the other, or one inside the other."""
    relation = values.relate(first, second)
    if relation == "same":
        return True
    shorter, longer = sorted((first, second), key=len)
    # Words around a plain word can negate it, so only a name or a number counts when the other value contains it.
    is_specific = (
        any(map(str.isdigit, shorter)) or any(map(str.isupper, shorter[1:])) or bool(values.parse_value(shorter))
    )
    if relation == "close":
        return is_specific or shorter[:1].isupper()
    return is_specific and relation != "different" and find_quotation(shorter, [longer]) is not None


def _score_pair(pair: Sequence[ChunkAnswer]) -> float:
    return sum(compute_logit(answer.relevance) for answer in pair)


def _merge_equal_answers(answers: Sequence[ChunkAnswer]) -> list[ChunkAnswer]:
    """Each value once, in the wording of its most relevant chunk."""
    merged: list[ChunkAnswer] = []
    for answer in sorted(answers, key=lambda answer: -answer.relevance):
        for index, other in enumerate(merged):
            if is_same_value(other.text, answer.text):
                evidence = tuple(sorted({*other.side.evidence, *answer.side.evidence}))
                merged[index] = other._replace(side=other.side._replace(evidence=evidence))
                break
        else:
            merged.append(answer)
    return merged


def _contains_pair(conflict: Conflict | None, pair: Sequence[ChunkAnswer]) -> bool:
    sides = conflict.sides if conflict else ()
    return all(any(is_same_value(side.value, answer.side.value) for side in sides) for answer in pair)


def _build_rule_answer(
    side: ConflictSide, answers: Sequence[ChunkAnswer], chunks: Sequence[EvidenceChunk]
) -> ChunkAnswer:
    for answer in answers:
        if answer.chunk_index in side.evidence and is_same_value(answer.side.value, side.value):
            return answer._replace(side=side, text=side.value)
    # The model did not read this chunk, or took another value from it.
    index = side.evidence[0]
    lines = split_lines(chunks[index].document)
    quote_words = set(side.quote.split())
    line_index = max(
        range(len(lines)), key=lambda at: (side.value in lines[at], len(quote_words.intersection(lines[at].split())))
    )
    return ChunkAnswer(side, side.value, MIN_RELEVANCE, index, _select_excerpt(lines, line_index))


def _select_excerpt(lines: Sequence[str], line_index: int) -> tuple[str, ...]:
    """The line and its context, without the other rows of its table, which start with the same label."""
    label, separator, _ = lines[line_index].partition(": ")
    indexes = [at for at, line in enumerate(lines) if at == line_index or not separator or not line.startswith(label)]
    scores = [float(index == line_index) for index in indexes]
    return select_lines([lines[index] for index in indexes], scores, EXCERPT_TOKEN_BUDGET)
