"""The pipeline's result: everything that was found in a request and decided about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from evenhand.detection.conflict import Conflict, Detection, DetectorName
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.protocol.spans import AttentionGroup
from evenhand.protocol.texts import TextEdit

SkipCode = Literal[
    "mode_off",
    "mode_shadow",
    "malformed_request",
    "no_evidence",
    "too_many_pieces",
    "too_much_text",
    "nothing_to_change",
    "stage_failed",
    "planning_timeout",
    # The server sets the rest.
    "control",
    "relayed_embeddings",
    "relayed_rerank",
    "hidden_evidence",
    "batched_prompts",
    "prompt_truncated",
    "rewrite_refused",
    "request_refused",
]
StageName = Literal["locate", "read", "detect", "reader", "convert", "rewrite"]
Fallback = Literal[
    "reader_missing",
    "reader_timeout",
    "reader_overloaded",
    "reader_failed",
    "converter_timeout",
    "converter_failed",
    "detector_failed",
    "lead_unsafe",
    "rebalance_unsafe",
    "sides_inseparable",
]
SKIP_REASONS: tuple[SkipCode, ...] = get_args(SkipCode)
FALLBACKS: tuple[Fallback, ...] = get_args(Fallback)


@dataclass(frozen=True, slots=True)
class Analysis:
    """What was found in a request. It holds whether or not the request is rewritten."""

    question: str = ""
    chunks: tuple[EvidenceChunk, ...] = ()
    detection: Detection = field(default_factory=Detection)
    detector: DetectorName | None = None
    """The detector whose result `detection` is. None when the request was not checked."""


@dataclass(frozen=True, slots=True)
class Rewrite:
    """The changes to a request. A fallback drops it as a whole."""

    request: Mapping[str, Any]
    """The body with `edits` applied. When they change nothing, it is the original object."""
    edits: tuple[TextEdit, ...] = ()
    chunks: tuple[EvidenceChunk, ...] = ()
    """The analysis' chunks, with the text that is sent for each."""
    groups: tuple[AttentionGroup, ...] = ()
    note: str | None = None
    response_prefix: str = ""
    """Fixed words that open the answer. They are not part of `request`."""
    applied: tuple[str, ...] = ()
    """The stages that changed the request, of normalize, merge and disclose. Only a backend can report rebalance."""


@dataclass(frozen=True, slots=True)
class Plan:
    original: Mapping[str, Any]
    analysis: Analysis = field(default_factory=Analysis)
    rewrite: Rewrite | None = None
    skipped: str | None = None
    """Why the request goes upstream unchanged: one of `SKIP_REASONS`."""
    seconds: Mapping[StageName, float] = field(default_factory=dict)
    """Duration by stage."""
    fallbacks: tuple[str, ...] = ()
    """The requested steps that were omitted while the rest ran: a subset of `FALLBACKS`."""

    def mark_unchecked(self, reason: str | None) -> "Plan":
        """Return the plan with `reason` in place of a skip reason that would imply that all evidence was seen."""
        return (
            replace(self, skipped=reason) if reason and self.skipped in ("no_evidence", "nothing_to_change") else self
        )

    @property
    def request(self) -> Mapping[str, Any]:
        """The body as it goes upstream."""
        return self.rewrite.request if self.rewrite else self.original

    @property
    def question(self) -> str:
        return self.analysis.question

    @property
    def evidence(self) -> tuple[EvidenceChunk, ...]:
        return self.rewrite.chunks if self.rewrite else self.analysis.chunks

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        return self.analysis.detection.conflicts

    @property
    def doubtful_conflicts(self) -> tuple[Conflict, ...]:
        return self.analysis.detection.doubtful_conflicts

    @property
    def unchecked_reason(self) -> str | None:
        """Why the request's evidence was not checked for conflicts, or None if it was."""
        if self.skipped in ("hidden_evidence", "batched_prompts"):
            return self.skipped
        if self.analysis.detector is not None:
            return None
        return "detector_failed" if "detector_failed" in self.fallbacks else self.skipped

    @property
    def detector_fallback(self) -> str | None:
        """Why only the rules ran although `detect` was `reader`, or None."""
        return next((fallback for fallback in self.fallbacks if fallback.startswith("reader_")), None)

    @property
    def groups(self) -> tuple[AttentionGroup, ...]:
        return self.rewrite.groups if self.rewrite else ()

    @property
    def note(self) -> str | None:
        return self.rewrite.note if self.rewrite else None

    @property
    def response_prefix(self) -> str:
        return self.rewrite.response_prefix if self.rewrite else ""

    @property
    def applied(self) -> tuple[str, ...]:
        return self.rewrite.applied if self.rewrite else ()
