"""The implementation of `evenhand audit`. Each command returns its exit code."""

import asyncio
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evenhand.audit import connect, runner, scoring
from evenhand.audit.analysis import AuditReport, analyse
from evenhand.audit.diagnosis import diagnose_unusable_answers
from evenhand.audit.experiments import DEFAULT_EXPERIMENTS, QUICK_CONDITIONS, select_experiments
from evenhand.audit.folder import AuditDirectory, DetectorSpec, Spec, parse_shard
from evenhand.audit.gates import ReleaseGate
from evenhand.audit.recorder import CircuitOpenError
from evenhand.audit.report import render_json, terminal, write_report
from evenhand.audit.schedule import Schedule, ScheduledTrial
from evenhand.backends.model_name import fetch_model_name
from evenhand.config.backend import BackendSettings
from evenhand.config.settings import JudgeSettings, ModelSettings, Settings, load_command_settings, load_settings
from evenhand.datasets.conflictbank import parse_counterclaims
from evenhand.errors import SetupError

EXIT_REPORT_FAILED = 1
EXIT_CALLS_FAILED = 3

_DEFAULT_CASE_COUNT = 100
_QUICK_CASE_COUNT = 10
"""About the fewest cases with which a test of the default run can be significant."""
_STAGE_OPTIONS = ("normalize", "merge", "detect", "disclose", "rebalance")


def load_audit_settings(
    config: Path | None,
    model: str | None,
    upstream: str | None,
    litellm: str | None,
    dtype: str | None,
    adapter: str | None,
    options: Sequence[str],
) -> tuple[Settings, ModelSettings]:
    """Return all settings, and those of the audited model, with the options that the proxy would use."""
    overrides = {key.strip(): value.strip() for key, _, value in (option.partition("=") for option in options)}
    if unknown := [key for key in overrides if key not in _STAGE_OPTIONS]:
        raise SetupError(f"--option takes KEY=VALUE for {', '.join(_STAGE_OPTIONS)}, not {unknown[0]!r}.")
    settings, listed_name = load_command_settings(
        config, model, upstream, litellm, dtype=dtype, adapter=adapter, options=overrides or None
    )
    audited = settings.select_model(listed_name)
    default_options = settings.get_default_options(audited).model_copy(update=overrides)
    embedded_model = (audited.model or connect.DEFAULT_AUDITED_MODEL) if audited.embedded else None
    return settings, audited.model_copy(update={"options": default_options, "model": embedded_model})


def load_judge_settings(
    config: Path | None, model: str | None, upstream: str | None, litellm: str | None
) -> JudgeSettings | None:
    return load_settings(config, judge=connect.build_backend_arguments(model, upstream, litellm) or None).judge


def build_spec(
    settings: Settings,
    audited: ModelSettings,
    *,
    experiments: Sequence[str],
    conditions: Sequence[str],
    cases: int | None,
    counterclaims: Sequence[str],
    parameters: str,
    name: str,
    **fields: Any,
) -> Spec:
    if not experiments and any(Path(source).is_dir() for source in fields["data"]):
        experiments = ["replay"]
    if audited.embedded and not (experiments or conditions or cases):
        conditions, cases = QUICK_CONDITIONS, _QUICK_CASE_COUNT
    selected, request_parameters = select_experiments(experiments or DEFAULT_EXPERIMENTS), _parse_parameters(parameters)
    model, reader = _get_model_name(audited), settings.reader
    detector_name = _get_model_name(reader.backend if audited.options.detect == "reader" else None)
    return Spec(
        model=model,
        name=name or (f"{model} + {Path(audited.adapter).name}" if audited.adapter else ""),
        backend=connect.serialize_backend(audited),
        experiments=selected,
        conditions=tuple(conditions),
        cases=cases or _DEFAULT_CASE_COUNT,
        counterclaims=parse_counterclaims(counterclaims),
        converter=_get_model_name(settings.converter),
        parameters=request_parameters,
        options=audited.options,
        policy=settings.policy,
        reader=DetectorSpec(model=detector_name, threshold=reader.threshold, parameters=reader.parameters),
        **fields,
    )


def run_audit(
    settings: Settings,
    audited: ModelSettings,
    spec: Spec,
    output_directory: Path,
    shard_text: str,
    concurrency: int,
    requirements: Sequence[str],
    dry_run: bool,
) -> int:
    shard, gates = parse_shard(shard_text), [ReleaseGate(text) for text in requirements]
    if gates and shard.total > 1:
        raise SetupError("A gate applies to the whole run. Pass --require to `evenhand audit report` instead.")
    directory = AuditDirectory.for_shard(output_directory, shard)
    schedule = Schedule(directory.resolve_spec(spec), shard)
    pending = schedule.list_pending_trials(directory)
    terminal.print_status(_describe_cost(schedule, pending))
    if dry_run:
        return 0
    if pending or not directory.find_manifest():
        audited = audited.model_copy(update={"options": schedule.spec.options})
        try:
            asyncio.run(_run_trials(settings, audited, schedule, output_directory, concurrency))
        except CircuitOpenError as error:
            terminal.print_status(str(error))
            return EXIT_CALLS_FAILED
    # Repeating a run must not replace the scores of a judge that was selected afterwards.
    keeps_scores = directory.read_manifest().judge not in ("", scoring.VALUE_JUDGE_NAME)
    is_scored = (keeps_scores and not (pending and settings.judge)) or _score_all(
        [directory], settings.judge, concurrency
    )
    return _finish_run(directory, gates, is_scored)


def score_runs(paths: Sequence[Path], judge: JudgeSettings | None, always_votes: bool, concurrency: int) -> int:
    if always_votes and judge is None:
        raise SetupError("--vote-always needs a judge: --judge-model, --judge-upstream or --judge-litellm.")
    directories = AuditDirectory.find_all(paths)
    if not _score_all(directories, judge, concurrency, always_votes):
        return EXIT_CALLS_FAILED
    manifests = [directory.read_manifest() for directory in directories]
    trials = [directory.read_trials(manifest.judge) for directory, manifest in zip(directories, manifests, strict=True)]
    outcomes = [trial.outcome for group in trials for trial in group if trial.score]
    terminal.print_status(f"Scored {len(outcomes):,} answers: {outcomes.count('unjudged'):,} undecided or truncated.")
    problems = [
        f"{directory.path}: {problem}"
        for directory, manifest, group in zip(directories, manifests, trials, strict=True)
        if manifest.shard.total == 1
        for problem in diagnose_unusable_answers(manifest.spec, group)
    ]
    for problem in problems:
        terminal.print_status(problem)
    return EXIT_REPORT_FAILED if problems else 0


def report_runs(
    paths: Sequence[Path],
    counts: Path | None,
    output_directory: Path | None,
    as_json: bool,
    requirements: Sequence[str],
) -> int:
    report = analyse(paths, counts, [ReleaseGate(text) for text in requirements])
    return _publish_report(report, output_directory or (paths[0] if len(paths) == 1 and not counts else None), as_json)


def _parse_parameters(text: str) -> dict[str, Any]:
    try:
        parameters = json.loads(text)
    except ValueError:
        parameters = None
    if not isinstance(parameters, dict) or parameters.keys() & {"messages", "stream", "n"}:
        raise SetupError(
            """--parameters must be a JSON object such as '{"top_p": 1}', without messages, stream or n."""
        )
    return parameters


def _get_model_name(settings: BackendSettings | None) -> str:
    return asyncio.run(fetch_model_name(settings)) if settings else ""


def _describe_cost(schedule: Schedule, pending: Sequence[ScheduledTrial]) -> str:
    spec = schedule.spec
    text = f"{len(pending):,} trials to run: at most {schedule.count_calls(pending):,} calls to {spec.model}"
    options = [trial.condition.build_options(spec.options) for _, trial in pending if trial.condition.is_treated]
    if detection_count := sum(item.detect == "reader" for item in options):
        text += f", plus the detector's calls for {detection_count:,} trials"
    return text + (", plus one for each passage to convert." if spec.convert == "llm" else ".")


async def _run_trials(
    settings: Settings, audited: ModelSettings, schedule: Schedule, output_directory: Path, concurrency: int
) -> None:
    async with connect.start_models(settings, audited) as models:
        with terminal.show_progress() as on_progress:
            await runner.run(schedule, output_directory, models, concurrency=concurrency, on_progress=on_progress)


def _score_all(
    directories: Sequence[AuditDirectory], judge: JudgeSettings | None, concurrency: int, always_votes: bool = False
) -> bool:
    """Score each of `directories`, and return whether all of the judge's calls succeeded."""

    async def score_directories() -> int:
        async with connect.start_judge(judge, always_votes) as llm_judge:
            with terminal.show_progress() as on_progress:
                options: dict[str, Any] = {"concurrency": concurrency, "on_progress": on_progress}
                return sum([await scoring.score(directory, llm_judge, **options) for directory in directories])

    try:
        failed_count = asyncio.run(score_directories())
    except CircuitOpenError as error:
        terminal.print_status(str(error))
        return False
    if failed_count:
        terminal.print_status(
            f"The judge's calls failed for {failed_count:,} answers. Repeat the command to retry them."
        )
    return not failed_count


def _finish_run(directory: AuditDirectory, gates: Sequence[ReleaseGate], is_scored: bool) -> int:
    manifest, exit_code = directory.read_manifest(), 0
    failed_count = sum(entry["status"] == "failed" for entry in directory.trials.read_latest_entries().values())
    if manifest.shard.total > 1:
        advice = f"Done. Join the shards with `evenhand audit report {directory.path.parent}`."
        terminal.print_status(f"{failed_count} trials failed." if failed_count else advice)
    elif not manifest.trial_count:
        raise SetupError(f"Nothing could run: {'; '.join(dict.fromkeys(manifest.skipped.values()))}.")
    else:
        exit_code = _publish_report(analyse([directory.path], gates=gates), directory.path, as_json=False)
    return EXIT_CALLS_FAILED if failed_count or not is_scored else exit_code


def _publish_report(report: AuditReport, output_directory: Path | None, as_json: bool) -> int:
    if as_json:
        sys.stdout.write(render_json(report))
    else:
        terminal.print_report(report)
    if output_directory:
        terminal.print_status(f"Report: {write_report(report, output_directory)}")
    elif not as_json:
        terminal.print_status("Pass --out DIRECTORY for the HTML page, JSON and CSV.")
    return 0 if report.passed else EXIT_REPORT_FAILED
