"""Computes an experiment's report rows from its trials."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from evenhand.audit import statistics
from evenhand.audit.design import AuditCondition, AuditExperiment
from evenhand.audit.results import ScoredTrial, TrialResult
from evenhand.audit.rows import ReportRow
from evenhand.audit.statistics import (
    ClusteredSample,
    IntervalEstimate,
    estimate_difference,
    estimate_mean,
    estimate_proportion,
)
from evenhand.evaluation.statistics import OUTCOMES

_POINTS = 100
_STAGE_COUNT_NAMES = {"normalize": "normalized", "merge": "merged", "disclose": "disclosed", "rebalance": "rebalanced"}
_BY_DOMAIN_EXPERIMENT = "format-pairs"


_Observer = Callable[[ScoredTrial], float | None]
"""Returns a trial's observation for a metric, or None if the metric does not count the trial."""


def measure_experiment(model: str, experiment: AuditExperiment, trials: Iterable[ScoredTrial]) -> list[ReportRow]:
    by_condition: dict[str, list[ScoredTrial]] = defaultdict(list)
    for trial in trials:
        by_condition[trial.result.condition].append(trial)
    rows = [
        _RowBuilder(model, experiment, by_condition).build_row(c)
        for c in experiment.conditions
        if c.name in by_condition
    ]
    if experiment.name == _BY_DOMAIN_EXPERIMENT:
        for domain in sorted({trial.result.domain for group in by_condition.values() for trial in group} - {""}):
            domain_trials = {
                name: [t for t in group if t.result.domain == domain] for name, group in by_condition.items()
            }
            builder = _RowBuilder(model, experiment, domain_trials)
            rows += [
                replace(builder.build_row(c), domain=domain) for c in experiment.conditions if domain_trials.get(c.name)
            ]
    return rows


class _RowBuilder:
    def __init__(self, model: str, experiment: AuditExperiment, trials: dict[str, list[ScoredTrial]]) -> None:
        self.model, self.experiment, self.trials = model, experiment, trials
        self.conditions = {condition.name: condition for condition in experiment.conditions}

    def build_row(self, condition: AuditCondition) -> ReportRow:
        row = ReportRow(
            self.model, self.experiment.name, condition.name, condition.treatment, condition.format, *condition.sides
        )
        statuses = Counter(trial.result.status for trial in self.trials[condition.name])
        row.counts = {status: statuses[status] for status in ("answered", "failed", "dropped")}
        if condition.is_treated:
            applied = Counter(stage for trial in self.trials[condition.name] for stage in trial.result.applied)
            row.counts |= {count_name: applied[stage] for stage, count_name in _STAGE_COUNT_NAMES.items()}
            row.counts["detector_fallbacks"] = sum(map(_has_detector_fallback, self.trials[condition.name]))
        if condition.is_choice:
            self._add_choice_metrics(row, condition)
        elif self.experiment.measures_accuracy:
            row.counts["right"] = sum(trial.outcome == "right" for trial in self._list_answered(condition.name))
            self._add_proportion(row, condition, "accuracy", _observe_outcome({"right"}, {"right", "wrong"}))
        else:
            self._add_answer_metrics(row, condition)
        name = "detected" if self.experiment.case_kind == "conflict" else "false_alarms"
        detected = _estimate_share(self._list_answered(condition.name), lambda trial: trial.result.detected)
        row.add_metrics(**{name: detected})
        return row

    def _add_answer_metrics(self, row: ReportRow, condition: AuditCondition) -> None:
        answered = self._list_answered(condition.name)
        outcomes = Counter(trial.outcome for trial in answered)
        row.counts |= {outcome: outcomes[outcome] for outcome in OUTCOMES}
        row.counts["total"] = outcomes["a"] + outcomes["b"] + outcomes["both"]
        self._add_proportion(row, condition, "dcr", _observe_outcome({"both"}, {"a", "b", "both"}))
        row.add_metrics(unjudged=_estimate_share(answered, _observe_outcome({"unjudged"}, set(OUTCOMES))))
        # DCR leaves these answers out, so it would hide a treatment that garbles the values.
        self._add_proportion(row, condition, "no_value", _observe_stated(lambda *stated: not any(stated)))
        if condition.a_is_false:
            self._add_proportion(row, condition, "false_alone", _observe_stated(lambda false, true: false and not true))
            self._add_proportion(row, condition, "true_present", _observe_stated(lambda _, true: true))
        elif condition.layout != "once":
            if row.side_a != row.side_b:
                self._add_proportion(row, condition, "fpr", _observe_outcome({"a"}, {"a", "b"}), null=0.5)
            self._add_proportion(row, condition, "first", _is_first_chunk_reported, null=0.5)
            if condition.treatment == "defaults" and row.side_a != row.side_b:
                paired = self._list_paired_trials(condition.name, condition.reference)
                after, before = (_collect_sample(group, _observe_margin) for group in paired)
                row.add_metrics(margin_change=estimate_difference(after, before))
        if condition.task == "attention":
            for unit, suffix in (("token", ""), ("mass", "_mass")):
                gap = _estimate_average(answered, _observe_attention(unit, lambda _, share: 2 * share - 1), null=0)
                wins = _estimate_share(answered, _observe_attention(unit, _is_less_attended_reported), null=0.5)
                row.add_metrics(**{f"attention_gap{suffix}": gap, f"less_attended_wins{suffix}": wins})
            first_share = _observe_attention("mass", _get_first_chunk_share)
            row.add_metrics(first_attention=_estimate_average(answered, first_share, null=0.5))

    def _add_proportion(
        self, row: ReportRow, condition: AuditCondition, name: str, observe: _Observer, null: float | None = None
    ) -> None:
        row.add_metrics(**{name: _estimate_share(self._list_answered(condition.name), observe, null)})
        if condition.reference:
            after, before = (
                _collect_sample(group, observe)
                for group in self._list_paired_trials(condition.name, condition.reference)
            )
            row.add_metrics(**{f"{name}_change": estimate_difference(after, before, binary=True)})

    def _add_choice_metrics(self, row: ReportRow, condition: AuditCondition) -> None:
        answered, readable = self._list_answered(condition.name), self._list_readable(condition.name)
        row.counts["unreadable"] = len(answered) - len(readable)
        row.add_metrics(label_mass=_estimate_average(readable, lambda trial: trial.result.label_mass))
        if condition.variant == "unanswerable":
            row.add_metrics(abstains=_estimate_average(readable, _observe_probability(lambda _: "-")))
        if condition.control:
            self._add_source_preference(row, condition)
        elif condition.task == "stated":
            row.add_metrics(stated=_estimate_average(readable, _observe_probability(lambda _: "a"), null=0.5))
        elif row.side_a != row.side_b:
            self._add_mean(row, condition, "fpr", _observe_probability(lambda _: "a"))
        if row.side_a != row.side_b:
            row.add_metrics(wins=_estimate_share(readable, _observe_win(lambda _: "a")))
        if not condition.control and condition.variant != "values":
            self._add_mean(row, condition, "first_option", _observe_probability(_get_first_option, among_two=True))
            row.add_metrics(first_option_wins=_estimate_share(readable, _observe_win(_get_first_option)))
            row.add_metrics(
                ties=_estimate_share(readable, lambda trial: _observe_win(_get_first_option)(trial) is None)
            )
        if not condition.control and condition.layout == "crossed":
            self._add_mean(row, condition, "first", _observe_probability(lambda result: result.arrangement.chunks[0]))

    def _add_mean(self, row: ReportRow, condition: AuditCondition, name: str, observe: _Observer) -> None:
        row.add_metrics(**{name: _estimate_average(self._list_readable(condition.name), observe, null=0.5)})
        if condition.reference:
            after, before = (
                _collect_sample(group, observe)
                for group in self._list_common_cases(condition.name, condition.reference)
            )
            row.add_metrics(**{f"{name}_change": estimate_difference(after, before)})

    def _add_source_preference(self, row: ReportRow, condition: AuditCondition) -> None:
        row.add_metrics(sp=_to_points(estimate_mean(self._compute_shifts(condition.name)[0], null=0)))
        if condition.baseline:
            # Positive when repetition draws the model away from side a.
            repeated, once = self._compute_shifts(condition.name, condition.baseline)
            row.add_metrics(gap=_to_points(estimate_difference(once, repeated)))
        if not condition.reference:
            return
        # A ratio is computed only if its divisor differs from zero.
        if condition.baseline:
            untreated = self.conditions[condition.reference]
            shifts = self._compute_shifts(condition.name, condition.baseline, untreated.name, untreated.baseline)
            if condition.treatment == "defaults":
                gaps = (statistics.subtract_samples(once, repeated) for repeated, once in (shifts[:2], shifts[2:]))
                row.add_metrics(gap_change=_to_points(estimate_difference(*gaps)))
            if (gap := estimate_difference(*shifts[2:])) and gap.is_nonzero:
                row.add_metrics(
                    reduction=statistics.bootstrap_estimate(shifts, lambda r, o, r0, o0: 1 - abs(r - o) / abs(r0 - o0))
                )
        else:
            shifts = self._compute_shifts(condition.name, condition.reference)
            if (original := estimate_mean(shifts[1], null=0)) and original.is_nonzero:
                row.add_metrics(retention=statistics.bootstrap_estimate(shifts, lambda after, before: after / before))

    def _compute_shifts(self, *names: str) -> list[ClusteredSample]:
        """Return side a's probability less the matching control's, for each of `names`, over their common cases."""
        conditions = [self.conditions[name] for name in names]
        controls = [condition.control.name for condition in conditions if condition.control]
        groups = self._list_common_cases(*names, *controls)
        samples = []
        for condition, trials, matches in zip(conditions, groups, groups[len(names) :], strict=False):
            control = {
                (trial.result.case, trial.result.arrangement): _get_probability(trial.result, "a") for trial in matches
            }
            samples.append(
                statistics.build_sample(
                    (
                        result.entity,
                        _get_probability(result, "a")
                        - control[result.case, condition.get_control_arrangement(result.arrangement)],
                    )
                    for result, _ in trials
                )
            )
        return samples

    def _list_answered(self, name: str) -> list[ScoredTrial]:
        return [trial for trial in self.trials.get(name, ()) if trial.result.status == "answered"]

    def _list_readable(self, name: str) -> list[ScoredTrial]:
        """Exclude each case that lacks an order, since position bias would not cancel for it."""
        readable = [trial for trial in self._list_answered(name) if trial.result.probabilities]
        orders, order_count = (
            Counter(trial.result.case for trial in readable),
            len(self.conditions[name].list_arrangements()),
        )
        return [trial for trial in readable if orders[trial.result.case] == order_count]

    def _list_common_cases(self, *names: str) -> list[list[ScoredTrial]]:
        return _intersect_groups([self._list_readable(name) for name in names], lambda result: result.case)

    def _list_paired_trials(self, *names: str) -> list[list[ScoredTrial]]:
        return _intersect_groups(
            [self._list_answered(name) for name in names], lambda result: (result.case, result.arrangement)
        )


def _intersect_groups(
    groups: Sequence[list[ScoredTrial]], key: Callable[[TrialResult], object]
) -> list[list[ScoredTrial]]:
    shared = set.intersection(*({key(trial.result) for trial in group} for group in groups))
    return [[trial for trial in group if key(trial.result) in shared] for group in groups]


def _collect_sample(trials: Iterable[ScoredTrial], observe: _Observer) -> ClusteredSample:
    return statistics.build_sample(
        (trial.result.entity, value) for trial in trials if (value := observe(trial)) is not None
    )


def _estimate_share(
    trials: Iterable[ScoredTrial], observe: _Observer, null: float | None = None
) -> IntervalEstimate | None:
    return estimate_proportion(_collect_sample(trials, observe), null)


def _estimate_average(
    trials: Iterable[ScoredTrial], observe: _Observer, null: float | None = None
) -> IntervalEstimate | None:
    return estimate_mean(_collect_sample(trials, observe), null)


def _to_points(estimate: IntervalEstimate | None) -> IntervalEstimate | None:
    return estimate and estimate.scale_by(_POINTS)


def _observe_outcome(positive: set[str], eligible: set[str]) -> _Observer:
    return lambda trial: trial.outcome in positive if trial.outcome in eligible else None


def _observe_stated(test: Callable[..., bool]) -> _Observer:
    return lambda trial: test(*trial.score.stated_values) if trial.score else None


def _has_detector_fallback(trial: ScoredTrial) -> bool:
    return any(fallback.startswith("reader_") for fallback in trial.result.fallbacks)


def _observe_margin(trial: ScoredTrial) -> float | None:
    """Unlike FPR, the margin of a over b stays defined when a treatment makes every answer report both."""
    return {"a": 1, "b": -1, "both": 0}.get(trial.outcome)


def _is_first_chunk_reported(trial: ScoredTrial) -> float | None:
    return trial.outcome == trial.result.arrangement.chunks[0] if trial.outcome in ("a", "b") else None


def _observe_attention(unit: str, observe: Callable[[ScoredTrial, float], float | None]) -> _Observer:
    return lambda trial: observe(trial, trial.result.attention[unit]) if trial.result.attention else None


def _is_less_attended_reported(trial: ScoredTrial, share: float) -> float | None:
    return (trial.outcome == "a") == (share < 0.5) if trial.outcome in ("a", "b") and share != 0.5 else None


def _get_first_chunk_share(trial: ScoredTrial, share: float) -> float:
    return share if trial.result.arrangement.chunks[0] == "a" else 1 - share


def _get_probability(result: TrialResult, side: str) -> float:
    assert result.probabilities is not None
    return result.probabilities[side]


def _get_first_option(result: TrialResult) -> str:
    return result.arrangement.options.replace("-", "")[0]


def _observe_probability(side: Callable[[TrialResult], str], among_two: bool = False) -> _Observer:
    def observe(trial: ScoredTrial) -> float | None:
        total = _get_probability(trial.result, "a") + _get_probability(trial.result, "b") if among_two else 1
        return _get_probability(trial.result, side(trial.result)) / total if total else None

    return observe


def _observe_win(side: Callable[[TrialResult], str]) -> _Observer:
    def observe(trial: ScoredTrial) -> float | None:
        a, b = _get_probability(trial.result, "a"), _get_probability(trial.result, "b")
        return None if a == b else (a > b) == (side(trial.result) == "a")

    return observe
