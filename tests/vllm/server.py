"""A real vLLM server on loopback.

It runs on the CPU, from the environment that scripts/setup-vllm builds. With TRITON_INTERPRET=0, as in
scripts/gpu-checks, it is this environment's own vLLM on the GPU, with no shims and with CUDA graphs.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

from tests.support.servers import find_free_port

ROOT = Path(__file__).parents[2]
ON_GPU = os.environ.get("TRITON_INTERPRET") == "0"
VLLM = Path(sys.executable).with_name("vllm") if ON_GPU else ROOT / ".venv-vllm/bin/vllm"
MODEL = "served"
_OFFLINE_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
}
_CPU_ENVIRONMENT = {
    # This checkout comes before whichever one the environment was installed from.
    "PYTHONPATH": os.pathsep.join(str(ROOT / path) for path in ("tests/vllm/shims", "service", ".")),
    "VLLM_TARGET_DEVICE": "cpu",
    "TRITON_INTERPRET": "1",
    # Empty, not unset: otherwise vLLM finds no driver and turns Triton off.
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "HF_HUB_OFFLINE": "1",
    "PYTHONDONTWRITEBYTECODE": "",
}
_CPU_ARGUMENTS = [
    *("--dtype", "float32", "--enforce-eager", "-cc", '{"custom_ops":["none"]}'),
    *("--kernel-config", '{"enable_jit_warmup":false}'),
]


def build_environment(attention):
    if ON_GPU:
        return {**os.environ, **_OFFLINE_ENVIRONMENT, "VLLM_PLUGINS": "evenhand"}
    shims = {"VLLM_PLUGINS": "cpu_shims,evenhand", "CPU_ATTENTION": attention}
    return {**os.environ, **_OFFLINE_ENVIRONMENT, **_CPU_ENVIRONMENT, **shims}


class VllmServer:
    """Starts at once, so that several can load side by side; `wait_until_ready` returns when this one serves."""

    def __init__(self, model, *arguments, log, attention=None, plugin=True, key=None):
        self.model, self.log, self.key = model, log, key or "unchecked"
        self.headers = {"authorization": f"Bearer {self.key}"}
        port = find_free_port()
        self.root = f"http://127.0.0.1:{port}"
        self.url = f"{self.root}/v1"
        command = [VLLM, "serve", model, "--host", "127.0.0.1", "--port", str(port), "--served-model-name", MODEL]
        command += [*arguments, *(["--api-key", key] if key else [])]
        environment = build_environment(attention or "FLASH_ATTN")
        if not plugin:
            # Without the variable, vLLM loads every installed plugin, and Evenhand's must do nothing.
            del environment["VLLM_PLUGINS"]
        if not ON_GPU:
            command += _CPU_ARGUMENTS
        elif attention:
            command += ["--attention-backend", attention]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command, env=environment, stdout=output, stderr=output, start_new_session=True
            )

    def wait_until_ready(self):
        while self.process.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                if httpx.get(f"{self.root}/health").is_success:
                    return self
            time.sleep(0.5)
        raise AssertionError(f"vLLM did not start:\n{self.log.read_text()[-6000:]}")

    def stop(self):
        # Asked first, so that it gives the GPU's memory back before another server starts.
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(60 if ON_GPU else 0)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
