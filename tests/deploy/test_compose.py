import json
import os
import runpy
import stat
import sys
from pathlib import Path

import pytest
import yaml

from evenhand.config.settings import load_settings
from tests.deploy.programs import DOCKER, find_program, run_command


def resolve_services(*options, **env):
    """As compose resolves them, with no engine and no local .env file."""
    command = (find_program("docker-compose"), "--file", DOCKER / "compose.yaml", "--env-file", os.devnull, *options)
    return json.loads(run_command(*command, "config", "--format=json", env={"PATH": os.defpath} | env))["services"]


@pytest.fixture(scope="module")
def all_services():
    return resolve_services("--env-file", DOCKER / "gpu.env", "--file", DOCKER / "conflict-log.yaml")


def get_mounts(service):
    return {volume["target"]: volume["source"] for volume in service["volumes"]}


def test_default_stack_embeds_model_without_gpu():
    services = resolve_services()
    assert services.keys() == {"keys", "proxy", "prometheus", "alertmanager", "grafana"}
    assert not services["proxy"]["environment"]["EVENHAND_CONFLICT_LOG__URL"]
    assert not services["proxy"]["build"].get("target")
    assert (DOCKER / "Dockerfile").read_text().rpartition("FROM ")[2].startswith("runtime AS embedded")


def test_upstream_selects_proxy_image():
    proxy = resolve_services(EVENHAND_UPSTREAM="https://models.example.com/v1")["proxy"]
    assert proxy["build"]["target"] == "proxy"
    assert proxy["image"] != resolve_services()["proxy"]["image"]


def test_gpu_profile_puts_vllm_behind_the_proxy(all_services, monkeypatch):
    assert "ports" not in all_services["vllm"]
    for name, value in all_services["proxy"]["environment"].items():
        monkeypatch.setenv(name, value or "")
    settings = load_settings(DOCKER / "evenhand.yaml")
    assert settings.upstream == ("http://vllm:8000/v1",)
    assert "rebalance" in settings.options.model_fields_set
    minutes, seconds = all_services["proxy"]["stop_grace_period"].removesuffix("s").split("m")
    assert settings.drain_seconds < 60 * int(minutes) + int(seconds)


def test_conflict_log_overlay_shares_generated_password(all_services, tmp_path):
    proxy, postgres = all_services["proxy"], all_services["postgres"]
    user = postgres["environment"]["POSTGRES_USER"]
    assert proxy["environment"]["EVENHAND_CONFLICT_LOG__URL"] == f"postgresql://{user}@postgres/{user}"
    assert "ports" not in postgres
    name = Path(postgres["environment"]["POSTGRES_PASSWORD_FILE"]).name
    group_id = str(runpy.run_path(str(DOCKER / "keys.py"))["GROUP_IDS"][name])
    assert proxy["group_add"] == [group_id] == postgres["user"].split(":")[1:]

    run_command(sys.executable, DOCKER / "keys.py", tmp_path)
    output = run_command(
        "sh", DOCKER / "with-keys.sh", tmp_path, "printenv", "PGPASSWORD", "EVENHAND_CONFLICT_LOG__KEY"
    )
    assert output.split() == [(tmp_path / name).read_text(), (tmp_path / "conflict-log-key").read_text()]


def test_ports_are_on_loopback_and_mounted_files_exist(all_services):
    assert {port["host_ip"] for service in all_services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    binds = [volume for service in all_services.values() for volume in service["volumes"] if volume["type"] == "bind"]
    assert binds and all(Path(bind["source"]).is_file() and bind["read_only"] for bind in binds)


def test_service_addresses_and_mounts_agree(all_services):
    def get_address(name):
        return f"{name}:{all_services[name]['ports'][0]['target']}"

    prometheus = yaml.safe_load((DOCKER / "prometheus.yaml").read_text())
    assert prometheus["scrape_configs"][0]["static_configs"] == [{"targets": [get_address("proxy")]}]
    assert prometheus["alerting"]["alertmanagers"][0]["static_configs"] == [{"targets": [get_address("alertmanager")]}]
    assert get_mounts(all_services["prometheus"])[f"/etc/prometheus/{prometheus['rule_files'][0]}"].endswith(
        "files/rules.yaml"
    )
    run_command(find_program("promtool"), "check", "config", "--syntax-only", DOCKER / "prometheus.yaml")

    grafana = all_services["grafana"]
    (source,) = yaml.safe_load((DOCKER / "grafana/datasource.yaml").read_text())["datasources"]
    (provider,) = yaml.safe_load((DOCKER / "grafana/dashboards.yaml").read_text())["providers"]
    home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert source["url"] == f"http://{get_address('prometheus')}"
    assert home.startswith(provider["options"]["path"]) and get_mounts(grafana)[home].endswith("files/dashboard.json")


@pytest.mark.parametrize(("severity", "receiver"), [("critical", "pages"), ("warning", "warnings")])
def test_alertmanager_routes_by_severity(severity, receiver):
    config = f"--config.file={DOCKER / 'alertmanager.yaml'}"
    assert (
        run_command(find_program("amtool"), "config", "routes", "test", config, f"severity={severity}").strip()
        == receiver
    )


def test_keys_are_generated_once_per_stack(tmp_path_factory):
    def show_keys(directory):
        return dict(
            line.split(": ") for line in run_command(sys.executable, DOCKER / "keys.py", directory, "show").splitlines()
        )

    first, second = tmp_path_factory.mktemp("keys"), tmp_path_factory.mktemp("keys")
    assert run_command(sys.executable, DOCKER / "keys.py", first) == ""
    keys = show_keys(first)
    assert keys == show_keys(first)
    assert len({*keys.values(), *show_keys(second).values()}) == 10
    assert [name for name in keys if (first / name).stat().st_mode & stat.S_IROTH] == ["metrics-key"]

    command = ("sh", DOCKER / "with-keys.sh", first, "printenv", "EVENHAND_API_KEYS", "EVENHAND_METRICS_KEY")
    assert run_command(*command).split() == [keys["api-key"], keys["metrics-key"]]
    assert run_command(*command, env=os.environ | {"EVENHAND_API_KEYS": "a,b"}).split() == ["a,b", keys["metrics-key"]]
