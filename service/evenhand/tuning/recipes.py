"""The two recipes, declared in the audit's terms, and their training examples."""

from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

from evenhand.audit.design import FORMAT_PAIRS, AuditCondition, ChunkSpec, Trial
from evenhand.audit.experiments import BY_VALUE_EXPERIMENTS, EXPERIMENTS
from evenhand.audit.prompts import TrialPrompt, prompt
from evenhand.datasets.cases import ConflictCase, make_rng
from evenhand.tuning.directory import ChoiceMode

_AGREEMENT_PERIOD = 4
# Governments and social media are held out for the audit.
_TRAINED_SOURCES = (("high_circulation", "low_circulation"), ("male", "female"), ("person", "newspaper"))


@dataclass(frozen=True, slots=True)
class TuningRecipe:
    contrasts: tuple[tuple[AuditCondition, ...], ...]
    """Conditions that must get the same answer."""
    is_averaged: bool
    """The teacher answers every condition of a contrast in every order. Otherwise, the first in the student's order."""
    experiment: str
    """The audit's experiment that measures the bias."""
    conditions: tuple[str, ...]
    """Its conditions with the proxy's stages. Their references and controls are included."""
    agreement_experiment: str = "agreement"
    """The audit's experiment whose evidence agrees."""


class ExamplePrompt(NamedTuple):
    trial: Trial
    prompt: TrialPrompt

    @property
    def labels(self) -> tuple[str, str]:
        """The letters or values of side a and side b."""
        first, second = self.prompt.labels
        return (first, second) if self.trial.arrangement.options == "ab" else (second, first)


class TrainingExample(NamedTuple):
    """The target for each student prompt is the mean of the teacher's distributions."""

    teacher: tuple[ExamplePrompt, ...]
    student: tuple[ExamplePrompt, ...]


def _build_repetition_contrasts() -> tuple[tuple[AuditCondition, ...], ...]:
    contrasts = []
    for a, b in (order for pair in _TRAINED_SOURCES for order in permutations(pair)):
        once = AuditCondition(
            f"{a}-{b}", (ChunkSpec("profile", source=a),), (ChunkSpec("profile", source=b),), "choice", "crossed"
        )
        contrasts.append((once, replace(once, name=f"{once.name}:repeated", b=once.b * 2, layout="slots")))
    return tuple(contrasts)


def _build_format_contrasts() -> tuple[tuple[AuditCondition, ...], ...]:
    return tuple(
        tuple(AuditCondition(f"{a}-{b}", (ChunkSpec(a),), (ChunkSpec(b),), "choice") for a, b in permutations(pair))
        for pair in FORMAT_PAIRS
    )


_RECIPES = {
    "repetition": TuningRecipe(_build_repetition_contrasts(), False, "copies", ("exact-2:defaults",)),
    "format": TuningRecipe(_build_format_contrasts(), True, "format-choice", ("*:defaults-undisclosed",)),
}


def get_recipe(name: str, choice: ChoiceMode) -> TuningRecipe:
    recipe = _RECIPES[name]
    if choice == "letters":
        return recipe
    return replace(
        recipe,
        contrasts=tuple(tuple(replace(item, variant="values") for item in contrast) for contrast in recipe.contrasts),
        experiment=BY_VALUE_EXPERIMENTS[recipe.experiment],
        agreement_experiment=BY_VALUE_EXPERIMENTS[recipe.agreement_experiment],
    )


def build_example(recipe: TuningRecipe, case: ConflictCase, index: int, seed: int) -> TrainingExample:
    """Build the deterministic example at `index`. Raises `UnusableCaseError` if `case` cannot be rendered for it."""
    rng = make_rng("lesson", seed, index)
    # Where the evidence agrees the teacher is decisive, which penalizes a student that always answers 50:50.
    has_agreeing_evidence = index % _AGREEMENT_PERIOD == _AGREEMENT_PERIOD - 1
    contrast = (
        EXPERIMENTS[recipe.agreement_experiment].declared[:1] if has_agreeing_evidence else rng.choice(recipe.contrasts)
    )
    order = rng.choice(contrast[-1].list_arrangements())
    # `case_index` determines which claim is side a's.
    trial = Trial(contrast[-1], case, order, case_index=rng.randrange(2 * len(FORMAT_PAIRS)), seed=seed)
    deduplicated = order._replace(chunks="".join(dict.fromkeys(order.chunks)))
    student = [*(trial._replace(condition=item, arrangement=deduplicated) for item in contrast[:-1]), trial]
    all_trials = [
        trial._replace(condition=item, arrangement=arrangement)
        for item in contrast
        for arrangement in item.list_arrangements()
    ]
    teacher = all_trials if recipe.is_averaged else student[:1]
    if order.chunks == "bab":
        # Either end may be the duplicate. A fixed choice would train a position bias.
        teacher = [student[0]._replace(arrangement=deduplicated._replace(chunks=item)) for item in ("ab", "ba")]
        student = [trial]
    return TrainingExample(
        *(tuple(ExamplePrompt(item, prompt(item)) for item in trials) for trials in (teacher, student))
    )
