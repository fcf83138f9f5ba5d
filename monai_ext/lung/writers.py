"""The files of one scan's results."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from monai_ext.errors import InputError
from monai_ext.io.dicom_index import Series
from monai_ext.io.dicom_out import write_rtstruct, write_seg
from monai_ext.io.dicom_series import stack_series
from monai_ext.io.volumes import write_on_grid

if TYPE_CHECKING:
    from monai_ext.case import Case, Prediction

DICOM_FORMATS = {"seg": write_seg, "rtstruct": write_rtstruct}


def write_scan(folder: Path, case: Case, found: Prediction, formats: Collection[str]) -> list[str]:
    """Write the mask, and whichever `formats` the input allows. Returns notes for the tables, which name the others."""
    write_on_grid(folder / "mask.nii.gz", found.mask, found.image)
    if "probability" in formats:
        write_on_grid(folder / "probability.nii.gz", found.probability, found.image)
    wanted = sorted(DICOM_FORMATS.keys() & formats)
    if not isinstance(series := case.image, Series):
        return [f"no {' or '.join(wanted)} was written: the input is not DICOM"] if wanted else []
    notes = stack_series(series).notes()
    for name in wanted:
        try:
            DICOM_FORMATS[name](folder / f"{name}.dcm", found.mask, series, found.task.lesion, found.edited)
        except Exception as error:  # Whatever is wrong with the source's headers, the mask must not be lost with it.
            notes.append(f"no {name} was written: {_cause(error, series)}")
    return notes


def _cause(error: Exception, series: Series) -> str:
    """Without a path or a library's message, either of which may name the patient."""
    if isinstance(error, InputError):
        return str(error).replace(f"{series}:", "the series")
    return getattr(error, "strerror", None) or f"the series' headers allow none ({type(error).__name__})"
