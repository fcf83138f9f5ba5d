"""Inferers: a batch in, float32 logits of the same spatial size out."""

from __future__ import annotations

import torch
from monai.inferers import Inferer
from monai.utils import str2bool

from monai_ext.inference.hardware import Hardware
from monai_ext.transforms.base import plain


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
    """For (batch, 1, X, Y, Z): each (X, Y) slice goes through a 2D network once."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.chunk = 64 if hardware.device.type == "cuda" else 4  # On a CPU, few enough to stay in its cache.

    def __call__(self, inputs: torch.Tensor, network: torch.nn.Module) -> torch.Tensor:
        slices = plain(inputs).permute(0, 4, 1, 2, 3)
        logits = torch.cat([self.hardware.forward(network, chunk) for chunk in slices.flatten(0, 1).split(self.chunk)])
        return logits.unflatten(0, slices.shape[:2]).permute(0, 2, 3, 4, 1)
