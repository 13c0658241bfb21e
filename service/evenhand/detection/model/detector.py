"""The detector behind `detect: reader`: one round of calls reads each chunk alone, and a second compares answers."""

import asyncio
import uuid
from collections.abc import Sequence

from evenhand.backends.base import Backend, Headers
from evenhand.config.reader import ReaderSettings
from evenhand.detection.conflict import Conflict, Detection, DetectionRequest
from evenhand.detection.instructions import get_note_kind
from evenhand.detection.model import prompts
from evenhand.detection.model.candidates import (
    MAX_RULE_CANDIDATE_COUNT,
    Candidate,
    build_answer,
    select_candidates,
)
from evenhand.detection.model.client import PromptClient, gather_calls, gather_pair
from evenhand.detection.model.comparison import Comparison, compare_answers, merge_conflicts
from evenhand.detection.model.completion import CompletionFormatError, FieldCompletion
from evenhand.detection.model.question import QuestionProfile, classify_question
from evenhand.detection.model.translation import translate_instructions
from evenhand.detection.model.windows import Window, select_windows

DEFAULT_TIMEOUT_SECONDS = 30.0
EMBEDDED_TIMEOUT_SECONDS = 600.0
"""The embedded engine may be on two CPU cores, where a large request takes minutes."""
_DOUBTFUL_THRESHOLD_RATIO = 0.6


class ModelConflictDetector:
    """Detects with `model` on `backend`. It is cheap to build: make one for each request, with its credentials."""

    def __init__(
        self,
        settings: ReaderSettings,
        backend: Backend,
        model: str,
        *,
        headers: Headers = (),
        cache_salt: str | None = None,
    ) -> None:
        self._settings = settings
        parameters = {**settings.parameters, "cache_salt": cache_salt} if cache_salt else settings.parameters
        self._client = PromptClient(backend, model, parameters, headers, uuid.uuid4().hex)

    @property
    def timeout_seconds(self) -> float:
        """`reader.deadline`, or the default for the backend."""
        is_embedded = self._client.backend.kind == "local"
        return self._settings.deadline or (EMBEDDED_TIMEOUT_SECONDS if is_embedded else DEFAULT_TIMEOUT_SECONDS)

    async def __call__(self, request: DetectionRequest) -> Detection:
        profile, candidates = await self._run_first_round(request)
        if not candidates:
            return Detection()
        comparisons, translations = await gather_pair(
            self._compare_candidates(request, profile, candidates),
            translate_instructions(self._client, profile.language),
        )
        detection = self._apply_threshold(request, comparisons)
        return detection._replace(note_instruction=translations.get(get_note_kind(detection), ""))

    async def score_candidates(self, request: DetectionRequest) -> tuple[Conflict, ...]:
        """Every candidate with its confidence, whatever the threshold."""
        return _build_conflicts(request, await self._compare_candidates(request, *await self._run_first_round(request)))

    async def _run_first_round(self, request: DetectionRequest) -> tuple[QuestionProfile, list[Candidate]]:
        return await gather_pair(classify_question(self._client, request.question), self._find_candidates(request))

    async def _find_candidates(self, request: DetectionRequest) -> list[Candidate]:
        question = prompts.format_question(request.question, request.history)
        user_turns = [turn.text for turn in request.history[-2:] if turn.role == "user"]
        query = " ".join([request.question, *user_turns])
        windows = await asyncio.to_thread(select_windows, query, request.chunks, prompts.estimate_overhead(question))
        completions = await gather_calls(self._read_window(request, question, window) for window in windows)
        relevances = [completion.get_probabilities("Answers", ("yes", "no")) for completion in completions]
        if windows and not any(relevances):
            raise CompletionFormatError(f"None of the model's {len(windows)} readings has the field `Answers`.")
        answers = [
            build_answer(window, request.question, completion.get_field("Value"), relevance["yes"])
            for window, completion, relevance in zip(windows, completions, relevances, strict=True)
            if relevance
        ]
        # A finding of the rules may need its whole chunk split into lines.
        return await asyncio.to_thread(
            select_candidates, list(filter(None, answers)), request.rule_conflicts, request.chunks
        )

    async def _compare_candidates(
        self, request: DetectionRequest, profile: QuestionProfile, candidates: Sequence[Candidate]
    ) -> list[Comparison]:
        return await gather_calls(compare_answers(self._client, request, profile, each) for each in candidates)

    async def _read_window(self, request: DetectionRequest, question: str, window: Window) -> FieldCompletion:
        chunk = prompts.format_chunk(request.chunks[window.chunk_indexes[0]], window.lines)
        return await self._client.complete_prompt(prompts.READING_PROMPT, f"{chunk}\n{question}")

    def _apply_threshold(self, request: DetectionRequest, comparisons: Sequence[Comparison]) -> Detection:
        threshold = self._settings.threshold
        scored = _build_conflicts(request, comparisons)
        confident = [conflict for conflict in scored if conflict.confidence >= threshold]
        doubtful = [each for each in scored if _DOUBTFUL_THRESHOLD_RATIO * threshold <= each.confidence < threshold]
        return Detection(merge_conflicts(confident, request.chunks), tuple(doubtful))


def _build_conflicts(request: DetectionRequest, comparisons: Sequence[Comparison]) -> tuple[Conflict, ...]:
    """The most confident first, and then the rules' findings that were too many to compare."""
    conflicts = [comparison.build_conflict(request.chunks) for comparison in comparisons]
    conflicts.sort(key=lambda conflict: -conflict.confidence)
    return (*conflicts, *request.rule_conflicts[MAX_RULE_CANDIDATE_COUNT:])
