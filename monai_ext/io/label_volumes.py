"""Labels of scans, from NIfTI, NRRD and MHA."""

from __future__ import annotations

import itertools
from pathlib import Path

import nibabel as nib
import numpy as np

from monai_ext.errors import InputError
from monai_ext.io.volumes import Volume, read_volume


def read_label(path: Path, grid: Volume | None = None, value: int | None = None) -> Volume:
    """A bool mask: the voxels equal to `value`, or to the one value besides 0. With `grid`, in that volume's axes."""
    label = read_volume(path)
    if grid is not None:
        label = on_grid(label, grid, path)
    voxels = label.voxels.round(2) if label.voxels.dtype.kind == "f" else label.voxels
    mask = voxels != 0
    values = np.unique(voxels.T[mask.T])
    if (value is None and (len(values) > 1 or not (values > 0).all())) or (value is not None and value not in values):
        raise InputError(
            f"{path}: holds the values {', '.join(f'{v:g}' for v in values[:8]) or 'none'} besides 0; "
            "save the tumour alone, or name its value with `lesionseg prepare lung --roi N`"
        )
    return Volume(mask if value is None else voxels == value, label.affine)


def on_grid(volume: Volume, grid: Volume, source: object) -> Volume:
    """`volume` in the axis order of `grid`, provided that their voxels lie in the same places."""
    volume = volume.oriented(nib.aff2axcodes(grid.affine))
    shape = grid.voxels.shape
    if volume.voxels.shape != shape:
        raise InputError(f"{source}: is not on its image's grid: size {volume.voxels.shape}, not {shape}; resample it")
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, side - 1) for side in shape))]).T
    drift = np.abs(np.linalg.solve(grid.affine, volume.affine) @ corners - corners).max()
    if drift > 0.1:
        raise InputError(f"{source}: is not on its image's grid: it lies up to {drift:.1f} voxels away; resample it")
    return Volume(volume.voxels, grid.affine)
