"""Measuring each connected part of a mask, largest first. Confidence is the part's mean probability."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from monai_ext.evaluation.metrics import bounding_box
from monai_ext.io.volumes import SWAP_LPS_RAS, Volume

#: The middles of a pixel's four edges, through which its outline runs.
_EDGES = np.array([[-0.5, 0], [0.5, 0], [0, -0.5], [0, 0.5]])


def measure_tumours(mask: Volume, probability: np.ndarray) -> list[dict[str, float]]:
    """Volume, longest axial diameter, and the centre in DICOM's patient coordinates (x left, y back, z up)."""
    probability = Volume(probability, mask.affine).oriented("LPS").voxels
    mask = mask.oriented("LPS")
    to_lps = SWAP_LPS_RAS @ mask.affine
    return [
        {
            "volume_ml": len(index) * mask.voxel_ml,
            "diameter_mm": max(_diameter(index[index[:, 2] == z, :2], to_lps[:3, :2]) for z in np.unique(index[:, 2])),
            **dict(zip(("x_mm", "y_mm", "z_mm"), (to_lps[:3] @ [*index.mean(axis=0), 1]).tolist(), strict=True)),
            "confidence": float(probability[*index.T].mean()),
        }
        for index in (part.voxels for part in parts(mask.voxels))
    ]


def measure_polyps(mask: np.ndarray, probability: np.ndarray) -> list[dict[str, float]]:
    """Area, and the box's top left corner and size, in pixels."""
    return [
        {
            "area_px": part.size,
            "x": part.box[1].start,
            "y": part.box[0].start,
            "width": part.inside.shape[1],
            "height": part.inside.shape[0],
            "confidence": float(probability[part.box][part.inside].mean()),
        }
        for part in parts(mask)
    ]


class Part(NamedTuple):
    """A connected part of a mask: its bounding box, and which voxels of that box it holds."""

    box: tuple[slice, ...]
    inside: np.ndarray
    size: int

    @property
    def voxels(self) -> np.ndarray:
        """Their (size, axes) indices."""
        return np.argwhere(self.inside) + np.array([side.start for side in self.box])


def parts(mask: np.ndarray) -> list[Part]:
    """Largest first. Voxels that touch at a corner are one part."""
    outer = bounding_box(mask)
    if not mask[outer].size:
        return []
    labels, _ = ndimage.label(mask[outer], np.ones((3,) * mask.ndim))
    found = []
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        inside = labels[box] == number
        moved = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, box, strict=True))
        found.append(Part(tuple(moved), inside, int(np.count_nonzero(inside))))
    return sorted(found, key=lambda part: -part.size)


def _diameter(pixels: np.ndarray, steps_mm: np.ndarray) -> float:
    points = (pixels[:, None] + _EDGES).reshape(-1, 2)
    return float(pdist(points[ConvexHull(points).vertices] @ steps_mm.T).max())
