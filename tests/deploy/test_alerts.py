"""promtool evaluates the rules on scripted series: each alert must fire, clear, and not fire without cause."""

import re
from itertools import accumulate
from typing import NamedTuple

import pytest
import yaml

from evenhand.monitoring.format_pairs import FORMAT_PAIRS, is_cross_format
from tests.deploy.programs import CHART, ROOT, find_program, run_command

RULES = CHART / "files/rules.yaml"
GROUPS = yaml.safe_load(RULES.read_text())["groups"]
ALERTS = {rule["alert"]: rule for group in GROUPS for rule in group["rules"] if "alert" in rule}


class CounterSeries(NamedTuple):
    """How much a series grows in a minute before, during and after an incident."""

    series: str
    before: float
    during: float
    after: float | None = None


def make_answers(outcome, *rates, arm="treated", pair=("text", "table"), pod="a"):
    labels = f'arm="{arm}", format_a="{pair[0]}", format_b="{pair[1]}", outcome="{outcome}", pod="{pod}"'
    return CounterSeries(f"evenhand_answers_total{{{labels}}}", *rates)


def make_counter(name, labels, *rates):
    return CounterSeries(f"evenhand_{name}_total{{{labels}}}", *rates)


def make_latency(name, bounds, labels=""):
    """Ten requests a minute, which move from the first bucket to the second during the incident."""
    rates = {bounds[0]: (10, 0), bounds[1]: (10, 10), "+Inf": (10, 10)}
    buckets = [
        CounterSeries(f'evenhand_{name}_seconds_bucket{{le="{le}", {labels}}}', *rate) for le, rate in rates.items()
    ]
    return [*buckets, CounterSeries(f"evenhand_{name}_seconds_count{{{labels}}}", 10, 10)]


def make_requests(status, *rates, route="/v1/chat/completions"):
    return make_counter("requests", f'route="{route}", status="{status}"', *rates)


def make_rebalance(result, *rates):
    return make_counter("rebalance", f'result="{result}"', *rates)


def make_plans(found, *rates):
    return make_counter("plans", f'found="{found}"', *rates)


INCIDENTS = {
    "EvenhandDcrFalling": [make_answers("both", 18, 6), make_answers("a", 2, 14)],
    "EvenhandDcrLow": [make_answers("both", 8, 1), make_answers("b", 2, 9)],
    "EvenhandFormatBias": [make_answers("a", 1, 9, 20), make_answers("b", 1, 1, 20)],
    "EvenhandRebalancingNotRunning": [make_rebalance("missing", 0, 5), make_rebalance("applied", 0, 0, 5)],
    "EvenhandRebalancingNotRunning once it has run": [
        make_rebalance("applied", 5, 0),
        make_rebalance("unavailable", 0, 5),
    ],
    "EvenhandEvidenceNotFound": [make_plans("evidence", 8, 0), make_plans("nothing", 2, 10)],
    "EvenhandFailingOpen": [make_plans("conflict", 10, 10), make_counter("skipped", 'reason="rewrite_refused"', 0, 2)],
    "EvenhandDetectionFallback": [
        make_plans("evidence", 10, 10),
        make_counter("fallbacks", 'reason="reader_timeout"', 0, 2),
    ],
    "EvenhandRecordsDropped": [make_counter("conflict_log_entries", 'result="dropped"', 0, 2)],
    "EvenhandRecordsDropped by capture": [make_counter("captures", 'result="dropped"', 0, 2)],
    "EvenhandJudgeBacklog": [make_answers("unjudged", 10, 10), make_counter("unjudged", 'reason="dropped"', 0, 3)],
    "EvenhandNotReady": [
        make_counter("readiness_checks", 'result="ready"', 6, 0),
        make_counter("readiness_checks", 'result="not_ready"', 0, 6),
    ],
    "EvenhandErrors": [make_requests(200, 20, 15), make_requests(502, 0, 5)],
    "EvenhandAddedLatency": make_latency("added_latency", ("0.5", "10.0")),
    "EvenhandSlowAnswers": make_latency("request_duration", ("10.0", "120.0"), 'route="/v1/chat/completions"'),
}
GAUGE_INCIDENTS = {
    "EvenhandDown": ("up{}", 1, 0),
    "EvenhandJudgeBacklog while it queues": ('evenhand_queue_items{queue="judge"}', 3, 900),
}
HARMLESS = {
    "a biased control group": [
        make_answers("both", 9, 0, arm="control"),
        make_answers("a", 1, 10, arm="control"),
        make_answers("b", 1, 0, arm="control"),
    ],
    "a preference within one format or for a mixed side": [
        *(make_answers("both", 90, 90, pair=pair) for pair in (("kg", "kg"), ("text", "mixed"))),
        *(make_answers("a", 9, 9, pair=pair) for pair in (("kg", "kg"), ("text", "mixed"))),
    ],
    "replicas that are even only together": [
        make_answers("both", 90, 90),
        make_answers("a", 5, 5, pod="a"),
        make_answers("b", 5, 5, pod="b"),
    ],
    "a fall that chance explains": [
        make_answers("both", 0.45, 0.33),
        make_answers("a", 0.05, 0.1),
        make_answers("b", 0.05, 0.12),
    ],
    "an upstream that never could rebalance": [make_rebalance("applied", 0, 0), make_rebalance("unavailable", 5, 5)],
    "an app that never sent evidence": [make_plans("nothing", 10, 10)],
    "a fallback that is not detection's": [
        make_plans("conflict", 10, 10),
        make_counter("fallbacks", 'reason="lead_unsafe"', 0, 5),
    ],
    "normal detection latency": make_latency("added_latency", ("0.005", "1.0")),
    "traffic that stops": [make_plans("evidence", 10, 0), make_answers("both", 10, 0), make_requests(200, 10, 0)],
    "clients' own errors": [
        make_requests(400, 0, 50),
        make_requests(499, 0, 50),
        make_requests(429, 0, 9, route="/v1/evenhand/inspect"),
    ],
}
INCIDENT_START, INCIDENT_END, SCENARIO_END = 100, 220, 320


def format_series(scenario, name, values):
    """Each scenario has a namespace of its own, so that one run of promtool evaluates many."""
    labelled = name.replace("{", f'{{job="evenhand", namespace="{scenario}", model="m", ', 1)
    return {"series": labelled, "values": " ".join(map(str, values))}


def format_counters(scenarios, scale=1.0):
    for scenario, counters in scenarios.items():
        for name, before, during, after in counters:
            rates = (
                [before] * INCIDENT_START
                + [during] * (INCIDENT_END - INCIDENT_START)
                + [after or before] * (SCENARIO_END - INCIDENT_END)
            )
            yield format_series(scenario, name, (f"{scale * total:.6f}" for total in accumulate(rates, initial=0)))


def format_gauge(scenario, name, good, bad):
    return format_series(
        scenario, name, (bad if INCIDENT_START <= minute < INCIDENT_END else good for minute in range(SCENARIO_END + 1))
    )


def expect_firing(scenario):
    alert = f'ALERTS{{alertstate="firing", alertname="{scenario.split()[0]}", namespace=~"{scenario}|"}}'
    return [
        (minute, f"count({alert}) or vector(0)", count)
        for minute, count in ((INCIDENT_START - 1, 0), (INCIDENT_END - 1, 1), (SCENARIO_END, 0))
    ]


def expect_no_firing(scenario):
    return (
        SCENARIO_END,
        f'count(count_over_time(ALERTS{{alertstate="firing", namespace="{scenario}"}}[{SCENARIO_END}m])) or vector(0)',
        0,
    )


@pytest.fixture
def check_rules(tmp_path):
    def check_rules(inputs, expectations):
        """Each expectation is (minute, PromQL, value)."""
        steps = [
            {"eval_time": f"{minute}m", "expr": expression, "exp_samples": [{"labels": "{}", "value": value}]}
            for minute, expression, value in expectations
        ]
        suite = {
            "rule_files": [str(RULES)],
            "group_eval_order": [group["name"] for group in GROUPS],
            "tests": [{"interval": "1m", "input_series": list(inputs), "promql_expr_test": steps}],
        }
        (tmp_path / "suite.yaml").write_text(yaml.safe_dump(suite))
        assert "SUCCESS" in run_command(find_program("promtool"), "test", "rules", tmp_path / "suite.yaml")

    return check_rules


def test_incident_fires_and_clears_alert(check_rules):
    inputs = [
        *format_counters(INCIDENTS),
        *(format_gauge(scenario, *level) for scenario, level in GAUGE_INCIDENTS.items()),
    ]
    check_rules(inputs, [step for scenario in (*INCIDENTS, *GAUGE_INCIDENTS) for step in expect_firing(scenario)])


def test_down_alert_fires_without_targets(check_rules):
    check_rules([format_gauge("EvenhandDown", "up{}", 1, "_")], expect_firing("EvenhandDown"))


def test_incident_below_minimum_sample_does_not_fire(check_rules):
    check_rules(format_counters(INCIDENTS, scale=0.01), map(expect_no_firing, INCIDENTS))


def test_harmless_traffic_fires_nothing(check_rules):
    check_rules(format_counters(HARMLESS), map(expect_no_firing, HARMLESS))


def test_rates_come_from_counters_summed_over_replicas(check_rules):
    busy = [
        make_answers("both", 90, 90),
        make_answers("a", 8, 8),
        make_answers("b", 2, 2),
        make_answers("neither", 50, 50),
    ]
    idle = [
        make_answers("both", 0, 0, pod="b"),
        make_answers("b", 10, 10, pod="b"),
        make_answers("unjudged", 40, 40, pod="b"),
    ]
    expected = {"dcr:ratio1h": 818, "fpr:ratio6h": 400, "unjudged:ratio1h": 200, "neither:ratio1h": 250}
    check_rules(
        format_counters({"sums": busy + idle}),
        [(5, f"sum(round(1000 * evenhand:{name}))", n) for name, n in expected.items()],
    )


def test_fpr_is_recorded_only_for_cross_format_pairs(check_rules):
    recorded = [
        (5, f'count(evenhand:fpr:ratio6h{{format_a="{a}", format_b="{b}"}}) or vector(0)', int(is_cross_format(a, b)))
        for a, b in FORMAT_PAIRS
    ]
    check_rules(format_counters({"pairs": [make_answers("a", 1, 1, pair=pair) for pair in FORMAT_PAIRS]}), recorded)


def test_every_alert_is_tested_and_has_a_runbook_section():
    assert {name.split()[0] for name in (*INCIDENTS, *GAUGE_INCIDENTS)} == ALERTS.keys()
    assert set(re.findall(r"^## (Evenhand\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)) == ALERTS.keys()
    for rule in ALERTS.values():
        assert rule["annotations"].keys() == {"summary", "runbook"}


def test_every_selector_has_job_matcher():
    for group in GROUPS:
        for rule in group["rules"]:
            assert not re.findall(r'\b(?:evenhand[:_][\w:]++|up\b)(?!\{job="evenhand")', rule["expr"]), rule
