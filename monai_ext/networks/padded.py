"""Any 2D network, such as one of MONAI's, under the contract of ours."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F


class Padded(nn.Module):
    """Pads the input's sides to a `multiple`, and crops the logits back. Of several outputs, the first is taken."""

    def __init__(self, network: nn.Module, multiple: int = 32) -> None:
        super().__init__()
        self.network, self.multiple = network, multiple

    def load_pretrained(self) -> None:
        if load := getattr(self.network, "load_pretrained", None):
            load()

    def encoder_layers(self) -> list[list[nn.Parameter]]:
        return getattr(self.network, "encoder_layers", list)()

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        rows, columns = image.shape[-2:]
        logits = self.network(F.pad(image, (0, -columns % self.multiple, 0, -rows % self.multiple), mode="replicate"))
        return (logits[0] if isinstance(logits, list) else logits)[..., :rows, :columns]
