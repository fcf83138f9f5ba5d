"""The picture of a scan: three planes through its largest lesion."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monai_ext.evaluation.lesions import parts
from monai_ext.evaluation.previews import DOUBTFUL, PANEL, REFERENCE, outlined, resized
from monai_ext.io.volumes import Volume

TUMOUR = (255, 64, 64)
#: Grey levels by HU: lung detail in the dark half, soft tissue in the light half.
_WINDOW = ([-1000, -200, 250], [0, 110, 255])
#: Each plane's name, the LPS axis that it cuts, and the letters at its left, right and top edges.
_PLANES = (("axial", 2, "RLA"), ("coronal", 1, "RLS"), ("sagittal", 0, "APS"))


def scan_preview(
    scan: Volume, prediction: np.ndarray, reference: np.ndarray | None = None, doubtful: np.ndarray | None = None
) -> np.ndarray:
    """Three planes through the largest lesion (the reference's, if it has one), in radiological orientation."""
    masks = [
        (Volume(mask, scan.affine).oriented("LPS").voxels, colour)
        for mask, colour in ((reference, REFERENCE), (prediction, TUMOUR), (doubtful, DOUBTFUL))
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
            resized(grey, size)[..., None].repeat(3, axis=2), [(_cut(m, axis, centre), c) for m, c in masks]
        )
        left, middle = column * PANEL, PANEL // 2
        sheet.paste(Image.fromarray(pixels), (left + middle - size[0] // 2, middle - size[1] // 2))
        places = ((14, middle), (PANEL - 14, middle), (middle, 14), (middle, PANEL - 14))
        for text, (x, y) in zip((*letters, title), places, strict=True):
            draw.text((left + x, y), text, "yellow", font, "mm", stroke_width=2, stroke_fill="black")
    return np.asarray(sheet)


def _cut(voxels: np.ndarray, axis: int, centre: np.ndarray) -> np.ndarray:
    plane = np.moveaxis(voxels, axis, 0)[centre[axis]].T
    return plane if axis == 2 else plane[::-1]
