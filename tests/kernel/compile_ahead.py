"""Compiles the kernels for a GPU that need not be present: `python -m tests.kernel.compile_ahead 90 plain fp8`.

The arguments are those of a real launch, so the code is specialized as in production. Prints each kernel's resources.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from evenhand.attention import kernel
from evenhand.attention.paged import DEFAULT_TUNING
from tests.kernel.batches import PagedBatch

SHAPE_8B = {"head_count": 32, "kv_head_count": 8, "head_size": 128, "dtype": torch.bfloat16, "tuning": DEFAULT_TUNING}
VARIANTS = {
    "plain": {},
    "gemma": {"head_size": 256, "window": 1024, "softcap": 50.0, "has_sinks": True, "dtype": torch.float16},
    "head_512": {"head_size": 512},
    "fp8": {"cache_dtype": torch.float8_e4m3fn, "query_dtype": torch.float8_e4m3fn, "scales": (1.0, 1.0, 1.0)},
    "latent": {"head_count": 128, "kv_head_count": 1, "head_size": 512, "rope_size": 64, "page_size": 64},
}


class KernelCompiler:
    """Takes the place of a kernel, and compiles it where it would be launched."""

    def __init__(self, function):
        self.function = function

    def __getitem__(self, grid):
        def compile_launch(*args, **kwargs):
            self.compiled = self.function.warmup(*args, grid=grid, **kwargs)

        return compile_launch

    def get_resource_usage(self):
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.compiled.asm["cubin"])
            file.flush()
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
        ptx = self.compiled.asm["ptx"]
        return {
            "registers": int(re.search(r"REG:(\d+)", usage)[1]),
            "spilled_bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
            "shared_bytes": self.compiled.metadata.shared,
            "tensor_cores": "mma" in ptx,
            # .cg copies are 16 bytes wide and asynchronous: the loads are vectorized and pipelined.
            "wide_async_loads": "cp.async.cg" in ptx,
        }


def main(capability, *variants):
    target = GPUTarget("cuda", int(capability), 32)
    driver = SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda device: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)
    attend = kernel.attend_parts = KernelCompiler(kernel.attend_parts)
    merge = kernel.merge_records = KernelCompiler(kernel.merge_records)
    for variant in variants:
        batch = PagedBatch(torch.device("cpu"), **SHAPE_8B | VARIANTS[variant])
        batch.rebalancer._use_pdl = int(capability) >= 90
        batch.run_kernels()
        print(json.dumps({"attend": attend.get_resource_usage(), "merge": merge.get_resource_usage()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
