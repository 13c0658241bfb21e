"""Runs a calibration with the operator's settings."""

import asyncio
from collections.abc import Callable, Sequence

from evenhand.backends.factory import open_backend
from evenhand.backends.model_name import fetch_model_name
from evenhand.calibration.cases import CalibrationCase
from evenhand.calibration.scoring import CaseScore, score_case
from evenhand.calibration.summary import CalibrationResult, summarize_scores
from evenhand.config.backend import BackendSettings
from evenhand.config.settings import Settings
from evenhand.detection.model import ModelConflictDetector
from evenhand.detection.model.client import gather_calls
from evenhand.pipeline.planner import Planner

_CONCURRENT_CASE_COUNT = 4


async def run_calibration(
    settings: Settings,
    backend_settings: BackendSettings,
    cases: Sequence[CalibrationCase],
    max_false_alarm_rate: float,
    on_case_scored: Callable[[], None] = lambda: None,
) -> CalibrationResult:
    model = await fetch_model_name(backend_settings)
    semaphore = asyncio.Semaphore(_CONCURRENT_CASE_COUNT)
    async with open_backend(backend_settings) as backend:

        async def run_case(case: CalibrationCase) -> CaseScore:
            async with semaphore:
                detector = ModelConflictDetector(settings.reader, backend, model)
                score = await score_case(case, Planner(settings.policy), detector)
            on_case_scored()
            return score

        scores = await gather_calls(map(run_case, cases))
    return summarize_scores(model, scores, settings.reader.threshold, max_false_alarm_rate)
