"""The inferer for 2D images: a batch in, float32 logits of the same spatial size out."""

from __future__ import annotations

import torch
from monai.inferers import Inferer
from monai.utils import str2bool

from monai_ext.inference.hardware import Hardware
from monai_ext.transforms.base import without_metadata


class BatchInferer(Inferer):
    """For (batch, channels, H, W). With `flip`, the mean with the mirror image's logits, at twice the cost."""

    def __init__(self, hardware: Hardware, flip: bool = False) -> None:
        self.hardware, self.flip = hardware, str2bool(flip)

    def __call__(self, inputs: torch.Tensor, network: torch.nn.Module) -> torch.Tensor:
        images = without_metadata(inputs)
        if not self.flip:
            return self.hardware.forward(network, images)
        straight, mirrored = self.hardware.forward(network, torch.cat([images, images.flip(-1)])).chunk(2)
        return (straight + mirrored.flip(-1)) / 2
