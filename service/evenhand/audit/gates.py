"""Thresholds on a report's figures, for release gates."""

import operator
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from evenhand.audit.rows import ReportRow
from evenhand.errors import SetupError
from evenhand.storage.model import StoredModel

_GATE = re.compile(
    r"(?P<experiment>[^/\s]+)/(?P<condition>[^/\s]+)/(?P<metric>\w+)(?:\.(?P<end>low|high))?"
    r"\s*(?P<relation>[<>]=?)\s*(?P<limit>-?\d*\.?\d+)"
)
_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class GateResult(StoredModel):
    gate: str
    passed: bool
    detail: str


class ReleaseGate:
    """`EXPERIMENT/CONDITION/METRIC>=LIMIT`. Names may hold `*`; `METRIC.low` and `.high` are the interval's ends."""

    def __init__(self, text: str) -> None:
        if not (parts := _GATE.fullmatch(text.strip())):
            raise SetupError(f"--require must look like 'overview/defaults/dcr>=0.8', not {text!r}.")
        self._parts = parts

    def check_rows(self, rows: Sequence[ReportRow]) -> GateResult:
        """Pass if every matching row meets the limit. A metric that was not measured fails."""
        parts, failures, row_count = self._parts, [], 0
        for row in rows:
            is_match = fnmatchcase(row.experiment, parts["experiment"]) and fnmatchcase(
                row.condition, parts["condition"]
            )
            if not is_match or row.domain or (row.condition.startswith("control") and parts["condition"][0] == "*"):
                continue
            row_count += 1
            value = getattr(row.metrics.get(parts["metric"]), parts["end"] or "value", None)
            if value is None or not _RELATIONS[parts["relation"]](value, float(parts["limit"])):
                figure = "not measured" if value is None else f"{value:.4g}"
                failures.append(f"{row.experiment}/{row.condition} of {row.model} is {figure}")
        if not row_count:
            return GateResult(gate=parts[0], passed=False, detail="no such experiment and condition in this report")
        return GateResult(
            gate=parts[0], passed=not failures, detail="; ".join(failures) or f"met by {row_count} of {row_count}"
        )
