"""The Prometheus metrics of the pipeline and the judge. Every label comes from a bounded set."""

from collections.abc import Iterable
from itertools import product
from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from evenhand.evaluation.statistics import OUTCOMES
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.monitoring.format_pairs import CHUNK_FORMATS, FORMAT_PAIRS
from evenhand.pipeline.plan import FALLBACKS, SKIP_REASONS, Plan, StageName
from evenhand.pipeline.rewriting import REWRITE_SKIP_CODES

Arm = Literal["treated", "control", "shadow", "missed"]
ARMS: tuple[Arm, ...] = get_args(Arm)
UnjudgedReason = Literal["undecided", "truncated", "tool_call", "too_long", "unreadable", "dropped", "judge_failed"]
BackgroundResult = Literal["conflict", "no_conflict", "dropped", "failed"]

_STAGES = ("normalize", "merge", "disclose")
_STAGE_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
# The proxy has no tokenizer for a remote model.
_CHARACTERS_PER_TOKEN = 4


class PipelineMetrics:
    def __init__(self, registry: CollectorRegistry, arms: Iterable[Arm], recall: float | None) -> None:
        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"evenhand_{name}_total", description, ("model", *labels), registry=registry)

        def create_queue_gauge(name: str, description: str) -> Gauge:
            return Gauge(f"evenhand_{name}", description, ["queue"], registry=registry, multiprocess_mode="livesum")

        self.answers = create_counter(
            "answers",
            "Answers to a confident conflict, by the sides reported",
            "arm",
            "format_a",
            "format_b",
            "outcome",
        )
        self.position = create_counter("position", "One-sided answers, by the side's prompt position", "arm", "winner")
        self.judged = create_counter("judged", "Judged answers, by the deciding method", "method")
        self.unjudged = create_counter("unjudged", "Unjudged answers, by reason", "reason")
        self.footers = create_counter("footers", "Answers that got a footer, which DCR does not count")
        self.plans = create_counter("plans", "Generation requests, by what was found in them", "found")
        self.checks = create_counter("checks", "Requests that were checked for conflicts, by detector", "detector")
        self.conflicts = create_counter("conflicts", "Confident conflicts found before the answer")
        self.doubtful_conflicts = create_counter("doubtful_conflicts", "Candidates below the confidence threshold")
        self.applied = create_counter("applied", "Answered requests that a stage changed", "stage")
        self.skipped = create_counter("skipped", "Requests forwarded unchanged, by reason", "reason")
        self.fallbacks = create_counter("fallbacks", "Steps omitted while the others ran, by reason", "reason")
        self.evidence = create_counter("evidence", "Evidence chunks, by original format", "format")
        self.repairs = create_counter("repairs", "Repairs made while parsing chunks, by original format", "format")
        self.chunks_skipped = create_counter("chunks_skipped", "Chunks that were not rewritten, by reason", "reason")
        self.merges = create_counter("merges", "Chunks that duplicate another")
        self.tokens = create_counter("evidence_tokens", "Estimated evidence tokens, as received and as sent", "form")
        self.background_reads = Counter(
            "evenhand_background_reads_total", "Requests checked after the response", ["result"], registry=registry
        )
        self.stage_seconds = Histogram(
            "evenhand_stage_seconds", "Time in a pipeline stage", ["stage"], buckets=_STAGE_BUCKETS, registry=registry
        )
        self.queue_items = create_queue_gauge("queue_items", "Responses queued for the judge or the model detector")
        self.queue_bytes = create_queue_gauge("queue_bytes", "The size of the queued responses")
        if recall is not None:
            description = "The model detector's calibrated recall; absent until reader.recall is set"
            Gauge("evenhand_detector_recall", description, registry=registry, multiprocess_mode="livemax").set(recall)

        self._arms = tuple(arms)
        self._initialized_models: set[str] = set()
        for result in get_args(BackgroundResult):
            self.background_reads.labels(result)
        for stage in get_args(StageName):
            self.stage_seconds.labels(stage)

    def initialize_model(self, model: str) -> None:
        """Create the series of `model` at 0, because `increase()` misses a series' first sample."""
        if model in self._initialized_models:
            return
        self._initialized_models.add(model)
        for arm, pair, outcome in product(self._arms, FORMAT_PAIRS, OUTCOMES):
            self.answers.labels(model, arm, *pair, outcome)
        for arm, winner in product(self._arms, ("first", "second")):
            self.position.labels(model, arm, winner)
        for metric, values in (
            (self.judged, ("values", "llm")),
            (self.unjudged, get_args(UnjudgedReason)),
            (self.plans, ("nothing", "evidence", "conflict")),
            (self.checks, ("rules", "reader")),
            (self.applied, _STAGES),
            (self.skipped, SKIP_REASONS),
            (self.fallbacks, FALLBACKS),
            (self.chunks_skipped, REWRITE_SKIP_CODES),
            (self.evidence, CHUNK_FORMATS),
            (self.repairs, CHUNK_FORMATS),
            (self.tokens, ("received", "sent")),
        ):
            for value in values:
                metric.labels(model, value)
        for metric in (self.conflicts, self.doubtful_conflicts, self.merges, self.footers):
            metric.labels(model)

    def record_plan(self, model: str, plan: Plan, *, is_answered: bool) -> None:
        """Count a request. Its rewrite counts as applied only if `is_answered`."""
        self.plans.labels(model, "conflict" if plan.conflicts else "evidence" if plan.evidence else "nothing").inc()
        if plan.evidence:
            self.initialize_model(model)
            self._record_detection(model, plan)
            for chunk in plan.evidence:
                self._record_chunk(model, chunk)
            if is_answered:
                self._record_rewrite(model, plan)
        if plan.skipped:
            self.skipped.labels(model, plan.skipped).inc()
        for reason in plan.fallbacks:
            self.fallbacks.labels(model, reason).inc()
        for stage, seconds in plan.seconds.items():
            self.stage_seconds.labels(stage).observe(seconds)

    def _record_detection(self, model: str, plan: Plan) -> None:
        if plan.unchecked_reason is None and plan.analysis.detector:
            self.checks.labels(model, plan.analysis.detector).inc()
        if plan.conflicts:
            self.conflicts.labels(model).inc(len(plan.conflicts))
        if plan.doubtful_conflicts:
            self.doubtful_conflicts.labels(model).inc(len(plan.doubtful_conflicts))

    def _record_chunk(self, model: str, chunk: EvidenceChunk) -> None:
        self.evidence.labels(model, chunk.document.format).inc()
        if chunk.document.repairs:
            self.repairs.labels(model, chunk.document.format).inc(len(chunk.document.repairs))
        if chunk.skip_code:
            self.chunks_skipped.labels(model, chunk.skip_code).inc()
        if chunk.duplicate_of is not None:
            self.merges.labels(model).inc()

    def _record_rewrite(self, model: str, plan: Plan) -> None:
        sent_length = received_length = sum(len(chunk.original) for chunk in plan.evidence)
        if plan.applied:
            sent_length = sum(len(chunk.original if chunk.sent is None else chunk.sent) for chunk in plan.evidence)
            sent_length += len(plan.note or "")
        for stage in plan.applied:
            self.applied.labels(model, stage).inc()
        self.tokens.labels(model, "received").inc(received_length / _CHARACTERS_PER_TOKEN)
        self.tokens.labels(model, "sent").inc(sent_length / _CHARACTERS_PER_TOKEN)
