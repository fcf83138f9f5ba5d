"""SDAFormer on a CPU without bf16: its ViT multiplies in 8 bits and merges like tokens, unless a frame is in doubt."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from monai.utils import str2bool
from torch import nn
from torch.nn import functional as F

from monai_ext.inference.hardware import Hardware
from monai_ext.networks import SDAFormer
from monai_ext.polyp.int8 import Int8Linear, has_int8
from monai_ext.polyp.merging import Groups, black_groups, likest_groups

#: The encoder on which the shortcuts have been measured against exact arithmetic.
ENCODER = "vit_small_patch14_dinov2"
#: The share of a frame's tokens that each later block sees at most. The earlier ones need their fine differences.
LATE_SHARES = (0.8, 0.56, 0.39, 0.275, 0.19, 0.135)
FEWEST_TOKENS = 64
#: Each try's shares, and the margin and Dice by which its outline must be stable. After these comes the exact network.
TRIES = ((LATE_SHARES, 2.0, 0.9), ((1.0,) * len(LATE_SHARES), 0.5, 0.75))


def shortened(network: nn.Module, hardware: Hardware, wanted: bool | str = True) -> nn.Module:
    """`network` with the shortcuts, for inference with the weights it has now; or itself where there are none."""
    fits = type(network) is SDAFormer and network.encoder.name.startswith(ENCODER)
    return Shortened(network) if fits and str2bool(wanted) and hardware.wants_shortcuts and has_int8() else network


def is_stable(logits: torch.Tensor, margin: float, dice: float) -> bool:
    """Whether the masks of `logits` raised and lowered by `margin` overlap at `dice`."""
    sure, possible = (int((logits > cut).count_nonzero()) for cut in (margin, -margin))
    return 2 * sure >= dice * (sure + possible)


class Shortened(nn.Module):
    def __init__(self, exact: Any) -> None:
        super().__init__()
        self.exact, self.encoder = exact.eval(), exact.encoder
        self.blocks = nn.ModuleList(map(Int8Block, self.encoder.blocks))
        self.position_at = lru_cache(2)(self.encoder.position_at)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode():
            logits = [self._frame(image) for image in images.split(1)]
        return torch.cat(logits)

    def _frame(self, image: torch.Tensor) -> torch.Tensor:
        encoder, early = self.encoder, len(self.blocks) - len(LATE_SHARES)
        grid = encoder.embed(fitted := encoder.fitted(image))
        tokens = encoder.tokens(grid + self.position_at(*grid.shape[2:]))[0]
        names = torch.cat([torch.arange(-encoder.prefix.shape[1], 0), black_groups(fitted[0], encoder.patch)])
        halfway, tapped = self._through(Groups.singly(tokens).merged(names), 0, (1.0,) * early)
        for shares, margin, dice in TRIES:
            maps = encoder.maps(tapped + self._through(halfway, early, shares)[1], grid, image)
            if is_stable(logits := self.exact.decode(maps, image), margin, dice):
                return logits
        return self.exact(image)

    def _through(self, groups: Groups, first: int, shares: Iterable[float]) -> tuple[Groups, list[torch.Tensor]]:
        """The groups after a block for each share, and the tokens at the encoder's taps among those blocks."""
        tapped = []
        for index, share in enumerate(shares, first):
            if (count := len(groups.means) - max(round(share * len(groups.group_of)), FEWEST_TOKENS)) > 0:
                groups = groups.merged(likest_groups(groups.means, count, kept=self.encoder.prefix.shape[1]))
            groups = replace(groups, means=self.blocks[index](groups.means, groups.sizes))
            if index in self.encoder.taps:
                tapped.append(groups.tokens()[None])
        return groups, tapped


class Int8Block(nn.Module):
    """A DINOv2 block of timm's, on one frame's (tokens, channels). A token draws the attention of `sizes` tokens."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.heads, self.norm1, self.norm2 = block.attn.num_heads, block.norm1, block.norm2
        self.qkv, self.proj = Int8Linear(block.attn.qkv), Int8Linear(block.attn.proj, block.ls1.gamma)
        self.fc1, self.fc2 = Int8Linear(block.mlp.fc1), Int8Linear(block.mlp.fc2, block.ls2.gamma)

    def forward(self, tokens: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(self.norm1(tokens)).view(1, len(tokens), 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, sizes.log().view(1, 1, 1, -1))
        tokens = self.proj(attended.transpose(1, 2).reshape(tokens.shape)).add_(tokens)
        return self.fc2(torch.ops.aten.gelu_(self.fc1(self.norm2(tokens)))).add_(tokens)
