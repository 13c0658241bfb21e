"""Writes a report as one HTML page, JSON at full precision, and CSV."""

import csv
import io
import json
from pathlib import Path

from evenhand.audit.analysis import AuditReport
from evenhand.audit.report.page import render_html
from evenhand.audit.rows import LABEL_COLUMNS
from evenhand.audit.statistics import ESTIMATE_COLUMNS
from evenhand.escaping import escape_formula
from evenhand.storage.files import write_private_file


def write_report(report: AuditReport, output_directory: Path) -> Path:
    """Write the three files, and return the page's path."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for suffix, render_report in (("json", render_json), ("csv", render_csv), ("html", render_html)):
        write_private_file(output_directory / f"report.{suffix}", render_report(report))
    return output_directory / "report.html"


def render_json(report: AuditReport) -> str:
    return json.dumps(report.serialize(), indent=2, allow_nan=False) + "\n"


def render_csv(report: AuditReport) -> str:
    """Return one line for each metric and each count."""
    text = io.StringIO()
    writer = csv.DictWriter(text, [*LABEL_COLUMNS, "metric", *ESTIMATE_COLUMNS], lineterminator="\n")
    writer.writeheader()
    for row in report.rows:
        labels = {name: escape_formula(getattr(row, name)) for name in LABEL_COLUMNS}
        writer.writerows({**labels, "metric": name, **estimate.serialize()} for name, estimate in row.metrics.items())
        writer.writerows({**labels, "metric": f"count_{name}", "value": count} for name, count in row.counts.items())
    return text.getvalue()
