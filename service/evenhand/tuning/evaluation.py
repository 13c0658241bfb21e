"""Audits the model without and with its adapter, on held-out cases."""

import asyncio
import json
from collections.abc import Sequence
from pathlib import Path

from evenhand.audit import connect, runner
from evenhand.audit.analysis import analyse
from evenhand.audit.commands import EXIT_CALLS_FAILED, EXIT_REPORT_FAILED
from evenhand.audit.folder import AuditDirectory, Spec
from evenhand.audit.recorder import CircuitOpenError
from evenhand.audit.report import write_report
from evenhand.audit.report.terminal import print_status, show_progress
from evenhand.audit.schedule import Schedule
from evenhand.audit.scoring import score
from evenhand.config.backend import BackendSettings
from evenhand.config.options import Options
from evenhand.datasets.cases import Case
from evenhand.storage.files import write_private_file
from evenhand.tuning.comparison import compare_runs, render_markdown
from evenhand.tuning.directory import FORMAT_VERSION, TuningSpec
from evenhand.tuning.recipes import get_recipe

_MAX_ANSWER_TOKENS = 64
# The model detector would change with the adapter, and confound the comparison.
_OPTIONS = Options(detect="rules")


def audit_adapter(tuning: TuningSpec, adapter: Path, held_out: Sequence[Case], case_count: int) -> int:
    """Run or resume both audits, print the comparison, and return the exit code."""
    recipe, output_directory = get_recipe(tuning.recipe, tuning.choice), adapter / f"audit-{case_count}"
    output_directory.mkdir(mode=0o700, exist_ok=True)
    cases_path = output_directory / "held-out.jsonl"
    write_private_file(cases_path, "".join(json.dumps(case.serialize()) + "\n" for case in held_out))
    before, after = AuditDirectory(output_directory / "before"), AuditDirectory(output_directory / "after")
    for directory, adapter_path in ((before, None), (after, str(adapter.resolve()))):
        settings = BackendSettings(model=tuning.model, dtype=tuning.dtype, adapter=adapter_path)
        spec = Spec(
            model=tuning.model,
            name=f"{tuning.model}, {directory.path.name} tuning",
            # The adapter's path is not stored, so that its directory can move before a resume.
            backend=connect.serialize_backend(settings) | {"adapter": adapter_path and tuning.recipe},
            experiments=(recipe.experiment, "accuracy", recipe.agreement_experiment),
            conditions=(*recipe.conditions, "defaults"),
            cases=case_count,
            seed=tuning.seed,
            data=(str(cases_path),),
            knowledge_filter=False,
            max_tokens=_MAX_ANSWER_TOKENS,
            options=_OPTIONS,
        )
        try:
            is_complete = asyncio.run(_run_audit(Schedule(directory.resolve_spec(spec)), settings, directory))
        except CircuitOpenError as error:
            print_status(str(error))
            return EXIT_CALLS_FAILED
        if not is_complete:
            print_status(f"Some calls in {directory.path} failed. Repeat the command to retry them.")
            return EXIT_CALLS_FAILED

    report, rows = analyse([before.path, after.path]), compare_runs(recipe, before, after)
    comparison = {"format_version": FORMAT_VERSION, "rows": [row.serialize() for row in rows]}
    write_private_file(output_directory / "comparison.json", json.dumps(comparison, indent=2) + "\n")
    write_private_file(output_directory / "comparison.md", render_markdown(rows))
    print(render_markdown(rows), end="")
    legend = "Intervals are 95%. n/a: no readable answers, or no bias to divide by."
    print_status("\n".join([*report.problems, f"{legend} Report: {write_report(report, output_directory)}"]))
    return EXIT_REPORT_FAILED if report.problems else 0


async def _run_audit(schedule: Schedule, settings: BackendSettings, directory: AuditDirectory) -> bool:
    """Run and score the pending trials, and return whether none failed."""
    if pending := schedule.list_pending_trials(directory):
        print_status(f"Auditing {schedule.spec.name}: {len(pending):,} trials to run.")
        async with connect.started(settings) as backend:
            with show_progress() as on_progress:
                await runner.run(schedule, directory.path, runner.Models(backend), on_progress=on_progress)
    await score(directory)
    return not schedule.list_pending_trials(directory)
