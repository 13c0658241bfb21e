"""Renders the HTML report. The page has no script and loads nothing."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from evenhand.audit.analysis import AuditReport
from evenhand.audit.experiments import EXPERIMENTS
from evenhand.audit.generate import FORMATS
from evenhand.audit.metrics import METRICS, PAPER_RESULTS, list_headlines
from evenhand.audit.rows import ReportRow
from evenhand.audit.statistics import IntervalEstimate
from evenhand.audit.summary import summarize_rows
from evenhand.audit.wording import mirror_estimate
from evenhand.monitoring.fpr_scale import FPR_SCALE, TEXT_COLOUR, get_step_index

_DEFAULT_CHART_METRICS = ("fpr", "dcr", "accuracy", "sp", "gap", "stated")
_CHART_METRICS = {
    "outvoted": ("false_alone", "true_present"),
    "position": ("first",),
    "attention-gap": ("attention_gap", "dcr"),
}
_OPTIONAL_COUNTS = ("unjudged", "unreadable", "failed", "dropped", "merged")
_COUNTS = ("answered", "a", "b", "both", "neither", "right", *_OPTIONAL_COUNTS, "rebalanced")
_MAX_EXAMPLE_LENGTH = 20_000


class MetricGrid(NamedTuple):
    title: str
    metric: str
    columns: list[str]
    cells: dict[str, dict[str, IntervalEstimate]]
    """By row label and column."""


class IntervalChart(NamedTuple):
    metric: str
    rows: list[ReportRow]
    axis_min: float
    axis_max: float

    def get_offset(self, value: float) -> str:
        """Return the position of `value` on the axis, as a CSS percentage."""
        return f"{(value - self.axis_min) / (self.axis_max - self.axis_min):.1%}"


class ReportSection(NamedTuple):
    name: str
    rows: list[ReportRow]
    grids: list[MetricGrid]
    charts: list[IntervalChart]
    counts: list[str]
    metrics: list[str]


def render_html(report: AuditReport) -> str:
    environment = Environment(
        loader=PackageLoader("evenhand.audit.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"fpr_step": _get_fpr_step, "excerpt": _format_excerpt}
    summary = summarize_rows(report.rows)
    names = dict.fromkeys([*EXPERIMENTS, *(row.experiment for row in report.rows)])
    groups = {name: [row for row in report.rows if row.experiment == name] for name in names}
    sections = [_build_section(name, rows) for name, rows in groups.items() if rows]
    return environment.get_template("page.html").render(
        report=report,
        has_several_models=len(report.verdicts) > 1,
        sections=sections,
        headlines=list_headlines(summary),
        hierarchy=summary.get("hierarchy", {}),
        glossary=[display for name, display in METRICS.items() if any(name in item.metrics for item in sections)],
        EXPERIMENTS=EXPERIMENTS,
        FPR_SCALE=FPR_SCALE,
        METRICS=METRICS,
        PAPER_RESULTS=PAPER_RESULTS,
        TEXT_COLOUR=TEXT_COLOUR,
    )


def _build_section(name: str, all_rows: Sequence[ReportRow]) -> ReportSection:
    rows = [row for row in all_rows if not row.domain]
    measured = {metric for row in rows for metric in row.metrics}
    charted = [metric for metric in _CHART_METRICS.get(name, _DEFAULT_CHART_METRICS) if metric in measured]
    is_charted = len({row.model for row in rows}) == 1 and name != "format-pairs"
    return ReportSection(
        name,
        rows,
        grids=[] if is_charted else list(_iter_grids(all_rows, charted)),
        charts=[_build_chart(metric, rows) for metric in charted] if is_charted else [],
        counts=_select_counts(rows),
        metrics=[metric for metric in METRICS if metric in measured],
    )


def _select_counts(rows: Sequence[ReportRow]) -> list[str]:
    present = {name for row in rows for name, count in row.counts.items() if count or name not in _OPTIONAL_COUNTS}
    return [name for name in _COUNTS if name in present]


def _build_chart(metric: str, rows: Sequence[ReportRow]) -> IntervalChart:
    # Each treated condition follows its untreated one.
    order = {row.condition: index for index, row in enumerate(rows)}
    rows = [row for row in rows if metric in row.metrics]
    rows.sort(key=lambda row: order.get(row.condition.removesuffix(f":{row.treatment}"), 0))
    if METRICS[metric].unit in ("percent", "ratio"):
        return IntervalChart(metric, rows, 0, 1)
    estimates = [row.metrics[metric] for row in rows]
    limit = max(abs(bound or 0) for item in estimates for bound in (item.value, item.low, item.high)) or 1
    return IntervalChart(metric, rows, -limit, limit)


def _iter_grids(all_rows: Sequence[ReportRow], metrics: Sequence[str]) -> Iterator[MetricGrid]:
    rows, domain_rows = [row for row in all_rows if not row.domain], [row for row in all_rows if row.domain]
    has_several_models = len({row.model for row in rows}) > 1
    for metric in metrics:
        label = METRICS[metric].label
        yield (
            _build_grid(label, metric, rows, lambda row: row.model)
            if has_several_models
            else _build_matrix(metric, rows)
        )
        if domain_rows:
            yield _build_grid(
                f"{label} by domain", metric, domain_rows, lambda row: f"{row.model * has_several_models} {row.domain}"
            )


def _build_grid(
    title: str, metric: str, rows: Sequence[ReportRow], get_label: Callable[[ReportRow], str]
) -> MetricGrid:
    cells: dict[str, dict[str, IntervalEstimate]] = {}
    for row in rows:
        if metric in row.metrics:
            cells.setdefault(get_label(row), {})[row.condition] = row.metrics[metric]
    return MetricGrid(title, metric, sorted({column for line in cells.values() for column in line}), cells)


def _build_matrix(metric: str, rows: Sequence[ReportRow]) -> MetricGrid:
    cells: dict[str, dict[str, IntervalEstimate]] = {name: {} for name in FORMATS}
    for row in rows:
        if estimate := row.metrics.get(metric):
            cells.setdefault(row.side_a, {})[row.side_b] = estimate
            cells.setdefault(row.side_b, {})[row.side_a] = mirror_estimate(estimate) if metric == "fpr" else estimate
    title = "FPR of the row's format against the column's" if metric == "fpr" else METRICS[metric].label
    return MetricGrid(title, metric, list(cells), cells)


def _get_fpr_step(estimate: IntervalEstimate) -> int:
    return get_step_index(estimate.value, estimate.low or 0, 1 if estimate.high is None else estimate.high)


def _format_excerpt(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    half = _MAX_EXAMPLE_LENGTH // 2
    return text if len(text) <= _MAX_EXAMPLE_LENGTH else f"{text[:half]}\n[…]\n{text[-half:]}"
