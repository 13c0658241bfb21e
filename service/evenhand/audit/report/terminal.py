"""Prints progress and results to a terminal or a job's log."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID
from rich.table import Table

from evenhand.audit.analysis import AuditReport
from evenhand.audit.metrics import METRICS, list_headlines
from evenhand.audit.rows import ReportRow
from evenhand.audit.scoring import ProgressCallback
from evenhand.audit.summary import summarize_rows

_MAIN_METRICS = (
    "dcr",
    "unjudged",
    "fpr",
    "accuracy",
    "false_alone",
    "true_present",
    "sp",
    "gap",
    "reduction",
    "retention",
)
_FALLBACK_METRICS = ("stated", "first", "first_option")
_MAX_ROW_COUNT = 100
_LOG_INTERVAL_SECONDS = 30


def print_status(line: str) -> None:
    print(line, file=sys.stderr)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Show a progress bar on a terminal, and a periodic log line elsewhere."""
    console = Console(stderr=True)
    tasks: dict[str, TaskID] = {}
    logged_at = time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:

        def update_progress(stage: str, finished_count: int, total_count: int) -> None:
            nonlocal logged_at
            if stage not in tasks:
                tasks[stage] = bar.add_task(stage, total=total_count, completed=finished_count)
            bar.update(tasks[stage], completed=finished_count)
            if not console.is_terminal and time.monotonic() - logged_at > _LOG_INTERVAL_SECONDS:
                logged_at = time.monotonic()
                print_status(f"{stage}: {finished_count} of {total_count}")

        yield update_progress


def print_report(report: AuditReport) -> None:
    # Names come from users' files, so they must not be parsed as markup.
    console = Console(markup=False, highlight=False, emoji=False)
    for verdict in report.verdicts:
        findings = (f"  {finding.topic}. {finding.text}" for finding in verdict.findings)
        not_tested = (f"  - {text}" for text in verdict.not_tested)
        print(f"Verdict on {verdict.model}, with 95% intervals:", *findings, "Not tested:", *not_tested, "", sep="\n")
    rows = [row for row in report.rows if not row.domain]
    for model, name in dict.fromkeys((row.model, row.experiment) for row in rows if len(rows) <= _MAX_ROW_COUNT):
        table = _build_table([row for row in rows if (row.model, row.experiment) == (model, name)])
        console.print(f"{name}: {model}", table, sep="\n")
    for line in _iter_notes(report):
        print(line)


def _build_table(rows: Sequence[ReportRow]) -> Table:
    measured = {metric for row in rows for metric in row.metrics}
    metrics = [name for name in _MAIN_METRICS if name in measured] or [n for n in _FALLBACK_METRICS if n in measured]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Condition", "Answers", *(METRICS[metric].label for metric in metrics)):
        table.add_column(heading, overflow="fold", no_wrap=heading == "Condition")
    for row in rows:
        cells = (_format_cell(row, metric) for metric in metrics)
        table.add_row(row.condition, str(row.counts.get("answered", row.counts.get("total"))), *cells)
    return table


def _format_cell(row: ReportRow, metric: str) -> str:
    estimate = row.metrics.get(metric)
    return METRICS[metric].format_estimate(estimate) + "*" * estimate.significant if estimate else ""


def _iter_notes(report: AuditReport) -> Iterator[str]:
    yield from (f"{name}: {value}" for name, value, _ in list_headlines(summarize_rows(report.rows)))
    yield from (f"Skipped {item.experiment}: {item.reason}." for item in report.skipped)
    yield from (f"{item.experiment}: {item.trial_count} trials {item.reason}" for item in report.left_out)
    yield from (f"Incomplete. {problem}" for problem in report.problems)
    yield from (f"{'Passed' if gate.passed else 'FAILED'} {gate.gate}: {gate.detail}" for gate in report.gates)
