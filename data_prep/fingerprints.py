"""Codes of what an image shows, which stay the same when it is saved in another format."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np

from monai_ext.errors import InputError
from monai_ext.files import digest
from monai_ext.io.images import read_image
from monai_ext.io.label_images import read_mask
from monai_ext.io.label_volumes import read_label
from monai_ext.io.volumes import Volume, is_volume, read_volume


def pixels_code(image: Volume | np.ndarray) -> str:
    """Of a scan in any axis order, or of a frame. Blank images say nothing of whose they are, so they have none."""
    planes = image.oriented("LPS").voxels.T if isinstance(image, Volume) else image[None]
    if planes.min() == planes.max():
        return ""
    code = hashlib.sha256(repr(planes.shape).encode())
    for plane in planes:
        code.update(np.ascontiguousarray(plane).data)
    return code.hexdigest()[:20]


def grid_code(scan: Volume) -> str:
    return digest(scan.voxels.shape, (scan.affine.round(1) + 0.0).tolist())


def codes_of_file(path: Path) -> tuple[str, str]:
    """`pixels_code` and `grid_code` of a prepared image; empty if it cannot be read."""
    try:
        if is_volume(path):
            return pixels_code(scan := read_volume(path)), grid_code(scan)
        return pixels_code(read_image(path)), ""
    except InputError:
        return "", ""


def same_mask(path: Path, other: Path) -> bool:
    """Whether two label files mark the same. One that cannot be read is unlike any other."""
    try:
        if is_volume(path):
            one, two = read_label(path), read_label(other)
            return np.allclose(one.affine, two.affine, atol=0.01) and np.array_equal(one.voxels, two.voxels)
        return np.array_equal(read_mask(path), read_mask(other))
    except InputError:
        return False
