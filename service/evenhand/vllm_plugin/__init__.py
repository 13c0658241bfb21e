"""Rebalancing inside vLLM. `VLLM_PLUGINS=evenhand vllm serve MODEL` enables it; without that, it does nothing.

The plugin needs only what vLLM itself installs, and of Evenhand only `attention` and `errors`. vLLM has no public hook
for a request's prompt, cache key or batch row, so the plugin wraps private functions of one release series.
"""

import os
from importlib.metadata import version

from evenhand.errors import SetupError

NAME = "evenhand"
VLLM_SERIES = "0.36"


def register() -> None:
    """The entry point that vLLM calls in each of its processes, whether or not the plugin is enabled."""
    if NAME not in os.environ.get("VLLM_PLUGINS", "").split(","):
        return
    if not version("vllm").startswith(f"{VLLM_SERIES}."):
        raise SetupError(f"Evenhand's plugin needs vLLM {VLLM_SERIES}.x, and this is {version('vllm')}.")

    from evenhand.vllm_plugin.admission import install_admission_hooks
    from evenhand.vllm_plugin.worker import install_worker_hooks

    install_admission_hooks()
    install_worker_hooks()
