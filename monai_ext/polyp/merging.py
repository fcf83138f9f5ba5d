"""Working on a ViT's like tokens as one, after Bolya et al., "Token Merging: Your ViT But Faster" (ICLR 2023)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch

from monai_ext.polyp.frames import IMAGENET_MEAN, IMAGENET_STD

#: A patch of an endoscope's black border stays below the first share of the frame's brightness, and spreads over less
#: than the second. The network still finds polyps in a frame that is dark all over, so grey levels would not do.
BLACK_BELOW, BLACK_SPREAD = 0.11, 0.03
#: Black patches merge within squares of this many patches a side.
BLACK_SQUARE = 6


@dataclass(frozen=True)
class Groups:
    """(tokens, channels) as their groups' `means`, which blocks update, and `differences` from those, which stay."""

    means: torch.Tensor
    sizes: torch.Tensor
    group_of: torch.Tensor
    differences: torch.Tensor

    @classmethod
    def singly(cls, tokens: torch.Tensor) -> Groups:
        return cls(tokens, torch.ones(len(tokens)), torch.arange(len(tokens)), torch.zeros_like(tokens))

    def merged(self, names: torch.Tensor) -> Groups:
        """With the groups that are given the same number joined, in the order of those numbers."""
        distinct, into = names.unique(return_inverse=True)
        sizes = torch.zeros(len(distinct)).index_add_(0, into, self.sizes)
        shares = self.means * (self.sizes / sizes[into])[:, None]
        means = shares.new_zeros(len(sizes), shares.shape[1]).index_add_(0, into, shares)
        further = (self.means - means.index_select(0, into)).index_select(0, self.group_of)
        return Groups(means, sizes, into[self.group_of], further.add_(self.differences))

    def tokens(self) -> torch.Tensor:
        return self.means.index_select(0, self.group_of).add_(self.differences)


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
    brightness = high.quantile(0.75)
    black = (high < BLACK_BELOW * brightness) & (high - low < BLACK_SPREAD * brightness)
    return torch.where(black, square, own).flatten()


def likest_groups(tokens: torch.Tensor, count: int, kept: int) -> torch.Tensor:
    """A number for each token. After the first `kept`, `count` of every other one take that of their likest."""
    distance, partner = torch.cdist(tokens[kept::2], tokens[kept + 1 :: 2]).min(dim=1)
    leaving = distance.topk(count, largest=False).indices
    names = torch.arange(len(tokens))
    names[kept + 2 * leaving] = kept + 2 * partner[leaving] + 1
    return names
