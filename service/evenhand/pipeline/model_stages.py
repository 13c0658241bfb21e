"""The stages that call a model: conflict detection and the conversion of prose. Each falls back instead of raising."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Literal, NamedTuple

from evenhand.detection.conflict import Conflict, ConflictDetector, DetectionRequest
from evenhand.errors import Overloaded, UpstreamTimeout
from evenhand.extraction.chunk import EvidenceChunk
from evenhand.pipeline import failures
from evenhand.pipeline.plan import Analysis, Fallback, StageName
from evenhand.pipeline.rule_stages import RuleResult
from evenhand_normalizers.convert import Converter

_MAX_CONCURRENT_CONVERSIONS = 8


class StageOutcome[T](NamedTuple):
    value: T
    fallbacks: tuple[Fallback, ...] = ()
    seconds: Mapping[StageName, float] = {}


async def detect_with_model(
    detector: ConflictDetector, rules: RuleResult, timeout_seconds: float | None
) -> StageOutcome[Analysis]:
    """Replace the rules' detection with that of `detector`, which sees only the chunks that this turn is about."""
    analysis, indexes = rules.analysis, rules.current_indexes
    if len(indexes) < 2 and not analysis.detection.conflicts:
        return StageOutcome(analysis)
    chunks = tuple(analysis.chunks[index] for index in indexes)
    local_indexes = {index: local_index for local_index, index in enumerate(indexes)}
    candidates = _remap_indexes(analysis.detection.conflicts, local_indexes)
    fallbacks: tuple[Fallback, ...] = ()
    start_time = perf_counter()
    try:
        async with asyncio.timeout(timeout_seconds):
            detection = await detector(DetectionRequest(analysis.question, chunks, rules.history, candidates))
        detection = detection._replace(
            conflicts=_remap_indexes(detection.conflicts, indexes),
            doubtful_conflicts=_remap_indexes(detection.doubtful_conflicts, indexes),
        )
        analysis = replace(analysis, detection=detection, detector="reader")
    except (TimeoutError, UpstreamTimeout):
        fallbacks = ("reader_timeout",)
    except Overloaded:
        fallbacks = ("reader_overloaded",)
    except Exception as error:  # noqa: BLE001
        failures.log_failure(error)
        fallbacks = ("reader_failed",)
    return StageOutcome(analysis, fallbacks, {"reader": perf_counter() - start_time})


def _remap_indexes(conflicts: Sequence[Conflict], mapping: Mapping[int, int] | Sequence[int]) -> tuple[Conflict, ...]:
    remapped = []
    for conflict in conflicts:
        sides = (side._replace(evidence=tuple(mapping[index] for index in side.evidence)) for side in conflict.sides)
        remapped.append(conflict._replace(sides=tuple(sides)))
    return tuple(remapped)


async def convert_prose(
    converter: Converter,
    chunks: Sequence[EvidenceChunk],
    target: Literal["table", "infobox", "kg"],
    timeout_seconds: float | None,
) -> StageOutcome[dict[int, str]]:
    """Convert each distinct prose chunk to `target`. Return the conversions that finished in time, by chunk index."""
    indexes_by_text: dict[str, list[int]] = {}
    for index, chunk in enumerate(chunks):
        if chunk.document.format == "text" and not chunk.skip_reason:
            indexes_by_text.setdefault(chunk.document.text, []).append(index)
    pending_texts = iter(indexes_by_text)
    conversions: dict[int, str] = {}
    fallbacks: set[Fallback] = set()

    async def convert_pending_texts() -> None:
        for text in pending_texts:
            try:
                if structure := await converter(text, target):
                    conversions.update(dict.fromkeys(indexes_by_text[text], structure))
            except Exception as error:  # noqa: BLE001
                failures.log_failure(error)
                fallbacks.add("converter_failed")

    start_time = perf_counter()
    try:
        async with asyncio.timeout(timeout_seconds):
            await asyncio.gather(*(convert_pending_texts() for _ in range(_MAX_CONCURRENT_CONVERSIONS)))
    except TimeoutError:
        fallbacks.add("converter_timeout")
    return StageOutcome(conversions, tuple(sorted(fallbacks)), {"convert": perf_counter() - start_time})
