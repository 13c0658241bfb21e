import json
import os
import subprocess
import sys

import pytest

MIN_SHARED_MEMORY_BYTES = 99 * 1024
"""The limit for one program on compute capabilities 8.6, 8.9 and 12."""


@pytest.mark.parametrize(
    ("capability", "variants"), [("80", ["gemma"]), ("90", ["plain", "head_512", "fp8", "latent"])]
)
def test_kernels_compile_within_gpu_limits(capability, variants):
    command = [sys.executable, "-m", "tests.kernel.compile_ahead", capability, *variants]
    lines = subprocess.check_output(command, env={**os.environ, "TRITON_INTERPRET": "0"}).splitlines()
    for variant, kernels in zip(variants, map(json.loads, lines), strict=True):
        assert (kernels["attend"]["tensor_cores"], kernels["attend"]["wide_async_loads"]) == (True, True), variant
        for usage in kernels.values():
            assert usage["spilled_bytes"] == 0, variant
            assert usage["shared_bytes"] <= MIN_SHARED_MEMORY_BYTES, variant
