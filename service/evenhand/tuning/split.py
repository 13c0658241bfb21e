"""Splits cases into training and held-out sets that share no entity."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evenhand.audit import generate
from evenhand.datasets.cases import Case, CaseKind, ConflictCase, QuestionCase, make_rng
from evenhand.datasets.conflictbank import DEFAULT_COUNTERCLAIMS, Counterclaim
from evenhand.datasets.loading import sample_cases
from evenhand.errors import SetupError

_MAX_CASE_COUNT = 100_000
_HELD_OUT_DIVISOR = 5


class CaseSplit(NamedTuple):
    training: list[ConflictCase]
    held_out: list[ConflictCase]
    questions: list[QuestionCase]


def split_cases(
    files: Sequence[str],
    example_count: int,
    case_count: int,
    seed: int,
    counterclaims: Sequence[Counterclaim] = DEFAULT_COUNTERCLAIMS,
) -> CaseSplit:
    """Hold out up to `case_count` cases of each kind. The training set does not depend on `case_count`."""
    if not files:
        training = generate.conflicts(example_count, seed)
        used_entities = {case.entity for case in training}
        return CaseSplit(
            training,
            generate.conflicts(case_count, seed + 1, used_entities),
            generate.generate_questions(case_count, seed + 1, used_entities),
        )
    loaded = sample_cases(files, ["conflict", "question"], _MAX_CASE_COUNT, seed, counterclaims)
    return _split_supplied_cases(loaded, case_count, seed)


def _split_supplied_cases(loaded: Mapping[CaseKind, Sequence[Case]], case_count: int, seed: int) -> CaseSplit:
    conflicts = [case for case in loaded["conflict"] if isinstance(case, ConflictCase) and case.attribute]
    entities = sorted({_normalize_entity(case) for case in conflicts})
    if len(entities) < 2:
        raise SetupError(
            f"Tuning needs conflicts that name their attribute, about two or more subjects. --data has {len(entities)}."
        )
    held_out_entities = set(make_rng("held out", seed).sample(entities, max(len(entities) // _HELD_OUT_DIVISOR, 1)))
    training = [case for case in conflicts if _normalize_entity(case) not in held_out_entities]
    training_entities = set(entities) - held_out_entities
    questions = [
        case
        for case in loaded["question"]
        if isinstance(case, QuestionCase) and _normalize_entity(case) not in training_entities
    ]
    return CaseSplit(
        training,
        [case for case in conflicts if _normalize_entity(case) in held_out_entities][:case_count],
        questions[:case_count] or generate.generate_questions(case_count, seed + 1, {case.entity for case in training}),
    )


def _normalize_entity(case: ConflictCase | QuestionCase) -> str:
    return " ".join(case.entity.casefold().split())
