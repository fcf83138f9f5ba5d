"""One scan or frame from whatever a caller has in hand: a path, an array, or another library's image."""

from __future__ import annotations

import sys
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.spatialimages import SpatialImage
from PIL import Image, ImageOps

from monai_ext.errors import InputError
from monai_ext.io.dicom_index import Series
from monai_ext.io.dicom_series import read_series
from monai_ext.io.images import check_size, read_image
from monai_ext.io.inputs import Inputs
from monai_ext.io.nifti import placement_of
from monai_ext.io.volumes import SWAP_LPS_RAS, Volume, as_hounsfield, check_grid, is_volume, read_volume


def read_scan(image: Any, affine: Any = None) -> tuple[Volume, object]:
    """The scan in HU, indexed as `image` is, and what messages should call it.

    Args:
        image: a volume's path, a DICOM series or its folder or zip, a nibabel or SimpleITK image, or a 3D array.
        affine: for an array, the 4 x 4 matrix from its indices to RAS millimetres.
    """
    if isinstance(image, (str, PathLike)) and not is_volume(path := Path(image).expanduser()):
        with closing(Inputs(path)) as found:
            first, *others = found.of_kind("scan")
            if first.error or others:
                several = f"{path}: holds {1 + len(others)} scans; give one, or use lesionseg.segment"
                raise InputError(several if others else first.error)
            with first.opened() as case:
                return read_scan(case.image)
    if isinstance(image, (str, PathLike)):
        return as_hounsfield(read_volume(path), path), path
    if isinstance(image, Series):
        return as_hounsfield(read_series(image), image), image
    return as_hounsfield(image if isinstance(image, Volume) else _volume(image, affine), "the scan"), "the scan"


def read_frame(image: Any) -> np.ndarray:
    """(rows, columns, 3) uint8 RGB, from a path, a Pillow image or such an array. Grey and RGBA arrays do too."""
    if isinstance(image, (str, PathLike)):
        return read_image(Path(image).expanduser())
    if isinstance(image, Image.Image):
        image = ImageOps.exif_transpose(image)
        image = image if image.mode.startswith(("I", "F")) else image.convert("RGB")
    pixels = np.atleast_3d(np.asarray(image))
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise InputError(f"the frame is {pixels.dtype} of shape {np.shape(image)}; give (rows, columns, 3) uint8 RGB")
    check_size(Path("the frame"), *pixels.shape[1::-1])
    return np.require(pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3], requirements=["C", "W"])


def _volume(image: Any, affine: Any) -> Volume:
    sitk = sys.modules.get("SimpleITK")  # Whoever holds one of its images has imported it.
    own, placement = getattr(image, "affine", None), None
    if sitk is not None and isinstance(image, sitk.Image):
        if image.GetDimension() == 3:
            axes = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
            own = SWAP_LPS_RAS @ nib.affines.from_matvec(axes, image.GetOrigin())
        image = sitk.GetArrayFromImage(image).T
    elif isinstance(image, SpatialImage):
        if isinstance(image, nib.Nifti1Pair) and affine is None and own is not None:
            own, placement = placement_of(image)
        image = image.dataobj
    voxels, affine = np.asarray(image), np.asarray(own if affine is None else affine)
    if affine.shape != (4, 4) or affine.dtype.kind not in "iuf":
        raise InputError("the scan: an array needs its affine, the 4 x 4 matrix from its indices to RAS millimetres")
    if voxels.dtype.kind not in "iuf":
        raise InputError(f"the scan: holds {voxels.dtype} values; give Hounsfield units")
    check_grid("the scan", voxels.shape, affine)
    return Volume(np.require(voxels.reshape(voxels.shape[:3]), requirements=["W"]), affine.astype(float), placement)
