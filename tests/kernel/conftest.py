"""The kernel's tests run in Triton's interpreter, or on the GPU when TRITON_INTERPRET=0 (as in scripts/gpu-checks)."""

import os

import numpy as np
import pytest

os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(scope="session")
def device():
    import torch

    return torch.device("cpu" if os.environ["TRITON_INTERPRET"] == "1" else "cuda")


@pytest.fixture
def interpreted_bfloat16(monkeypatch):
    """numpy has no bfloat16, and the interpreter would multiply the raw bits."""
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    def widen_tensor(tensor):
        if tensor.dtype != tl.bfloat16:
            return tensor
        return TensorHandle((tensor.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    dot = InterpreterBuilder.create_dot
    monkeypatch.setattr(
        InterpreterBuilder, "create_dot", lambda self, a, b, *rest: dot(self, widen_tensor(a), widen_tensor(b), *rest)
    )
