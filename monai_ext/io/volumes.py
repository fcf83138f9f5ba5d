"""Volumes that know their own grid, from NIfTI, NRRD and MHA."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import isal_zlib

from monai_ext.errors import InputError, reading
from monai_ext.files import atomic
from monai_ext.io import anatomy, hounsfield, nifti

VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
MAX_VOXELS = 2**30
MAX_EXTENT_MM = 3000
MAX_SPACING_MM = 20
AIR_HU = -1024
#: Between DICOM's and ITK's patient frame (LPS) and NIfTI's and MONAI's (RAS), in either direction.
SWAP_LPS_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Volume:
    """`voxels[i, j, k]` lies at `affine @ (i, j, k, 1)`, in RAS millimetres. A tilted gantry shears the affine.

    Attributes:
        placement: if it was read from NIfTI, the fields of the header that place it, which `write_on_grid` repeats.
        from_scanner: whether its voxel size is a scanner's own, and so is believed however small the patient.
    """

    voxels: np.ndarray
    affine: np.ndarray
    placement: dict[str, Any] | None = field(default=None, repr=False)
    from_scanner: bool = False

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
        return math.prod(nib.load(path).shape if _is_nifti(path) else itk_header(path).GetSize())


def as_hounsfield(volume: Volume, source: object) -> Volume:
    """int16 HU, with padding (below air, or not a number) set to air.

    Refuses values that cannot be a CT's, a scan with a part missing, and a header that the anatomy belies.
    """

    def refuse(cause: str | None) -> None:
        if cause:
            raise InputError(f"{source}: {cause}")

    voxels, mend = volume.voxels, "convert it from DICOM again, or correct its header"
    if min(voxels.shape) == 1:
        refuse("is a single slice, which has no volume; give the whole series")
    if volume.spacing.max() > MAX_SPACING_MM:
        refuse(f"its slices lie {volume.spacing.max():.0f} mm apart, past the limit of {MAX_SPACING_MM}; {mend}")
    if voxels.dtype.kind == "f":
        voxels = np.rint(voxels)
        if (missing := ~np.isfinite(voxels)).any():
            refuse(hounsfield.missing_part(missing, volume.voxel_ml))
            voxels[missing] = AIR_HU
    refuse(hounsfield.wrong_values(voxels))
    if nifti.is_unplaced(volume.placement):
        refuse(f"its header gives no orientation (its qform and sform codes are 0); {mend}")
    if voxels.dtype != np.int16 or voxels.min() < AIR_HU:
        voxels = voxels.clip(AIR_HU, 32767).astype(np.int16, copy=False)
    upright = Volume(voxels, volume.affine).oriented("LPS")
    refuse(hounsfield.blank_slices(upright.voxels))
    if cause := anatomy.contradiction(upright.voxels, upright.spacing, check_size=not volume.from_scanner):
        refuse(f"its orientation or voxel size does not fit the anatomy: by its header, {cause}; {mend}")
    return replace(volume, voxels=voxels)


def write_volume(path: Path, volume: Volume) -> None:
    """NIfTI or NRRD, with a new header that is made from the affine alone."""
    write_on_grid(path, volume.voxels, Volume(volume.voxels, volume.affine))


def write_on_grid(path: Path, voxels: np.ndarray, scan: Volume) -> None:
    """Write `voxels` as NIfTI or NRRD, so that they overlie the file that `scan` was read from in every program.

    No text of that file's header travels with them.
    """
    voxels = voxels.view(np.uint8) if voxels.dtype == bool else voxels
    with atomic(path) as partial:
        if path.suffix == ".nrrd":
            _write_nrrd(partial, replace(scan, voxels=voxels))
        else:
            nifti.write_nifti(partial, voxels, scan.affine, scan.placement)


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
    affine, placement = nifti.placement_of(image)
    check_grid(path, image.shape, affine)
    if image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path}: holds colour or complex voxels; save one number a voxel")
    return Volume(nifti.read_voxels(path, image), affine, placement)


def itk_header(path: Path) -> Any:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def itk_affine(header: Any) -> np.ndarray:
    """From voxel indices to LPS millimetres."""
    rank, affine = header.GetDimension(), np.eye(4)
    if rank >= 3:
        affine[:3, :3] = (np.reshape(header.GetDirection(), (rank, rank)) * header.GetSpacing())[:3, :3]
        affine[:3, 3] = header.GetOrigin()[:3]
    return affine


def _read_itk(path: Path) -> Volume:
    import SimpleITK as sitk

    reader = itk_header(path)
    shape, affine = reader.GetSize(), itk_affine(reader)
    components = reader.GetNumberOfComponents()
    check_grid(path, (*shape, components) if components > 1 else shape, affine)
    voxels = None
    if path.suffix.lower() in (".mha", ".mhd"):
        sample = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID()))
        voxels = _inflate_metaimage(path, sample.dtype, math.prod(shape))
    try:
        voxels = sitk.GetArrayFromImage(reader.Execute()) if voxels is None else voxels
    except RuntimeError as error:
        if "encoding not available" in str(error):
            raise InputError(f"{path}: its compression is not supported; save it with gzip or uncompressed") from None
        raise
    return Volume(voxels.reshape(shape[2::-1]).T, SWAP_LPS_RAS @ affine)


def _inflate_metaimage(path: Path, dtype: np.dtype, count: int) -> np.ndarray | None:
    """The voxels of a compressed MHA or MHD, whose checksum ITK would ignore. None for any other."""
    with path.open("rb") as file:
        header: dict[bytes, bytes] = {}
        while b"ElementDataFile" not in header and (line := file.readline()):
            key, _, value = line.partition(b"=")
            header[key.strip()] = value.strip()
        data_file, is_true = os.fsdecode(header[b"ElementDataFile"]), (b"True", b"true", b"1")
        if header.get(b"CompressedData") not in is_true or data_file.startswith("LIST") or "%" in data_file:
            return None
        packed = file.read() if data_file.upper() == "LOCAL" else (path.parent / data_file).read_bytes()
    stream = isal_zlib.decompressobj(isal_zlib.MAX_WBITS | (16 if packed.startswith(b"\x1f\x8b") else 0))
    data = stream.decompress(packed, count * dtype.itemsize + 1)
    if not stream.eof:
        raise EOFError("the compressed data does not end where the header says")
    big_endian = any(header.get(key) in is_true for key in (b"BinaryDataByteOrderMSB", b"ElementByteOrderMSB"))
    return np.frombuffer(data, dtype.newbyteorder(">" if big_endian else "<"), count).astype(dtype)


def _write_nrrd(path: Path, volume: Volume) -> None:
    import SimpleITK as sitk

    image, affine_lps = sitk.GetImageFromArray(volume.voxels.T), SWAP_LPS_RAS @ volume.affine
    image.SetSpacing(volume.spacing.tolist())
    image.SetDirection((affine_lps[:3, :3] / volume.spacing).ravel().tolist())
    image.SetOrigin(affine_lps[:3, 3].tolist())
    if volume.placement is not None:
        # NRRD is for programs built on ITK, so ask that where it would put the NIfTI scan.
        with tempfile.TemporaryDirectory() as folder, suppress(RuntimeError):  # It refuses a sheared sform.
            probe = Path(folder, "probe.nii")
            nifti.write_nifti(probe, np.zeros((2, 2, 2), np.uint8), volume.affine, volume.placement)
            seen = itk_header(probe)
            image.SetSpacing(seen.GetSpacing())
            image.SetDirection(seen.GetDirection())
            image.SetOrigin(seen.GetOrigin())
    sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
