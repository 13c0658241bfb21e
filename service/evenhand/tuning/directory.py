"""A tuning run's settings, and the output directory that holds its PEFT adapter and manifest."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from evenhand.storage.model import StoredModel
from evenhand.storage.run_directory import RunDirectory, RunManifest

FORMAT_VERSION = 1

_MAX_EXAMPLE_COUNT = 100_000

ChoiceMode = Literal["values", "letters"]


class TuningSpec(StoredModel):
    """The settings that determine the adapter. A resume must have equal ones."""

    recipe: Literal["repetition", "format"]
    model: str
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    choice: ChoiceMode = "letters"
    """A manifest without this field was trained on letters."""
    steps: PositiveInt = 300
    batch: PositiveInt = 4
    """Training examples per update, over all processes."""
    learning_rate: float = Field(default=2e-4, gt=0, allow_inf_nan=False)
    rank: PositiveInt = 16
    divergence: Literal["symmetric", "forward"] = "symmetric"
    weight: float = Field(default=0.5, ge=0, le=1)
    """The loss weight of an example's first student prompt: for repetition, the one without the duplicate."""
    consistency: float = Field(default=0, ge=0, allow_inf_nan=False)
    """The loss weight of the divergence between the student's two distributions."""
    seed: int = Field(default=0, ge=0, lt=2**32)

    @property
    def example_count(self) -> int:
        return self.steps * self.batch

    @model_validator(mode="after")
    def _check_example_count(self) -> Self:
        if self.example_count > _MAX_EXAMPLE_COUNT:
            raise ValueError(f"steps times batch may be at most {_MAX_EXAMPLE_COUNT:,}")
        return self


class TrainingResult(StoredModel):
    losses: list[float]
    """One for each update."""
    held_out_count: int = Field(alias="held_out_lessons")
    loss_before: float
    loss_after: float


class TuningManifest(RunManifest):
    format_version: int = FORMAT_VERSION
    spec: TuningSpec = Field(alias="tuning")
    cases_digest: str = Field(alias="data")
    result: TrainingResult | None = Field(default=None, alias="trained")
    """Set once the adapter is saved."""


class AdapterDirectory(RunDirectory[TuningManifest]):
    manifest_name = "tune.json"
    manifest_type = TuningManifest
    permissions = 0o777
    """Left to the umask, since a model server may run as another user."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.corpus = self._add_journal("corpus.jsonl")
        self.checkpoints = path / "checkpoints"
