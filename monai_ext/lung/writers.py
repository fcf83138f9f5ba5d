"""The files of one scan's results."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monai_ext.errors import InputError, first_line
from monai_ext.io.dicom_index import Series
from monai_ext.io.dicom_out import write_rtstruct, write_seg
from monai_ext.io.dicom_series import stack_series
from monai_ext.io.volumes import Volume, write_volume

if TYPE_CHECKING:
    from monai_ext.case import Case, Prediction

DICOM_FORMATS = {"seg": write_seg, "rtstruct": write_rtstruct}


def write_scan(folder: Path, case: Case, found: Prediction, formats: Collection[str]) -> list[str]:
    """Write the mask, and whichever `formats` the input allows. Returns notes for the tables."""
    write_volume(folder / "mask.nii.gz", Volume(found.mask, found.image.affine))
    if "probability" in formats:
        write_volume(folder / "probability.nii.gz", Volume(found.probability, found.image.affine))
    wanted = sorted(DICOM_FORMATS.keys() & formats)
    if not isinstance(case.image, Series):
        return [f"no {' or '.join(wanted)} was written: the input is not DICOM"] if wanted else []
    for name in wanted:
        _write_dicom(folder, name, found.mask, case.image)
    return stack_series(case.image).notes()


def _write_dicom(folder: Path, name: str, mask: np.ndarray, series: Series) -> None:
    try:
        DICOM_FORMATS[name](folder / f"{name}.dcm", mask, series)
    except (AttributeError, TypeError, ValueError) as error:  # highdicom's answers to a source that is not valid.
        raise InputError(
            f"{series}: its headers allow no valid {name} ({first_line(error)}); use --format nifti"
        ) from error
