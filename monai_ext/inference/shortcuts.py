"""SDAFormer on a CPU without bf16: its ViT multiplies in 8 bits, and works on like tokens as one.

The merging follows Bolya et al., "Token Merging: Your ViT But Faster" (ICLR 2023). Neither shortcut is exact.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from monai_ext.inference.int8 import Int8Linear
from monai_ext.networks.sdaformer_encoders import ViTEncoder
from monai_ext.transforms.frames import IMAGENET_MEAN, IMAGENET_STD

#: The encoder on which the shortcuts have been measured against exact arithmetic.
ENCODER = "vit_small_patch14_dinov2"
#: A patch of an endoscope's black border stays below the first grey level, and spreads over less than the second.
BLACK_BELOW, BLACK_SPREAD = 25, 12
#: Black patches merge from the start, within squares of this many patches a side.
BLACK_SQUARE = 6
#: The share of a frame's tokens that each block sees at most. The first half still needs their fine differences.
SEEN_SHARES = (1, 1, 1, 1, 1, 1, 0.8, 0.56, 0.39, 0.275, 0.19, 0.135)
FEWEST_TOKENS = 64
#: An outline is in doubt if its masks at this logit and at minus this overlap with a Dice below `FIRM_DICE`.
MARGIN, FIRM_DICE = 2.0, 0.75


def shortened(network: nn.Module) -> nn.Module:
    """`network` with the shortcuts, for inference with the weights it has now; or itself if there are none for it."""
    encoder = getattr(network, "encoder", None)
    if type(encoder) is not ViTEncoder or not encoder.name.startswith(ENCODER):
        return network
    # The memo puts the new encoder in the old one's place.
    return ExactInDoubt(copy.deepcopy(network, {id(encoder): ShortViTEncoder(encoder)}), network).eval()


class ExactInDoubt(nn.Module):
    """Logits from `short`, except for frames whose outline a small error could change: those come from `exact`."""

    def __init__(self, short: nn.Module, exact: nn.Module) -> None:
        super().__init__()
        self.short, self.exact = short, exact

    @torch.no_grad()
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode():
            logits = self.short(images)
        logits = logits.clone()  # An ordinary tensor again, which may be written to.
        sure, possible = ((logits > cut).flatten(1).sum(dim=1) for cut in (MARGIN, -MARGIN))
        if (doubtful := 2 * sure < FIRM_DICE * (sure + possible)).any():
            logits[doubtful] = self.exact(images[doubtful])
        return logits


class ShortViTEncoder(ViTEncoder):
    def __init__(self, exact: ViTEncoder) -> None:
        blocks = nn.ModuleList(map(Int8Block, exact.blocks))
        self.__dict__.update(copy.deepcopy(exact, {id(exact.blocks): blocks}).__dict__)
        self.position_at = lru_cache(2)(exact.position_at)  # type: ignore[method-assign]

    def tap(self, tokens: torch.Tensor, images: torch.Tensor) -> list[torch.Tensor]:
        return [torch.stack(taps) for taps in zip(*map(self._tap_frame, tokens, images), strict=True)]

    def _tap_frame(self, tokens: torch.Tensor, image: torch.Tensor) -> list[torch.Tensor]:
        groups, kept, tapped = Groups(tokens), self.prefix.shape[1], []
        groups.merge(torch.cat([torch.arange(-kept, 0), black_groups(image, self.patch)]))
        for index, (block, share) in enumerate(zip(self.blocks, SEEN_SHARES, strict=True)):
            if (count := len(groups.means) - max(round(share * len(tokens)), FEWEST_TOKENS)) > 0:
                groups.merge(likest_groups(groups.means, count, kept))
            groups.means = block(groups.means, groups.sizes)
            if index in self.taps:
                tapped.append(groups.tokens())
        return tapped


class Groups:
    """(tokens, channels) as their groups' `means`, which blocks update, and differences from those, which stay."""

    def __init__(self, tokens: torch.Tensor) -> None:
        self.means, self.sizes = tokens, torch.ones(len(tokens))
        self._group, self._differences = torch.arange(len(tokens)), torch.zeros_like(tokens)

    def merge(self, names: torch.Tensor) -> None:
        """Join the groups that are given the same number. The new ones are in the order of those numbers."""
        distinct, into = names.unique(return_inverse=True)
        sizes = torch.zeros(len(distinct)).index_add_(0, into, self.sizes)
        shares = self.means * (self.sizes / sizes[into])[:, None]
        means = shares.new_zeros(len(sizes), shares.shape[1]).index_add_(0, into, shares)
        self._differences += (self.means - means.index_select(0, into)).index_select(0, self._group)
        self.means, self.sizes, self._group = means, sizes, into[self._group]

    def tokens(self) -> torch.Tensor:
        return self.means.index_select(0, self._group).add_(self._differences)


def black_groups(image: torch.Tensor, patch: int) -> torch.Tensor:
    """A number for each patch of a normalised frame, row by row. Only black patches of one square share theirs."""
    bands = image.permute(1, 2, 0).reshape(image.shape[1] // patch, patch, -1)

    def grey(extreme: Callable[..., torch.Tensor]) -> torch.Tensor:
        levels = extreme(bands, 1).view(len(bands), -1, patch, 3) * IMAGENET_STD.flatten() + IMAGENET_MEAN.flatten()
        return extreme(levels, (2, 3))

    high, low = grey(torch.amax), grey(torch.amin)
    rows, columns = torch.meshgrid(*map(torch.arange, high.shape), indexing="ij")
    own = rows * high.shape[1] + columns
    square = high.numel() + own[rows // BLACK_SQUARE, columns // BLACK_SQUARE]
    return torch.where((high < BLACK_BELOW) & (high - low < BLACK_SPREAD), square, own).flatten()


def likest_groups(tokens: torch.Tensor, count: int, kept: int) -> torch.Tensor:
    """A number for each token. After the first `kept`, `count` of every other one take that of their likest."""
    distance, partner = torch.cdist(tokens[kept::2], tokens[kept + 1 :: 2]).min(dim=1)
    leaving = distance.topk(count, largest=False).indices
    names = torch.arange(len(tokens))
    names[kept + 2 * leaving] = kept + 2 * partner[leaving] + 1
    return names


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
