"""An audit's settings, and the run directory that stores them with the results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, PositiveInt

from evenhand.audit.experiments import GROUPS, QUICK_CONDITIONS
from evenhand.audit.results import ScoredTrial, TrialResult, TrialScore
from evenhand.config.options import Options
from evenhand.config.policy import Policy
from evenhand.config.reader import ReaderSettings
from evenhand.datasets.conflictbank import COUNTERCLAIMS, DEFAULT_COUNTERCLAIMS, Counterclaim
from evenhand.errors import SetupError
from evenhand.storage.model import StoredModel
from evenhand.storage.run_directory import RunDirectory, RunManifest, check_contents


class DetectorSpec(StoredModel):
    """The model detector's settings that affect results."""

    model: str = ""
    """Empty for the audited model."""
    threshold: float = ReaderSettings().threshold
    parameters: dict[str, Any] = Field(default_factory=dict)


class Spec(StoredModel):
    """The settings that determine a run's requests. A resume, and all shards, must have equal ones."""

    model: str
    name: str = ""
    """The model's name in the report, if not `model`."""
    backend: dict[str, Any] = Field(default_factory=dict)
    experiments: tuple[str, ...] = ("overview",)
    conditions: tuple[str, ...] = ()
    """Glob patterns that select conditions. Their controls, references and baselines are included."""
    cases: PositiveInt = 6
    seed: int = 0
    data: tuple[str, ...] = ()
    counterclaims: tuple[Counterclaim, ...] = DEFAULT_COUNTERCLAIMS
    knowledge_filter: bool = True
    one_order: bool = False
    convert: Literal["rule", "llm"] = "rule"
    converter: str = ""
    max_tokens: PositiveInt = 128
    parameters: dict[str, Any] = Field(default_factory=dict)
    options: Options = Options()
    policy: Policy = Policy()
    reader: DetectorSpec = DetectorSpec()


class Shard(NamedTuple):
    """Stored as a pair."""

    number: int = 0
    total: int = 1


def parse_shard(text: str) -> Shard:
    """Parse `I/N`. Shard N is shard 0, so that counting from either 0 or 1 covers a run."""
    number, _, total = text.partition("/")
    if not (number.isdecimal() and total.isdecimal() and int(number) <= int(total) > 0):
        raise SetupError(f"--shard must be I/N with I from 0 to N, such as 1/4, not {text!r}.")
    return Shard(int(number) % int(total), int(total))


class AuditManifest(RunManifest):
    """Version 2 added `spec.counterclaims`, `spec.reader` and `resumed_by`, and changed the defaults."""

    format_version: int = 2
    spec: Spec
    shard: Shard
    capabilities: dict[str, bool]
    cases_digest: str
    trial_count: int = Field(alias="trials")
    skipped: dict[str, str] = Field(default_factory=dict)
    """The reason for each experiment, or `experiment/condition`, that could not run."""
    judge: str = ""
    resumed_by: str = ""
    """The version of Evenhand that added trials, if another release started the run."""


class AuditDirectory(RunDirectory[AuditManifest]):
    manifest_name = "run.json"
    manifest_type = AuditManifest

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.cases = self._add_journal("cases.jsonl")
        self.calls = self._add_journal("calls.jsonl")
        self.trials = self._add_journal("trials.jsonl")
        self.scores = self._add_journal("scores.jsonl")

    @classmethod
    def for_shard(cls, output_directory: Path, shard: Shard) -> Self:
        """Return the directory of a run or shard. Raises `SetupError` if `output_directory` has unrelated files."""
        if shard.total == 1:
            check_contents(output_directory, cls.manifest_name)
            return cls(output_directory)
        check_contents(output_directory, "shard-*")
        return cls(output_directory / f"shard-{shard.number}-of-{shard.total}")

    @classmethod
    def find_all(cls, paths: Sequence[Path]) -> list[Self]:
        """Return the runs and shards in `paths`, and up to two levels below."""
        directories: dict[Path, Self] = {}
        for path in paths:
            manifests = [file for depth in range(3) for file in sorted(path.glob("*/" * depth + cls.manifest_name))]
            if not manifests:
                raise SetupError(f"There is no audit run in {path}. Create one with `evenhand audit run`.")
            directories |= {manifest.resolve(): cls(manifest.parent) for manifest in manifests}
        return list(directories.values())

    def read_manifest(self) -> AuditManifest:
        manifest = super().read_manifest()
        if manifest.format_version > 1:
            return manifest
        spec = manifest.spec.model_copy(update={"counterclaims": COUNTERCLAIMS})
        return manifest.model_copy(update={"spec": spec})

    def resolve_spec(self, spec: Spec) -> Spec:
        """Return `spec` with the defaults of the stored run's format version, so that the same command resumes it."""
        # A shard that has not started yet must match the others.
        paths = self.path.parent.glob("shard-*") if self.path.match("shard-*-of-*") else [self.path]
        manifests = (AuditDirectory(path).find_manifest() for path in paths)
        if not (stored := next((item.spec for item in manifests if item and item.format_version == 1), None)):
            return spec
        added = {experiment.name for experiment in GROUPS["bias"]}
        update: dict[str, Any] = {"counterclaims": stored.counterclaims, "reader": stored.reader}
        if "overview" in spec.experiments:
            update["experiments"] = tuple(name for name in spec.experiments if name not in added)
        if spec.conditions == QUICK_CONDITIONS:
            update |= {"conditions": (), "cases": stored.cases}
        if "detect" not in spec.options.model_fields_set:
            update["options"] = spec.options.model_copy(update={"detect": stored.options.detect})
        return spec.model_copy(update=update)

    def find_resumable_manifest(self, spec: Spec, cases_digest: str) -> AuditManifest | None:
        """Return the stored run's manifest, if any. Raises `SetupError` if that run has other settings or cases."""
        if manifest := self.find_manifest():
            # The data files may have moved, so the sampled cases are compared instead of the paths.
            is_same_data = cases_digest == manifest.cases_digest
            self.check_settings(manifest.spec, spec, is_same_data=is_same_data, ignored=("data",))
        return manifest

    def read_trials(self, judge: str) -> list[ScoredTrial]:
        """Return the latest result of each trial, ordered by id, with its score from `judge` if there is one."""
        scores = {entry["id"]: TrialScore(**entry) for entry in self.scores if entry["judge"] == judge}
        results = sorted(self.trials.read_latest_entries().items())
        return [ScoredTrial(TrialResult(**entry), scores.get(trial_id)) for trial_id, entry in results]
