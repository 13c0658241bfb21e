"""The summary behind `/v1/evenhand/stats`. It reads collected metrics, so it covers all workers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from math import sqrt

from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from evenhand.evaluation.statistics import OUTCOMES, compute_rate_difference, compute_share, compute_wilson_interval
from evenhand.monitoring.format_pairs import FORMAT_PAIRS, is_cross_format
from evenhand.monitoring.fpr_scale import get_step_index
from evenhand.monitoring.history import VerdictSample
from evenhand.monitoring.pipeline_metrics import ARMS
from evenhand.protocol.serialization import JsonObject

_MAX_TREND_POINT_COUNT = 24
_MIN_SAMPLES_PER_POINT = 20
# Every split of the history is tested, so the threshold is far above the 1.96 of a single test.
_MIN_DROP_Z_SCORE = 4.0


def summarize_metrics(collector: Collector, history: Sequence[VerdictSample] = ()) -> JsonObject:
    """Arms are never pooled, and a rate without a sample is None."""
    samples: defaultdict[str, list[Sample]] = defaultdict(list)
    for family in collector.collect():
        for sample in family.samples:
            if sample.value:
                samples[sample.name.removeprefix("evenhand_").removesuffix("_total")].append(sample)

    def summarize_model(**labels: str) -> JsonObject:
        selected = defaultdict(list, {name: _filter_samples(values, **labels) for name, values in samples.items()})
        model_history = [sample for sample in history if sample.model == labels.get("model", sample.model)]
        return _compare_arms(selected["answers"], selected["position"], model_history) | _summarize_requests(selected)

    models = sorted({sample.labels["model"] for sample in samples["plans"] + samples["answers"]})
    return {
        **summarize_model(),
        "models": {model: summarize_model(model=model) for model in models},
        **_summarize_pipeline(samples),
    }


def _summarize_requests(samples: defaultdict[str, list[Sample]]) -> JsonObject:
    plans, checks = _sum_by_label(samples["plans"], "found"), _sum_by_label(samples["checks"], "detector")
    statuses = _sum_by_label(
        (sample for sample in samples["requests"] if not sample.labels["route"].startswith("/v1/evenhand/")), "status"
    )
    return {
        "requests": {
            "total": plans.total(),
            "with_evidence": plans["evidence"] + plans["conflict"],
            "with_conflict": plans["conflict"],
            "checked": checks.total(),
            "checked_by_reader": checks["reader"],
        },
        "doubtful_conflicts": _sum_by_label(samples["doubtful_conflicts"], "model").total(),
        "footers": _sum_by_label(samples["footers"], "model").total(),
        "errors": {status: count for status, count in sorted(statuses.items()) if status.startswith("5")},
    }


def _summarize_pipeline(samples: defaultdict[str, list[Sample]]) -> JsonObject:
    tokens = _sum_by_label(samples["evidence_tokens"], "form")
    return {
        "applied": _sum_by_label(samples["applied"], "stage"),
        "skipped": _sum_by_label(samples["skipped"], "reason"),
        "fallbacks": _sum_by_label(samples["fallbacks"], "reason"),
        "evidence": _sum_by_label(samples["evidence"], "format"),
        "repairs": _sum_by_label(samples["repairs"], "format"),
        "chunks_skipped": _sum_by_label(samples["chunks_skipped"], "reason"),
        "merges": _sum_by_label(samples["merges"], "model").total(),
        "token_growth": compute_share(tokens["sent"] - tokens["received"], tokens["received"]),
        "stage_mean_seconds": {
            stage: sum(sample.value for sample in _filter_samples(samples["stage_seconds_sum"], stage=stage)) / count
            for stage, count in _sum_by_label(samples["stage_seconds_count"], "stage").items()
        },
        "judge": {
            "judged": _sum_by_label(samples["judged"], "method"),
            "unjudged": _sum_by_label(samples["unjudged"], "reason"),
            "waiting": _sum_by_label(samples["queue_items"], "queue")["judge"],
        },
        "conflict_log_entries": _sum_by_label(samples["conflict_log_entries"], "result"),
    }


def _compare_arms(answers: list[Sample], positions: list[Sample], history: Sequence[VerdictSample]) -> JsonObject:
    arms = {
        arm: _summarize_arm(_filter_samples(answers, arm=arm), _filter_samples(positions, arm=arm))
        | _summarize_history([sample for sample in history if sample.arm == arm])
        for arm in ARMS
    }
    effect = compute_rate_difference(*(_get_dcr_sample(arms[arm]["counts"]) for arm in ("treated", "control")))
    return {"arms": arms, "effect": effect and dict(zip(("value", "low", "high"), effect, strict=True))}


def _summarize_arm(answers: list[Sample], positions: list[Sample]) -> JsonObject:
    pairs = [
        _summarize_pair(format_a, format_b, counts)
        for format_a, format_b in FORMAT_PAIRS
        if (counts := _sum_by_label(_filter_samples(answers, format_a=format_a, format_b=format_b), "outcome"))
    ]
    winners = _sum_by_label(positions, "winner")
    return {
        **_summarize_outcomes(_sum_by_label(answers, "outcome")),
        "first_position": _estimate_rate(winners["first"], winners.total()),
        "pairs": pairs,
    }


def _summarize_pair(format_a: str, format_b: str, counts: Counter[str]) -> JsonObject:
    fpr = _estimate_rate(counts["a"], counts["a"] + counts["b"]) if is_cross_format(format_a, format_b) else None
    step = fpr and get_step_index(fpr["value"], fpr["low"], fpr["high"])
    return {"format_a": format_a, "format_b": format_b, **_summarize_outcomes(counts), "fpr": fpr, "fpr_step": step}


def _summarize_outcomes(counts: Counter[str]) -> JsonObject:
    return {
        "answers": counts.total(),
        "counts": {outcome: counts[outcome] for outcome in OUTCOMES},
        "dcr": _estimate_rate(*_get_dcr_sample(counts)),
        "unjudged_share": compute_share(counts["unjudged"], counts.total()),
        "neither_share": compute_share(counts["neither"], counts.total()),
    }


def _summarize_history(history: Sequence[VerdictSample]) -> JsonObject:
    """Each trend point covers the same number of answers, so that a burst is as visible as a quiet hour."""
    count = len(history)
    cumulative = [0, *accumulate(sample.has_both_sides for sample in history)]

    def describe_range(start: int, end: int) -> JsonObject:
        return {
            "start": format_timestamp(history[start].time),
            "end": format_timestamp(history[end - 1].time),
            "dcr": _estimate_rate(cumulative[end] - cumulative[start], end - start),
        }

    point_count = min(_MAX_TREND_POINT_COUNT, max(1, count // _MIN_SAMPLES_PER_POINT))
    bounds = sorted({count * index // point_count for index in range(point_count + 1)})
    split = _find_drop_index(cumulative)
    return {
        "trend": [describe_range(start, end) for start, end in pairwise(bounds)],
        "drop": split and {"before": describe_range(0, split), "after": describe_range(split, count)},
    }


def _find_drop_index(cumulative: Sequence[int]) -> int | None:
    """Return the index at which DCR fell most significantly, or None. `cumulative` counts two-sided answers."""
    count, total = len(cumulative) - 1, cumulative[-1]
    if total in (0, count):
        return None
    variance = total / count * (1 - total / count)

    def compute_z_score(index: int) -> float:
        difference = cumulative[index] / index - (total - cumulative[index]) / (count - index)
        return difference / sqrt(variance * (1 / index + 1 / (count - index)))

    index = max(range(_MIN_SAMPLES_PER_POINT, count - _MIN_SAMPLES_PER_POINT + 1), key=compute_z_score, default=None)
    return index if index and compute_z_score(index) >= _MIN_DROP_Z_SCORE else None


def format_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _get_dcr_sample(counts: Counter[str]) -> tuple[int, int]:
    return counts["both"], counts["a"] + counts["b"] + counts["both"]


def _estimate_rate(successes: int, trials: int) -> JsonObject | None:
    interval = compute_wilson_interval(successes, trials)
    return interval and {"value": successes / trials, "low": interval[0], "high": interval[1], "n": trials}


def _filter_samples(samples: Iterable[Sample], **labels: str) -> list[Sample]:
    return [sample for sample in samples if labels.items() <= sample.labels.items()]


def _sum_by_label(samples: Iterable[Sample], label: str) -> Counter[str]:
    totals: Counter[str] = Counter()
    for sample in samples:
        totals[sample.labels[label]] += round(sample.value)
    return totals
