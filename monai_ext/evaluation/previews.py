"""Pictures of a mask on its image: the prediction in red (cyan on frames) and a reference in green."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from torch.nn import functional as F

from monai_ext.evaluation.lesions import parts
from monai_ext.evaluation.metrics import bounding_box
from monai_ext.io.volumes import Volume

TUMOUR, POLYP, REFERENCE = (255, 64, 64), (0, 229, 255), (64, 255, 96)
PANEL = 400
#: Grey levels by HU: lung detail in the dark half, soft tissue in the light half.
_WINDOW = ([-1000, -200, 250], [0, 110, 255])
#: Each plane's name, the LPS axis that it cuts, and the letters at its left, right and top edges.
_PLANES = (("axial", 2, "RLA"), ("coronal", 1, "RLS"), ("sagittal", 0, "APS"))


def scan_preview(scan: Volume, prediction: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    """Three planes through the largest lesion (the reference's, if it has one), in radiological orientation."""
    masks = [
        (Volume(mask, scan.affine).oriented("LPS").voxels, colour)
        for mask, colour in ((reference, REFERENCE), (prediction, TUMOUR))
        if mask is not None
    ]
    scan = scan.oriented("LPS")
    centre = np.array(scan.voxels.shape) // 2
    if (lesion := next((part.voxels for mask, _ in masks for part in parts(mask)), None)) is not None:
        centre = lesion[np.linalg.norm((lesion - lesion.mean(axis=0)) * scan.spacing, axis=1).argmin()]
    sheet = Image.new("RGB", (3 * PANEL, PANEL))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for column, (title, axis, letters) in enumerate(_PLANES):
        extent = np.delete(scan.voxels.shape * scan.spacing, axis)
        size = tuple(np.maximum(extent * (PANEL - 4) / extent.max(), 1).astype(int))
        grey = np.interp(_cut(scan.voxels, axis, centre), *_WINDOW).astype(np.uint8)
        pixels = outlined(
            _resized(grey, size)[..., None].repeat(3, axis=2), [(_cut(m, axis, centre), c) for m, c in masks]
        )
        left, middle = column * PANEL, PANEL // 2
        sheet.paste(Image.fromarray(pixels), (left + middle - size[0] // 2, middle - size[1] // 2))
        places = ((14, middle), (PANEL - 14, middle), (middle, 14), (middle, PANEL - 14))
        for text, (x, y) in zip((*letters, title), places, strict=True):
            draw.text((left + x, y), text, "yellow", font, "mm", stroke_width=2, stroke_fill="black")
    return np.asarray(sheet)


def frame_preview(pixels: np.ndarray, prediction: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    scale = min(1, 1.2 * PANEL / max(pixels.shape))
    small = _resized(pixels, tuple(max(round(side * scale), 1) for side in pixels.shape[1::-1]))
    return outlined(
        small, [(mask, colour) for mask, colour in ((reference, REFERENCE), (prediction, POLYP)) if mask is not None]
    )


def outlined(pixels: np.ndarray, masks: Sequence[tuple[np.ndarray, tuple[int, int, int]]]) -> np.ndarray:
    """A copy of RGB `pixels` with a line just outside each mask, which is stretched to their size."""
    pixels, width = pixels.copy(), 1 + max(pixels.shape) // 450
    for mask, colour in masks:
        if mask.shape != pixels.shape[:2]:
            grey = _resized((mask > 0) * np.uint8(255), pixels.shape[1::-1])
            mask = grey > grey.max() // 2  # Relative, so that a speck survives shrinking.
        box = tuple(slice(max(side.start - width, 0), side.stop + width) for side in bounding_box(mask))
        inside = mask[box] > 0
        pixels[box][ndimage.binary_dilation(inside, iterations=width) & ~inside] = colour
    return pixels


def _cut(voxels: np.ndarray, axis: int, centre: np.ndarray) -> np.ndarray:
    plane = np.moveaxis(voxels, axis, 0)[centre[axis]].T
    return plane if axis == 2 else plane[::-1]


def _resized(pixels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """To (width, height). Several times faster than Pillow on a full-HD frame."""
    planes = torch.from_numpy(np.require(np.atleast_3d(pixels), requirements=["C", "W"])).permute(2, 0, 1)
    resized = F.interpolate(planes[None], (int(size[1]), int(size[0])), mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0).numpy().reshape(size[1], size[0], *pixels.shape[2:])
