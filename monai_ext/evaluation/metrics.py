"""Every score, for one case. Masks are bool arrays; volumes are (X, Y, Z) with Z along the body."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from monai_ext.errors import InputError

SURFACE_TOLERANCE_MM = 2.0
PROTOCOLS = ("default", "pranet")


def check_protocol(protocol: str) -> None:
    if protocol not in PROTOCOLS:
        raise InputError(f"no protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")


def _overlap(hits: Any, predicted: Any, true: Any) -> dict[str, Any]:
    """From counts, or arrays of them. Two empty masks agree fully; otherwise no overlap scores 0."""

    def ratio(top: Any, bottom: Any) -> Any:
        return np.where(predicted + true == 0, 1.0, top / np.maximum(bottom, 1))

    return {
        "dice": ratio(2 * hits, predicted + true),
        "iou": ratio(hits, predicted + true - hits),
        "sensitivity": ratio(hits, true),
        "precision": ratio(hits, predicted),
        "f2": ratio(5 * hits, 4 * true + predicted),
    }


def overlap_scores(prediction: np.ndarray, label: np.ndarray) -> dict[str, float]:
    hits, predicted, true = (np.count_nonzero(mask) for mask in (prediction & label, prediction, label))
    scores = {name: float(value) for name, value in _overlap(hits, predicted, true).items()}
    return {**scores, "mae": (predicted + true - 2 * hits) / label.size}


def pranet_scores(soft: np.ndarray, label: np.ndarray) -> dict[str, float]:
    """The polyp tables' protocol: stretch the map to 0..255, and average the scores of `map >= t` over all 256 t."""
    soft = soft.astype(np.float64)
    low, high = soft.min(), soft.max()
    stretched = (soft - low) / (high - low) if high > low else (soft > 0).astype(np.float64)
    levels = (stretched * 255).round().astype(np.uint8)

    def at_least(values: np.ndarray) -> np.ndarray:
        return np.bincount(values.ravel(), minlength=256)[::-1].cumsum()[::-1]

    hits = at_least(levels[label])
    curves = _overlap(hits, at_least(levels), np.count_nonzero(label))
    scores = {name: float(np.where(hits > 0, curve, 0).mean()) for name, curve in curves.items()}
    return {**scores, "mae": float(np.abs(levels / 255 - label).mean())}


def volume_scores(prediction: np.ndarray, label: np.ndarray, affine: np.ndarray) -> dict[str, float]:
    """Overlap, surface distances in mm, volumes in mL, and the mean over axial slices beside its floor."""
    from nibabel.orientations import io_orientation

    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    in_plane = tuple(np.flatnonzero(io_orientation(affine)[:, 0] != 2))
    hits, predicted, true = (mask.sum(axis=in_plane) for mask in (prediction & label, prediction, label))
    voxel_ml = abs(np.linalg.det(affine[:3, :3])) / 1000
    scores = overlap_scores(prediction, label)
    return {
        "dice": scores.pop("dice"),
        **surface_scores(prediction, label, spacing.tolist()),
        "volume_error_ml": float(abs(predicted.sum() - true.sum()) * voxel_ml),
        "predicted_ml": float(predicted.sum() * voxel_ml),
        "reference_ml": float(true.sum() * voxel_ml),
        "slice_dice": float(_overlap(hits, predicted, true)["dice"].mean()),
        "slice_dice_floor": float((true == 0).mean()),
        **scores,
    }


def surface_scores(prediction: np.ndarray, label: np.ndarray, spacing: Sequence[float]) -> dict[str, float]:
    """Between the masks' edge voxels. If just one is empty, distances are the scan's diagonal: the worst possible."""
    from scipy.spatial import KDTree

    edges = [_edge_voxels(mask) * spacing for mask in (prediction, label)]
    if not len(edges[0]) or not len(edges[1]):
        agree = len(edges[0]) == len(edges[1])
        distance = 0.0 if agree else float(np.linalg.norm(np.multiply(label.shape, spacing)))
        return {"hd95_mm": distance, "hausdorff_mm": distance, "surface_dice": float(agree)}
    distances = [KDTree(there).query(here)[0] for here, there in (edges, edges[::-1])]
    return {
        "hd95_mm": float(max(np.percentile(one_way, 95) for one_way in distances)),
        "hausdorff_mm": float(max(one_way.max() for one_way in distances)),
        "surface_dice": float((np.concatenate(distances) <= SURFACE_TOLERANCE_MM + 1e-6).mean()),
    }


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box that holds the mask; an empty box if it is empty."""
    box = []
    for axis in range(mask.ndim):
        present = np.flatnonzero(mask.any(axis=tuple(other for other in range(mask.ndim) if other != axis)))
        box.append(slice(int(present[0]), int(present[-1]) + 1) if len(present) else slice(0, 0))
    return tuple(box)


def _edge_voxels(mask: np.ndarray) -> np.ndarray:
    from scipy.ndimage import binary_erosion

    box = bounding_box(mask)
    return np.argwhere(mask[box] & ~binary_erosion(mask[box])) + np.array([side.start for side in box])
