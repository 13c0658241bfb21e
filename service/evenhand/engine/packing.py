"""Lays out float32 weights once for oneDNN, which on an x86 CPU decodes small batches much faster."""

from typing import Any

import torch
from torch import Tensor, nn

from evenhand.engine.quantization import list_projections, supports_onednn

_TYPICAL_ROW_COUNT = 256


class _PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _TYPICAL_ROW_COUNT)
        self.bias = linear.bias

    def forward(self, states: Tensor) -> Tensor:
        output: Tensor = torch.ops.mkldnn._linear_pointwise(states, self.weight, self.bias, "none", [], "")
        return output


def pack_weights(model: Any) -> None:
    """Replace the projections, one at a time so that memory does not double. The model can no longer be trained."""
    if supports_onednn(model.device) and model.dtype == torch.float32:
        for name in list_projections(model):
            model.set_submodule(name, _PackedLinear(model.get_submodule(name)))
