"""Placing a volume's mask on the grid of its scan."""

from __future__ import annotations

import itertools

import nibabel as nib
import numpy as np

from monai_ext.errors import InputError
from monai_ext.io.volumes import Volume

#: How far, in voxels, a label's voxel may lie from the scan's and still be that voxel.
_SAME_VOXEL = 0.45
#: By how much a header's rounded spacing and directions may differ from the scan's.
_ROUNDING = 0.01


def on_grid(volume: Volume, grid: Volume, source: object) -> Volume:
    """`volume` in the axis order of `grid`, provided that it has the same voxels but for a rounded header."""
    turned, to_grid, corners = _relation(volume, grid)
    if turned.voxels.shape != grid.voxels.shape:
        raise _off_grid(source, f"size {turned.voxels.shape}, not {grid.voxels.shape}")
    placed = nib.affines.apply_affine(to_grid, corners)
    moves = np.abs(placed - corners).max(axis=1)
    # A rounded spacing adds up from the volume's own first voxel, which may be any corner of the grid.
    first = np.abs(placed - _first_voxel(volume, grid)).sum(axis=1).argmin()
    if moves.max() > _SAME_VOXEL and not (_same_steps(to_grid) and moves[first] <= _SAME_VOXEL):
        raise _off_grid(source, f"it lies up to {moves.max():.1f} voxels away")
    return Volume(turned.voxels, grid.affine)


def place_mask(mask: Volume, grid: Volume, source: object, resample: bool = False) -> tuple[Volume, str]:
    """`mask` on the voxels of `grid`, and a note if it had to be resampled.

    It may have another axis order, be cropped or padded, or have a rounded header. A label of the scan's size in
    another place, or of another size that starts at the same voxel, has a header that cannot be trusted.

    Args:
        resample: also take a mask of another spacing that lies within the scan, by its nearest voxels.
    """
    turned, to_grid, corners = _relation(mask, grid)
    size, shape = turned.voxels.shape, grid.voxels.shape
    if size == shape:
        return on_grid(mask, grid, source), ""
    placed = nib.affines.apply_affine(to_grid, corners)
    moves = placed - corners
    start = np.rint(moves.mean(axis=0)).astype(int)
    if _same_steps(to_grid) and np.abs(_first_voxel(mask, grid)).max() <= _SAME_VOXEL:
        raise _off_grid(source, f"size {size}, not {shape}")
    if np.abs(moves - start).max() <= _SAME_VOXEL:
        if (voxels := _pasted(turned.voxels, start, grid.voxels)) is None:
            raise _off_grid(source, "it marks voxels beyond the image")
        return Volume(voxels, grid.affine), ""
    margin = 0.5 + np.abs(to_grid[:3, :3]).sum(axis=1)
    lost_header = np.allclose(np.abs(mask.affine), np.eye(4))
    if not resample or lost_header or (placed < -margin).any() or (placed > np.array(shape) - 1 + margin).any():
        raise _off_grid(source, f"size {size}, not {shape}, and its voxels lie elsewhere")
    spacing = " x ".join(f"{step:.3g}" for step in mask.spacing)
    return Volume(_resampled(turned.voxels, to_grid, placed, grid.voxels), grid.affine), f"resampled from {spacing} mm"


def _relation(volume: Volume, grid: Volume) -> tuple[Volume, np.ndarray, np.ndarray]:
    """`volume` in the axis order of `grid`, the map from its indices to the grid's, and its corners' indices."""
    turned = volume.oriented(nib.aff2axcodes(grid.affine))
    corners = np.array(list(itertools.product(*((0, side - 1) for side in turned.voxels.shape))))
    return turned, np.linalg.solve(grid.affine, turned.affine), corners


def _first_voxel(volume: Volume, grid: Volume) -> np.ndarray:
    return np.linalg.solve(grid.affine, volume.affine)[:3, 3]


def _same_steps(to_grid: np.ndarray) -> bool:
    return bool(np.abs(to_grid[:3, :3] - np.eye(3)).max() <= _ROUNDING)


def _off_grid(source: object, cause: str) -> InputError:
    return InputError(f"{source}: is not on its image's grid: {cause}; resample it, or mend its header")


def _pasted(voxels: np.ndarray, start: np.ndarray, like: np.ndarray) -> np.ndarray | None:
    """None if something marked would be cut off."""
    low, high = start.clip(0, like.shape), (start + voxels.shape).clip(0, like.shape)
    inside = voxels[tuple(map(slice, (low - start).clip(0), (high - start).clip(0)))]
    if (low >= high).any() or np.count_nonzero(inside) < np.count_nonzero(voxels):
        return None
    whole = np.zeros(like.shape, bool, order="F")
    whole[tuple(map(slice, low, high))] = inside
    return whole


def _resampled(voxels: np.ndarray, to_grid: np.ndarray, corners: np.ndarray, like: np.ndarray) -> np.ndarray:
    from scipy.ndimage import affine_transform

    reach = np.abs(to_grid[:3, :3]).sum(axis=1)
    low = np.floor(corners.min(axis=0) - reach).clip(0, like.shape).astype(int)
    high = np.ceil(corners.max(axis=0) + reach + 1).clip(0, like.shape).astype(int)
    # The nudge sends every voxel that lies halfway between two the same way, whatever the rounding.
    to_label = np.linalg.inv(to_grid) @ nib.affines.from_matvec(np.eye(3), low + 1e-3)
    whole = np.zeros(like.shape, bool, order="F")
    whole[tuple(map(slice, low, high))] = affine_transform(
        voxels, to_label, output_shape=tuple(high - low), order=0, mode="grid-constant"
    )
    return whole
