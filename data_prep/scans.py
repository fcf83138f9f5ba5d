"""Converting one labelled CT scan to NIfTI on its own grid, with the checks that training would make."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from data_prep.fingerprints import grid_code, pixels_code
from data_prep.jobs import Converted
from monai_ext.errors import InputError
from monai_ext.io.dicom_records import Series
from monai_ext.io.dicom_series import read_series, stack_series
from monai_ext.io.label_choice import Choice
from monai_ext.io.label_files import LabelFiles
from monai_ext.io.label_grid import place_mask
from monai_ext.io.label_volumes import as_volume
from monai_ext.io.structure_links import Link
from monai_ext.io.structure_masks import outline_series
from monai_ext.io.volumes import Volume, as_hounsfield, read_volume, write_volume
from monai_ext.lung.box import find_lung_box

#: Around the lungs, as CPCATNet's bundle crops a scan.
LUNG_MARGIN_MM = 15


def convert_structures(links: Sequence[Link], negatives: bool, lungs: bool, choice: Choice, folder: Path) -> Converted:
    """A series with its RTSTRUCT or SEG files. With `negatives`, one that lacks the chosen ROI has no lesion."""
    series = links[0].series
    if series.fault:
        raise InputError(series.fault)
    stack = stack_series(series)
    region, notes = outline_series(links, stack, choice, negatives)
    scan = as_hounsfield(read_series(series), series)
    return _write(scan, region.mask, region.name, stack.notes() + notes, lungs and links[0].structures.path, folder)


def convert_volumes(image: Path | Series, label: LabelFiles, lungs: bool, choice: Choice, folder: Path) -> Converted:
    """A volume or a series with label files."""
    masks, roi, note = label.masks(choice)
    scan = as_hounsfield(read_volume(image) if isinstance(image, Path) else read_series(image), image)
    mask, notes = None, [note, *(() if isinstance(image, Path) else stack_series(image).notes())]
    for path, read, voxels in masks:
        placed, how = place_mask(as_volume(read, voxels), scan, path, resample=True)
        mask = placed.voxels if mask is None else mask | placed.voxels
        notes += [how, "a probability map, cut at 0.5" * read.soft]
    assert mask is not None
    return _write(scan, mask, roi, notes, lungs and next(iter(label.files)), folder)


def _write(scan: Volume, mask: np.ndarray, roi: str, notes: list[str], label: Path | bool, folder: Path) -> Converted:
    """`label` is the file to name if the mask is out of the lungs' reach, or False if it need not be within it."""
    count, shows_lungs = np.count_nonzero(mask), None
    if label:
        upright = scan.oriented("LPS")
        box = find_lung_box(upright.voxels, upright.spacing.round(5), np.full(3, LUNG_MARGIN_MM))
        shows_lungs = box is not None
        reached = count if box is None else np.count_nonzero(Volume(mask, scan.affine).oriented("LPS").voxels[box])
        if count and not reached:
            raise InputError(
                f"{label}: lies more than {LUNG_MARGIN_MM} mm outside the box around the lungs, which training crops "
                "to; check the label, or use `lesionseg prepare ct` for a lesion elsewhere"
            )
        notes += (
            [f"{1 - reached / count:.0%} of the label lies outside the box around the lungs"] if reached < count else []
        )
    write_volume(folder / "image.nii.gz", scan)
    write_volume(folder / "label.nii.gz", Volume(mask, scan.affine))
    facts = {
        "roi": roi,
        "volume_ml": round(count * scan.voxel_ml, 3),
        "note": "; ".join(dict.fromkeys(filter(None, notes))),
    }
    return Converted("image.nii.gz", "label.nii.gz", pixels_code(scan), facts, grid_code(scan), shows_lungs)
