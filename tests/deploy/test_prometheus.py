"""A real Prometheus, set up as under compose, scrapes two running proxies."""

import json
import math
import re
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.programs import CHART, DOCKER, find_program, make_bearer_header, run_command, run_server
from tests.deploy.traffic import make_biased_handler, send_traffic
from tests.support.servers import Upstream, find_free_port, run_proxy_process, wait_until

dashboard = pytest.importorskip("helm.dashboard")

KEY, METRICS_KEY = "app-key", "watch-key"
RULES = (CHART / "files/rules.yaml").read_text()
PANELS = {
    panel["title"]: panel for panel in json.loads(dashboard.OUTPUT_PATH.read_text())["panels"] if panel["type"] != "row"
}
VARIABLES = {
    "$namespace": ".*",
    "$job": ".*",
    "$model": ".*",
    "$arm": "control",
    "$window": "1h",
    "$__range": "6h",
    "$__rate_interval": "10m",
}


def write_config(directory, proxies):
    """The shipped files, with loopback addresses and shorter intervals."""
    config = yaml.safe_load((DOCKER / "prometheus.yaml").read_text())
    del config["alerting"]
    config["global"]["scrape_interval"] = "1s"
    (job,) = config["scrape_configs"]
    job["authorization"]["credentials_file"] = "metrics-key"
    job["static_configs"] = [{"targets": [proxy.root.removeprefix("http://") for proxy in proxies]}]
    (directory / "metrics-key").write_text(METRICS_KEY)
    (directory / "rules.yaml").write_text(RULES.replace("interval: 1m", "interval: 1s"))
    (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
    return directory / "prometheus.yaml"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    program, directory, address = (
        find_program("prometheus"),
        tmp_path_factory.mktemp("prometheus"),
        f"127.0.0.1:{find_free_port()}",
    )
    env = {
        "EVENHAND_API_KEYS": KEY,
        "EVENHAND_METRICS_KEY": METRICS_KEY,
        "EVENHAND_UPSTREAM_MODEL": "m",
        "EVENHAND_READER__RECALL": "0.8",
        "EVENHAND_CONFLICT_LOG__URL": f"sqlite:///{directory}/conflicts.db",
        "EVENHAND_CAPTURE__FOLDER": str(directory / "captures"),
        "EVENHAND_MONITOR__CONTROL_SHARE": "0.4",
    }
    with ExitStack() as exit_stack:
        proxies = []
        # The replicas differ, so that an average of their rates would be far from the rate of their sums.
        for seed, dcr_with_note in enumerate((0.9, 0.2)):
            upstream = exit_stack.enter_context(Upstream())
            upstream.handler = make_biased_handler(seed, dcr_with_note=dcr_with_note)
            proxies.append(exit_stack.enter_context(run_proxy_process("--upstream", upstream.url, env=env)))
        arguments = (
            f"--config.file={write_config(directory, proxies)}",
            f"--storage.tsdb.path={directory / 'data'}",
            f"--web.listen-address={address}",
            f"--web.external-url=http://{address}",
        )
        exit_stack.enter_context(
            run_server(program, *arguments, log=directory / "log", ready_url=f"http://{address}/-/ready")
        )
        api = exit_stack.enter_context(httpx.Client(base_url=f"http://{address}/api/v1/", timeout=60))

        def run_query(expression, *labels):
            for name, value in VARIABLES.items():
                expression = expression.replace(name, value)
            answer = api.post("query", data={"query": expression}).json()
            assert answer["status"] == "success", answer
            found = answer["data"]["result"]
            keys = (tuple(row["metric"][name] for name in labels) or str(row["metric"]) for row in found)
            return dict(zip(keys, (float(row["value"][1]) for row in found), strict=True))

        wait_until(lambda: len(run_query("up == 1")) == 2, 60)
        stats = [send_traffic(proxy.root, KEY, n, seed=n) for proxy, n in zip(proxies, (240, 60), strict=True)]
        scrapes = min(run_query("count_over_time(up[1h])").values())
        wait_until(lambda: min(run_query("count_over_time(up[1h])").values()) >= scrapes + 4)
        yield SimpleNamespace(query=run_query, api=api, proxies=proxies, stats=stats)


def get_panel_query(title):
    return PANELS[title]["targets"][0]["expr"]


def test_committed_dashboard_matches_source():
    assert dashboard.OUTPUT_PATH.read_text() == dashboard.render_dashboard(), "run python -m helm.dashboard"


@pytest.mark.parametrize("title", PANELS)
def test_every_dashboard_query_returns_data(stack, title):
    for target in PANELS[title]["targets"]:
        values = stack.query(target["expr"], *re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
        assert values and all(map(math.isfinite, values.values())), target["expr"]


def test_series_exist_before_first_request():
    """rate() would miss a burst that falls between two scrapes."""

    def list_series(proxy):
        families = text_string_to_metric_families(httpx.get(f"{proxy.root}/metrics").text)
        return {
            (sample.name, *sorted(sample.labels.items()))
            for family in families
            for sample in family.samples
            if sample.labels.get("route", "/v1/chat/completions") == "/v1/chat/completions"
        }

    with (
        Upstream() as upstream,
        run_proxy_process("--upstream", upstream.url, env={"EVENHAND_UPSTREAM_MODEL": "m"}) as proxy,
    ):
        upstream.handler = make_biased_handler(0)
        before = list_series(proxy)
        send_traffic(proxy.root, KEY, 40)
        assert list_series(proxy) == before


def test_dashboard_variables_have_values(stack):
    for variable in json.loads(dashboard.OUTPUT_PATH.read_text())["templating"]["list"]:
        if variable["name"] in ("job", "model"):
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            assert stack.query(series, label).keys() == {("evenhand" if label == "job" else "m",)}


def test_dashboard_dcr_and_fpr_equal_replica_stats(stack):
    for proxy, stats in zip(stack.proxies, stack.stats, strict=True):
        one = f'instance="{proxy.root.removeprefix("http://")}"'
        dcr = stack.query(get_panel_query("DCR").replace('job=~"$job"', one), "arm")
        assert dcr == pytest.approx({(arm,): stats["arms"][arm]["dcr"]["value"] for arm in ("treated", "control")})
        fpr = stack.query(get_panel_query("FPR, $arm").replace('job=~"$job"', one), "format_a", "format_b")
        pairs = [pair for pair in stats["arms"]["control"]["pairs"] if pair["fpr"]]
        assert fpr == pytest.approx({(pair["format_a"], pair["format_b"]): pair["fpr"]["value"] for pair in pairs})


def test_dashboard_scope_equals_replica_stats(stack):
    instance, requests = f'instance="{stack.proxies[0].root.removeprefix("http://")}"', stack.stats[0]["requests"]
    expected_values = {
        "Requests checked": requests["checked"] / requests["total"],
        "Conflict rate": requests["with_conflict"] / requests["checked"],
        "Detector recall": 0.8,
    }
    for title, expected in expected_values.items():
        (value,) = stack.query(get_panel_query(title).replace('job=~"$job"', instance)).values()
        assert value == pytest.approx(expected), title


def test_recorded_dcr_pools_replicas(stack):
    estimates = [stats["arms"]["treated"]["dcr"] for stats in stack.stats]
    pooled = sum(estimate["value"] * estimate["n"] for estimate in estimates) / sum(
        estimate["n"] for estimate in estimates
    )
    assert abs(pooled - sum(estimate["value"] for estimate in estimates) / 2) > 0.08
    # increase() stretches each replica's few seconds of samples to the present, by slightly different factors.
    assert stack.query("evenhand:dcr:ratio1h", "arm")[("treated",)] == pytest.approx(pooled, abs=0.03)


def test_every_rule_evaluates_and_reads_metrics_that_exist(stack):
    groups = stack.api.get("rules").json()["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}
    scraped = stack.api.get("label/__name__/values").json()["data"]
    assert set(re.findall(r"\bevenhand_\w+", RULES)) <= set(scraped)


def test_metrics_pass_promtool_lint(stack):
    text = (
        httpx.get(f"{stack.proxies[0].root}/metrics", headers=make_bearer_header(METRICS_KEY)).raise_for_status().text
    )
    run_command(find_program("promtool"), "check", "metrics", input=text)
