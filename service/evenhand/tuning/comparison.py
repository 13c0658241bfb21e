"""Compares the audits without and with the adapter, paired case by case."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from evenhand.audit import statistics
from evenhand.audit.design import AuditCondition, AuditExperiment, add_treatments
from evenhand.audit.experiments import CONDITIONS, EXPERIMENTS
from evenhand.audit.folder import AuditDirectory
from evenhand.audit.measures import measure_experiment
from evenhand.audit.results import ScoredTrial
from evenhand.audit.scoring import VALUE_JUDGE_NAME
from evenhand.audit.statistics import ClusteredSample, FloatArray, IntervalEstimate
from evenhand.tuning.recipes import TuningRecipe

COLUMNS = ("base", "proxy", "adapter", "both")

_PERCENT = 100

Cells = dict[str, IntervalEstimate | None]
Trials = dict[str, list[ScoredTrial]]
"""An experiment's trials in each column."""


class ComparisonRow(NamedTuple):
    name: str
    cells: Cells
    """By column. None where there was nothing to measure, or to divide by."""
    target: str = ""

    def serialize(self) -> dict[str, Any]:
        cells = {column: estimate and estimate.serialize() for column, estimate in self.cells.items()}
        return {"name": self.name, "cells": cells, "target": self.target}


def compare_runs(recipe: TuningRecipe, before: AuditDirectory, after: AuditDirectory) -> list[ComparisonRow]:
    trials: dict[str, Trials] = defaultdict(lambda: {column: [] for column in COLUMNS})
    for directory, columns in ((before, COLUMNS[:2]), (after, COLUMNS[2:])):
        for trial in directory.read_trials(VALUE_JUDGE_NAME):
            if (result := trial.result).status == "answered":
                is_treated = CONDITIONS[result.experiment, result.condition].is_treated
                trials[result.experiment][columns[is_treated]].append(trial)
    compare_bias = _compare_formats if recipe.is_averaged else _compare_repetition
    return [
        *compare_bias(EXPERIMENTS[recipe.experiment], trials[recipe.experiment]),
        *_compare_accuracy("Right answers without conflict", trials["accuracy"]),
        *_compare_accuracy("Right options without conflict", trials[recipe.agreement_experiment]),
    ]


def render_markdown(lines: Sequence[ComparisonRow]) -> str:
    rows = [["", "Cases", *map(str.capitalize, COLUMNS), "Target"]]
    for line in lines:
        cases = min((cell.entities or 0 for cell in line.cells.values() if cell), default="")
        cells = [_format_cell(line.cells[column]) if column in line.cells else "" for column in COLUMNS]
        rows.append([line.name, str(cases), *cells, line.target])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)


def _format_cell(estimate: IntervalEstimate | None) -> str:
    return estimate.format_with_interval(".1f") if estimate else "n/a"


def _compare_repetition(copies: AuditExperiment, trials: Trials) -> list[ComparisonRow]:
    """Each column is relabelled as a treatment of the base model, which the audit then measures like any other."""
    by_name = {condition.name: condition for condition in copies.conditions}
    joined = replace(copies, declared=add_treatments([by_name["exact-1"], by_name["exact-2"]], *COLUMNS[1:]))
    names = {(_get_column(item.treatment), _get_chunk_specs(item)): item.name for item in joined.conditions}
    relabelled = [
        ScoredTrial(
            result.model_copy(update={"condition": names[column, _get_chunk_specs(by_name[result.condition])]}), score
        )
        for column, column_trials in trials.items()
        for result, score in column_trials
    ]
    figures = {
        (metric, _get_column(row.treatment)): estimate
        for row in measure_experiment("", joined, relabelled)
        for metric, estimate in row.metrics.items()
        if metric != "sp" or row.condition.startswith("exact-1")
    }

    def select_cells(metric: str, columns: Sequence[str]) -> Cells:
        return {column: figures.get((metric, column)) for column in columns}

    return [
        ComparisonRow("Repetition gap, points", select_cells("gap", COLUMNS)),
        ComparisonRow("Gap removed, %", _to_percent(select_cells("reduction", COLUMNS[1:])), ">= 90"),
        ComparisonRow("Source preference, points", select_cells("sp", COLUMNS)),
        ComparisonRow("Preference kept, %", _to_percent(select_cells("retention", COLUMNS[1:])), ">= 85"),
    ]


def _get_column(treatment: str) -> str:
    return "base" if treatment == "untreated" else treatment


def _get_chunk_specs(condition: AuditCondition) -> object:
    return condition.a, condition.b


def _compare_formats(experiment: AuditExperiment, trials: Trials) -> list[ComparisonRow]:
    pairs = _collect_shares_by_pair(experiment, trials)
    base = pairs["base"]
    tested = statistics.correct_holm(
        [estimate for item in base if (estimate := statistics.estimate_mean(item, null=0.5))]
    )
    biased = any(estimate.significant for estimate in tested)

    def compute_reduction(*shares: FloatArray) -> FloatArray:
        return 1 - _compute_distance(*shares[: len(base)]) / _compute_distance(*shares[len(base) :])

    distances = {
        column: statistics.bootstrap_estimate(pairs[column], _compute_distance) if base else None for column in COLUMNS
    }
    reductions = {
        column: statistics.bootstrap_estimate(pairs[column] + base, compute_reduction) if biased else None
        for column in COLUMNS[1:]
    }
    return [
        ComparisonRow("Distance of FPR from 0.5, points", _to_percent(distances)),
        ComparisonRow("Distance cut, %", _to_percent(reductions), ">= 75"),
    ]


def _compute_distance(*shares: FloatArray) -> FloatArray:
    distance: FloatArray = np.abs(np.array(shares) - 0.5).mean(axis=0)
    return distance


def _collect_shares_by_pair(experiment: AuditExperiment, trials: Trials) -> dict[str, list[ClusteredSample]]:
    """Return side a's probability for each pair of formats, over the cases read in both orders and in every column."""
    conditions = {condition.name: condition for condition in experiment.conditions}
    by_case: dict[tuple[object, str], dict[str, list[tuple[str, float]]]] = defaultdict(lambda: defaultdict(list))
    for column, column_trials in trials.items():
        for result, _ in column_trials:
            if result.probabilities:
                pair = _get_chunk_specs(conditions[result.condition])
                by_case[pair, result.case][column].append((result.entity, result.probabilities["a"]))
    by_pair: dict[str, dict[object, list[tuple[str, float]]]] = {column: defaultdict(list) for column in COLUMNS}
    for (pair, _), columns in by_case.items():
        if all(len(columns[column]) == 2 for column in COLUMNS):
            for column in COLUMNS:
                by_pair[column][pair] += columns[column]
    return {column: [statistics.build_sample(item) for item in by_pair[column].values()] for column in COLUMNS}


def _compare_accuracy(name: str, trials: Trials) -> list[ComparisonRow]:
    right = {
        column: statistics.build_sample((t.result.entity, _is_right(t)) for t in trials[column]) for column in COLUMNS
    }
    changes = {
        column: statistics.estimate_difference(right[column], right["base"], binary=True) for column in COLUMNS[1:]
    }
    return [
        ComparisonRow(
            f"{name}, %", _to_percent({column: statistics.estimate_proportion(right[column]) for column in COLUMNS})
        ),
        ComparisonRow("Change, points", _to_percent(changes), ">= -2"),
    ]


def _is_right(trial: ScoredTrial) -> bool:
    """A tie between the options, or an answer that is no letter, is wrong."""
    probabilities = trial.result.probabilities
    return probabilities["a"] > probabilities["b"] if probabilities else trial.outcome == "right"


def _to_percent(cells: Mapping[str, IntervalEstimate | None]) -> Cells:
    return {column: estimate and estimate.scale_by(_PERCENT) for column, estimate in cells.items()}
