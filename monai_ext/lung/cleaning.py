"""Cleaning a scan's probabilities, on the network's grid."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from scipy import ndimage

from monai_ext.evaluation.metrics import bounding_box
from monai_ext.lung.ct import spacing_of
from monai_ext.transforms.base import without_metadata

#: The low and the high end of each axis of an LPS scan.
_SIDES = (("right side", "left side"), ("front", "back"), ("bottom", "top"))


class SmoothAlongBodyd(MapTransform):
    """A Gaussian across slices, so that what only one slice sees fades. `sigma_mm` 0 turns it off."""

    def __init__(self, keys: KeysCollection, sigma_mm: float) -> None:
        super().__init__(keys)
        self.sigma_mm = float(sigma_mm)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        result = dict(data)
        for key in self.key_iterator(data) if self.sigma_mm > 0 else ():
            values = without_metadata(data[key])
            at_mm = torch.arange(values.shape[-1], device=values.device) * float(spacing_of(data["image"])[2])
            weights = (-((at_mm[:, None] - at_mm) ** 2) / (2 * self.sigma_mm**2)).softmax(dim=0)
            result[key] = values @ weights.masked_fill(weights < 1e-6, 0)
        return result


class RemoveSmallPartsd(MapTransform):
    """Remove each connected part above `threshold` that is smaller than `min_ml` or nowhere reaches `min_peak`.

    Every other part stays, however many there are.
    """

    def __init__(self, keys: KeysCollection, min_ml: float, min_peak: float = 0, threshold: float = 0.5) -> None:
        super().__init__(keys)
        self.min_ml, self.min_peak, self.threshold = float(min_ml), float(min_peak), threshold

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        result = dict(data)
        voxel_ml = float(data["image"].affine.det().abs()) / 1000
        for key in self.key_iterator(data) if self.min_ml or self.min_peak else ():
            values = without_metadata(data[key]).cpu().numpy().copy()
            near = values[0][bounding_box(values[0] > self.threshold)]
            if near.size:
                labels, count = ndimage.label(near > self.threshold, np.ones((3, 3, 3)))
                sizes, sure = (
                    np.bincount(which.ravel(), minlength=count + 1) for which in (labels, labels[near >= self.min_peak])
                )
                specks = (sizes * voxel_ml < self.min_ml) | (sure == 0)
                near[specks[labels] & (labels > 0)] = 0
            result[key] = torch.from_numpy(values)
        return result


class NoteCutOffd(MapTransform):
    """Add to `notes` where a probability above `threshold` reaches a side at which `CropLungsd` cut the scan."""

    def __init__(self, keys: KeysCollection, threshold: float = 0.5) -> None:
        super().__init__(keys)
        self.threshold = threshold

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        notes = [
            f"a lesion reaches the {_SIDES[axis][end]} of the box around the lungs, and may go on outside it"
            for key in self.key_iterator(data)
            for axis, ends in enumerate(data.get("cut_sides", ()))
            for end, was_cut in enumerate(ends)
            if was_cut and without_metadata(data[key])[0].select(axis, -end).max() > self.threshold
        ]
        return {**data, "notes": [*data.get("notes", ()), *notes]}
