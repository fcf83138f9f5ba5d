"""Synthetic tumours, grown into the lungs of a training sample."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from scipy import ndimage

from monai_ext.errors import fraction
from monai_ext.lung.box import AIR_BELOW_HU
from monai_ext.lung.canvas import Canvas, Patch, grown, ramp

#: Where a tumour starts, and how often: in open lung, against any edge of the lung, or against its inner edge.
SITES = {"free": 0.25, "wall": 0.35, "hilum": 0.4}
#: Bone, and vessels that hold contrast.
_BRIGHT_ABOVE_HU = 130
#: A thinner sliver of lung, once filled, would look like the edge of the liver or the spleen.
THINNEST_LUNG_MM = 22
#: Doctors draw a little outside what they see.
_MARGIN_MM = 1.2


class RandTumourd(Randomizable, Transform):
    """With probability `prob`, add a tumour to a cached slice that has none, to its other planes, and to its label.

    It is a lobed solid of soft tissue, sometimes spiculated, hazy or hollow, which the slice cuts at any height. It
    fills the lung up to the chest wall or the mediastinum and merges with them, as the hardest real ones do.

    Args:
        diameter_mm: the smallest and the largest; those in between are commoner.
    """

    def __init__(self, prob: float, diameter_mm: tuple[float, float] = (5, 100)) -> None:
        self.prob, self.diameter_mm = fraction("synthetic_share", prob), diameter_mm

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if self.R.rand() >= self.prob or data["label"].any():
            return dict(data)
        canvas = Canvas(data, self.R)
        depth_mm = canvas.draw_lung()
        if depth_mm.max() < THINNEST_LUNG_MM / 2:
            return dict(data)
        site = self.R.choice(list(SITES), p=list(SITES.values()))
        radius = float(np.interp(self.R.beta(1.2, 2), (0, 1), self.diameter_mm)) / 2
        # A speck in the hilum would look like a vessel, and a lung cannot hold much more than itself.
        radius = min(max(radius, 11 * (site == "hilum")), 1.25 * float(depth_mm.max()))
        deep_mm = radius * (self.R.uniform(1, 2.5) if site == "free" else self.R.uniform(0, 0.8))
        centre = canvas.draw_place(depth_mm, deep_mm, 36 if site == "hilum" else np.inf)
        patch = canvas.around(centre, radius * self.R.triangular(-1.4, 0, 1.4), 1.6 * radius + 15)
        inside_mm = self._lobed(patch, radius)
        room = room_to_grow(patch, radius, site)
        self._surround(patch, inside_mm, radius)
        self._fill(patch, inside_mm, room, radius)
        label = np.zeros(canvas.hu.shape[1:], np.float32)
        label[patch.box] = 255 * ramp(inside_mm[0] + min(_MARGIN_MM, radius / 5), 1.5) * room[0]
        return {**data, "image": canvas.image(), "label": torch.from_numpy(label)[None]}

    def _lobed(self, patch: Patch, radius: float) -> np.ndarray:
        """Roughly the distance in mm inside the tumour's edge: an ellipsoid, pushed about at two scales."""
        angle, stretch, tall = self.R.uniform(0, 2 * np.pi), self.R.uniform(1, 1.35), self.R.uniform(0.75, 1.35)
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        along, across = patch.x * cos + patch.y * sin, patch.y * cos - patch.x * sin
        leaning = along + self.R.uniform(-0.4, 0.4) * patch.z
        inside = radius - np.sqrt((leaning / stretch) ** 2 + (across * stretch) ** 2 + (patch.z / tall) ** 2)
        inside += self.R.uniform(0.04, 0.24) * radius * patch.noise(0.4 * radius)
        inside += self.R.uniform(0, min(3, radius / 4)) * patch.noise(self.R.uniform(2, 5))
        if self.R.rand() < 0.25:  # It stops at a fissure.
            fissure = across + self.R.uniform(-1, 1) * patch.z + self.R.uniform(0.3, 0.8) * radius
            inside = np.minimum(inside, fissure)
        return inside

    def _surround(self, patch: Patch, inside_mm: np.ndarray, radius: float) -> None:
        """Spicules and haze, which are not labelled."""
        outside, around = np.maximum(-inside_mm, 0), np.zeros_like(inside_mm)
        if self.R.rand() < 0.55:
            spokes = ndimage.gaussian_filter1d(self.R.rand(len(outside), 120).astype(np.float32) ** 8, 0.6, mode="wrap")
            spoke = spokes[:, (np.arctan2(patch.x, patch.y) / (2 * np.pi) * 120).astype(int)]
            around += 1.5 * spoke * np.exp(-outside / self.R.uniform(2, 4 + radius / 5))
        if self.R.rand() < 0.55:
            patchy = (1 + 0.7 * patch.noise(2) + 0.8 * patch.noise(0.6 * radius)).clip(0)
            around += self.R.uniform(0.1, 0.45) * patchy * np.exp(-outside / self.R.uniform(2, 4 + radius / 4))
        patch.paint(20, around.clip(0, 0.8) * patch.lung)

    def _fill(self, patch: Patch, inside_mm: np.ndarray, room: np.ndarray, radius: float) -> None:
        tissue = patch.tissue(self.R.normal(35, 15), mottle_hu=self.R.uniform(2, 12))
        # Brighter tissue that it takes in may still show through.
        tissue += self.R.rand() ** 2 * (patch.hu - tissue).clip(0)
        if radius > 7 and self.R.rand() < 0.3:
            wall, pores = self.R.uniform(2.5, max(radius / 2, 4)), patch.noise(self.R.uniform(1.5, 2 + radius / 4))
            hollow = np.minimum(inside_mm - wall, 3 * (pores - self.R.uniform(-1 if radius < 18 else 0.6, 1.8)))
            tissue += (self.R.uniform(-950, -600) - tissue) * ramp(hollow, 2) * patch.lung
        # A slice through a tumour's end is only partly filled by it, and breathing blurs that edge most.
        edge_mm = self.R.uniform(1.5, 4) + self.R.uniform(0, 5) * np.minimum(np.abs(patch.z) / radius, 1) ** 2
        density = min(self.R.uniform(0.6, 1.4), 1) if radius < 15 else 1
        patch.paint(tissue, ramp(inside_mm, np.minimum(edge_mm, radius)) * room * density)


def room_to_grow(patch: Patch, radius: float, site: str) -> np.ndarray:
    """Where a tumour can grow, 0 to 1: its own lung with the vessels there, and some way into what borders it."""
    invades = radius > 10 and patch.random.rand() < {"free": 0, "wall": 0.15, "hilum": 0.5}[site]
    share = patch.lung_share(patch.random.uniform(12, 14 + radius / 2) if invades else patch.random.uniform(8, 16))
    least = patch.random.uniform(0.06, 0.3) if invades else patch.random.uniform(0.33, 0.5)
    room = np.maximum(ramp(share - least, 0.08), grown(patch.lung))
    bright, other_air = (patch.hu > _BRIGHT_ABOVE_HU) & (share < 0.45), (patch.hu < AIR_BELOW_HU) & (share < 0.4)
    return room * ~(bright | other_air & ~patch.lung)
