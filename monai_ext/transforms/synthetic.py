"""Synthetic tumours, grown into the lungs of a training slice."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from scipy import ndimage

from monai_ext.transforms.lung_box import AIR_BELOW_HU, LUNG_ABOVE_HU

#: Where a tumour starts, and how often: in open lung, against any edge of the lung, or against its inner edge.
SITES = {"free": 0.3, "wall": 0.4, "hilum": 0.3}
_BONE_ABOVE_HU = 140


class RandTumourd(Randomizable, Transform):
    """With probability `prob`, add a tumour to a cached slice that has none, and to its label.

    It is lobed, of soft tissue, and sometimes spiculated, hazy or hollow. It fills the lung up to the chest wall or the
    mediastinum and merges with them, as the real ones that are hardest to outline do.

    Args:
        diameter_mm: the smallest and the largest; those in between are commoner.
    """

    def __init__(self, prob: float, diameter_mm: tuple[float, float] = (5, 100)) -> None:
        if not isinstance(prob, (int, float)) or not 0 <= prob <= 1:
            raise ValueError(f"the share of synthetic tumours must be from 0 to 1, not {prob!r}")
        self.prob, self.diameter_mm = prob, diameter_mm

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if self.R.rand() >= self.prob or data["label"].any():
            return dict(data)
        (mean, std), spacing = data["hu_mean_std"], np.array(data["spacing_mm"][:2])
        hu = data["image"][0].numpy() * std + mean
        lungs = _lungs(hu, spacing)
        if not lungs.any():
            return dict(data)
        # One lung cannot hold a tumour much larger than itself.
        radius = min(
            np.interp(self.R.beta(1.3, 2), (0, 1), self.diameter_mm) / 2, 0.33 * np.sqrt(lungs.sum() * spacing.prod())
        )
        depth = ndimage.distance_transform_edt(lungs, spacing) - ndimage.distance_transform_edt(~lungs, spacing)
        offsets = (np.indices(hu.shape).T - self._centre(lungs, depth, radius, spacing)).T * spacing[:, None, None]
        inside_mm = self._lobed(offsets, radius, spacing)
        reach = _connected(lungs & (inside_mm > 0), np.hypot(*offsets))
        if not reach.any():
            return dict(data)
        # It stays in the lung it started in, takes in the vessels there, and may bite a little into the wall.
        bite = self.R.choice([1.0, 2.0, self.R.uniform(2, 3 + radius / 4)])
        own_lung = _closed(_connected(lungs, np.where(reach, 0, 1)), spacing, self.R.uniform(4, 6 + radius / 2))
        away_mm = ndimage.distance_transform_edt(~own_lung, spacing)
        tumour = (inside_mm > -0.7) & (away_mm <= bite + spacing.max() / 2) & ((hu < _BONE_ABOVE_HU) | own_lung)
        grown = self._paint(hu, inside_mm, tumour, own_lung, offsets, radius, spacing)
        label = ndimage.gaussian_filter(tumour * np.float32(255), 0.5)
        return {
            **data,
            "image": torch.from_numpy((grown - mean) / std).float()[None],
            "label": torch.from_numpy(label)[None],
        }

    def _centre(self, lungs: np.ndarray, depth: np.ndarray, radius: float, spacing: np.ndarray) -> np.ndarray:
        site = self.R.choice(list(SITES), p=list(SITES.values()))
        places = np.argwhere(lungs)
        wanted = min(radius * (self.R.uniform(1, 2.5) if site == "free" else self.R.uniform(0, 0.8)), depth.max())
        weights = np.exp(-(((depth[lungs] - wanted) / (2 * spacing.max())) ** 2))
        if site == "hilum":
            weights *= np.exp(-((((places - np.array(lungs.shape) / 2) * spacing / (45, 35)) ** 2).sum(axis=1)) / 2)
        weights += 1e-12
        return places[self.R.choice(len(places), p=weights / weights.sum())]

    def _lobed(self, offsets: np.ndarray, radius: float, spacing: np.ndarray) -> np.ndarray:
        """Roughly the distance in mm inside the tumour's edge: an ellipse, pushed about at two scales."""
        angle, stretch = self.R.uniform(0, np.pi), self.R.uniform(1, 1.35)
        along = offsets[0] * np.cos(angle) + offsets[1] * np.sin(angle)
        across = offsets[1] * np.cos(angle) - offsets[0] * np.sin(angle)
        lobes = self.R.uniform(0.05, 0.25) * radius * self._noise(along.shape, 0.4 * radius / spacing)
        bumps = self.R.uniform(0, min(2, radius / 6)) * self._noise(along.shape, 2.5 / spacing)
        return radius - np.hypot(along / stretch, across * stretch) + lobes + bumps

    def _paint(
        self,
        hu: np.ndarray,
        inside_mm: np.ndarray,
        tumour: np.ndarray,
        lung: np.ndarray,
        offsets: np.ndarray,
        radius: float,
        spacing: np.ndarray,
    ) -> np.ndarray:
        tissue = self.R.normal(28, 14) + self.R.uniform(2, 12) * self._noise(hu.shape, 6 / spacing)
        tissue = tissue + self.R.normal(0, self.R.uniform(4, 18), hu.shape)
        # A slice through a tumour's end is only partly filled by it, and its edge is soft.
        solid = np.clip(0.5 + inside_mm / self.R.uniform(1.5, 4 + radius / 8), 0, 1) * (
            self.R.uniform(0.6, 1) if radius < 9 else 1
        )
        if self.R.rand() < 0.15 and radius > 12:
            hollow = (self._noise(hu.shape, self.R.uniform(0.1, 0.3) * radius / spacing) > 1.1) & (inside_mm > 4)
            tissue = np.where(hollow, -900, tissue)
        around = np.zeros_like(solid)
        if self.R.rand() < 0.5:
            spokes = ndimage.gaussian_filter1d(self.R.rand(180) ** 8, 0.7, mode="wrap")
            spoke = spokes[(np.arctan2(*offsets) / (2 * np.pi) * 180).astype(int)]
            around += spoke * np.exp(np.minimum(inside_mm, 0) / self.R.uniform(3, 9))
        if self.R.rand() < 0.5:
            haze = np.exp(np.minimum(inside_mm, 0) / self.R.uniform(3, 12))
            around += self.R.uniform(0.1, 0.4) * haze * (1 + 0.5 * self._noise(hu.shape, 2 / spacing)).clip(0)
        hazy = hu + (np.maximum(tissue, hu) - hu) * around.clip(0, 0.8) * lung
        share = solid * ndimage.gaussian_filter((tumour | lung).astype(np.float32), 0.4)
        return hazy + (tissue - hazy) * np.where(lung, solid, share)

    def _noise(self, shape: tuple[int, ...], scale_px: np.ndarray) -> np.ndarray:
        """Smooth, with a deviation near 1 and features about `scale_px` wide."""
        coarse = self.R.normal(size=np.ceil(shape / np.maximum(2 * scale_px, 1)).astype(int) + 2)
        return torch.nn.functional.interpolate(torch.from_numpy(coarse)[None, None], shape, mode="bicubic")[
            0, 0
        ].numpy()


def _lungs(hu: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Large pockets of air that hold some tissue, which leaves out the windpipe and the air around the body."""
    pockets, count = ndimage.label(hu < AIR_BELOW_HU)
    numbers = np.arange(1, count + 1)
    large = numbers[np.bincount(pockets.ravel(), minlength=count + 1)[1:] * spacing.prod() > 900]
    corners = pockets[:: hu.shape[0] - 1, :: hu.shape[1] - 1]
    return np.isin(pockets, [n for n in large if np.median(hu[pockets == n]) > LUNG_ABOVE_HU + 80 * (n in corners)])


def _connected(mask: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """The part of `mask` that holds its cheapest pixel."""
    labels, _ = ndimage.label(mask)
    return mask & (labels == labels.flat[np.where(mask, cost, np.inf).argmin()])


def _closed(mask: np.ndarray, spacing: np.ndarray, radius_mm: float) -> np.ndarray:
    near = ndimage.distance_transform_edt(~mask, spacing) <= radius_mm
    return mask | (ndimage.distance_transform_edt(near, spacing) > radius_mm)
