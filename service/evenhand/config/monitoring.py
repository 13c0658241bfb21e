"""Settings of live measurement, request capture and the conflict log."""

from pathlib import Path
from typing import Annotated

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

from evenhand.config.base import NonEmptySecret, StrictModel

Share = Annotated[float, Field(ge=0, le=1)]


class MonitorSettings(StrictModel):
    control_share: Share = 0.0
    """The share of requests that is randomly assigned to the control arm: measured, and forwarded unchanged."""
    reader_share: Share = 0.0
    """The share of requests that only the rules checked which the model detector checks after the response."""
    queue_items: PositiveInt = 1000
    queue_bytes: PositiveInt = 32 * 2**20
    judge_concurrency: PositiveInt = 4
    reader_queue_items: PositiveInt = 8
    reader_seconds: PositiveFloat = 60.0
    shutdown_seconds: NonNegativeFloat = 2.0


class CaptureSettings(StrictModel):
    folder: Path | None = None
    """The capture directory. Requests contain document text, so None disables capture."""
    rate: Share = 0.05
    """The sampled share of requests with evidence."""
    max_megabytes: PositiveFloat = 100
    max_age_days: PositiveFloat = 7


class ConflictLogSettings(StrictModel):
    url: NonEmptySecret | None = None
    """A SQLAlchemy URL of SQLite or PostgreSQL. The log contains document text, so None disables it."""
    key: NonEmptySecret | None = None
    """The key that reads and reviews the whole log over HTTP. Without it, only lookups by request id are served."""
    max_age_days: Annotated[float, Field(gt=0, le=36500)] = 30
