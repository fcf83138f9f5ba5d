"""What differs between scanners and patients, as random transforms of a training sample's planes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from monai.transforms import Randomizable, Transform

from monai_ext.transforms.augment import refocus
from monai_ext.transforms.base import smooth_field, white_noise, without_metadata


class RandScannerd(Randomizable, Transform):
    """What differs between scanners and patients, on a z-scored slice: level, contrast, sharpness and noise."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = refocus(without_metadata(data["image"]), self.R.uniform(-0.7, 0.7))
        noise = torch.from_numpy(self.R.normal(0, 0.06 * self.R.rand() ** 2, image.shape)).float()
        return {**data, "image": image * self.R.uniform(0.88, 1.12) + self.R.uniform(-0.2, 0.2) + noise}


class RandTissued(Randomizable, Transform):
    """The same on planes in HU: the lungs' density, the level of soft tissue, contrast agent, sharpness and noise."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        hu = without_metadata(data["image"])
        shift = smooth_field(self.R.normal(self.R.uniform(-15, 15), 7, (4, 4)), hu.shape[1:]) * (hu > -300)
        shift.add_((hu + 800).abs_().sub_(200).clamp_(max=0), alpha=self.R.uniform(-0.55, 0.35))
        agent = self.R.choice([-self.R.uniform(0.85, 1), self.R.uniform(-0.7, 0.6), 0])
        # Blood lies between soft tissue and the top of the window, where bone stays.
        shift.add_(torch.minimum(hu - self.R.uniform(35, 55), 5 * (self.high - hu)).clamp_(min=0), alpha=agent)
        hu = refocus(shift.add_(hu), self.R.uniform(-0.9, 0.8))
        if agent < -0.7 or self.R.rand() < 0.35:  # Taking the agent out takes the blood's grain with it.
            hu.add_(white_noise(self.R, hu.shape), alpha=6 + 29 * self.R.rand() ** 3)
        return {**data, "image": hu.clamp_(self.low, self.high)}
