"""Volumes that know their own grid, from NIfTI, NRRD and MHA."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from monai_ext.errors import InputError, reading
from monai_ext.files import atomic

VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
MAX_VOXELS = 2**30
MAX_EXTENT_MM = 3000
AIR_HU = -1024
#: Between DICOM's and ITK's patient frame (LPS) and NIfTI's and MONAI's (RAS), in either direction.
SWAP_LPS_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Volume:
    """`voxels[i, j, k]` lies at `affine @ (i, j, k, 1)`, in RAS millimetres. A tilted gantry shears the affine."""

    voxels: np.ndarray
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    def oriented(self, axes: Sequence[str]) -> Volume:
        """A view whose axes point, as nearly as they can, towards `axes` such as "LPS"."""
        turn = nib.orientations.ornt_transform(nib.io_orientation(self.affine), nib.orientations.axcodes2ornt(axes))
        affine = self.affine @ nib.orientations.inv_ornt_aff(turn, self.voxels.shape)
        return Volume(nib.apply_orientation(self.voxels, turn), affine)


def is_volume(path: Path) -> bool:
    return path.name.lower().endswith(VOLUME_SUFFIXES)


def read_volume(path: Path) -> Volume:
    with reading(path, "a volume"):
        path.stat()
        return _read_nifti(path) if _is_nifti(path) else _read_itk(path)


def count_voxels(path: Path) -> int:
    """From the header alone."""
    with reading(path, "a volume"):
        return math.prod(nib.load(path).shape if _is_nifti(path) else _itk_header(path).GetSize())


def as_hounsfield(volume: Volume, source: object) -> Volume:
    """int16 HU, with padding (below air, or not a number) set to air. Refuses values that cannot be a CT's."""
    voxels = volume.voxels
    if voxels.dtype.kind == "f":
        voxels = np.rint(np.nan_to_num(voxels, nan=AIR_HU))
    sample = voxels[::3, ::3].ravel(order="K")
    low, high = np.percentile(sample, [0.5, 99.5])
    if not (low < -400 and high < 10_000):
        raise InputError(
            f"{source}: values from {sample.min():g} to {sample.max():g} are not the Hounsfield units of a chest "
            "(air -1000, water 0); give the CT as the scanner saved it, without windowing or normalising"
        )
    if voxels.dtype != np.int16 or voxels.min() < AIR_HU:
        voxels = voxels.clip(AIR_HU, 32767).astype(np.int16, copy=False)
    return Volume(voxels, volume.affine)


def write_volume(path: Path, volume: Volume) -> None:
    """NIfTI or NRRD, with a new header, so that no text of the source's travels with it."""
    voxels = volume.voxels.view(np.uint8) if volume.voxels.dtype == bool else volume.voxels
    with atomic(path) as partial:
        (_write_nrrd if path.suffix == ".nrrd" else _write_nifti)(partial, Volume(voxels, volume.affine))


def check_grid(source: object, shape: Sequence[int], affine: np.ndarray) -> None:
    """Refuse from the header alone what is not one 3D scan of a plausible size."""
    size = " x ".join(map(str, shape))
    if len(shape) < 3 or math.prod(shape[3:]) != 1:
        raise InputError(f"{source}: is {len(shape)}D ({size}); save one 3D volume a file")
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{source}: {size} is past the limit of {MAX_VOXELS:,} voxels; crop it to the chest")
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) < 1e-9:
        raise InputError(f"{source}: its header gives no usable voxel size or orientation; export it again")
    if (extent := (np.linalg.norm(affine[:3, :3], axis=0) * shape[:3]).max()) > MAX_EXTENT_MM:
        raise InputError(f"{source}: spans {extent:.0f} mm, past the limit of {MAX_EXTENT_MM}; check its voxel size")


def _is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def _read_nifti(path: Path) -> Volume:
    image = nib.load(path, mmap=False)
    affine = image.affine.copy()
    affine[:3] *= {"meter": 1000, "micron": 0.001}.get(image.header.get_xyzt_units()[0], 1)
    check_grid(path, image.shape, affine)
    if image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path}: holds colour or complex voxels; save one number a voxel")
    stored = image.dataobj
    with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:  # Twice as fast as zlib.
        stored.file_like = file
        voxels = np.asarray(stored, dtype=None if (stored.slope, stored.inter) == (1, 0) else np.float32)
    return Volume(voxels.reshape(image.shape[:3], order="F"), affine)


def _itk_header(path: Path) -> Any:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _read_itk(path: Path) -> Volume:
    import SimpleITK as sitk

    reader = _itk_header(path)
    shape, rank = reader.GetSize(), reader.GetDimension()
    affine = np.eye(4)
    if rank >= 3:
        affine[:3, :3] = (np.reshape(reader.GetDirection(), (rank, rank)) * reader.GetSpacing())[:3, :3]
        affine[:3, 3] = reader.GetOrigin()[:3]
    components = reader.GetNumberOfComponents()
    check_grid(path, (*shape, components) if components > 1 else shape, affine)
    return Volume(sitk.GetArrayFromImage(reader.Execute()).T.reshape(shape[:3], order="F"), SWAP_LPS_RAS @ affine)


def _write_nifti(path: Path, volume: Volume) -> None:
    image = nib.Nifti1Image(volume.voxels, volume.affine)
    image.set_sform(volume.affine, code="scanner")
    image.set_qform(volume.affine, code="scanner")
    image.header.set_xyzt_units("mm")
    if path.suffix == ".gz":  # Several times as fast as nibabel's zlib, and as free of a name and a time.
        with path.open("wb") as file, igzip.IGzipFile("", "wb", fileobj=file, mtime=0) as packed:
            image.to_stream(packed)
    else:
        nib.save(image, path)


def _write_nrrd(path: Path, volume: Volume) -> None:
    import SimpleITK as sitk

    image, affine_lps = sitk.GetImageFromArray(volume.voxels.T), SWAP_LPS_RAS @ volume.affine
    image.SetSpacing(volume.spacing.tolist())
    image.SetDirection((affine_lps[:3, :3] / volume.spacing).ravel().tolist())
    image.SetOrigin(affine_lps[:3, 3].tolist())
    sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
