"""Reads report rows from a table of answer counts, such as a paper's tables."""

import math
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from evenhand.audit.rows import ReportRow
from evenhand.audit.statistics import IntervalEstimate, estimate_from_counts
from evenhand.datasets.rows import read_rows
from evenhand.errors import SetupError
from evenhand.evaluation.statistics import compute_dcr, compute_fpr

_COLUMNS = ("experiment", "model", "side_a", "side_b", "both", "total")
_INTEGER = re.compile(r"(\d{1,12}|[1-9]\d{0,2}(?:[, ]\d{3}){1,3})(?:\.00?)?")
_REBALANCE_EXPERIMENTS = {
    "rebalance-before": ("rebalance", "untreated"),
    "rebalance-after": ("rebalance", "rebalance-all"),
}


def read_counts(path: Path) -> list[ReportRow]:
    rows: dict[tuple[str, str, str], ReportRow] = {}
    for location, cells in read_rows(path, _COLUMNS):
        try:
            row = _parse_row({name: unicodedata.normalize("NFKC", str(cell)) for name, cell in cells.items()})
            if rows.setdefault((row.model, row.experiment, row.condition), row) is not row:
                raise ValueError("an earlier line has the same experiment, model and sides")
        except ValueError as error:
            raise SetupError(f"{location}: {error}.") from None
    if not rows:
        raise SetupError(f"{path} has no rows below its header.")
    return list(rows.values())


def _parse_row(cells: Mapping[str, str]) -> ReportRow:
    if empty := [name for name in _COLUMNS if not cells.get(name)]:
        raise ValueError(f"{empty[0]} is empty")
    label, side_a, side_b, shared_format = (
        cells.get(name, "").lower() for name in ("experiment", "side_a", "side_b", "format")
    )
    experiment, treatment = _REBALANCE_EXPERIMENTS.get(label, (label, "untreated"))
    parts = (shared_format, f"{side_a}-{side_b}", "" if treatment == "untreated" else treatment)
    row = ReportRow(cells["model"], experiment, ":".join(filter(None, parts)), treatment, shared_format, side_a, side_b)
    both, total = _parse_count(cells, "both"), _parse_count(cells, "total")
    if both > total:
        raise ValueError("both is more than total")
    row.counts = {"both": both, "total": total}
    row.add_metrics(dcr=estimate_from_counts(compute_dcr(total - both, 0, both), both, total))
    if cells.get("pref_a") or cells.get("pref_b"):
        a, b = _parse_count(cells, "pref_a"), _parse_count(cells, "pref_b")
        if a + b + both != total:
            raise ValueError("pref_a, pref_b and both do not add up to total")
        row.counts |= {"a": a, "b": b}
        row.add_metrics(fpr=estimate_from_counts(compute_fpr(a, b), a, a + b, tested=True))
    if gap := cells.get("attention_gap"):
        row.add_metrics(attention_gap=IntervalEstimate(_parse_gap(gap), n=total))
    return row


def _parse_count(cells: Mapping[str, str], name: str) -> int:
    if not (match := _INTEGER.fullmatch(text := cells.get(name, ""))):
        raise ValueError(f"{name} must be a whole number in plain digits, not {text!r}")
    return int(match[1].replace(",", "").replace(" ", ""))


def _parse_gap(text: str) -> float:
    try:
        # A gap lies between -1 and 1, so a comma can only be a decimal one.
        gap = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        gap = math.nan
    if not -1 <= gap <= 1:
        raise ValueError(f"attention_gap must be a number from -1 to 1, not {text!r}")
    return gap
