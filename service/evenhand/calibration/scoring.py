"""Runs the planner on a case, and compares its conflicts with the label."""

from dataclasses import replace
from typing import NamedTuple

from evenhand.calibration.cases import CalibrationCase
from evenhand.config.options import Options
from evenhand.detection.conflict import Conflict, Detection, DetectionRequest
from evenhand.detection.model import ModelConflictDetector
from evenhand.detection.model.candidates import is_same_value
from evenhand.detection.model.completion import CompletionFormatError
from evenhand.detection.model.quotation import find_quotation
from evenhand.errors import ApiError, SetupError
from evenhand.pipeline.planner import Planner


class CaseScore(NamedTuple):
    has_conflict: bool
    """The case's label."""
    confidence: float
    """Of the most confident candidate; 0 without one. With a labelled conflict, only the right values count."""


async def score_case(case: CalibrationCase, planner: Planner, detector: ModelConflictDetector) -> CaseScore:
    """Raises `SetupError` if the model fails, since the planner's fallback would measure the rules instead."""
    failures: list[ApiError] = []

    async def detect_candidates(request: DetectionRequest) -> Detection:
        try:
            return Detection(await detector.score_candidates(request))
        except CompletionFormatError:
            return Detection()
        except ApiError as error:
            failures.append(error)
            raise

    body, spans = case.build_request()
    options = Options(mode="shadow", detect="reader", evidence=spans, question=case.question)
    plan = await replace(planner, detector=detect_candidates).make_plan(body, options)
    if failures or plan.fallbacks or plan.analysis.detector is None:
        cause = str(failures[0]) if failures else ", ".join(plan.fallbacks) or plan.skipped
        raise SetupError(f"Case {case.id or case.question!r} could not be checked: {cause}")
    conflicts = [conflict for conflict in plan.conflicts if not case.conflict or has_expected_values(conflict, case)]
    return CaseScore(case.conflict, max((conflict.confidence for conflict in conflicts), default=0.0))


def has_expected_values(conflict: Conflict, case: CalibrationCase) -> bool:
    """Whether two sides of `conflict` state two different values of `case.values`."""
    if len(case.values) < 2:
        return True
    matches = [
        (side_index, value_index)
        for side_index, side in enumerate(conflict.sides)
        for value_index, value in enumerate(case.values)
        if is_same_value(side.value, value)
        or find_quotation(value, [side.value])
        or find_quotation(side.value, [value])
    ]
    return any(first[0] != second[0] and first[1] != second[1] for first in matches for second in matches)
