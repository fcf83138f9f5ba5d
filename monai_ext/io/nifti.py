"""NIfTI's two ways to place a volume, the qform and the sform. nibabel and ITK do not always choose the same one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.affines import from_matvec

_PLACEMENT = (
    "pixdim", "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z",
    "srow_x", "srow_y", "srow_z",
)  # fmt: skip
#: By the lowest three bits of `xyzt_units`. Any other code is taken for millimetres.
_UNIT_MM = {1: 1000, 3: 0.001}


def placement_of(image: Any) -> tuple[np.ndarray, dict[str, Any]]:
    """A NIfTI image's affine in mm, and the fields of its header that say where it lies. None of them is text."""
    unit = int(image.header["xyzt_units"]) & 7
    affine = np.diag([*[_UNIT_MM.get(unit, 1)] * 3, 1]) @ image.affine
    return affine, {"xyzt_units": unit} | {field: image.header[field].copy() for field in _PLACEMENT}


def is_unplaced(placement: dict[str, Any] | None) -> bool:
    """Whether it has neither form, so that each program guesses its own orientation."""
    return placement is not None and not (placement["qform_code"] or placement["sform_code"])


def read_voxels(path: Path, image: Any) -> np.ndarray:
    stored, packed = image.dataobj, path.suffix.lower() == ".gz"
    with igzip.open(path) if packed else path.open("rb") as file:  # Twice as fast as zlib.
        stored.file_like = file
        voxels = np.asarray(stored, dtype=None if (stored.slope, stored.inter) == (1, 0) else np.float32)
        if packed:
            file.read(1 << 20)  # The checksum is compared only once the end is reached.
    return voxels.reshape(image.shape[:3], order="F")


def write_nifti(path: Path, voxels: np.ndarray, affine: np.ndarray, placement: dict[str, Any] | None = None) -> None:
    """With another file's `placement`, every program puts this one exactly where it puts that one."""
    image = nib.Nifti1Image(voxels, None)
    if placement is None:
        image.header.set_sform(affine, code="scanner")
        image.header.set_qform(_unsheared(affine), code="scanner")
        image.header.set_xyzt_units("mm")
    for field, value in (placement or {}).items():
        image.header[field] = value
    if path.suffix == ".gz":  # Several times as fast as nibabel's zlib, and as free of a name and a time.
        with path.open("wb") as file, igzip.IGzipFile("", "wb", fileobj=file, mtime=0) as packed:
            image.to_stream(packed)
    else:
        nib.save(image, path)


def _unsheared(affine: np.ndarray) -> np.ndarray:
    """As ITK lays out a tilted series: the slices keep their plane and their distance, but are stacked square."""
    directions, triangle = np.linalg.qr(affine[:3, :3])
    axes = directions * np.sign(np.diag(triangle)) * np.linalg.norm(affine[:3, :3], axis=0)
    return from_matvec(axes, affine[:3, 3])
