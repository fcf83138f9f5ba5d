"""A CT series as a volume: slices ordered by position and laid on an even grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from monai_ext.errors import InputError, reading
from monai_ext.io.dicom_pixels import hounsfield_frames
from monai_ext.io.dicom_records import SAME_PLACE_MM, Frame, Series
from monai_ext.io.volumes import SWAP_LPS_RAS, Volume, check_grid

#: The longest stretch without slices that is interpolated, unless it is no more than two slices.
MAX_MISSING_MM = 10
#: The longest stretch in which each position may have several images, as where two steps of the table overlap.
_MAX_DOUBLED_MM = 10
_MODALITY_NAMES = {"PT": "PET"}


@dataclass(frozen=True)
class Stack:
    """Where a series' slices lie on its grid. Missing and uneven slices leave grid slices that no file fills.

    Attributes:
        slices: the frames at each distinct position, in ascending order; more than one where a slice is repeated.
        levels: each position as a grid index; whole numbers unless the spacing is irregular.
        gap: the usual distance between slices, in grid steps.
    """

    slices: list[list[Frame]]
    levels: np.ndarray
    gap: float
    shape: tuple[int, int, int]
    affine_lps: np.ndarray

    def notes(self) -> list[str]:
        """How the grid differs from the files."""
        counts = {
            "slices interpolated where the series has gaps": self.shape[2] - len(self.slices),
            "repeated slices dropped": sum(len(frames) - 1 for frames in self.slices),
        }
        return [f"{count} {what}" for what, count in counts.items() if count > 0]


def stack_series(series: Series) -> Stack:
    """Lay out the slices from their headers alone. Refuses a series that has a long gap or no common grid."""
    normal = series.normal
    if not normal.any():
        raise InputError(f"{series}: its header gives no usable pixel size or orientation; export it again")
    slices: list[list[Frame]] = []
    for frame in sorted(series.frames, key=lambda frame: normal @ frame.position_lps_mm):
        if not slices or normal @ np.subtract(frame.position_lps_mm, slices[-1][0].position_lps_mm) > SAME_PLACE_MM:
            slices.append([])
        slices[-1].append(frame)
    slices = [sorted(frames, key=lambda frame: (frame.number, frame.uid, frame.index)) for frames in slices]
    positions = np.array([frames[0].position_lps_mm for frames in slices])
    offsets = positions - positions[0]
    _check_gaps(series, np.diff(offsets @ normal))
    levels = _levels(offsets @ normal)
    step = offsets[-1] / levels[-1] if len(slices) > 1 else normal * series.thickness_mm
    if np.linalg.norm(np.cross(offsets - np.outer(levels, step), normal), axis=1).max() > 1:
        raise InputError(f"{series}: its slices are shifted against each other; export one acquisition at a time")
    affine = np.eye(4)
    affine[:3] = np.column_stack([series.steps_lps_mm, step, positions[0]])
    shape = (*series.shape_xy, round(levels[-1]) + 1)
    check_grid(series, shape, affine)
    return Stack(slices, levels, _usual(np.diff(levels)) if len(slices) > 1 else 1.0, shape, affine)


def read_series(series: Series) -> Volume:
    """The series in HU. Grid slices that no file fills are interpolated from their neighbours."""
    if series.modality != "CT":
        raise InputError(
            f"{series}: is {_MODALITY_NAMES.get(series.modality, series.modality)}, not CT; give a chest CT"
        )
    if series.fault:
        raise InputError(series.fault)
    stack = stack_series(series)
    decode = lru_cache(maxsize=2)(_decode)

    def pixels(frame: Frame) -> np.ndarray:
        return decode(frame.path)[frame.index]

    repeated = [frames for frames in stack.slices if len(frames) > 1]
    differing = sum(
        any(not np.array_equal(pixels(frames[0]), pixels(other)) for other in frames[1:]) for frames in repeated
    )
    doubled_mm = (differing - 1) * stack.gap * np.linalg.norm(stack.affine_lps[:3, 2])
    if differing > len(stack.slices) / 4 or doubled_mm > _MAX_DOUBLED_MM:
        raise InputError(f"{series}: is 4D, with several images at {differing} of its positions; export one phase")
    voxels = np.empty(stack.shape[::-1], np.int16)
    for index, level in enumerate(np.interp(range(stack.shape[2]), stack.levels, range(len(stack.levels)))):
        below, share = int(level + 1e-6), level % 1
        voxels[index] = pixels(stack.slices[below][0])
        if 1e-6 < share < 1 - 1e-6:
            voxels[index] = np.rint(voxels[index] * (1 - share) + pixels(stack.slices[below + 1][0]) * share)
    if _alternates(voxels[np.rint(stack.levels).astype(int), ::8, ::8]):
        raise InputError(f"{series}: its slices alternate between two passes; export one acquisition at a time")
    return Volume(voxels.T, SWAP_LPS_RAS @ stack.affine_lps, from_scanner=True)


def _check_gaps(series: Series, gaps_mm: np.ndarray) -> None:
    if not gaps_mm.size:
        return
    # A gap that occurs three times is the spacing of one part of the scan, and no hole.
    usual = max(_usual(gaps_mm), min(float(np.sort(gaps_mm)[-3:][0]), MAX_MISSING_MM))
    if (missing := gaps_mm.max() - usual) > max(MAX_MISSING_MM, 2 * usual) + 0.1:
        raise InputError(f"{series}: {missing:.0f} mm of its slices are missing in one place; export the whole series")


def _alternates(slices: np.ndarray) -> bool:
    """Whether, for a dozen slices on end, each is much more like the next but one than like the next."""
    if len(slices) < 14:
        return False
    values = slices.astype(np.float32)
    near, far = (np.abs(values[apart:] - values[:-apart]).mean(axis=(1, 2)) for apart in (1, 2))
    odd = far < 0.9 * np.minimum(near[:-1], near[1:])
    return bool(np.convolve(odd, np.ones(12), "valid").max() >= 11)


def _usual(gaps: np.ndarray) -> float:
    """The median, but always one of the gaps."""
    return float(np.sort(gaps)[(len(gaps) - 1) // 2])


def _levels(distances: np.ndarray) -> np.ndarray:
    """Grid indices for ascending distances from 0: on the coarsest grid that meets them all, if there is one."""
    if len(distances) == 1:
        return np.zeros(1)
    gaps = np.diff(distances)
    usual = _usual(gaps)
    for step in (usual, *(usual / parts for parts in (2, 3, 4, 5) if usual / parts > 0.49)):
        counts = np.rint(gaps / step)
        levels = np.concatenate([[0], counts.cumsum()])
        if counts.min() > 0 and np.abs(levels * distances[-1] / levels[-1] - distances).max() <= max(0.1 * step, 0.06):
            return levels
    return distances / distances[-1] * np.ceil(distances[-1] / max(gaps.min(), usual / 2))


def _decode(path: Path) -> list[np.ndarray]:
    with reading(path, "a DICOM image"):
        return hounsfield_frames(path)
