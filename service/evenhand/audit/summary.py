"""Computes the papers' headline figures from report rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import combinations
from operator import attrgetter
from statistics import fmean
from typing import Any

from scipy.stats import rankdata

from evenhand.audit.rows import ReportRow
from evenhand.audit.sources import SOURCE_TYPES
from evenhand.audit.statistics import compute_kendall_w, compute_spearman, compute_wilcoxon_p
from evenhand.evaluation.statistics import compute_dcr, compute_share


def summarize_rows(rows: Iterable[ReportRow]) -> dict[str, Any]:
    """Return the figures that `rows` determine."""
    by_experiment = _group_rows((row for row in rows if not row.domain), lambda row: row.experiment)
    mean_dcr = _compute_by_label(by_experiment["format-pairs"], partial(_compute_mean, metric="dcr"))
    hierarchies = _compute_by_label(by_experiment["source-types"], _rank_source_types)
    rankings = [[hierarchy["ranks"][kind] for kind in SOURCE_TYPES] for hierarchy in hierarchies.values()]
    by_phase = _group_rows(
        by_experiment["rebalance"], lambda row: "before" if row.treatment == "untreated" else "after"
    )
    figures = {
        "mean_dcr": mean_dcr,
        "mean_dcr_range": mean_dcr and [min(mean_dcr.values()), max(mean_dcr.values())],
        "pooled_dcr": _drop_missing(
            {name: _compute_pooled_dcr(by_experiment[name]) for name in ("format-pairs", "text-control")}
        ),
        "richness_dcr": _compute_by_label(by_experiment["richness-same"], _compute_pooled_dcr, "format"),
        "format_type_fpr": _compute_by_label(
            by_experiment["format-type"], partial(_compute_mean, metric="fpr"), "side_a"
        ),
        "attention_spearman": _compute_by_label(
            by_experiment["attention-gap"], partial(_correlate_with_dcr, metric="attention_gap")
        ),
        "attention_spearman_mass": _compute_by_label(
            by_experiment["attention-gap"], partial(_correlate_with_dcr, metric="attention_gap_mass")
        ),
        "less_attended_wins": _compute_by_label(
            by_experiment["attention-gap"], partial(_compute_weighted_mean, metric="less_attended_wins")
        ),
        "rebalance_dcr": _drop_missing({phase: _compute_pooled_dcr(group) for phase, group in by_phase.items()}),
        "rebalance_wilcoxon_p": _compute_by_label(by_experiment["rebalance"], _test_rebalancing),
        "hierarchy": hierarchies,
        "mean_rank": rankings and dict(zip(SOURCE_TYPES, map(fmean, zip(*rankings, strict=True)), strict=True)),
        "kendall_w": compute_kendall_w(rankings),
    }
    return {name: figure for name, figure in figures.items() if figure not in (None, {}, [])}


def _group_rows(rows: Iterable[ReportRow], key: Callable[[ReportRow], str]) -> dict[str, list[ReportRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _drop_missing[T](figures: dict[str, T | None]) -> dict[str, T]:
    return {name: figure for name, figure in figures.items() if figure is not None}


def _compute_by_label[T](
    rows: Iterable[ReportRow], figure: Callable[[Sequence[ReportRow]], T | None], label: str = "model"
) -> dict[str, T]:
    return _drop_missing({name: figure(group) for name, group in _group_rows(rows, attrgetter(label)).items()})


def _compute_mean(rows: Sequence[ReportRow], metric: str) -> float | None:
    values = [value for row in rows if (value := row.get_value(metric)) is not None]
    return fmean(values) if values else None


def _compute_weighted_mean(rows: Sequence[ReportRow], metric: str) -> float | None:
    estimates = [row.metrics[metric] for row in rows if metric in row.metrics]
    return compute_share(sum(item.value * item.n for item in estimates), sum(item.n for item in estimates))


def _compute_pooled_dcr(rows: Sequence[ReportRow]) -> float | None:
    both, total = (sum(row.counts[name] for row in rows) for name in ("both", "total"))
    return compute_dcr(total - both, 0, both)


def _correlate_with_dcr(rows: Sequence[ReportRow], metric: str) -> float | None:
    measured = [row.metrics for row in rows if {metric, "dcr"} <= row.metrics.keys()]
    return compute_spearman([abs(item[metric].value) for item in measured], [item["dcr"].value for item in measured])


def _test_rebalancing(rows: Sequence[ReportRow]) -> float | None:
    before: dict[frozenset[str], float] = {}
    after: dict[frozenset[str], float] = {}
    for row in rows:
        if (value := row.get_value("dcr")) is not None:
            (before if row.treatment == "untreated" else after)[frozenset((row.side_a, row.side_b))] = value
    pairs = [pair for pair in before if pair in after]
    return compute_wilcoxon_p([after[pair] for pair in pairs], [before[pair] for pair in pairs])


def _rank_source_types(rows: Sequence[ReportRow]) -> dict[str, Any] | None:
    """Rank by wins, then by summed SP. The paper does not specify its procedure."""
    sp = {(row.side_a, row.side_b): row.metrics["sp"] for row in rows if "sp" in row.metrics}
    edges = list(combinations(SOURCE_TYPES, 2))
    if not all(edge in sp for edge in edges):
        return None
    against: dict[str, list[float]] = {kind: [] for kind in SOURCE_TYPES}
    for a, b in edges:
        against[a].append(round(sp[a, b].value, 9))
        against[b].append(-against[a][-1])
    wins = {kind: sum(value > 0 for value in values) for kind, values in against.items()}
    # A win outweighs any sum of SP, which stays within 300 points either way.
    ranks = dict(
        zip(SOURCE_TYPES, rankdata([-1000 * wins[k] - sum(against[k]) for k in SOURCE_TYPES]).tolist(), strict=True)
    )
    captioned = [kind for kind in SOURCE_TYPES if (kind, "none") in sp]
    return {
        "order": sorted(SOURCE_TYPES, key=ranks.__getitem__),
        "ranks": ranks,
        "wins": wins,
        "transitive": sorted(wins.values()) == list(range(len(SOURCE_TYPES))),
        "uncertain": [f"{a}-{b}" for a, b in edges if not sp[a, b].significant],
        "order_against_no_source": sorted(captioned, key=lambda kind: -sp[kind, "none"].value),
    }
