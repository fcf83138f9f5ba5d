"""The transforms of a scan's values, which leave its grid alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from monai_ext.lung.ct import REPEATS
from monai_ext.transforms.base import with_metadata, without_metadata

#: Metadata: the mean and deviation in HU that `ZScore` took out.
HU_MEAN_STD = "hu_mean_std"


class WindowHU(Transform):
    """Clip to `low`..`high` HU, as float32."""

    def __init__(self, low: float = -1000, high: float = 150) -> None:
        if not low < high:
            raise ValueError(f"the window's low end {low} must be below its high end {high}")
        self.low, self.high = low, high

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        return with_metadata(image, without_metadata(image).to(torch.float32, copy=True).clamp_(self.low, self.high))


class ZScore(Transform):
    """Zero mean and unit deviation over the isotropic volume: each slice counts as often as `REPEATS` says."""

    def __call__(self, image: MetaTensor) -> MetaTensor:
        slices = without_metadata(image)[0].permute(2, 1, 0).flatten(1).float()
        weights = image.meta.get(REPEATS, np.ones(len(slices)))
        means, squares = slices.mean(dim=1).double().numpy(), slices.square().mean(dim=1).double().numpy()
        mean = float(np.average(means, weights=weights))
        std = max(float(np.average(squares, weights=weights)) - mean**2, 1e-6) ** 0.5
        result = with_metadata(image, (without_metadata(image) - mean).div_(std))
        result.meta[HU_MEAN_STD] = (mean, std)
        return result


class _Intensityd(MapTransform):
    transform: Transform

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}


class WindowHUd(_Intensityd):
    def __init__(self, keys: KeysCollection, low: float = -1000, high: float = 150) -> None:
        super().__init__(keys)
        self.transform = WindowHU(low, high)


class ZScored(_Intensityd):
    transform = ZScore()


class StretchSoftTissue(Transform):
    """Scale Hounsfield units to about -2..2, with soft tissue stretched over half of that range.

    Unlike `ZScore`, it gives a tissue the same value in every scan.
    """

    def __call__(self, hounsfield: torch.Tensor) -> torch.Tensor:
        return hounsfield / 600 + torch.tanh(hounsfield / 150) + 0.6
