"""Real tumours of the training set, pasted into the lungs of other training samples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from torch.nn import functional as F

from monai_ext.errors import fraction
from monai_ext.lung.canvas import Canvas
from monai_ext.lung.synthetic import THINNEST_LUNG_MM, room_to_grow

#: Around a tumour's label, what is darker than this is haze and comes along; what is brighter is the donor's own wall.
_HAZE_BELOW_HU = -350


class RandPastedTumourd(Randomizable, Transform):
    """Paste a real tumour into a cached slice that has none, into its other planes, and into its label.

    The tumour is turned, mirrored and resized, and fills only the room that the lung gives it. That shows the network
    real textures in anatomy that they never came with, and the true ends of tumours that were saved as thin slabs.

    Args:
        prob: the share of tumour-free samples that are offered one.
        scale: the smallest and the largest factor on the tumour's size.
    """

    def __init__(self, prob: float, scale: tuple[float, float] = (0.6, 1.5)) -> None:
        self.prob, self.scale = fraction("pasted_share", prob), scale

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if not self.prob or self.R.rand() >= self.prob or data["label"].any():
            return dict(data)
        canvas = Canvas(data, self.R)
        depth_mm = canvas.draw_lung()
        if depth_mm.max() < THINNEST_LUNG_MM / 2:
            return dict(data)
        tumour, size_mm = data["donors"][self.R.randint(len(data["donors"]))].tumour()
        size_mm = size_mm * np.exp(self.R.uniform(*np.log(self.scale)) + self.R.uniform(-0.12, 0.12, 3))
        size_mm *= min(3 * depth_mm.max() / size_mm[1:].max(), 1)
        radius = float(size_mm[1:].mean()) / 3
        centre = canvas.draw_place(depth_mm, radius * self.R.uniform(0.3, 2.5), self.R.choice([50, np.inf]))
        height_mm = size_mm[0] * self.R.uniform(-0.55, 0.55)
        patch = canvas.around(centre, height_mm, float(size_mm.max()) * 0.6 + 8)
        angle, (up, across) = self.R.uniform(0, 2 * np.pi), self.R.choice([-1, 1], 2)
        x = across * (patch.x * np.cos(angle) + patch.y * np.sin(angle))
        y = patch.y * np.cos(angle) - patch.x * np.sin(angle)
        grid = np.stack(np.broadcast_arrays(y, x, up * patch.z), axis=-1) * 2 / size_mm[::-1]
        places = torch.from_numpy(grid).float()[None]
        values = F.grid_sample(tumour[None, :1], places, padding_mode="border", align_corners=False)[0, 0]
        label = F.grid_sample(tumour[None, 1:], places, align_corners=False)[0, 0]
        hu, around = values.numpy(), F.avg_pool2d(label, 5, 1, 2).mul(4).clamp(max=1)
        share = np.where(hu < _HAZE_BELOW_HU, around.numpy(), (1.5 * label).clamp(max=1).numpy())
        room = room_to_grow(patch, radius, "wall")
        patch.paint(np.where(hu < -100, np.maximum(hu, patch.hu), hu), share * room)
        whole = np.zeros(canvas.hu.shape[1:], np.float32)
        whole[patch.box] = 255 * label[0].numpy() * room[0]
        return {**data, "image": canvas.image(), "label": torch.from_numpy(whole)[None]}
