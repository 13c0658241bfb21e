"""The chart's containers as plain processes, with the rendered arguments, variables and files."""

import asyncio
import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from aiohttp import web

from evenhand.backends.base import Call
from evenhand.config.settings import load_settings
from tests.audit.scripted import PlantedBiasModel, build_completion
from tests.deploy.programs import CHART, VALUE_SETS, make_bearer_header, render_chart, run_command, run_server
from tests.deploy.traffic import make_chunk, make_request
from tests.support.payloads import make_chat_event
from tests.support.servers import Upstream, find_free_port, open_stream

RULES_ONLY = {"options": {"detect": "rules"}}
DATABASE_URL = "sqlite:///conflicts.db"


def get_external_secret(reference):
    return DATABASE_URL if reference["key"] == "url" else f"key-of-{reference['name']}"


class LocalContainer:
    """Replaces the kubelet: volumes become directories below `root`, and references become values."""

    def __init__(self, objects, kind, root):
        workload = next(found for (found_kind, _), found in objects.items() if found_kind == kind)
        pod = workload["spec"]["template"]["spec"]
        assert pod["enableServiceLinks"] is False
        (self.spec,) = pod["containers"]
        self.name, self.objects = workload["metadata"]["name"], objects
        self.directories = {mount["mountPath"]: root / mount["name"] for mount in self.spec["volumeMounts"]}
        for volume in pod["volumes"]:
            (root / volume["name"]).mkdir(exist_ok=True)
            if "configMap" in volume:
                for name, text in objects["ConfigMap", volume["configMap"]["name"]]["data"].items():
                    (root / volume["name"] / name).write_text(text)
        self.env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        for variable in self.spec["env"]:
            self.env[variable["name"]] = self.resolve_variable(variable)
        self.command = [
            self._relocate_path(word) for word in (*self.spec.get("command", ["evenhand"]), *self.spec["args"])
        ]

    def resolve_variable(self, variable):
        if "value" in variable:
            return self._relocate_path(variable["value"])
        if secret := variable["valueFrom"].get("secretKeyRef"):
            resource = self.objects.get(("Secret", secret["name"]))
            return (
                base64.b64decode(resource["data"][secret["key"]]).decode() if resource else get_external_secret(secret)
            )
        assert "job-name" in variable["valueFrom"]["fieldRef"]["fieldPath"]
        return self.name

    def _relocate_path(self, word):
        for name, value in self.env.items():
            word = word.replace(f"$({name})", value)
        mount = next((path for path in self.directories if f"{word}/".startswith(f"{path}/")), None)
        return f"{self.directories[mount]}{word.removeprefix(mount)}" if mount else word


@pytest.mark.parametrize("values", [CHART / "values.yaml", *VALUE_SETS], ids=lambda path: path.stem)
def test_value_set_gives_valid_settings(values, tmp_path, monkeypatch):
    for name, value in LocalContainer(render_chart(values), "Deployment", tmp_path).env.items():
        monkeypatch.setenv(name, value)
    settings = load_settings()
    assert settings.api_keys and settings.metrics_key
    assert all(backend.upstream and backend.get_api_key() for backend in settings.served_models.values())


def test_proxy_starts_serves_and_drains(tmp_path):
    async def stream_slowly(request):
        response = await open_stream(request)
        await response.write(make_chat_event({"content": "1874"}))
        await asyncio.sleep(2)
        await response.write(make_chat_event({"content": " or 1881."}, "stop") + b"data: [DONE]\n\n")
        return response

    with Upstream(key="key-of-upstream") as upstream:
        upstream.handler = stream_slowly
        values = {"upstream": {"urls": [upstream.url]}, "config": RULES_ONLY | {"monitor": {"control_share": 0}}}
        objects = render_chart(CHART / "ci/upstream-values.yaml", **values)
        proxy = LocalContainer(objects, "Deployment", tmp_path)
        port = find_free_port()
        command = [port if word == str(proxy.spec["ports"][0]["containerPort"]) else word for word in proxy.command]
        root = f"http://127.0.0.1:{port}"
        with run_server(
            *command, env=proxy.env, cwd=tmp_path, log=tmp_path / "log", ready_url=f"{root}/healthz"
        ) as process:
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                assert httpx.get(root + proxy.spec[probe]["httpGet"]["path"], timeout=30).status_code == 200

            (scrape,) = objects["ServiceMonitor", "evenhand"]["spec"]["endpoints"]
            scraper = proxy.resolve_variable({"valueFrom": {"secretKeyRef": scrape["authorization"]["credentials"]}})
            assert httpx.get(root + scrape["path"]).status_code == 401
            assert "evenhand_" in httpx.get(root + scrape["path"], headers=make_bearer_header(scraper), timeout=30).text

            log_key = make_bearer_header(proxy.env["EVENHAND_CONFLICT_LOG__KEY"])
            assert httpx.get(f"{root}/v1/evenhand/conflicts", headers=log_key, timeout=30).json()["conflicts"] == []

            url, body = (
                f"{root}/v1/chat/completions",
                make_request(make_chunk("text"), make_chunk("table"), stream=True),
            )
            assert httpx.post(url, json=body, headers=make_bearer_header(scraper)).status_code == 401
            with httpx.stream(
                "POST", url, json=body, headers=make_bearer_header(proxy.env["EVENHAND_API_KEYS"]), timeout=30
            ) as answer:
                process.terminate()
                assert answer.headers["x-evenhand-conflicts"] == "1"
                assert answer.read().endswith(b"data: [DONE]\n\n")
            process.wait(30)
    assert "1874" in run_command("evenhand", "conflicts", env=proxy.env, cwd=tmp_path)


def test_audit_job_joins_its_shards_and_fails_on_a_missed_gate(tmp_path):
    model = PlantedBiasModel()

    async def answer_one_side(request):
        answer = model(Call(await request.json()))
        return web.json_response(build_completion(answer) if isinstance(answer, str) else answer)

    with Upstream() as upstream:
        upstream.handler = answer_one_side
        audit = {
            "job": {"enabled": True},
            "shards": 2,
            "args": ["--cases", 4, "-e", "overview"],
            "require": ["overview/defaults/dcr >= 0.8"],
        }
        objects = render_chart(upstream={"urls": [upstream.url]}, config=RULES_ONLY, audit=audit)
        job = LocalContainer(objects, "Job", tmp_path)
        spec = objects["Job", job.name]["spec"]

        def start_pod(index, **env):
            return subprocess.Popen(job.command, env=os.environ | job.env | {"JOB_COMPLETION_INDEX": str(index)} | env)

        # The last pod starts first here, and must wait for the others.
        pods = [start_pod(index) for index in reversed(range(spec["completions"]))]
        try:
            statuses = [pod.wait(300) for pod in reversed(pods[1:])]
            assert statuses == [0, 0]
            (fatal,) = spec["podFailurePolicy"]["rules"][1]["onExitCodes"]["values"]
            assert pods[0].wait(300) == fatal
        finally:
            for pod in pods:
                pod.kill()
        assert start_pod(2, REQUIRE="").wait(300) == 0
    directory = job.directories["/audits"] / job.name
    assert len(list(directory.glob("shard-*"))) == 2
    assert json.loads((directory / "report.json").read_text()) and (directory / "report.html").exists()
