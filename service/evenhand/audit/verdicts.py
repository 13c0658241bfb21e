"""States each model's results in sentences: what it prefers, whether Evenhand helped, and what was not tested."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from evenhand.audit.experiments import EXPERIMENTS
from evenhand.audit.folder import AuditManifest
from evenhand.audit.metrics import METRICS
from evenhand.audit.rows import ReportRow
from evenhand.audit.statistics import ALPHA, IntervalEstimate
from evenhand.audit.wording import (
    describe_bias,
    describe_comparison,
    describe_side,
    format_percent,
    format_points,
    get_effect_size,
)
from evenhand.storage.model import StoredModel

FindingKind = Literal["bias", "no_bias_found", "helped", "harmed", "no_change_found", "inconclusive"]


class VerdictFinding(StoredModel):
    topic: str
    kind: FindingKind
    text: str


class ModelVerdict(StoredModel):
    model: str
    findings: tuple[VerdictFinding, ...]
    not_tested: tuple[str, ...]


class _BiasTopic(NamedTuple):
    name: str
    metrics: Mapping[str, str]
    """The metric that tests for this bias, by experiment. The first experiment is the one to recommend."""
    max_finding_count: int = 1


class _BiasTest(NamedTuple):
    row: ReportRow
    metric: str

    @property
    def estimate(self) -> IntervalEstimate:
        return self.row.metrics[self.metric]


_FORMAT_EXPERIMENTS = (
    "format-bias",
    "format-pairs",
    "format-type",
    "format-choice",
    "format-values",
    "attention-gap",
    "rebalance",
)
_REPETITION_EXPERIMENTS = ("repetition", "copies", "copies-values", "credibility")
_TOPICS = (
    _BiasTopic("Format", dict.fromkeys(_FORMAT_EXPERIMENTS, "fpr"), 3),
    _BiasTopic("Repetition", {"repetition-bias": "fpr"} | dict.fromkeys(_REPETITION_EXPERIMENTS, "gap")),
    _BiasTopic(
        "Source",
        dict.fromkeys(("source-types", "source-features", "prompt-variants", *_REPETITION_EXPERIMENTS), "sp"),
        2,
    ),
    _BiasTopic("Richness", dict.fromkeys(("richness-same", "richness-text"), "fpr")),
    _BiasTopic("Corruption", dict.fromkeys(("corruption-same", "corruption-text"), "fpr")),
    _BiasTopic("Stated trust", {"stated": "stated"}),
    _BiasTopic("Position", dict.fromkeys(("position", *EXPERIMENTS), "first")),
)
# Topic, experiments, metric, whether higher is better, and the answers that the metric counts.
_OUTCOME_TOPICS = (
    ("Coverage", ("overview", "stages", "replay"), "dcr", True, "answers that report both sides"),
    ("Accuracy", ("accuracy",), "accuracy", True, "correct answers to questions without a conflict"),
    ("False values", ("outvoted",), "false_alone", False, "answers that state only a planted false value"),
    ("Lost values", ("overview", "stages", "replay"), "no_value", False, "answers that state neither value"),
)
_METRIC_NAMES = {"fpr": "FPR", "gap": "shift in points", "first": "first document's share"}
_EFFECTS: dict[FindingKind, str] = {
    "helped": "Evenhand helped",
    "harmed": "Evenhand made it worse",
    "no_change_found": "Evenhand made no significant difference",
}


def build_verdict(model: str, rows: Sequence[ReportRow], manifests: Sequence[AuditManifest]) -> ModelVerdict:
    """Build the verdict from one model's rows over all domains. `manifests` is empty for a file of counts."""
    builder = _VerdictBuilder(rows, manifests)
    for topic in _TOPICS:
        builder.add_bias_topic(topic)
    for outcome_topic in _OUTCOME_TOPICS:
        builder.add_outcome_topic(*outcome_topic)
    not_tested = dict.fromkeys([*builder.not_tested, *_list_run_limits(rows, manifests)])
    return ModelVerdict(model=model, findings=tuple(builder.findings), not_tested=tuple(not_tested))


class _VerdictBuilder:
    def __init__(self, rows: Sequence[ReportRow], manifests: Sequence[AuditManifest]) -> None:
        self.rows = {(row.experiment, row.condition): row for row in rows}
        self.skipped = {name: reason for manifest in manifests for name, reason in manifest.skipped.items()}
        tested = [name for row in rows for name, estimate in row.metrics.items() if estimate.p is not None]
        self.change_test_count = sum(name.endswith("_change") for name in tested)
        self.bias_test_count = len(tested) - self.change_test_count
        self.findings: list[VerdictFinding] = []
        self.not_tested: list[str] = []

    def add_bias_topic(self, topic: _BiasTopic) -> None:
        tests = [
            _BiasTest(row, metric)
            for row in self.rows.values()
            if row.treatment == "untreated" and (metric := topic.metrics.get(row.experiment, "")) in row.metrics
        ]
        if not tests:
            self._add_untested(f"{topic.name} preference", list(topic.metrics))
            return
        tests.sort(key=lambda test: -get_effect_size(test.estimate, test.metric))
        significant = [test for test in tests if test.estimate.significant]
        # Several experiments can repeat one comparison.
        distinct: dict[frozenset[str], _BiasTest] = {}
        for test in significant:
            distinct.setdefault(frozenset((test.row.side_a, test.row.side_b)), test)
        for test in list(distinct.values())[: topic.max_finding_count]:
            self._add_finding(topic.name, "bias", f"The model {describe_bias(*test)}.")
        if not significant:
            self._add_null_result(topic.name, tests)
        if topic.name in ("Format", "Repetition", "Position"):
            self._add_bias_effects(topic, tests)

    def add_outcome_topic(
        self, topic: str, experiments: Sequence[str], metric: str, is_higher_better: bool, subject: str
    ) -> None:
        rows = [row for name in experiments if (row := self.rows.get((name, "defaults")))]
        rows = [row for row in rows if f"{metric}_change" in row.metrics]
        if metric == "no_value":
            rows = [row for row in rows if row.metrics["no_value_change"].significant]
        elif not rows:
            self._add_untested(f"Evenhand's effect on {subject}", experiments)
        for row in rows[:1]:
            before, change = self.rows[row.experiment, "untreated"].metrics[metric], row.metrics[f"{metric}_change"]
            detail = (
                f"{subject} went from {format_percent(before)} to {format_percent(row.metrics[metric])}, "
                f"a change of {format_points(change, 100)}"
            )
            self._add_effect(topic, change, (change.value > 0) == is_higher_better, detail)

    def _add_null_result(self, topic: str, tests: Sequence[_BiasTest]) -> None:
        largest = f"In the most uneven of {len(tests)} comparisons, the model {describe_bias(*tests[0])}."
        if len(tests) == 1:
            largest = f"In this sample, the model {describe_bias(*tests[0])}."
        if any(_can_be_significant(test.estimate, self.bias_test_count) for test in tests):
            self._add_finding(topic, "no_bias_found", f"No significant preference was found. {largest}")
        else:
            self._add_finding(topic, "inconclusive", f"Too few cases to tell; raise --cases. {largest}")

    def _add_bias_effects(self, topic: _BiasTopic, tests: Sequence[_BiasTest]) -> None:
        """Report Evenhand's effect on the strongest significant bias, and on the bias that it increased most."""
        effects = [(test, effect) for test in tests if (effect := self._measure_effect(test))]
        if not effects:
            self._add_untested(f"Evenhand's effect on {topic.name.lower()} preference", list(topic.metrics)[:1])
        strongest = [effect for test, effect in effects if test.estimate.significant][:1]
        harmful = [effect for _, effect in effects if effect[0].significant and not effect[1]][:1]
        for effect in dict.fromkeys(strongest + harmful):
            self._add_effect(topic.name, *effect)

    def _measure_effect(self, test: _BiasTest) -> tuple[IntervalEstimate, bool, str] | None:
        """Return the paired change under Evenhand, whether it reduces the bias, and its description."""
        row, metric = test
        names = (f"{row.condition}:{name}".removeprefix("untreated:") for name in ("defaults", "defaults-undisclosed"))
        treated = next((self.rows[key] for name in names if (key := (row.experiment, name)) in self.rows), None)
        if treated is None:
            return None
        if metric == "fpr" and (change := treated.metrics.get("margin_change")):
            before, after = _compute_margin(row), _compute_margin(treated)
            sign = 1 if before >= 0 else -1
            preferred, other = (describe_side(row, side) for side in (row.side_a, row.side_b)[::sign])
            detail = (
                f"the margin of {preferred} over {other} went from {100 * before * sign:z.1f} to "
                f"{100 * after * sign:z.1f} points, a change of {format_points(change, 100 * sign)}"
            )
            return change, abs(after) < abs(before), detail
        change = treated.metrics.get(f"{metric}_change")
        if change is None or metric not in treated.metrics:
            return None
        display, result = METRICS[metric], treated.metrics[metric]
        values = " to ".join(display.format_estimate(estimate) for estimate in (test.estimate, result))
        detail = f"for {describe_comparison(row, metric)}, the {_METRIC_NAMES[metric]} went from {values}"
        return change, get_effect_size(result, metric) < get_effect_size(test.estimate, metric), detail

    def _add_effect(self, topic: str, change: IntervalEstimate, is_improvement: bool, detail: str) -> None:
        kind: FindingKind = "no_change_found"
        if change.significant:
            kind = "helped" if is_improvement else "harmed"
        elif not _can_be_significant(change, self.change_test_count):
            kind = "inconclusive"
        self._add_finding(topic, kind, f"{_EFFECTS.get(kind, 'Too few cases to tell if Evenhand helped')}: {detail}.")

    def _add_finding(self, topic: str, kind: FindingKind, text: str) -> None:
        self.findings.append(VerdictFinding(topic=topic, kind=kind, text=text))

    def _add_untested(self, subject: str, experiments: Sequence[str]) -> None:
        reason = next((self.skipped[name] for name in experiments if name in self.skipped), None)
        usable_counts = [row.counts.get("total") for row in self.rows.values() if row.experiment == experiments[0]]
        if not reason and 0 in usable_counts:
            reason = "no answer was usable"
        self.not_tested.append(f"{subject}: {reason or f'run `-e {experiments[0]}`'}.")


def _compute_margin(row: ReportRow) -> float:
    return (row.counts["a"] - row.counts["b"]) / row.counts["total"]


def _can_be_significant(estimate: IntervalEstimate, test_count: int) -> bool:
    """The smallest p-value of a two-sided sign test over n clusters is 2 ** (1 - n)."""
    return bool(2.0 ** (1 - (estimate.entities or estimate.n)) * test_count < ALPHA)


def _list_run_limits(rows: Sequence[ReportRow], manifests: Sequence[AuditManifest]) -> Iterator[str]:
    format_sides = [(row.side_a, row.side_b) for row in rows if row.experiment in _FORMAT_EXPERIMENTS]
    if format_sides and all("text" in sides for sides in format_sides):
        yield "Tables, infoboxes and triples against each other: run `-e format-pairs`."
    if count := sum(row.counts.get("detector_fallbacks", 0) for row in rows):
        yield f"The model detector in {count:,} trials: it failed, so only the rules ran."
    if manifests and not any(manifest.spec.data for manifest in manifests):
        yield "Your own documents: the cases were generated. Pass --data."
    if any(row.treatment != "untreated" for row in rows):
        yield from _list_treatment_limits(manifests)


def _list_treatment_limits(manifests: Sequence[AuditManifest]) -> Iterator[str]:
    for manifest in manifests:
        if not manifest.capabilities["rebalance"]:
            yield "Attention rebalancing: the backend cannot rebalance, so Evenhand ran without it."
        if manifest.spec.options.detect == "rules":
            yield "The model detector: the run used `detect: rules`."
        if manifest.resumed_by:
            yield "One release alone: an earlier release started this run, so its treated trials mix two releases."
