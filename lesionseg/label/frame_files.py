"""Frames, their labels and their masks, as viewers send and expect them.

Slicer reads with ITK, which takes a picture's DPI for its spacing and ignores its EXIF orientation. It saves a frame,
and a frame's label, as a volume of one slice.
"""

from __future__ import annotations

import hashlib
import math
import shutil
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from lesionseg.label.case_files import VOLUMES, CaseFiles, MaskFormat
from monai_ext.case import Prediction
from monai_ext.errors import InputError, reading
from monai_ext.files import checksum, digest
from monai_ext.io.images import IMAGE_SUFFIXES, check_size, decode_image, eight_bit, read_image, write_image
from monai_ext.io.in_memory import read_frame
from monai_ext.io.label_images import read_mask_for
from monai_ext.io.volumes import is_volume

#: Two decoders of one JPEG may differ by a few of its 255 levels.
_DECODERS_DIFFER = 4
_DIGITS_TO_LETTERS = str.maketrans("0123456789", "ghijklmnop")


class FrameFiles(CaseFiles):
    """An image is a (rows, columns, 3) uint8 array."""

    image_suffixes = IMAGE_SUFFIXES
    label_suffixes = (*VOLUMES, *IMAGE_SUFFIXES)
    mask_suffixes = (".png", ".nii.gz", ".nii", ".nrrd")
    dimension = 2
    # At 0.8 s of one core a frame, eight training frames take 192 s, or twice that if a preset's batch is of 16.
    epochs, epoch_size = 30, None

    def read(self, path: Path) -> np.ndarray:
        return read_frame(eight_bit(_one_slice(path))) if is_volume(path) else read_image(path)

    def is_same(self, image: np.ndarray, other: np.ndarray) -> bool:
        return image.shape == other.shape and np.abs(image.astype(np.int16) - other).max() <= _DECODERS_DIFFER

    def content(self, path: Path, image: np.ndarray) -> str:
        return hashlib.sha256(image.tobytes()).hexdigest()[:20]

    def copy_label(self, label: Path, path: Path, image: np.ndarray, target: Path) -> Path:
        copy, drawn = target.with_name(f"{target.name}.png"), label
        if is_volume(label):
            write_image(drawn := copy, _one_slice(label).max(axis=2) > 0)
        try:
            write_image(copy, read_mask_for(drawn, path, image.shape[:2]))
        except InputError as error:
            copy.unlink(missing_ok=True)
            raise InputError(str(error).replace(str(drawn), str(label))) from None
        return copy

    def write_mask(self, target: Path, found: Prediction, path: Path, wanted: MaskFormat) -> None:
        pixels = found.mask.astype(wanted.dtype)
        mask = sitk.GetImageFromArray(pixels if wanted.suffix == ".png" else pixels[None])
        _write_like(target, mask, path, wanted.compress)

    def as_case(self, upload: Path, folder: Path) -> Path:
        return self._write_png(folder / "frame.png", upload) if is_volume(upload) else upload

    def for_viewer(self, path: Path, case: str, folder: Path) -> Path:
        """Slicer stacks the pictures of one folder whose names differ only in a number, in its downloads too.

        So each frame gets letters of its own in its name. One that ITK would not show as we read it becomes a PNG.
        """
        letters = digest(case, checksum(path))[:8].translate(_DIGITS_TO_LETTERS)
        (home := folder / letters).mkdir(parents=True, exist_ok=True)
        (pixels, orientation), header = decode_image(path), _header(path)
        seen_by_itk = header and (*header.GetSize()[::-1], header.GetNumberOfComponents())
        if orientation == 1 and seen_by_itk == pixels.shape:
            return shutil.copyfile(path, home / f"{case}-{letters}{path.suffix}")
        return self._write_png(home / f"{case}-{letters}.png", path)

    def _write_png(self, target: Path, path: Path) -> Path:
        _write_like(target, sitk.GetImageFromArray(self.read(path), isVector=True), path)
        return target


def _header(path: Path) -> sitk.ImageFileReader | None:
    """None for a format that ITK does not read, such as WebP."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        return None
    return reader


def _one_slice(path: Path) -> np.ndarray:
    """(rows, columns, samples) of a volume that stands for a frame."""
    if (header := _header(path)) is None:
        raise InputError(f"{path}: cannot be read as a volume; it may be truncated or damaged")
    size: list[int] = [*header.GetSize(), 1]
    columns, rows, *more = size
    if math.prod(more) > 1:
        raise InputError(
            f"{path}: is a stack of {math.prod(more)} pictures, as Slicer makes of numbered files, and not one frame; "
            "open the frame with Next Sample, or with Single File ticked"
        )
    check_size(path, columns, rows)
    with reading(path, "a volume"):
        return sitk.GetArrayFromImage(header.Execute()).reshape(rows, columns, -1)


def _write_like(target: Path, image: sitk.Image, path: Path, compress: bool = True) -> None:
    """Write `image` with the spacing, origin and direction that ITK gives the file at `path`."""
    if (header := _header(path)) is not None:
        theirs, rank = header.GetDimension(), image.GetDimension()
        shared, direction = min(theirs, rank), np.eye(rank)
        image.SetSpacing((*header.GetSpacing(), 1)[:rank])
        image.SetOrigin((*header.GetOrigin(), 0)[:rank])
        if theirs <= rank:
            direction[:shared, :shared] = np.reshape(header.GetDirection(), (theirs, theirs))
        image.SetDirection(direction.ravel().tolist())
    sitk.WriteImage(image, str(target), compress)
