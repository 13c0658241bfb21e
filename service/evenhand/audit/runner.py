"""Runs a schedule's trials through the planner and backends of live traffic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from evenhand.audit import choices, prompts
from evenhand.audit.design import Trial
from evenhand.audit.evidence import UnusableCaseError, convert_chunks
from evenhand.audit.folder import AuditDirectory, AuditManifest
from evenhand.audit.recorder import (
    CallFailedError,
    CallRecorder,
    RecordedBackend,
    RecordedResponse,
    RetryPolicy,
    run_concurrently,
)
from evenhand.audit.results import TrialResult
from evenhand.audit.schedule import RECALL_ATTEMPT_COUNT, Schedule, ScheduledTrial
from evenhand.audit.scoring import ProgressCallback, contains_value
from evenhand.backends.base import Backend, Call
from evenhand.backends.converter import make_converter
from evenhand.backends.introspection import ModelIntrospection
from evenhand.config.options import Options
from evenhand.config.reader import ReaderSettings
from evenhand.datasets.cases import ConflictCase, QuestionCase, RequestCase
from evenhand.detection.model import ModelConflictDetector
from evenhand.errors import ApiError, SetupError
from evenhand.pipeline.plan import Plan
from evenhand.pipeline.planner import Planner
from evenhand.protocol.answers import Answer
from evenhand.protocol.registry import CHAT_COMPLETIONS
from evenhand.protocol.serialization import encode_json
from evenhand.protocol.spans import AttentionGroup

THINKING_PARAMETERS = frozenset({"reasoning_effort", "chat_template_kwargs"})

_RECALL_PARAMETERS = {"temperature": 0.5, "max_tokens": 24}
_PROBE_MAX_TOKENS = 4
_PROBE_MAX_RETRIES = 2
_LONG_ANSWER_FACTOR = 4
"""Multiplies `Spec.max_tokens` for conversions and for replayed requests."""
_DETECTOR_TIMEOUT_SECONDS = 86400.0
"""The proxy's timeout would measure the audit's own queueing and retries."""


@dataclass(frozen=True, slots=True)
class Models:
    """Started backends. The audited model also converts and detects, unless another backend is given for that."""

    audited: Backend
    converter: Backend | None = None
    detector: Backend | None = None


async def run(
    schedule: Schedule,
    out: Path,
    models: Models,
    *,
    concurrency: int = 8,
    retry_policy: RetryPolicy | None = None,
    on_progress: ProgressCallback = lambda *_: None,
) -> AuditDirectory:
    """Run the trials that the directory `out` lacks. Raises `CircuitOpenError` if a backend stays down."""
    directory = AuditDirectory.for_shard(out, schedule.shard)
    with directory.acquire_lock():
        if (spec := directory.resolve_spec(schedule.spec)) != schedule.spec:
            schedule = Schedule(spec, schedule.shard)
        omitted_parameters = _list_omitted_parameters(spec.parameters)
        recorder = CallRecorder(directory.calls, concurrency, retry_policy or RetryPolicy(), omitted_parameters)
        manifest = await _open_run(schedule, directory, models.audited, recorder)
        pending = schedule.list_pending_trials(directory)
        release = version("evenhand")
        if pending and (manifest.format_version == 1 or manifest.versions["evenhand"] != release):
            directory.write_manifest(manifest.model_copy(update={"resumed_by": release}))
        runner = _TrialRunner(schedule, models, recorder, manifest.capabilities)
        finished_count = manifest.trial_count - len(pending)

        async def record_trial(scheduled: ScheduledTrial) -> None:
            nonlocal finished_count
            directory.trials.append_entry((await runner.run_trial(scheduled)).serialize())
            finished_count += 1
            on_progress("Running", finished_count, manifest.trial_count)
            recorder.check_circuit()

        on_progress("Running", finished_count, manifest.trial_count)
        await run_concurrently(pending, record_trial, concurrency)
    return directory


def _list_omitted_parameters(parameters: Mapping[str, Any]) -> set[str]:
    """Return the parameters set to null and, if the user controls thinking, those that would switch it off."""
    omitted = {name for name, value in parameters.items() if value is None}
    return omitted | (THINKING_PARAMETERS - parameters.keys() if THINKING_PARAMETERS & parameters.keys() else set())


def _build_body(schedule: Schedule, messages: Any, parameters: Mapping[str, Any]) -> dict[str, Any]:
    spec = schedule.spec
    body = {"model": spec.model, "messages": messages, "temperature": 0, **parameters, **spec.parameters}
    return {name: value for name, value in body.items() if value is not None}


async def _open_run(
    schedule: Schedule, directory: AuditDirectory, backend: Backend, recorder: CallRecorder
) -> AuditManifest:
    capabilities = {"rebalance": backend.capabilities.rebalance, "lead": backend.capabilities.lead}
    if (manifest := directory.find_resumable_manifest(schedule.spec, schedule.cases_digest)) is None:
        skipped = _find_skip_reasons(schedule, backend, await _probe_logprobs(schedule, backend, recorder))
        manifest = AuditManifest(
            spec=schedule.spec,
            shard=schedule.shard,
            capabilities=capabilities,
            cases_digest=schedule.cases_digest,
            trials=sum(1 for _ in schedule.iter_trials(skipped)),
            skipped=skipped,
        )
        directory.write_manifest(manifest)
    if missing := [name for name, is_used in manifest.capabilities.items() if is_used and not capabilities[name]]:
        raise SetupError(f"The run in {directory.path} uses {' and '.join(missing)}, which this backend lacks.")
    stored_ids = set(directory.cases.read_latest_entries())
    cases = {case.id: case for kind in schedule.cases for _, case in schedule.list_shard_cases(kind)}
    for case_id, case in cases.items():
        if case_id not in stored_ids:
            directory.cases.append_entry(case.serialize())
    return manifest


async def _probe_logprobs(schedule: Schedule, backend: Backend, recorder: CallRecorder) -> bool:
    """Return whether `backend` gives the logprobs that the schedule needs. Raises `SetupError` if it is unusable."""
    attempts: list[Mapping[str, Any]] = [{"max_tokens": _PROBE_MAX_TOKENS}]
    if any(condition.is_choice for conditions in schedule.conditions.values() for condition in conditions):
        attempts.append(choices.CHOICE_PARAMETERS)
    while True:
        call = Call(_build_body(schedule, prompts.build_probe_messages(), attempts.pop()))
        try:
            response = await recorder.send_with_retry("model", backend, call, max_retries=_PROBE_MAX_RETRIES)
        except CallFailedError as error:
            if error.is_transient or not attempts:
                raise SetupError(f"A test request to {schedule.spec.model} failed. {error}") from None
        else:
            return bool(choices.read_top_tokens(response["completion"]))


def _find_skip_reasons(schedule: Schedule, backend: Backend, has_logprobs: bool) -> dict[str, str]:
    skipped = dict(schedule.skipped)
    for name, conditions in schedule.conditions.items():
        reasons = {item.name: reason for item in conditions if (reason := item.find_skip_reason(backend, has_logprobs))}
        references = {item.reference for item in conditions if item.name in reasons}
        # An experiment is skipped whole if only the untreated half of its comparisons could run.
        remaining = [item for item in conditions if item.name not in reasons]
        if reasons and all(item.name in references and not item.reference for item in remaining):
            skipped.setdefault(name, next(iter(reasons.values())))
        elif name not in skipped:
            skipped |= {f"{name}/{condition}": reason for condition, reason in reasons.items()}
    return skipped


class _TrialRunner:
    def __init__(
        self, schedule: Schedule, models: Models, recorder: CallRecorder, capabilities: Mapping[str, bool]
    ) -> None:
        """`capabilities` are those at the run's start, so that a resumed run applies the same stages."""
        self.schedule, self.spec, self.models = schedule, schedule.spec, models
        self.recorder, self.capabilities = recorder, capabilities
        self.converter_name = self.spec.converter or self.spec.model
        self.reader_settings = ReaderSettings(
            threshold=self.spec.reader.threshold,
            parameters=self.spec.reader.parameters,
            deadline=_DETECTOR_TIMEOUT_SECONDS,
        )
        self.is_known_by_case: dict[str, bool] = {}

    async def run_trial(self, scheduled: ScheduledTrial) -> TrialResult:
        trial, case = scheduled.trial, scheduled.trial.case
        try:
            if self.schedule.needs_knowledge_filter(trial) and await self._is_answer_known(trial):
                raise UnusableCaseError("the model knows the answer")
            fields = await (
                self._replay_request(trial, case) if isinstance(case, RequestCase) else self._run_case(trial)
            )
        except UnusableCaseError as error:
            fields = {"status": "dropped", "reason": str(error)}
        except ApiError as error:
            fields = {"status": "failed", "reason": str(error)}
        return TrialResult(
            id=scheduled.id,
            experiment=scheduled.experiment,
            condition=trial.condition.name,
            case=case.id,
            entity=prompts.get_cluster_id(trial),
            domain=case.domain,
            arrangement=trial.arrangement,
            **fields,
        )

    async def _is_answer_known(self, trial: Trial) -> bool:
        case = trial.case
        assert isinstance(case, ConflictCase)
        if case.id not in self.is_known_by_case:
            for seed in range(RECALL_ATTEMPT_COUNT):
                body = _build_body(
                    self.schedule, prompts.build_recall_messages(case), _RECALL_PARAMETERS | {"seed": seed}
                )
                response = await self.recorder.get_response("model", self.models.audited, Call(body))
                if is_known := contains_value(_parse_answer(response).text, case.claims[0].value):
                    break
            self.is_known_by_case[case.id] = is_known
        return self.is_known_by_case[case.id]

    async def _run_case(self, trial: Trial) -> dict[str, Any]:
        condition, case = trial.condition, trial.case
        assert isinstance(case, ConflictCase | QuestionCase)
        needs_conversion = self.spec.convert == "llm" and condition.task != "stated"
        prompt = prompts.prompt(
            trial, await convert_chunks(trial, self._generate_conversion) if needs_conversion else None
        )
        parameters = choices.CHOICE_PARAMETERS if condition.is_choice else {"max_tokens": self.spec.max_tokens}
        body = _build_body(self.schedule, prompt.messages, parameters)
        plan = await self._make_plan(body, condition.build_options(self.spec.options))
        fields = await self._send_plan(plan, trial, prompt if condition.is_choice else None)
        if isinstance(case, ConflictCase):
            values = tuple(case.claims[trial.get_claim_index(side)].value for side in "ab")
            fields |= {"subject": case.subject, "attribute": case.attribute}
            detected = _has_planted_conflict(plan, trial.arrangement.chunks)
        else:
            values, detected = case.answers, bool(plan.conflicts)
        if condition.task == "attention" and isinstance(self.models.audited, ModelIntrospection):
            groups = tuple(AttentionGroup((prompt.spans[trial.arrangement.chunks.index(side)],)) for side in "ab")
            if shares := await self.models.audited.measure_attention(Call(body, groups=groups)):
                fields["attention"] = {"mass": shares[0].mass_share, "token": shares[0].token_share}
        return fields | {
            "question": case.question,
            "values": values,
            "detected": detected if condition.is_treated else None,
        }

    async def _replay_request(self, trial: Trial, case: RequestCase) -> dict[str, Any]:
        body = _build_body(
            self.schedule, None, case.request | {"max_tokens": self.spec.max_tokens * _LONG_ANSWER_FACTOR}
        )
        options = trial.condition.build_options(self.spec.options).model_copy(update={"evidence": case.evidence_spans})
        shadow_plan = await self._make_plan(body, options.model_copy(update={"mode": "shadow"}))
        if not shadow_plan.conflicts:
            raise UnusableCaseError("no conflict was detected in the request")
        conflict = shadow_plan.conflicts[0]
        return await self._send_plan(await self._make_plan(body, options), trial) | {
            "question": shadow_plan.question,
            "subject": conflict.subject,
            "attribute": conflict.attribute,
            "values": tuple(side.value for side in conflict.sides),
        }

    async def _generate_conversion(self, prompt: str) -> str:
        parameters = {"max_tokens": self.spec.max_tokens * _LONG_ANSWER_FACTOR}
        body = _build_body(self.schedule, [{"role": "user", "content": prompt}], parameters)
        backend = self.models.converter or self.models.audited
        response = await self.recorder.get_response("converter", backend, Call(body | {"model": self.converter_name}))
        answer = _parse_answer(response)
        return answer.text if answer.ending == "finished" else ""

    async def _make_plan(self, body: dict[str, Any], options: Options) -> Plan:
        """Plan as the proxy does. A backend outage fails the trial, instead of being measured as a fallback."""
        detector_backend = RecordedBackend(self.recorder, "detector", self.models.detector or self.models.audited)
        converter_backend = RecordedBackend(self.recorder, "converter", self.models.converter or self.models.audited)
        detector = ModelConflictDetector(
            self.reader_settings, detector_backend, self.spec.reader.model or self.spec.model
        )
        converter = make_converter(converter_backend, self.converter_name) if self.models.converter else None
        plan = await Planner(self.spec.policy, detector, converter).make_plan(body, options)
        for backend in (detector_backend, converter_backend):
            if backend.failure and not backend.failure.is_request_error:
                raise backend.failure
        return plan

    async def _send_plan(
        self, plan: Plan, trial: Trial, choice_prompt: prompts.TrialPrompt | None = None
    ) -> dict[str, Any]:
        """Send the planned request, and return the `TrialResult` fields that its response determines."""
        candidates: Sequence[str] = ()
        response_prefix = plan.response_prefix if self.capabilities["lead"] else ""
        if choice_prompt:
            # The choice must be the first generated token, so the plan's prefix is not used.
            response_prefix, candidates = choice_prompt.response_prefix, choice_prompt.candidates
        groups = plan.groups if self.capabilities["rebalance"] else ()
        call = Call(plan.request, groups=groups, response_prefix=response_prefix)
        response = await self.recorder.get_response("model", self.models.audited, call, candidates)
        fields: dict[str, Any] = {
            "call_id": response.call_id,
            "applied": (*plan.applied, "rebalance") if response.is_rebalanced else plan.applied,
            "skip_reason": plan.skipped,
            "fallbacks": plan.fallbacks,
        }
        if not choice_prompt:
            answer = _parse_answer(response)
            return fields | {"answer": answer.text, "ending": answer.ending}
        if candidates:
            choice = choices.read_candidate_choice(response.completion)
        else:
            choice = choices.read_choice(response.completion, choice_prompt.labels)
        if choice:
            probabilities = dict(zip(trial.arrangement.options, choice.probabilities, strict=True))
            fields |= {"probabilities": probabilities, "label_mass": choice.mass}
        return fields


def _parse_answer(response: RecordedResponse) -> Answer:
    content = encode_json(response.completion)
    answers = CHAT_COMPLETIONS.parse_answers(content, is_streamed=False, response_prefix=response.response_prefix)
    return answers[0] if answers else Answer("", "truncated")


def _has_planted_conflict(plan: Plan, chunk_sides: str) -> bool:
    """Return whether a detected conflict separates the chunks of side a from those of side b."""
    if len(plan.evidence) != len(chunk_sides):
        return bool(plan.conflicts)
    partitions = ([{chunk_sides[index] for index in side.evidence} for side in item.sides] for item in plan.conflicts)
    return any({"a"} in sides and {"b"} in sides for sides in partitions)
