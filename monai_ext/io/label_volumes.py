"""Labels of scans, from NIfTI, NRRD and MHA, with the named and overlapping segments of 3D Slicer."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from monai_ext.errors import InputError, reading
from monai_ext.io.label_choice import lesion_of
from monai_ext.io.label_classes import Label, LabelClass
from monai_ext.io.label_grid import place_mask
from monai_ext.io.volumes import SWAP_LPS_RAS, Volume, check_grid, itk_affine, itk_header, read_volume

MAX_CLASSES = 1000


def read_volume_label(path: Path, prediction: bool = False) -> Label:
    """The classes of a label. A probability map has one: what is above one half.

    Args:
        prediction: keep its values as probabilities too, in case the rest of its collection shows that they are.
    """
    if path.suffix.lower() in (".nrrd", ".nhdr") and (segments := _read_segments(path)):
        return segments
    volume = read_volume(path)
    voxels = volume.voxels
    marked = voxels.ravel(order="K")[voxels.ravel(order="K") != 0]
    if voxels.dtype.kind == "f":
        if not np.isfinite(marked).all():  # Some programs fill what lies outside their view with NaN.
            voxels, marked = np.nan_to_num(voxels, posinf=0, neginf=0), marked[np.isfinite(marked)]
        if marked.size and np.abs(marked - marked.round()).max() > 0.01:
            return _probability_map(path, voxels, marked, volume.affine)
        marked = marked.round()
        voxels = voxels.round().astype(np.uint8 if 0 <= marked.min(initial=0) <= marked.max(initial=0) < 256 else int)
    values = [int(value) for value in np.unique(marked) if value]
    eight_bit = not values or 0 < values[0] <= values[-1] <= 255
    if len(values) > 16 and _is_graded(marked):
        if not eight_bit:
            raise _no_label(path, marked)
        return _probability_map(path, voxels / np.float32(255), marked / 255, volume.affine)
    if len(values) > MAX_CLASSES:
        raise _no_label(path, marked)
    classes, places = tuple(LabelClass(value=value) for value in values), tuple((0, value) for value in values)
    # A map of nearly nothing cannot be told from a mask of 0 and 1 by itself, unless it is of floats.
    could_be_map = prediction and eight_bit and volume.voxels.dtype.kind != "f" and values != [1]
    return Label(classes, (voxels,), places, volume.affine, levels=voxels if could_be_map else None)


def read_label(path: Path, grid: Volume | None = None, roi: str | None = None) -> Volume:
    """A bool mask of the label's one class, or of those that `roi` names. With `grid`, on that volume's voxels."""
    label = read_volume_label(path)
    mask = as_volume(label, label.mask(lesion_of(label, path, roi)))
    return mask if grid is None else place_mask(mask, grid, path)[0]


def as_volume(label: Label, mask: np.ndarray) -> Volume:
    """A `mask` that was made of `label`, with its place in space."""
    assert label.affine is not None
    return Volume(mask, label.affine)


def _is_graded(marked: np.ndarray) -> bool:
    """Whether most values seldom repeat from one voxel to the next, as those of classes do."""
    values, index, counts = np.unique(marked, return_inverse=True, return_counts=True)
    repeats = np.bincount(index[1:][index[1:] == index[:-1]], minlength=len(values))
    return bool(np.median(repeats / counts) < 0.5)


def _probability_map(path: Path, voxels: np.ndarray, marked: np.ndarray, affine: np.ndarray) -> Label:
    # Cubic resampling overshoots a little at both ends.
    if marked.min() < -0.3 or marked.max() > 1.3:
        raise _no_label(path, marked)
    mask = (voxels > 0.5).view(np.uint8)
    return Label((LabelClass(value=1),), (mask,), ((0, 1),), affine, soft=True)


def _no_label(path: Path, marked: np.ndarray) -> InputError:
    return InputError(
        f"{path}: values from {marked.min():g} to {marked.max():g} are neither classes nor probabilities; "
        "save whole numbers, resampled by nearest neighbour"
    )


def _read_segments(path: Path) -> Label | None:
    """A segmentation of Slicer's; None if the header names no segments."""
    with reading(path, "a volume"):
        with path.open("rb") as file:
            if not re.search(rb"^Segment\d+_Name:=", file.read(2**16), re.MULTILINE):
                return None
        import SimpleITK as sitk

        reader = itk_header(path)
        if reader.GetDimension() != 3:
            raise InputError(f"{path}: is a sequence of segmentations; save one of them")
        check_grid(path, reader.GetSize(), affine := itk_affine(reader))
        voxels = sitk.GetArrayFromImage(reader.Execute())
        layers = tuple(voxels.reshape(*voxels.shape[:3], -1).T)
        header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        numbers = sorted(int(match[1]) for key in header if (match := re.fullmatch(r"Segment(\d+)_Name", key)))
        classes, places = [], []
        for number in numbers:
            name, colour, value, layer = (
                header.get(f"Segment{number}_{key}") for key in ("Name", "Color", "LabelValue", "Layer")
            )
            # Before version 4.11 each segment was a layer of its own, marked with 1.
            mark, place = int(value or 1), int(layer or (0 if value else number))
            red, green, blue = (round(255 * float(level)) for level in (colour or "0 0 0").split())
            if (layers[place] == mark).any():  # An empty segment is one that a template made and nobody drew.
                classes.append(LabelClass(str(name).strip() or None, mark, (red, green, blue) if colour else None))
                places.append((place, mark))
    return Label(tuple(classes), layers, tuple(places), SWAP_LPS_RAS @ affine)
