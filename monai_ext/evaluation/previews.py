"""Drawing masks on their image. A reference is green, and a doubtful finding yellow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F

from monai_ext.evaluation.metrics import bounding_box

REFERENCE, DOUBTFUL = (64, 255, 96), (255, 224, 0)
PANEL = 400


def outlined(pixels: np.ndarray, masks: Sequence[tuple[np.ndarray, tuple[int, int, int]]]) -> np.ndarray:
    """A copy of RGB `pixels` with a line just outside each mask, which is stretched to their size."""
    pixels, width = pixels.copy(), 1 + max(pixels.shape) // 450
    for mask, colour in masks:
        if mask.shape != pixels.shape[:2]:
            grey = resized((mask > 0) * np.uint8(255), pixels.shape[1::-1])
            mask = grey > grey.max() // 2  # Relative, so that a speck survives shrinking.
        box = tuple(slice(max(side.start - width, 0), side.stop + width) for side in bounding_box(mask))
        inside = mask[box] > 0
        pixels[box][ndimage.binary_dilation(inside, iterations=width) & ~inside] = colour
    return pixels


def resized(pixels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """To (width, height). Several times faster than Pillow on a full-HD frame."""
    planes = torch.from_numpy(np.require(np.atleast_3d(pixels), requirements=["C", "W"])).permute(2, 0, 1)
    resized = F.interpolate(planes[None], (int(size[1]), int(size[0])), mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0).numpy().reshape(size[1], size[0], *pixels.shape[2:])
