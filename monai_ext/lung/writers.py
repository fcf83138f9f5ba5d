"""The files of one scan's results."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monai_ext.errors import InputError
from monai_ext.io.dicom_index import Series
from monai_ext.io.dicom_out import write_rtstruct, write_seg
from monai_ext.io.dicom_series import stack_series
from monai_ext.io.volumes import Volume, write_on_grid

if TYPE_CHECKING:
    from monai_ext.case import Case, Prediction

DICOM_FORMATS = {"seg": write_seg, "rtstruct": write_rtstruct}
_SHEARED = (
    "the scan is tilted, which ITK reads from NRRD and MHA but not from NIfTI; there, lay the mask on it by index"
)


def write_scan(folder: Path, case: Case, found: Prediction, formats: Collection[str]) -> list[str]:
    """Write the mask, and whichever `formats` the input allows. Returns notes for the tables, which name the others."""
    write_on_grid(folder / "mask.nii.gz", found.mask, found.image)
    if "probability" in formats:
        write_on_grid(folder / "probability.nii.gz", found.probability, found.image)
    wanted = sorted(DICOM_FORMATS.keys() & formats)
    if not isinstance(series := case.image, Series):
        notes = [f"no {' or '.join(wanted)} was written: the input is not DICOM"] if wanted else []
        return [*notes, _SHEARED] if found.image.placement is None and _is_sheared(found.image) else notes
    notes = stack_series(series).notes()
    for name in wanted:
        try:
            DICOM_FORMATS[name](folder / f"{name}.dcm", found.mask, series, found.task.lesion, found.edited)
        except Exception as error:  # Whatever is wrong with the source's headers, the mask must not be lost with it.
            notes.append(f"no {name} was written: {_cause(error, series)}")
    return notes


def _is_sheared(scan: Volume) -> bool:
    directions = scan.affine[:3, :3] / scan.spacing
    return not np.allclose(directions.T @ directions, np.eye(3), atol=0.005)


def _cause(error: Exception, series: Series) -> str:
    """Without a path or a library's message, either of which may name the patient."""
    if isinstance(error, InputError):
        return str(error).replace(f"{series}:", "the series")
    return getattr(error, "strerror", None) or f"the series' headers allow none ({type(error).__name__})"
