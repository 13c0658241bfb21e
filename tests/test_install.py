"""The package, installed outside the checkout and without extras."""

import subprocess
import sys
import venv
from pathlib import Path

import httpx
import pytest

from tests.support.chats import make_conflict_request, post_chat
from tests.support.servers import Upstream, run_proxy_process

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[1]
OPTIONAL_PACKAGES = {"torch", "transformers", "litellm", "numpy", "scipy"}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("environment")
    venv.create(directory)
    return directory


def run_pip(environment, *arguments):
    command = [sys.executable, "-m", "uv", "pip", *arguments, "--quiet", "--python", environment / "bin/python"]
    subprocess.run(command, check=True, cwd=environment)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_package_serves(environment, tmp_path, origin):
    if origin == "wheel":
        subprocess.run([sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
        [source] = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this copy is not a git checkout")
    run_pip(environment, "uninstall", "evenhand")
    run_pip(environment, "install", "--constraint", ROOT / "requirements/pins.txt", source)
    installed = {path.name for path in environment.glob("lib/*/site-packages/*")}
    assert {"evenhand", "evenhand_normalizers"} <= installed
    assert not installed & (OPTIONAL_PACKAGES | {"service", "normalizers", "tests"})

    evenhand = environment / "bin/evenhand"
    with (
        Upstream() as model,
        run_proxy_process("--upstream", model.url, command=[evenhand, "serve"], cwd=tmp_path) as proxy,
    ):
        assert post_chat(proxy, make_conflict_request()).headers["x-evenhand-applied"] == "normalize,disclose"
        assert httpx.get(proxy.root).headers["content-type"].startswith("text/html")
    for command, extra in (("serve --port 0", "local"), ("audit run", "audit")):
        result = subprocess.run([evenhand, *command.split()], capture_output=True, text=True, cwd=tmp_path)
        assert result.returncode == 2
        assert extra in result.stderr and "Traceback" not in result.stderr


def test_remote_proxy_imports_no_optional_package():
    script = """
import sys
import evenhand.cli, evenhand.api.server
from evenhand.api.app import create_app
from evenhand.pipeline.planner import make_plan
from evenhand.config.settings import Settings
from tests.support.chats import make_conflict_request
create_app(Settings(upstream="http://127.0.0.1:1/v1"))
assert make_plan(make_conflict_request()).conflicts
print(*sys.modules)
"""
    modules = subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, capture_output=True, text=True)
    assert not OPTIONAL_PACKAGES & set(modules.stdout.split())
