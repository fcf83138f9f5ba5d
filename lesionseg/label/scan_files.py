"""Scans, their labels and their masks, as viewers send and expect them."""

from __future__ import annotations

import hashlib
import shutil
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from lesionseg.label.case_files import VOLUMES, CaseFiles, MaskFormat, suffix_of
from monai_ext.case import Prediction
from monai_ext.errors import InputError
from monai_ext.io.label_grid import on_grid
from monai_ext.io.label_volumes import read_label
from monai_ext.io.volumes import Volume, as_hounsfield, read_volume, write_on_grid


class ScanFiles(CaseFiles):
    """An image is a `Volume`."""

    image_suffixes = label_suffixes = VOLUMES
    mask_suffixes = (".nii.gz", ".nii", ".nrrd")
    dimension = 3
    # At 0.2 s of one core a sample, 1,600 take 320 s. That leaves time to read and validate ten scans in ten minutes.
    epochs, epoch_size = 4, 400

    def read(self, path: Path) -> Volume:
        return read_volume(path)

    def is_same(self, image: Volume, other: Volume) -> bool:
        try:
            other = on_grid(other, image, "the upload")
        except InputError:
            return False
        planes = zip(image.voxels.T, other.voxels.T, strict=True)
        return all(np.allclose(mine, theirs, atol=0.01, equal_nan=True) for mine, theirs in planes)

    def content(self, path: Path, image: Volume) -> str:
        voxels = as_hounsfield(image, path).oriented("LPS").voxels
        return hashlib.sha256(voxels.tobytes("F")).hexdigest()[:20]

    def copy_label(self, label: Path, path: Path, image: Volume, target: Path) -> Path:
        read_label(label, image)
        return shutil.copyfile(label, target.with_name(target.name + suffix_of(label.name, VOLUMES).lower()))

    def write_mask(self, target: Path, found: Prediction, path: Path, wanted: MaskFormat) -> None:
        write_on_grid(target, found.mask.astype(wanted.dtype), found.image)
        if wanted.suffix == ".nrrd" and not wanted.compress:
            sitk.WriteImage(sitk.ReadImage(str(target)), str(target), useCompression=False)
