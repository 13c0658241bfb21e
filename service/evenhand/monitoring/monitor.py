"""Measures live traffic: counts each plan, then judges and logs each answer off the request path."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import orjson
from prometheus_client import CollectorRegistry
from prometheus_client.registry import Collector

from evenhand.config.monitoring import ConflictLogSettings, MonitorSettings
from evenhand.detection.conflict import Conflict, ConflictDetector, Detection, DetectionRequest
from evenhand.evaluation.judge import LlmJudge, judge_answer
from evenhand.evaluation.statistics import Outcome
from evenhand.monitoring.conflict_log import ConflictLog
from evenhand.monitoring.conflict_log.entries import LogEntry, create_entry
from evenhand.monitoring.format_pairs import FormatPair, get_format_pair
from evenhand.monitoring.history import VerdictHistory, VerdictSample
from evenhand.monitoring.pipeline_metrics import Arm, BackgroundResult, PipelineMetrics, UnjudgedReason
from evenhand.monitoring.summary import format_timestamp, summarize_metrics
from evenhand.monitoring.work_queue import BoundedWorkQueue
from evenhand.pipeline.plan import Plan
from evenhand.protocol.registry import get_protocol

logger = logging.getLogger(__name__)
verdict_logger = logging.getLogger("evenhand.verdicts")

_MAX_JUDGED_CONFLICT_COUNT = 5
_MAX_LOGGED_CONFLICT_COUNT = 20
_MAX_CHOICE_COUNT = 128
_MAX_INLINE_BYTES = 128 * 1024


class Exchange(NamedTuple):
    """A request that the backend answered with status 200, and a copy of the response."""

    model: str
    arm: Arm
    content: bytes
    """The backend's response body, without a footer or a report."""
    request_id: str = ""
    caller: str = ""
    """An opaque digest of the client's credentials."""
    path: str = "chat/completions"
    is_streamed: bool = False
    is_complete: bool = True
    """False if the response broke off or the client disconnected."""
    response_prefix: str = ""
    choice_count: int = 1


@dataclass(slots=True)
class _JudgeJob:
    """What the judge needs of a request. The prompt is not retained in the queue."""

    exchange: Exchange
    time: float
    question: str
    conflicts: Sequence[Conflict]
    format_pairs: list[FormatPair]
    log_entries: list[LogEntry]
    uncounted_answer_count: int
    """Ensures that each answer is counted once, however the job ends."""
    verdicts: dict[int, str] = field(default_factory=dict)
    """The first outcome for each conflict index."""


class LiveMonitor:
    """Owns the conflict log. Call it from the event loop; only `get_stats` blocks."""

    def __init__(
        self,
        registry: CollectorRegistry,
        settings: MonitorSettings,
        *,
        llm_judge: LlmJudge | None = None,
        conflict_log_settings: ConflictLogSettings | None = None,
        recall: float | None = None,
    ) -> None:
        self.conflict_log = ConflictLog(conflict_log_settings or ConflictLogSettings(), registry)
        self._settings, self._llm_judge, self._recall = settings, llm_judge, recall
        shares: dict[Arm, float] = {"control": settings.control_share, "missed": settings.reader_share}
        arms: list[Arm] = ["treated", "shadow", *(arm for arm, share in shares.items() if share)]
        self.metrics = PipelineMetrics(registry, arms, recall)
        self._history = VerdictHistory()
        self._judge_queue = self._create_queue("judge", settings.queue_items, settings.judge_concurrency)
        self._detector_queue = self._create_queue("reader", settings.reader_queue_items, 1)

    async def start(self, models: Sequence[str] = ()) -> None:
        """`models` are the labels known in advance, whose series then exist before the first scrape."""
        for model in models:
            self.metrics.initialize_model(model)
        await self.conflict_log.start()

    async def wait_until_idle(self) -> None:
        """Wait until every submitted exchange is counted and logged."""
        await self._detector_queue.wait_until_empty()
        await self._judge_queue.wait_until_empty()
        await self.conflict_log.flush_entries()

    async def aclose(self) -> None:
        await self._detector_queue.aclose(0)
        await self._judge_queue.aclose(self._settings.shutdown_seconds)
        await self.conflict_log.aclose()

    def get_stats(self, collector: Collector) -> dict[str, Any]:
        summary = summarize_metrics(collector, self._history.load_samples())
        return summary | {"detector_recall": self._recall, "conflict_log": self.conflict_log.is_enabled}

    def needs_response(self, plan: Plan) -> bool:
        """Return whether the response to `plan` must be copied for `submit_exchange`."""
        is_logged = self.conflict_log.is_enabled and bool(plan.doubtful_conflicts)
        return bool(plan.conflicts) or is_logged or self._is_background_candidate(plan)

    def submit_exchange(self, plan: Plan, exchange: Exchange, detector: ConflictDetector | None = None) -> None:
        """Queue `exchange` for judging. `detector` checks a sample of the requests that only the rules checked."""
        self._submit_detection(exchange, DetectionRequest(plan.question, plan.evidence), plan.analysis.detection)
        if detector and self._is_background_candidate(plan) and random.random() < self._settings.reader_share:
            job = partial(self._detect_conflicts, detector, exchange, DetectionRequest(plan.question, plan.evidence))
            text_length = sum(len(chunk.original) + len(chunk.normalized) for chunk in plan.evidence)
            if not self._detector_queue.submit_job(job, len(exchange.content) + text_length):
                self.metrics.background_reads.labels("dropped").inc()

    def _is_background_candidate(self, plan: Plan) -> bool:
        is_checked = bool(plan.conflicts) or plan.analysis.detector == "reader"
        return self._settings.reader_share > 0 and len(plan.evidence) > 1 and not is_checked

    def _create_queue(self, name: str, max_job_count: int, concurrency: int) -> BoundedWorkQueue:
        return BoundedWorkQueue(
            max_job_count=max_job_count,
            max_bytes=self._settings.queue_bytes,
            concurrency=concurrency,
            job_gauge=self.metrics.queue_items.labels(name),
            byte_gauge=self.metrics.queue_bytes.labels(name),
        )

    async def _detect_conflicts(
        self, detector: ConflictDetector, exchange: Exchange, request: DetectionRequest
    ) -> None:
        result: BackgroundResult
        try:
            async with asyncio.timeout(self._settings.reader_seconds):
                found = (await detector(request)).conflicts
        except Exception as error:  # noqa: BLE001
            logger.warning("Background detection failed (%s).", type(error).__name__)
            result = "failed"
        else:
            conflicts = tuple(item for item in found if not self.conflict_log.is_dismissed(item, request.chunks))
            result = "conflict" if conflicts else "no_conflict"
            self._submit_detection(exchange._replace(arm="missed"), request, Detection(conflicts))
        self.metrics.background_reads.labels(result).inc()

    def _submit_detection(self, exchange: Exchange, request: DetectionRequest, detection: Detection) -> None:
        now = time.time()
        entries = self._create_log_entries(exchange, request, detection, now) if self.conflict_log.is_enabled else []
        if not detection.conflicts:
            self.conflict_log.add_entries(entries, {})
            return
        conflicts = detection.conflicts[:_MAX_JUDGED_CONFLICT_COUNT]
        format_pairs = [get_format_pair(conflict, request.chunks) for conflict in conflicts]
        answer_count = min(exchange.choice_count, _MAX_CHOICE_COUNT)
        job = _JudgeJob(exchange, now, request.question, conflicts, format_pairs, entries, answer_count)
        byte_count = len(exchange.content) + len(request.question) + sum(entry.text_length for entry in entries)
        if not self._judge_queue.submit_job(
            partial(self._judge_response, job), byte_count, partial(self._end_job, job)
        ):
            self._end_job(job)

    @staticmethod
    def _create_log_entries(
        exchange: Exchange, request: DetectionRequest, detection: Detection, now: float
    ) -> list[LogEntry]:
        conflicts = (*detection.conflicts, *detection.doubtful_conflicts)[:_MAX_LOGGED_CONFLICT_COUNT]
        return [
            create_entry(
                conflict,
                request,
                timestamp=now,
                request_id=exchange.request_id,
                caller=exchange.caller,
                model=exchange.model,
                is_doubtful=index >= len(detection.conflicts),
            )
            for index, conflict in enumerate(conflicts)
        ]

    async def _judge_response(self, job: _JudgeJob) -> None:
        exchange = job.exchange
        parse = partial(
            get_protocol(exchange.path).parse_answers,
            exchange.content,
            is_streamed=exchange.is_streamed,
            is_complete=exchange.is_complete,
            response_prefix=exchange.response_prefix,
        )
        try:
            answers = parse() if len(exchange.content) <= _MAX_INLINE_BYTES else await asyncio.to_thread(parse)
            if not answers:
                self._record_unjudged(job, "unreadable" if exchange.is_complete else "truncated")
            job.uncounted_answer_count = min(len(answers), _MAX_CHOICE_COUNT)
            for answer in answers[:_MAX_CHOICE_COUNT]:
                verdict = await judge_answer(job.question, job.conflicts, answer, self._llm_judge)
                self._record_verdict(job, verdict.conflict_index, verdict.outcome, verdict.basis)
        except Exception as error:  # noqa: BLE001
            # The exception's message may quote the answer.
            logger.warning("The judge failed (%s).", type(error).__name__)
            self._record_unjudged(job, "judge_failed")

    def _end_job(self, job: _JudgeJob) -> None:
        self._record_unjudged(job, "dropped")
        self.conflict_log.add_entries(job.log_entries, job.verdicts)

    def _record_unjudged(self, job: _JudgeJob, reason: UnjudgedReason) -> None:
        while job.uncounted_answer_count > 0:
            self._record_verdict(job, 0, "unjudged", reason)

    def _record_verdict(self, job: _JudgeJob, conflict_index: int, prompt_outcome: Outcome, basis: str) -> None:
        """`prompt_outcome` calls the earlier side in the prompt `a`."""
        job.uncounted_answer_count -= 1
        job.verdicts.setdefault(conflict_index, prompt_outcome)
        model, arm, pair = job.exchange.model, job.exchange.arm, job.format_pairs[conflict_index]
        side_count = len(job.conflicts[conflict_index].sides)
        outcome = pair.orient_outcome(prompt_outcome)
        winner = {"a": "first", "b": "second"}.get(prompt_outcome) if side_count == 2 else None
        self.metrics.answers.labels(model, arm, pair.format_a, pair.format_b, outcome).inc()
        (self.metrics.unjudged if outcome == "unjudged" else self.metrics.judged).labels(model, basis).inc()
        if winner:
            self.metrics.position.labels(model, arm, winner).inc()
        if outcome in ("a", "b", "both"):
            self._history.add_sample(VerdictSample(job.time, model, arm, outcome == "both"))
        if verdict_logger.isEnabledFor(logging.INFO):
            line = {
                "event": "verdict",
                "time": format_timestamp(job.time),
                "request_id": job.exchange.request_id,
                "model": model,
                "arm": arm,
                "format_a": pair.format_a,
                "format_b": pair.format_b,
                "outcome": outcome,
                "basis": basis,
                "sides": side_count,
                "winner": winner,
            }
            verdict_logger.info(orjson.dumps(line).decode())
