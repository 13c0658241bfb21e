"""No container engine is needed: the Dockerfiles' own steps run in a directory that stands for an image's root."""

import json
import os
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import httpx
import pytest

from evenhand.vllm_plugin import VLLM_SERIES
from tests.deploy.programs import DOCKER, ROOT, find_program, make_bearer_header, run_command, run_server
from tests.deploy.traffic import make_chunk, make_request
from tests.support.servers import Upstream, find_free_port

DOCKERFILES = [DOCKER / "Dockerfile", DOCKER / "vllm.Dockerfile"]


def parse_stages(dockerfile):
    """Each stage's base and its (instruction, rest) pairs. An unnamed stage is called `last`."""
    lines = [line for line in dockerfile.read_text().splitlines() if line and not line.startswith("#")]
    stages, steps = {}, []
    for line in "\n".join(lines).replace("\\\n", "").splitlines():
        word, rest = line.split(" ", 1)
        if word == "FROM":
            base, _, name = rest.partition(" AS ")
            steps = stages[name or "last"] = list(stages.get(base, []))
        else:
            steps.append((word, rest))
    return stages


def run_stage(steps, root):
    """Runs a build stage, with the image's own directories moved below `root`."""

    def relocate_paths(text):
        return re.sub(r"(?<![\w/])/(src|opt/evenhand|wheels)\b", rf"{root}/\1", text)

    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    # The base image's Python has pip, which the project's own environment lacks.
    run_command(sys.executable, "-m", "venv", root / "base")
    env = os.environ | {"PATH": f"{root / 'base/bin'}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
    for word, rest in steps:
        if word == "WORKDIR":
            directory = Path(relocate_paths(rest))
            directory.mkdir(parents=True)
        elif word == "COPY":
            *sources, target = rest.split()
            for source in sources:
                assert source in allowed, f".dockerignore hides {source}"
                (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, directory / target)
        elif word == "ARG":
            env |= parse_variables(rest)
        else:
            assert word == "RUN"
            run_command("sh", "-c", relocate_paths(rest), cwd=directory, env=env)
    shutil.rmtree(directory)
    return relocate_paths


def parse_variables(text):
    return dict(pair.split("=", 1) for pair in shlex.split(text))


@pytest.mark.parametrize("dockerfile", DOCKERFILES, ids=lambda path: path.name)
def test_dockerfile_passes_lint(dockerfile):
    assert run_command(find_program("dockerfile-utils"), "lint", dockerfile) == ""


def test_images_use_numeric_non_root_user():
    finals = [parse_stages(DOCKERFILES[0])[name] for name in ("proxy", "audit", "embedded")] + [
        parse_stages(DOCKERFILES[1])["last"]
    ]
    for steps in finals:
        assert int(dict(steps)["USER"].partition(":")[0]) > 0


def test_proxy_image_installs_without_torch_and_starts(tmp_path):
    stages = parse_stages(DOCKERFILES[0])
    relocate_paths, image = run_stage(stages["build-proxy"], tmp_path), dict(stages["proxy"])
    env = {
        name: relocate_paths(value).replace("$PATH", os.defpath)
        for name, value in parse_variables(image["ENV"]).items()
    }
    installed = json.loads(run_command("python", "-m", "pip", "list", "--format=json", env=env))
    assert not {package["name"] for package in installed} & {"torch", "transformers", "numpy", "litellm"}
    assert "psycopg" in {package["name"] for package in installed}

    port = find_free_port()
    root, command = f"http://127.0.0.1:{port}", json.loads(image["ENTRYPOINT"]) + json.loads(image["CMD"])
    healthcheck = json.loads(image["HEALTHCHECK"].partition(" CMD ")[2])
    with Upstream() as upstream:
        env |= {"EVENHAND_HOST": "127.0.0.1", "EVENHAND_PORT": str(port)}
        env |= {"EVENHAND_UPSTREAM": upstream.url, "EVENHAND_API_KEYS": "key", "EVENHAND_OPTIONS__DETECT": "rules"}
        with run_server(*command, env=env, cwd=tmp_path, log=tmp_path / "log", ready_url=f"{root}/healthz"):
            run_command(*healthcheck, env=env)
            body = make_request(make_chunk("text"), make_chunk("infobox"))
            answer = httpx.post(f"{root}/v1/chat/completions", json=body, headers=make_bearer_header("key"), timeout=30)
            assert answer.raise_for_status().headers["x-evenhand-conflicts"] == "1"
            assert "Format preference" in httpx.get(root).text
        run_command(*healthcheck, env=env, expect_failure=True)


def test_vllm_image_wheel_has_enabled_plugin(tmp_path):
    stages = parse_stages(DOCKERFILES[1])
    assert f"vllm-openai:v{VLLM_SERIES}." in DOCKERFILES[1].read_text()
    run_stage(stages["wheel"], tmp_path)
    (wheel,) = (tmp_path / "wheels").iterdir()
    (metadata,) = (entry for entry in zipfile.Path(wheel).iterdir() if entry.name.endswith(".dist-info"))
    plugin = parse_variables(dict(stages["last"])["ENV"])["VLLM_PLUGINS"]
    assert f"[vllm.general_plugins]\n{plugin} = " in (metadata / "entry_points.txt").read_text()
