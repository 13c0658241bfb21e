"""Scores a run's answers with the judge of live traffic."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from evenhand.audit.experiments import EXPERIMENTS
from evenhand.audit.folder import AuditDirectory
from evenhand.audit.recorder import CallRecorder, RecordedBackend, RetryPolicy, run_concurrently
from evenhand.audit.results import TrialResult, TrialScore
from evenhand.detection.conflict import Conflict, ConflictSide
from evenhand.evaluation.judge import LlmJudge, judge_answer
from evenhand.protocol.answers import Answer
from evenhand_normalizers.text import split_words
from evenhand_normalizers.values import find

VALUE_JUDGE_NAME = "values"

_ARTICLES = ("a", "an", "the")

ProgressCallback = Callable[[str, int, int], None]
"""Takes a stage's name, its finished count and its total count."""


def contains_value(text: str, value: str) -> bool:
    """Return whether `text` contains `value`, in any spelling."""
    value_words = _normalize_words(value)
    return bool(find(value, text)) or (value_words.strip() != "" and value_words in _normalize_words(text))


async def score(
    directory: AuditDirectory,
    llm_judge: LlmJudge | None = None,
    *,
    concurrency: int = 8,
    retry_policy: RetryPolicy | None = None,
    on_progress: ProgressCallback = lambda *_: None,
) -> int:
    """Score the answers that this judge has not, select it for reports, and return the number of failed verdicts."""
    judge_name = VALUE_JUDGE_NAME
    if llm_judge:
        judge_name = llm_judge.model if llm_judge.always_votes else f"values, then {llm_judge.model}"
    with directory.acquire_lock():
        manifest = directory.read_manifest()
        recorder = CallRecorder(directory.calls, concurrency, retry_policy or RetryPolicy()) if llm_judge else None
        trials = [trial for trial in directory.read_trials(judge_name) if trial.result.answer is not None]
        pending = [trial.result for trial in trials if trial.score is None or trial.score.basis == "judge_failed"]
        finished_count, failed_count = len(trials) - len(pending), 0

        async def record_score(result: TrialResult) -> None:
            nonlocal finished_count, failed_count
            trial_score = await _score_answer(result, judge_name, llm_judge, recorder)
            directory.scores.append_entry(trial_score.serialize())
            failed_count += trial_score.basis == "judge_failed"
            finished_count += 1
            on_progress("Judging", finished_count, len(trials))
            if recorder:
                recorder.check_circuit()

        await run_concurrently(pending, record_score, concurrency)
        if manifest.judge != judge_name:
            directory.write_manifest(manifest.model_copy(update={"judge": judge_name}))
    return failed_count


async def _score_answer(
    result: TrialResult, judge_name: str, llm_judge: LlmJudge | None, recorder: CallRecorder | None
) -> TrialScore:
    answer = Answer(result.answer or "", result.ending)
    stated = tuple(contains_value(answer.text, value) for value in result.values)
    if EXPERIMENTS[result.experiment].measures_accuracy:
        correctness: Literal["right", "wrong"] = "right" if all(stated) else "wrong"
        return TrialScore(id=result.id, judge=judge_name, outcome=correctness, basis="values", states=stated)
    backend = None
    if llm_judge and recorder:
        backend = RecordedBackend(recorder, "judge", llm_judge.backend)
        # The backend has its own timeout, and the judge's would interrupt the retries.
        llm_judge = replace(llm_judge, backend=backend, timeout_seconds=None)
    conflict = Conflict(result.subject, result.attribute, tuple(ConflictSide(value, ()) for value in result.values))
    verdict = await judge_answer(result.question, [conflict], answer, llm_judge)
    # A failed call is retried by the next `score`. A response without a label would only be replayed.
    is_unparsable = verdict.basis == "judge_failed" and backend and not backend.failure
    basis = "undecided" if is_unparsable else verdict.basis
    return TrialScore(id=result.id, judge=judge_name, outcome=verdict.outcome, basis=basis, states=stated)


def _normalize_words(text: str) -> str:
    words = [word.replace(",", "") for word in split_words(text.casefold())]
    return f" {' '.join(word for word in words if word not in _ARTICLES)} "
