"""Measuring each connected part of a mask, largest first. Confidence is the part's mean probability."""

from __future__ import annotations

from collections.abc import Iterator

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
        for index in parts(mask.voxels)
    ]


def measure_polyps(mask: np.ndarray, probability: np.ndarray) -> list[dict[str, float]]:
    """Area, and the box's top left corner and size, in pixels."""
    return [
        {
            "area_px": len(index),
            **dict(zip(("x", "y"), index.min(axis=0)[::-1].tolist(), strict=True)),
            **dict(zip(("width", "height"), (np.ptp(index, axis=0)[::-1] + 1).tolist(), strict=True)),
            "confidence": float(probability[*index.T].mean()),
        }
        for index in parts(mask)
    ]


def parts(mask: np.ndarray) -> Iterator[np.ndarray]:
    """The (count, axes) indices of each part. Voxels that touch at a corner are one part."""
    box = bounding_box(mask)
    if mask[box].size:
        labels, _ = ndimage.label(mask[box], np.ones((3,) * mask.ndim))
        found = ndimage.value_indices(labels, ignore_value=0).values()
        for index in sorted(found, key=lambda index: -len(index[0])):
            yield np.column_stack(index) + [side.start for side in box]


def _diameter(pixels: np.ndarray, steps_mm: np.ndarray) -> float:
    points = (pixels[:, None] + _EDGES).reshape(-1, 2)
    return float(pdist(points[ConvexHull(points).vertices] @ steps_mm.T).max())
