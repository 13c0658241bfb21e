"""The programs that scripts/setup-deploy installs."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.servers import wait_until

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/evenhand"
DOCKER = ROOT / "docker"
VALUE_SETS = sorted(CHART.glob("ci/*-values.yaml"))


def find_program(name):
    found = shutil.which(name, path=f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}")
    return found or pytest.skip(f"{name} is not installed; run scripts/setup-deploy")


def run_command(*command, expect_failure=False, **options):
    """Return the command's output, with its stderr if `expect_failure`."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=400, **options)
    assert bool(result.returncode) == expect_failure, result.stdout + result.stderr
    return result.stdout + result.stderr if expect_failure else result.stdout


@contextmanager
def run_server(*command, log, ready_url, client=httpx, **options):
    """Run a server, and yield its process once `ready_url` answers."""
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)

    def is_ready():
        assert process.poll() is None, log.read_text()[-3000:]
        try:
            return client.get(ready_url).is_success
        except httpx.TransportError:
            return False

    try:
        wait_until(is_ready, 120)
        yield process
    finally:
        process.kill()
        process.wait()


def run_helm(*arguments, kubeconfig=os.devnull, **options):
    # A developer's own cluster is never in reach.
    env = {"PATH": os.environ["PATH"], "HOME": os.environ.get("HOME", ""), "KUBECONFIG": str(kubeconfig)}
    return run_command(find_program("helm"), *arguments, env=env, **options)


def render_chart(*files, release="evenhand", expect_failure=False, **values):
    """Return the chart's objects by (kind, name)."""
    value_options = [f"--values={name}" for name in (*files, "-")]
    text = run_helm(
        "template",
        release,
        CHART,
        "--namespace=search",
        *value_options,
        input=yaml.safe_dump(values),
        expect_failure=expect_failure,
    )
    if expect_failure:
        return text
    return {(found["kind"], found["metadata"]["name"]): found for found in yaml.safe_load_all(text) if found}


def iter_pod_templates(objects):
    for (kind, _), found in objects.items():
        if kind in ("Deployment", "StatefulSet", "Job", "CronJob"):
            yield found["spec"].get("jobTemplate", found)["spec"]["template"]


def make_bearer_header(key):
    return {"authorization": f"Bearer {key}"}
