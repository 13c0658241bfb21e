"""Settings of the model conflict detector."""

from typing import Annotated, Any

from pydantic import Field, PositiveFloat

from evenhand.config.backend import BackendSettings
from evenhand.config.base import StrictModel


class ReaderSettings(StrictModel):
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The confidence that counts as a conflict. `evenhand calibrate` selects it for a model."""
    recall: Annotated[float, Field(ge=0, le=1)] | None = None
    """The recall that `evenhand calibrate` measured at `threshold`. It is only exported, to be shown beside DCR."""
    deadline: PositiveFloat | None = None
    """The timeout of detection in seconds. None selects the backend's default."""
    backend: BackendSettings | None = None
    """Another model to detect with. None uses the request's own backend."""
    parameters: dict[str, Any] = {}
    """Added to each of the detector's requests."""
