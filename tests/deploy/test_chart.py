from importlib.metadata import version

import pytest
import yaml

from tests.deploy.programs import (
    CHART,
    VALUE_SETS,
    find_program,
    iter_pod_templates,
    render_chart,
    run_command,
    run_helm,
)

UPSTREAM = {"urls": ["https://models.example.com/v1"]}


@pytest.mark.parametrize("values", [CHART / "values.yaml", *VALUE_SETS], ids=lambda path: path.stem)
def test_strict_lint_passes(values):
    assert "0 chart(s) failed" in run_helm("lint", "--strict", CHART, "--values", values)


def test_value_sets_cover_every_template():
    templates = "".join(path.read_text() for path in (CHART / "templates").glob("*.yaml"))
    written = [line.removeprefix("kind: ") for line in templates.splitlines() if line.startswith("kind: ")]
    rendered = {key for values in VALUE_SETS for key in render_chart(values)}
    for kind in written:
        assert sum(resource == kind for resource, _ in rendered) >= written.count(kind), kind


def test_app_version_matches_package():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("evenhand")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replica": 3}, "replica"),
        ({"replicas": -1}, "replicas"),
        ({"upstream": {"urls": ["models.example.com"]}}, "urls"),
        ({"upstream": UPSTREAM, "vllm": {"enabled": True}}, "exclude each other"),
        ({"vllm": {"enabled": False}}, "no model to serve"),
        ({"ingress": {"enabled": True}}, "ingress.host"),
        ({"config": {"judge": {"upstream_api_key": "k"}}}, "readable in a ConfigMap"),
        ({"config": {"conflict_log": {"url": "sqlite:///log.db"}}}, "conflictLog.urlSecret"),
        ({"prometheusRule": {"enabled": True, "thresholds": {"dcr": 0.5}}}, "has no dcr"),
        ({"prometheusRule": {"enabled": True, "disabled": ["EvenhandDcr"]}}, "no alert EvenhandDcr"),
    ],
)
def test_bad_values_are_refused_by_name(values, message):
    assert message in render_chart(expect_failure=True, **values)


def test_workers_run_only_without_another_backend():
    assert ("StatefulSet", "evenhand-vllm") in render_chart()
    assert ("StatefulSet", "evenhand-vllm") not in render_chart(upstream=UPSTREAM)


def test_conflict_log_is_off_by_default_and_hidden_from_audit():
    assert "CONFLICT_LOG" not in str(render_chart())
    objects = render_chart(conflictLog={"urlSecret": {"name": "database"}}, audit={"job": {"enabled": True}})
    assert [kind for (kind, _), resource in objects.items() if "CONFLICT_LOG__URL" in str(resource)] == ["Deployment"]


def test_grace_period_exceeds_drain_time():
    objects = render_chart(drain={"delaySeconds": 20, "seconds": 300})
    assert "drain_seconds: 300" in objects["ConfigMap", "evenhand"]["data"]["evenhand.yaml"]
    assert objects["Deployment", "evenhand"]["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] > 320


def test_selector_matches_one_component():
    objects = render_chart(CHART / "ci/vllm-values.yaml")
    pods = [template["metadata"]["labels"] for template in iter_pod_templates(objects)]
    for (kind, name), resource in objects.items():
        if kind in ("Service", "PodDisruptionBudget", "NetworkPolicy"):
            selector = resource["spec"].get("selector") or resource["spec"]["podSelector"]
            expected = selector.get("matchLabels", selector).items()
            selected = {labels["app.kubernetes.io/component"] for labels in pods if expected <= labels.items()}
            assert selected == {name.partition("-")[2] or "proxy"}, (kind, name)


def test_config_change_updates_proxy_and_audit_only():
    def render_workloads(**values):
        objects = render_chart(audit={"job": {"enabled": True}}, **values)
        job = next(name for kind, name in objects if kind == "Job")
        return objects["Deployment", "evenhand"], job, objects["StatefulSet", "evenhand-vllm"]

    first, scaled, changed = (
        render_workloads(),
        render_workloads(replicas=5),
        render_workloads(config={"options": {"disclose": "lead"}}),
    )
    assert scaled[1] == first[1]
    assert [old == new for old, new in zip(first, changed, strict=True)] == [False, False, True]


def test_rules_are_scoped_to_release(tmp_path):
    rules = render_chart(CHART / "ci/upstream-values.yaml", release="a")["PrometheusRule", "a-evenhand"]["spec"]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    run_command(find_program("promtool"), "check", "rules", tmp_path / "rules.yaml")

    def index_rules(groups):
        return {rule.get("alert") or rule["record"]: rule for group in groups["groups"] for rule in group["rules"]}

    own, shared = index_rules(rules), index_rules(yaml.safe_load((CHART / "files/rules.yaml").read_text()))
    assert shared.keys() - own.keys() == {"EvenhandSlowAnswers"}
    for name, rule in own.items():
        narrowed = shared[name]["expr"].replace('job="evenhand"', 'job="a-evenhand", namespace="search"')
        assert rule["expr"] == narrowed.replace("0.5 # dcrFloor", "0.7 # dcrFloor")
    assert own["EvenhandDown"]["labels"] == {"severity": "critical", "team": "search"}
    assert own["EvenhandDown"]["annotations"]["runbook_url"].endswith("/runbook#evenhanddown")


def test_dashboard_config_map_matches_file():
    resource = render_chart(dashboard={"enabled": True})["ConfigMap", "evenhand-dashboard"]
    assert resource["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert resource["data"]["evenhand.json"] == (CHART / "files/dashboard.json").read_text()
