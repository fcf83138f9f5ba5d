"""The papers' losses, on logits and 0..1 labels of shape (batch, 1, H, W)."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from monai_ext.errors import fraction

#: A slice that only grazes a lesion counts in proportion, up to this many pixels.
_FEWEST_PIXELS = 16


class DiceBCELoss(nn.Module):
    """`dice_weight * Dice + (1 - dice_weight) * BCE`. Dice is over the whole batch, since most slices are empty.

    Args:
        slice_share: the share of the Dice term that is the mean over the slices with a lesion instead. Over a batch, a
            large lesion drowns a small one.
    """

    def __init__(self, dice_weight: float = 0.6, slice_share: float = 0.0) -> None:
        super().__init__()
        self.dice_weight = fraction("dice_weight", dice_weight)
        self.slice_share = fraction("slice_dice_share", slice_share)

    def forward(self, logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        probability = logits.sigmoid()
        dice = 1 - (2 * (probability * label).sum() + 1) / (probability.sum() + label.sum() + 1)
        if self.slice_share:
            each = 1 - 2 * _sums(probability * label) / (_sums(probability + label) + 1e-6)
            counts = (_sums(label) / _FEWEST_PIXELS).clamp(max=1)
            dice = torch.lerp(dice, (each * counts).sum() / counts.sum().clamp(min=1), self.slice_share)
        return self.dice_weight * dice + (1 - self.dice_weight) * F.binary_cross_entropy_with_logits(logits, label)


class StructureLoss(nn.Module):
    """Weighted BCE plus weighted IoU for each image, with pixel weight `1 + 5 * |mean31x31(label) - label|`.

    If the logits have a second channel, the map of SDAFormer's presence head, the two answer separate questions. The
    outline then learns from frames with a polyp alone, since empty frames teach it to miss faint ones. The presence map
    learns from all: its mean should be high over a labelled polyp, and low over what is outlined away from the label.

    Args:
        empty_slack: the share of a polyp-free image that may be painted before its IoU loss is half. At 0 that is one
            pixel, and the faintest doubt costs as much as a false polyp, which teaches a network to miss real ones.
        presence_weight: the weight of the presence map's loss.
    """

    def __init__(self, empty_slack: float = 0.0, presence_weight: float = 0.4) -> None:
        super().__init__()
        self.empty_slack, self.presence_weight = empty_slack, presence_weight

    def forward(self, logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        if logits.shape[1] == 2:
            return self._with_presence(logits[:, :1], logits[:, 1:], label)
        weight = 1 + 5 * (_local_mean(label) - label).abs()

        def total(values: torch.Tensor) -> torch.Tensor:
            return (weight * values).sum(dim=(2, 3))

        bce = total(F.binary_cross_entropy_with_logits(logits, label, reduction="none")) / weight.sum(dim=(2, 3))
        probability = logits.sigmoid()
        overlap = total(probability * label)
        slack = 1 + self.empty_slack * weight.sum(dim=(2, 3)) * (total(label) == 0)
        iou = 1 - (overlap + slack) / (total(probability + label) - overlap + slack)
        return (bce + iou).mean()

    def _with_presence(self, outline: torch.Tensor, presence: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        has_polyp = (label > 0.5).flatten(1).any(dim=1)
        marked = outline.detach().sigmoid().square() + 1e-6
        stray = marked * (_local_mean(label) == 0)

        def rating(weights: torch.Tensor) -> torch.Tensor:
            return _sums(presence * weights) / _sums(weights).clamp(min=1e-6)

        missed = F.softplus(-rating(label)) * has_polyp
        # Empty frames are the fewer, so they count double.
        invented = F.softplus(rating(stray)) * _sums(stray) / _sums(marked) * (2 - has_polyp.float())
        loss = self.presence_weight * (missed + invented).mean()
        return loss + (self(outline[has_polyp], label[has_polyp]) if has_polyp.any() else 0 * outline.sum())


def _sums(values: torch.Tensor) -> torch.Tensor:
    return values.sum(dim=(1, 2, 3))


def _local_mean(label: torch.Tensor) -> torch.Tensor:
    return F.avg_pool2d(F.avg_pool2d(label, (31, 1), 1, (15, 0)), (1, 31), 1, (0, 15))
