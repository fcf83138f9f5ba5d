"""Inferers: a batch in, float32 logits of the same spatial size out."""

from __future__ import annotations

from typing import Any

import torch
from monai.inferers import Inferer
from monai.utils import str2bool

from monai_ext.inference.hardware import Hardware
from monai_ext.transforms.base import plain
from monai_ext.transforms.ct import with_neighbours


class BatchInferer(Inferer):
    """For (batch, channels, H, W). With `flip`, the mean with the mirror image's logits, at twice the cost."""

    def __init__(self, hardware: Hardware, flip: bool = False) -> None:
        self.hardware, self.flip = hardware, str2bool(flip)

    def __call__(self, inputs: torch.Tensor, network: torch.nn.Module) -> torch.Tensor:
        images = plain(inputs)
        if not self.flip:
            return self.hardware.forward(network, images)
        straight, mirrored = self.hardware.forward(network, torch.cat([images, images.flip(-1)])).chunk(2)
        return (straight + mirrored.flip(-1)) / 2


class AxialInferer(Inferer):
    """For (batch, 1, X, Y, Z): each (X, Y) slice goes through a 2D network once.

    Args:
        context_mm: if not 0, a slice goes between the two that lie this far below and above it, by the scan's affine.
    """

    def __init__(self, hardware: Hardware, context_mm: float = 0) -> None:
        self.hardware, self.context_mm = hardware, context_mm
        self.chunk = 64 if hardware.device.type == "cuda" else 4  # On a CPU, few enough to stay in its cache.

    def __call__(self, inputs: Any, network: torch.nn.Module) -> torch.Tensor:
        scans = []
        for number, scan in enumerate(plain(inputs)):
            slices = scan[0].permute(2, 0, 1).to(self.hardware.device)
            spacing = float(inputs.affine.reshape(-1, 4, 4)[number, :3, 2].norm()) if self.context_mm else 1
            seen = with_neighbours(range(len(slices)), len(slices), round(spacing, 5), self.context_mm)
            chunks = torch.from_numpy(seen).split(self.chunk)
            scans.append(torch.cat([self.hardware.forward(network, slices[chunk]) for chunk in chunks]))
        return torch.stack(scans).permute(0, 2, 3, 4, 1)
