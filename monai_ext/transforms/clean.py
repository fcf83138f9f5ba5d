"""Cleaning predictions on the network's grid: a scan's probabilities, and a frame's logits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from scipy import ndimage, special

from monai_ext.errors import fraction
from monai_ext.evaluation.lesions import parts
from monai_ext.evaluation.metrics import bounding_box
from monai_ext.transforms.base import plain
from monai_ext.transforms.ct import spacing_of


class SmoothAlongBodyd(MapTransform):
    """A Gaussian across slices, so that what only one slice sees fades. `sigma_mm` 0 turns it off."""

    def __init__(self, keys: KeysCollection, sigma_mm: float) -> None:
        super().__init__(keys)
        self.sigma_mm = float(sigma_mm)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        result = dict(data)
        for key in self.key_iterator(data) if self.sigma_mm > 0 else ():
            values = plain(data[key])
            at_mm = torch.arange(values.shape[-1], device=values.device) * float(spacing_of(data["image"])[2])
            weights = (-((at_mm[:, None] - at_mm) ** 2) / (2 * self.sigma_mm**2)).softmax(dim=0)
            result[key] = values @ weights.masked_fill(weights < 1e-6, 0)
        return result


class DropSpecksd(MapTransform):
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
            values = plain(data[key]).cpu().numpy().copy()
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


class DropFaintPartsd(MapTransform):
    """Take out of a frame's logits each part above `threshold` whose probability nowhere reaches `min_peak`.

    Such crumbs would each be counted as a polyp. The surest part always stays, so no frame loses its only finding.
    A part is mirrored to below the threshold, so that it still shows as doubt.
    """

    def __init__(self, keys: KeysCollection, min_peak: float, threshold: float = 0.5) -> None:
        super().__init__(keys)
        self.min_peak, self.threshold = fraction("speck_peak", min_peak), threshold

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        result = dict(data)
        for key in self.key_iterator(data) if self.min_peak else ():
            result[key] = plain(data[key]).to("cpu", copy=True)
            logits, cut = result[key][0].numpy(), float(special.logit(self.threshold))
            peaks = [(logits[part.box][part.inside].max(), part) for part in parts(logits > cut)]
            for peak, part in sorted(peaks, key=lambda pair: pair[0])[:-1]:
                if special.expit(peak) < self.min_peak:
                    logits[part.box][part.inside] = 2 * cut - logits[part.box][part.inside]
        return result
