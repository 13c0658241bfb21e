"""Expands a spec into its trials."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from evenhand.audit.design import FORMAT_PAIRS, Arrangement, AuditCondition, AuditExperiment, Trial
from evenhand.audit.experiments import EXPERIMENTS
from evenhand.audit.folder import AuditDirectory, Shard, Spec
from evenhand.audit.generate import GENERATORS
from evenhand.datasets.cases import Case, CaseKind, ConflictCase
from evenhand.datasets.loading import sample_cases
from evenhand.errors import SetupError
from evenhand.protocol.serialization import encode_json

RECALL_ATTEMPT_COUNT = 16

_NO_CASES_REASONS = {
    "conflict": "the data holds no conflicts",
    "question": "the data holds no questions without a conflict",
    "multihop": "the data holds no multi-hop questions",
    "request": "it needs captured requests (--data DIRECTORY)",
}


class ScheduledTrial(NamedTuple):
    experiment: str
    trial: Trial

    @property
    def id(self) -> str:
        return f"{self.experiment}/{self.trial.condition.name}/{self.trial.case.id}/{self.trial.arrangement}"


class Schedule:
    """A run's cases and conditions. A shard takes whole cases, so that a trial and its control stay together."""

    def __init__(self, spec: Spec, shard: Shard | None = None) -> None:
        self.spec, self.shard = spec, shard or Shard()
        experiments = [EXPERIMENTS[name] for name in spec.experiments]
        self.cases = _load_cases(spec, list(dict.fromkeys(experiment.case_kind for experiment in experiments)))
        self.conditions = {item.name: _select_conditions(item, spec.conditions) for item in experiments}
        if not any(self.conditions.values()):
            names = ", ".join(condition.name for experiment in experiments for condition in experiment.declared)
            raise SetupError(f"No condition matches {', '.join(spec.conditions)}. Choose from {names}.")
        self.skipped = {
            item.name: _NO_CASES_REASONS[item.case_kind] for item in experiments if not self.cases[item.case_kind]
        }
        if len(self.skipped) == len(experiments):
            raise SetupError(f"Nothing to run: {'; '.join(dict.fromkeys(self.skipped.values()))}.")

    @property
    def cases_digest(self) -> str:
        ids: dict[str, list[str]] = {kind: [case.id for case in cases] for kind, cases in self.cases.items()}
        return hashlib.sha256(encode_json(ids)).hexdigest()

    def list_shard_cases(self, kind: CaseKind) -> list[tuple[int, Case]]:
        """Return this shard's cases with their indexes. Cases of one entity are adjacent, to share a prefix cache."""
        cases = list(enumerate(self.cases[kind]))[self.shard.number :: self.shard.total]
        first_indexes: dict[str, int] = {}
        return sorted(cases, key=lambda pair: first_indexes.setdefault(pair[1].entity, pair[0]))

    def iter_trials(self, skipped: Collection[str] = ()) -> Iterator[ScheduledTrial]:
        """Yield the trials case by case, so that the conditions of an interrupted run have the same cases."""
        for name, conditions in self.conditions.items():
            runnable = [item for item in conditions if {name, f"{name}/{item.name}"}.isdisjoint(skipped)]
            for case_index, case in self.list_shard_cases(EXPERIMENTS[name].case_kind):
                for condition in runnable:
                    for arrangement in self._select_arrangements(condition, case_index):
                        yield ScheduledTrial(name, Trial(condition, case, arrangement, case_index, self.spec.seed))

    def list_pending_trials(self, directory: AuditDirectory) -> list[ScheduledTrial]:
        """Return the trials that `directory` lacks or that failed. Raises `SetupError` if it holds another run."""
        manifest = directory.find_resumable_manifest(self.spec, self.cases_digest)
        finished_ids = {entry["id"] for entry in directory.trials if entry["status"] != "failed"}
        return [item for item in self.iter_trials(manifest.skipped if manifest else ()) if item.id not in finished_ids]

    def needs_knowledge_filter(self, trial: Trial) -> bool:
        is_real = isinstance(trial.case, ConflictCase) and not trial.case.fictional
        return self.spec.knowledge_filter and is_real and trial.condition.task != "stated"

    def count_calls(self, trials: Sequence[ScheduledTrial]) -> int:
        """Return the maximum number of calls for `trials`, without retries, detection and conversion."""
        filtered_ids = {trial.case.id for _, trial in trials if self.needs_knowledge_filter(trial)}
        return len(trials) + RECALL_ATTEMPT_COUNT * len(filtered_ids)

    def _select_arrangements(self, condition: AuditCondition, case_index: int) -> list[Arrangement]:
        arrangements = condition.list_arrangements()
        if not self.spec.one_order or condition.is_choice:
            return arrangements
        # The order changes after a full cycle of formats and claims, so that it is confounded with neither.
        return [arrangements[case_index // (2 * len(FORMAT_PAIRS)) % len(arrangements)]]


def _load_cases(spec: Spec, kinds: Sequence[CaseKind]) -> dict[CaseKind, list[Case]]:
    if spec.data:
        return sample_cases(spec.data, kinds, spec.cases, spec.seed, spec.counterclaims)
    return {kind: list(GENERATORS[kind](spec.cases, spec.seed)) if kind in GENERATORS else [] for kind in kinds}


def _select_conditions(experiment: AuditExperiment, patterns: Sequence[str]) -> list[AuditCondition]:
    by_name = {condition.name: condition for condition in experiment.conditions}
    pending = [name for name in by_name if any(fnmatchcase(name, pattern) for pattern in patterns or "*")]
    selected = set()
    while pending:
        condition = by_name[pending.pop()]
        selected.add(condition.name)
        control = condition.control
        pending += filter(None, (condition.reference, condition.baseline, control.name if control else None))
    return [condition for name, condition in by_name.items() if name in selected]
