"""Linear layers in 8-bit integers, which an x86 CPU multiplies twice as fast as floats. They need no calibration."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F


def has_int8() -> bool:
    kernel = torch.backends.mkldnn.is_available() and hasattr(torch.ops.onednn, "qlinear_pointwise")
    return kernel and torch.cpu._is_avx2_supported()


class Int8Linear(nn.Module):
    """`linear`, for inference on (rows, channels), which it overwrites. Each row and output has its own scale.

    Args:
        gain: a factor for each output channel, which then costs nothing.
    """

    @torch.no_grad()
    def __init__(self, linear: nn.Linear, gain: torch.Tensor | float = 1.0) -> None:
        super().__init__()
        weight, bias = (linear.weight.T * gain).T, linear.bias * gain
        # Without VNNI, neighbouring products are added in 16 bits, which holds only if the two weights sum to 128.
        largest = torch.maximum(weight.abs().amax(dim=1), (weight[:, ::2] + weight[:, 1::2]).abs().amax(dim=1))
        self.steps = (largest / 127).clamp(min=1e-20)
        codes = (weight / self.steps[:, None]).round()
        self.packed = torch.ops.onednn.qlinear_prepack(codes.to(torch.int8).contiguous(), None)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        #: What a row's lowest value adds to each output, and the bias.
        self.offsets = torch.stack([codes.sum(dim=1) * self.steps, bias])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        low = x.amin(dim=1, keepdim=True)
        step = (x.amax(dim=1, keepdim=True) - low).div_(255).clamp_(min=1e-20)
        codes = (
            x.sub_(low.sub(step, alpha=0.5)).mul_(step.reciprocal()).short().byte()
        )  # The direct cast is not vectorised.
        y = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, 0, self.packed, self.steps, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.mul_(step).addmm_(F.pad(low, (0, 1), value=1.0), self.offsets)
