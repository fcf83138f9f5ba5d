"""A training sample's planes as something to paint lesions into."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from monai_ext.lung.box import AIR_BELOW_HU, IN_PLANE, LUNG_ABOVE_HU
from monai_ext.transforms.base import smooth_field, white_noise

#: Lungs are told apart on every second pixel, which leaves a quarter of them to label.
COARSE = 2


class Canvas:
    """`hu` is (planes, X, Y); `pockets` numbers each plane's lungs, on the coarse grid, and is 0 elsewhere."""

    def __init__(self, data: Mapping[str, Any], random: np.random.RandomState) -> None:
        self.random, (self.mean, self.std) = random, data["hu_mean_std"]
        self.hu = data["image"].numpy() * np.float32(self.std) + np.float32(self.mean)
        self.spacing = np.array(data["spacing_mm"][:2], np.float32)
        self.offsets_mm = np.array(data.get("offsets_mm", (0,)), np.float32)
        self.pockets = _lungs(self.hu[:, ::COARSE, ::COARSE], self.spacing * COARSE)

    def image(self) -> torch.Tensor:
        """On the scale that the sample came in."""
        return torch.from_numpy((self.hu - np.float32(self.mean)) / np.float32(self.std))

    def draw_lung(self) -> np.ndarray:
        """One of the slice's lungs, as each coarse pixel's depth in it in mm. All 0 if it shows none."""
        pockets = self.pockets[0]
        if not pockets.any():
            return np.zeros(pockets.shape)
        lung = pockets == self.random.choice(pockets[pockets > 0])
        return ndimage.distance_transform_edt(ndimage.binary_fill_holes(lung), self.spacing * COARSE) * lung

    def draw_place(self, depth_mm: np.ndarray, wanted_mm: float, spread_mm: float = np.inf) -> np.ndarray:
        """A coarse pixel about `wanted_mm` deep in a lung from `draw_lung`, within about `spread_mm` of the middle."""
        places, depth, spacing = np.argwhere(depth_mm), depth_mm[depth_mm > 0], self.spacing * COARSE
        cost = ((depth - min(wanted_mm, depth.max())) / (1.5 * spacing.max())) ** 2
        cost += (((places - np.array(depth_mm.shape) / 2) * spacing / spread_mm) ** 2).sum(axis=1) / 2
        weights = np.exp(cost.min() - cost)
        return places[self.random.choice(len(places), p=weights / weights.sum())]

    def around(self, centre: np.ndarray, height_mm: float, reach_mm: float) -> Patch:
        """The part within `reach_mm` of a point that lies `height_mm` above the slice's coarse pixel `centre`."""
        return Patch(self, centre, height_mm, reach_mm)


class Patch:
    """A box of a canvas, in the planes that it reaches.

    Attributes:
        x, y, z: each pixel's distance from the centre in mm, shaped to broadcast.
        lung: the air of the lung that the centre lies in.
    """

    def __init__(self, canvas: Canvas, centre: np.ndarray, height_mm: float, reach_mm: float) -> None:
        self.canvas, self.random, self.spacing = canvas, canvas.random, canvas.spacing
        planes = np.nonzero((np.abs(canvas.offsets_mm - height_mm) < reach_mm) | (canvas.offsets_mm == 0))[0]
        x, y = (
            np.arange(max(middle - half, 0), min(middle + half + 1, side))
            for middle, half, side in zip(
                centre * COARSE, np.ceil(reach_mm / self.spacing).astype(int), canvas.hu.shape[1:], strict=True
            )
        )
        self.box = (slice(x[0], x[-1] + 1), slice(y[0], y[-1] + 1))
        self.planes, self.hu = planes, canvas.hu[planes, *self.box]
        self.x = (x - centre[0] * COARSE).astype(np.float32)[:, None] * self.spacing[0]
        self.y = (y - centre[1] * COARSE).astype(np.float32) * self.spacing[1]
        self.z = (canvas.offsets_mm[planes] - np.float32(height_mm))[:, None, None]
        pockets = canvas.pockets[planes]
        sizes = np.bincount(pockets.ravel())
        shared = np.bincount(pockets[:, pockets[0] == pockets[0][*centre]].ravel(), minlength=len(sizes))
        own = shared > 0.3 * np.minimum(sizes, sizes[pockets[0][*centre]])
        own[0] = False
        self.lung = grown(own[pockets[:, x // COARSE][:, :, y // COARSE]]) & (self.hu < AIR_BELOW_HU)

    def noise(self, scale_mm: float) -> np.ndarray:
        """Smooth in 3D, with a deviation near 1 and features about `scale_mm` wide."""
        knots = np.ceil(self.hu.shape[1:] / np.maximum(2 * scale_mm / self.spacing, 1)).astype(int) + 1
        z = self.z.ravel()
        kinship = np.exp(-(((z[:, None] - z) / (1.5 * scale_mm)) ** 2))
        values = kinship / np.linalg.norm(kinship, axis=1, keepdims=True) @ self.random.randn(len(z), knots.prod())
        return smooth_field(values.reshape(len(z), *knots), self.hu.shape[1:]).numpy()

    def lung_share(self, within_mm: float) -> np.ndarray:
        """How much of each pixel's surroundings is lung: 1 deep in it, vessels included, and 0.5 at a flat wall."""
        size = (1, *(2 * np.rint(within_mm / 2 / self.spacing).astype(int).clip(1) + 1))
        return ndimage.uniform_filter(ndimage.uniform_filter(self.lung.astype(np.float32), size), size)

    def tissue(self, level_hu: float, mottle_hu: float) -> np.ndarray:
        """Soft tissue, as grainy as the scan's own."""
        plane = self.canvas.hu[0, ::4]
        steps = np.abs(np.diff(plane))[(plane[:, 1:] > 0) & (plane[:, 1:] < 90)]
        grain = min(float(np.median(steps)) if steps.size else 8, 25) * self.random.uniform(0.5, 1.2)
        fine = white_noise(self.random, self.hu.shape).numpy()
        return level_hu + mottle_hu * self.noise(self.random.uniform(3, 10)) + grain * fine

    def paint(self, hu: np.ndarray | float, share: np.ndarray) -> None:
        self.hu += (hu - self.hu) * share
        self.canvas.hu[self.planes, *self.box] = self.hu


def ramp(values: np.ndarray, width: float | np.ndarray) -> np.ndarray:
    """From 0 to 1 as `values` pass through 0, over `width`."""
    return np.clip(0.5 + values / width, 0, 1)


def grown(mask: np.ndarray) -> np.ndarray:
    """(planes, X, Y), wider by a pixel in each plane."""
    result = mask.copy()
    result[:, 1:] |= mask[:, :-1]
    result[:, :-1] |= mask[:, 1:]
    result[:, :, 1:] |= mask[:, :, :-1]
    result[:, :, :-1] |= mask[:, :, 1:]
    return result


def _lungs(hu: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Large pockets of air that hold some tissue, which leaves out the windpipe and the air around the body."""
    pockets, count = ndimage.label(hu < AIR_BELOW_HU, IN_PLANE.T)
    floor = np.full(count + 1, LUNG_ABOVE_HU)
    floor[pockets[:, :: hu.shape[1] - 1, :: hu.shape[2] - 1]] += 80
    sizes = np.bincount(pockets.ravel())
    lung_like = np.bincount(pockets[hu > floor[pockets]], minlength=count + 1)
    return pockets * ((sizes * spacing.prod() > 450) & (lung_like > sizes / 2))[pockets]
