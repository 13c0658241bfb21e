"""Int8 linear layers for x86 CPUs: twice the speed of float32, in a quarter of the memory."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_MAX_BLOCK_SIZE = 64
_SLICE_ROW_COUNT = 64
_MAX_WEIGHT = 127
_MAX_ACTIVATION = 63
"""Activations have 7 bits, since AVX2 sums two products in 16 bits and would saturate with 8."""
_ACTIVATION_OFFSET = _MAX_ACTIVATION + 1


class Int8Linear(nn.Module):
    """A linear layer with one scale for each output and one for each token.

    Inputs and weights are both rotated by a block Hadamard matrix. That leaves their product unchanged, and spreads
    the few very large activations of a language model, which would otherwise take the whole integer range.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._rotation = _build_hadamard_matrix(math.gcd(linear.in_features, _MAX_BLOCK_SIZE))
        weight = torch.empty(linear.weight.shape, dtype=torch.int8)
        self._scales, row_sums = torch.empty(2, linear.out_features)
        # In slices that stay in the CPU's cache.
        for start in range(0, linear.out_features, _SLICE_ROW_COUNT):
            rows = slice(start, start + _SLICE_ROW_COUNT)
            quantized, scales = self._quantize_rows(linear.weight.detach()[rows].float(), _MAX_WEIGHT)
            weight[rows], self._scales[rows], row_sums[rows] = quantized, scales.flatten(), quantized.sum(1)
        self._zero_points = torch.zeros(linear.out_features, dtype=torch.long)
        # oneDNN is faster without a zero point, so the offset that makes activations unsigned is removed as a bias.
        self._offset_bias = -_ACTIVATION_OFFSET * row_sums * self._scales
        self._packed_weight = torch.ops.onednn.qlinear_prepack(weight, None)
        self.bias = linear.bias

    def forward(self, states: Tensor) -> Tensor:
        rows, row_scales = self._quantize_rows(states.reshape(-1, states.shape[-1]), _MAX_ACTIVATION)
        output: Tensor = torch.ops.onednn.qlinear_pointwise(
            rows.add_(_ACTIVATION_OFFSET).to(torch.uint8),
            1.0,
            0,
            self._packed_weight,
            self._scales,
            self._zero_points,
            self._offset_bias,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )
        output = output.mul_(row_scales).view(*states.shape[:-1], -1)
        return output if self.bias is None else output + self.bias

    def _quantize_rows(self, rows: Tensor, max_value: int) -> tuple[Tensor, Tensor]:
        rotated = (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(rows.shape)
        scales = rotated.abs().amax(1, keepdim=True).clamp_(min=1e-20).div_(max_value)
        return rotated.div_(scales).round_(), scales


def quantize_model(model: Any) -> None:
    """Replace the projections with `Int8Linear`, one at a time, and convert the other weights to float32."""
    for name in list_projections(model):
        model.set_submodule(name, Int8Linear(model.get_submodule(name)))
    model.float()


def supports_onednn(device: torch.device) -> bool:
    return device.type == "cpu" and "AVX" in torch.backends.cpu.get_cpu_capability()


def list_projections(model: Any) -> list[str]:
    """A model may read the weights of its other linear layers, such as a router's, without calling them."""
    modules = model.named_modules()
    return [name for name, module in modules if type(module) is nn.Linear and name.endswith(("_proj", "lm_head"))]


@cache
def _build_hadamard_matrix(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _build_hadamard_matrix(size // 2))
