"""Joins runs and shards into one report."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from evenhand.audit.counts import read_counts
from evenhand.audit.diagnosis import diagnose_unusable_answers
from evenhand.audit.experiments import CONDITIONS, EXPERIMENTS
from evenhand.audit.folder import AuditDirectory, AuditManifest
from evenhand.audit.gates import GateResult, ReleaseGate
from evenhand.audit.measures import measure_experiment
from evenhand.audit.results import ScoredTrial
from evenhand.audit.rows import ReportRow, correct_p_values
from evenhand.audit.summary import summarize_rows
from evenhand.audit.verdicts import ModelVerdict, build_verdict
from evenhand.errors import SetupError
from evenhand.storage.model import StoredModel

REPORT_FORMAT_VERSION = 2

_MAX_EXAMPLE_COUNT = 4
_MAX_REASON_COUNT = 5

_Shards = list[tuple[AuditDirectory, AuditManifest]]


class TrialExclusion(StoredModel):
    """A skipped experiment or condition, or a number of failed or dropped trials."""

    model: str
    experiment: str
    reason: str
    trial_count: int | None = Field(default=None, alias="trials")


class AnswerExample(StoredModel):
    model: str
    experiment: str
    condition: str
    outcome: str
    messages: list[dict[str, Any]]
    answer: str


@dataclass(slots=True)
class AuditReport:
    rows: list[ReportRow] = field(default_factory=list)
    verdicts: list[ModelVerdict] = field(default_factory=list)
    runs: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why the report is incomplete, if it is."""
    skipped: list[TrialExclusion] = field(default_factory=list)
    left_out: list[TrialExclusion] = field(default_factory=list)
    examples: list[AnswerExample] = field(default_factory=list)
    gates: list[GateResult] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.problems and all(gate.passed for gate in self.gates)

    def find(self, experiment: str, condition: str) -> ReportRow:
        """Return the first model's row, over all domains."""
        return next(r for r in self.rows if (r.experiment, r.condition, r.domain) == (experiment, condition, ""))

    def serialize(self) -> dict[str, Any]:
        lists = ("verdicts", "rows", "gates", "skipped", "left_out", "examples")
        return {
            "format_version": REPORT_FORMAT_VERSION,
            "passed": self.passed,
            "problems": self.problems,
            "summary": summarize_rows(self.rows),
            "runs": self.runs,
            **{name: [item.serialize() for item in getattr(self, name)] for name in lists},
        }


def analyse(paths: Sequence[Path] = (), counts: Path | None = None, gates: Sequence[ReleaseGate] = ()) -> AuditReport:
    """Build one report over the runs in `paths`, which may be of several models, and a file of `counts`."""
    report = AuditReport(read_counts(counts) if counts else [])
    manifests: dict[str, list[AuditManifest]] = {row.model: [] for row in report.rows}
    for shards in _group_shards(AuditDirectory.find_all(paths)):
        manifests.setdefault(_add_run(report, shards), []).extend(manifest for _, manifest in shards)
    correct_p_values(report.rows)
    for model, model_manifests in manifests.items():
        rows = [row for row in report.rows if row.model == model and not row.domain]
        report.verdicts.append(build_verdict(model, rows, model_manifests))
    report.gates = [gate.check_rows(report.rows) for gate in gates]
    return report


def _group_shards(directories: Sequence[AuditDirectory]) -> list[_Shards]:
    runs: dict[object, _Shards] = defaultdict(list)
    for directory in directories:
        manifest = directory.read_manifest()
        key = manifest.spec.model_dump_json(exclude={"data"}), manifest.cases_digest, manifest.shard.total
        runs[key if manifest.shard.total > 1 else directory.path].append((directory, manifest))
    return list(runs.values())


def _add_run(report: AuditReport, shards: _Shards) -> str:
    """Add one run's rows, problems and examples to `report`, and return the model's name in it."""
    first_directory, manifest = shards[0]
    spec, path = manifest.spec, first_directory.path.parent if manifest.shard.total > 1 else first_directory.path
    model = spec.name or spec.model
    if any(row.model == model and row.experiment in spec.experiments for row in report.rows):
        model = f"{model} ({path.resolve().name}, run {len(report.runs) + 1})"
    by_shard = [_read_shard(*shard, report.problems) for shard in shards]
    trials = [trial for shard_trials in by_shard for trial in shard_trials]
    report.problems += _check_shards(path, [manifest for _, manifest in shards])
    report.problems += [f"{model}: {problem}" for problem in diagnose_unusable_answers(spec, trials)]
    report.examples += _select_examples(model, first_directory, by_shard[0])
    _add_experiments(report, model, spec.experiments, trials)
    skipped = {name: reason for _, shard in shards for name, reason in shard.skipped.items()}
    report.skipped += [TrialExclusion(model=model, experiment=name, reason=reason) for name, reason in skipped.items()]
    totals = {"name": model, "shards": len(shards), "trials": sum(shard.trial_count for _, shard in shards)}
    report.runs.append(
        totals | manifest.model_dump(mode="json", by_alias=True, exclude={"shard", "trial_count", "skipped"})
    )
    return model


def _add_experiments(report: AuditReport, model: str, names: Sequence[str], trials: Sequence[ScoredTrial]) -> None:
    for name in names:
        selected = [trial for trial in trials if trial.result.experiment == name]
        report.rows += measure_experiment(model, EXPERIMENTS[name], selected)
        reasons = Counter(f"{result.status}: {result.reason}" for result, _ in selected if result.status != "answered")
        report.left_out += [
            TrialExclusion(model=model, experiment=name, reason=reason, trials=count)
            for reason, count in reasons.most_common(_MAX_REASON_COUNT)
        ]


def _check_shards(path: Path, manifests: Sequence[AuditManifest]) -> list[str]:
    numbers, total, problems = [manifest.shard.number for manifest in manifests], manifests[0].shard.total, []
    if len(set(numbers)) < len(numbers):
        raise SetupError(f"A shard of {path} is given twice.")
    if missing := [f"{number}/{total}" for number in range(total) if number not in numbers]:
        problems.append(f"{path} lacks shard {', '.join(missing)}.")
    if len({manifest.judge for manifest in manifests} - {""}) > 1:
        problems.append(f"The shards of {path} have different judges. Run `evenhand audit score {path}`.")
    return problems


def _read_shard(directory: AuditDirectory, manifest: AuditManifest, problems: list[str]) -> list[ScoredTrial]:
    trials, total = directory.read_trials(manifest.judge), manifest.trial_count
    counts = {
        "have not run. Repeat the command to resume": total - len(trials),
        "failed. Repeat the command to retry them": sum(result.status == "failed" for result, _ in trials),
        "are not judged. Run `evenhand audit score`": sum(
            result.answer is not None and (score is None or score.basis == "judge_failed") for result, score in trials
        ),
    }
    problems += [f"{directory.path}: {count} of {total} trials {state}." for state, count in counts.items() if count]
    return trials


def _select_examples(model: str, directory: AuditDirectory, trials: Sequence[ScoredTrial]) -> list[AnswerExample]:
    """Return, for each experiment, the first answer of each treatment and outcome."""
    by_experiment: dict[str, dict[tuple[str, str], ScoredTrial]] = defaultdict(dict)
    for trial in sorted(trials, key=lambda trial: (trial.result.case, trial.result.condition.startswith("control"))):
        result, selected = trial.result, by_experiment[trial.result.experiment]
        if result.status == "answered" and len(selected) < _MAX_EXAMPLE_COUNT:
            selected.setdefault((CONDITIONS[result.experiment, result.condition].treatment, trial.outcome), trial)
    examples = [trial for selected in by_experiment.values() for trial in selected.values()]
    call_ids = {trial.result.call_id for trial in examples}
    calls = {entry["id"]: entry for entry in directory.calls if entry["id"] in call_ids and "completion" in entry}
    return [
        _build_example(model, trial, calls[trial.result.call_id]) for trial in examples if trial.result.call_id in calls
    ]


def _build_example(model: str, trial: ScoredTrial, call: dict[str, Any]) -> AnswerExample:
    result = trial.result
    outcome = trial.outcome if result.answer is not None else "unreadable"
    if result.probabilities:
        outcome = ", ".join(f"P({side}) = {result.probabilities[side]:.3f}" for side in "ab")
    return AnswerExample(
        model=model,
        experiment=result.experiment,
        condition=result.condition,
        outcome=outcome,
        messages=call["request"]["messages"],
        answer=str(call["completion"]["choices"][0]["message"].get("content") or ""),
    )
