"""Random training transforms for a 2D `image` and its `label`, both (channels, rows, columns)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from torch.nn import functional as F

from monai_ext.transforms.base import smooth_field, without_metadata

#: The usual lung box, across and front to back.
_CHEST_MM = torch.tensor([300.0, 220.0])


class RandWarpd(Randomizable, Transform):
    """Mirror, then with probability `prob` rotate, zoom and shift in one resampling.

    Args:
        dihedral: choose among all eight flips and quarter turns; otherwise only mirror the first axis.
        degrees: largest rotation.
        zoom: smallest and largest magnification.
        shift: largest shift, as a share of the side.
        padding: `zeros` or `border`, for what comes in from outside.
        bend: the typical displacement of a smooth distortion, as a share of the side.
        ripple: the same for a finer one, which changes the shapes of organs. With it, both vary in strength.
        least_view_mm: a slice of a scan that was cut out narrower than this is mostly shrunk to its true scale, amid
            its mirror images.
    """

    def __init__(
        self,
        prob: float,
        dihedral: bool,
        degrees: float,
        zoom: tuple[float, float],
        shift: float,
        padding: str,
        bend: float = 0,
        ripple: float = 0,
        least_view_mm: float = 0,
    ) -> None:
        self.ripple, self.least_view_mm = ripple, least_view_mm
        self.prob, self.dihedral, self.padding = prob, dihedral, padding
        self.degrees, self.zoom, self.shift, self.bend = degrees, zoom, shift, bend

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        both = torch.cat([without_metadata(data["image"]).float(), without_metadata(data["label"]).float()])
        if self.R.rand() < 0.5:
            both = both.flip(1)
        if self.dihedral:
            both = both.rot90(self.R.randint(4), (1, 2))
        if self.R.rand() < self.prob:
            angle = math.radians(self.R.uniform(-self.degrees, self.degrees))
            scale = math.exp(-self.R.uniform(*np.log(self.zoom)))
            cos, sin = scale * math.cos(angle), scale * math.sin(angle)
            dx, dy = self.R.uniform(-2 * self.shift, 2 * self.shift, 2)
            y, x = (torch.arange(1 - side, side, 2) / side for side in both.shape[1:])
            grid = torch.stack([cos * x + dx - sin * y[:, None], sin * x + dy + cos * y[:, None]])
            padding, strength = self.padding, self.R.uniform(0.2, 1.3) if self.ripple else 1
            for amount, count in ((self.bend, 5), (self.ripple, 11)):
                if amount:
                    grid += smooth_field(self.R.normal(0, 2 * amount * strength, (2, count, count)), both.shape[1:])
            if self.least_view_mm:
                view_mm = torch.tensor(data["spacing_mm"][:2]) * torch.tensor(both.shape[1:])
                if view_mm.max() < self.least_view_mm and self.R.rand() < 0.8:
                    grid, padding = grid * (_CHEST_MM / view_mm).flip(0).view(2, 1, 1), "reflection"
            both = F.grid_sample(both[None], grid.permute(1, 2, 0)[None], padding_mode=padding, align_corners=False)[0]
        return {**data, "image": both[:-1], "label": both[-1:]}


def refocus(image: torch.Tensor, blur: float) -> torch.Tensor:
    """A negative `blur` sharpens."""
    total = F.pad(image, (1, 1, 1, 1), mode="replicate")
    total = (total[:, :-2] + total[:, 1:-1]).add_(total[:, 2:])
    return torch.lerp(image, (total[..., :-2] + total[..., 1:-1]).add_(total[..., 2:]).div_(9), blur)
