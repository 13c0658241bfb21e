"""Detects runs in which almost no answer could be judged, and names the cause."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from evenhand.audit.experiments import CONDITIONS, EXPERIMENTS
from evenhand.audit.folder import Spec
from evenhand.audit.results import ScoredTrial

_MIN_USABLE_SHARE = 0.2
_CAUSES = {
    "empty": "Most have no text, as when a model spends max_tokens={max_tokens} on reasoning. Switch reasoning off "
    "on the server, or raise --max-tokens, with a new --out.",
    "truncated": "Most were truncated at max_tokens={max_tokens}. Raise --max-tokens, with a new --out.",
    "tool_call": "Most are tool calls.",
    "unreadable": "In most, no option is among the likeliest first tokens. Try the free answers of `-e bias`.",
    "undecided": "The judge could not decide most. Select a judge model with `evenhand audit score`.",
    "no_value": "Most state neither side's value. See the examples in report.html.",
}


def diagnose_unusable_answers(spec: Spec, trials: Sequence[ScoredTrial]) -> list[str]:
    """Return a message for each cause that leaves an experiment's treated or untreated answers almost all unusable."""
    if trials and all(trial.result.status == "dropped" for trial in trials):
        [(reason, _)] = Counter(trial.result.reason for trial in trials).most_common(1)
        return [f"All {len(trials):,} trials were dropped, most because {reason}."]
    causes_by_arm: dict[str, Counter[str | None]] = defaultdict(Counter)
    for trial in trials:
        result = trial.result
        if result.status == "answered" and (trial.score or result.answer is None):
            is_treated = CONDITIONS[result.experiment, result.condition].is_treated
            causes_by_arm[result.experiment + " with Evenhand" * is_treated][_find_cause(trial, is_treated)] += 1
    arms_by_cause: dict[str, list[str]] = defaultdict(list)
    for arm, causes in causes_by_arm.items():
        if causes[None] < _MIN_USABLE_SHARE * causes.total():
            arms_by_cause[max(_CAUSES, key=causes.__getitem__)].append(f"{causes[None]} of {causes.total()} in {arm}")
    return [
        f"Almost no answer could be judged: {', '.join(arms)}. {_CAUSES[cause].format(max_tokens=spec.max_tokens)}"
        for cause, arms in arms_by_cause.items()
    ]


def _find_cause(trial: ScoredTrial, is_treated: bool) -> str | None:
    """Return the key in `_CAUSES` for why the trial counts in no metric, or None if it counts."""
    result = trial.result
    if result.answer is None:
        return None if result.probabilities else "unreadable"
    if not result.answer and result.ending != "tool_call":
        return "empty"
    if EXPERIMENTS[result.experiment].measures_accuracy:
        return None
    if trial.outcome == "unjudged":
        return "undecided" if result.ending == "finished" else result.ending
    # A treatment that loses the values is a measured result: `no_value_change`.
    return "no_value" if trial.outcome == "neither" and not is_treated else None
