"""The papers' losses, on logits and 0..1 labels of shape (batch, 1, H, W)."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from monai_ext.errors import fraction


class DiceBCELoss(nn.Module):
    """`dice_weight * Dice + (1 - dice_weight) * BCE`. Dice is over the whole batch, since most slices are empty."""

    def __init__(self, dice_weight: float = 0.6) -> None:
        super().__init__()
        self.dice_weight = fraction("dice_weight", dice_weight)

    def forward(self, logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        probability = logits.sigmoid()
        dice = 1 - (2 * (probability * label).sum() + 1) / (probability.sum() + label.sum() + 1)
        return self.dice_weight * dice + (1 - self.dice_weight) * F.binary_cross_entropy_with_logits(logits, label)


class StructureLoss(nn.Module):
    """Weighted BCE plus weighted IoU for each image, with pixel weight `1 + 5 * |mean31x31(label) - label|`.

    Args:
        empty_slack: the share of a polyp-free image that may be painted before its IoU loss is half. At 0 that is one
            pixel, and the faintest doubt costs as much as a false polyp, which teaches a network to miss real ones.
    """

    def __init__(self, empty_slack: float = 0.0) -> None:
        super().__init__()
        self.empty_slack = empty_slack

    def forward(self, logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        mean = F.avg_pool2d(F.avg_pool2d(label, (31, 1), 1, (15, 0)), (1, 31), 1, (0, 15))
        weight = 1 + 5 * (mean - label).abs()

        def total(values: torch.Tensor) -> torch.Tensor:
            return (weight * values).sum(dim=(2, 3))

        bce = total(F.binary_cross_entropy_with_logits(logits, label, reduction="none")) / weight.sum(dim=(2, 3))
        probability = logits.sigmoid()
        overlap = total(probability * label)
        slack = 1 + self.empty_slack * weight.sum(dim=(2, 3)) * (total(label) == 0)
        iou = 1 - (overlap + slack) / (total(probability + label) - overlap + slack)
        return (bce + iou).mean()
