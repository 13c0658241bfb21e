"""Sequences the stages that turn a chat request into a `Plan`."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from evenhand.config.options import Options
from evenhand.config.policy import Policy
from evenhand.detection.conflict import Conflict, ConflictDetector
from evenhand.errors import BadRequest, TooLarge
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.pipeline import failures
from evenhand.pipeline.assembly import assemble_plan
from evenhand.pipeline.model_stages import StageOutcome, convert_prose, detect_with_model
from evenhand.pipeline.plan import Analysis, Plan, SkipCode
from evenhand.pipeline.projection import exceeds_size, is_plain_chat, project_body
from evenhand.pipeline.rule_stages import RuleResult, run_rule_stages, run_rule_stages_in_worker
from evenhand.pipeline.workers import WorkerPool
from evenhand_normalizers.convert import Converter

MAX_INLINE_SIZE = 36_000
"""The size, in characters of prose, of the largest request that is planned on the event loop."""
MAX_MESSAGE_COUNT = 10_000

_MAX_INLINE_SPAN_COUNT = 100
_DEFAULT_OPTIONS = Options()
_DEFAULT_POLICY = Policy()


def make_plan(body: Mapping[str, Any], options: Options = _DEFAULT_OPTIONS, policy: Policy = _DEFAULT_POLICY) -> Plan:
    """Plan with the rules alone. Never changes `body`, and fails open: only invalid `evidence` spans raise."""
    if skipped := _check_request(body, options, policy):
        return Plan(body, skipped=skipped)
    try:
        rules = run_rule_stages(body, options, policy, {})
        if isinstance(rules, str):
            return Plan(body, skipped=rules)
        return assemble_plan(body, rules, options, policy, ("reader_missing",) if options.detect == "reader" else ())
    except Exception as error:  # noqa: BLE001
        return _fail_open(body, error)


@dataclass(frozen=True, slots=True)
class Planner:
    """Plans requests with the help of models. It is cheap to build, so a server makes one for each request."""

    policy: Policy = _DEFAULT_POLICY
    detector: ConflictDetector | None = None
    converter: Converter | None = None
    timeout_seconds: float | None = None
    """How long each model may take before planning continues without it."""
    workers: WorkerPool | None = None
    """Runs the rule stages of requests above `MAX_INLINE_SIZE`. None runs all of them on the event loop."""
    is_dismissed: Callable[[Conflict, Sequence[EvidenceChunk]], bool] | None = None
    """Whether an owner dismissed a conflict as a false alarm. It is called on the event loop."""

    async def make_plan(self, body: Mapping[str, Any], options: Options = _DEFAULT_OPTIONS) -> Plan:
        """Never changes `body`, and fails open: only invalid `evidence` spans raise. Cancellation stops all work."""
        if skipped := _check_request(body, options, self.policy):
            return Plan(body, skipped=skipped)
        try:
            workers = self.workers if self.workers and _is_large(body, options) else None
            rules = await self._run_rule_stages(body, options, {}, workers)
            if isinstance(rules, str):
                return Plan(body, skipped=rules)
            return await self._complete_plan(body, options, rules, workers)
        except Exception as error:  # noqa: BLE001
            return _fail_open(body, error)

    async def _run_rule_stages(
        self, body: Mapping[str, Any], options: Options, conversions: Mapping[int, str], workers: WorkerPool | None
    ) -> RuleResult | SkipCode:
        if workers is None:
            return run_rule_stages(body, options, self.policy, conversions)
        projection = await asyncio.to_thread(project_body, body)
        return await workers.run_function(run_rule_stages_in_worker, projection, options, self.policy, conversions)

    async def _complete_plan(
        self, body: Mapping[str, Any], options: Options, rules: RuleResult, workers: WorkerPool | None
    ) -> Plan:
        target = options.normalize
        if self.converter and options.mode == "on" and target not in ("auto", "off", "text"):
            detected, converted = await asyncio.gather(
                self._detect_conflicts(options, rules),
                convert_prose(self.converter, rules.analysis.chunks, target, self.timeout_seconds),
            )
        else:
            detected, converted = await self._detect_conflicts(options, rules), StageOutcome({})
        if converted.value:
            rerun = await self._run_rule_stages(body, options, converted.value, workers)
            assert isinstance(rerun, RuleResult)
            rules = rerun
        rules = rules._replace(
            analysis=self._drop_dismissed(detected.value),
            seconds={**rules.seconds, **detected.seconds, **converted.seconds},
        )
        assemble = partial(assemble_plan, body, rules, options, self.policy, detected.fallbacks + converted.fallbacks)
        # Assembly is linear and needs the whole body, which is not worth copying to a worker.
        return await asyncio.to_thread(assemble) if workers else assemble()

    async def _detect_conflicts(self, options: Options, rules: RuleResult) -> StageOutcome[Analysis]:
        if options.detect == "rules":
            return StageOutcome(rules.analysis)
        if self.detector is None:
            return StageOutcome(rules.analysis, ("reader_missing",))
        return await detect_with_model(self.detector, rules, self.timeout_seconds)

    def _drop_dismissed(self, analysis: Analysis) -> Analysis:
        detection, is_dismissed = analysis.detection, self.is_dismissed
        if is_dismissed is None or not (detection.conflicts or detection.doubtful_conflicts):
            return analysis
        conflicts, doubtful_conflicts = (
            tuple(conflict for conflict in candidates if not is_dismissed(conflict, analysis.chunks))
            for candidates in (detection.conflicts, detection.doubtful_conflicts)
        )
        detection = detection._replace(conflicts=conflicts, doubtful_conflicts=doubtful_conflicts)
        return replace(analysis, detection=detection)


def _is_large(body: Mapping[str, Any], options: Options) -> bool:
    return exceeds_size(body, MAX_INLINE_SIZE) or len(options.evidence or ()) > _MAX_INLINE_SPAN_COUNT


def _check_request(body: Mapping[str, Any], options: Options, policy: Policy) -> SkipCode | None:
    if options.mode == "off":
        return "mode_off"
    messages = body.get("messages")
    if isinstance(messages, list) and len(messages) > MAX_MESSAGE_COUNT:
        return "too_much_text"
    if not isinstance(messages, list) or not messages or not all(isinstance(message, dict) for message in messages):
        return "malformed_request"
    return "no_evidence" if options.evidence is None and not policy.markers and is_plain_chat(body) else None


def _fail_open(body: Mapping[str, Any], error: Exception) -> Plan:
    if isinstance(error, BadRequest | TooLarge):
        raise error
    if isinstance(error, TimeoutError):
        return Plan(body, skipped="planning_timeout")
    failures.log_failure(error)
    return Plan(body, skipped="stage_failed")
