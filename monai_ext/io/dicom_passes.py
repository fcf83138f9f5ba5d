"""Dividing the slices under one series UID into acquisitions, each of them whole."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monai_ext.io.dicom_records import SAME_PLACE_MM, Frame, Series

#: How far the same value can differ once it is written with two decimals.
_ROUNDING = 0.0101
#: A scanner that steps along the patient numbers each step as an acquisition, and steps may overlap by this much.
_STEP_OVERLAP_MM = 10


def acquisitions(pieces: Sequence[Series]) -> list[Series]:
    """The acquisitions among `pieces`, which share a series UID and differ in the grid that their headers give."""
    groups: list[list[Series]] = []
    for piece in sorted(pieces, key=_precision, reverse=True):
        if (group := next((group for group in groups if _same_grid(group[0], piece)), None)) is None:
            groups.append([piece])
        else:
            group.append(piece)
    grids = [replace(group[0], frames=[frame for piece in group for frame in piece.frames]) for group in groups]
    for first, second in itertools.combinations([grid for grid in grids if count_positions(grid) > 1], 2):
        if first.frames and second.frames and _continues(first, second):
            first.frames, second.frames = first.frames + second.frames, []
            first.fault = f"{first}: its pixel size or matrix changes along the scan; reconstruct it on one grid"
    return [one for grid in grids if grid.frames for one in _passes(grid)]


def count_positions(series: Series) -> int:
    return 1 + int(np.count_nonzero(np.diff(heights(series.frames, series.normal)) > SAME_PLACE_MM))


def heights(frames: Sequence[Frame], normal: np.ndarray) -> np.ndarray:
    """Each frame's position along `normal` in mm, ascending."""
    return np.sort(np.array([frame.position_lps_mm for frame in frames]) @ normal)


def _spacing(series: Series) -> np.ndarray:
    return np.linalg.norm(series.steps_lps_mm, axis=0)


def _precision(piece: Series) -> tuple[int, int, list[float]]:
    """Of several roundings of one grid, that with the most digits is believed, and then that of the most slices."""
    return len(str(_spacing(piece).round(9).tolist())), len(piece.frames), piece.steps_lps_mm.ravel().tolist()


def _parallel(first: Series, second: Series) -> bool:
    directions = [series.steps_lps_mm / _spacing(series).clip(1e-9) for series in (first, second)]
    return bool(np.abs(directions[0] - directions[1]).max() < _ROUNDING)


def _same_grid(first: Series, second: Series) -> bool:
    same_size = first.shape_xy == second.shape_xy and np.abs(_spacing(first) - _spacing(second)).max() < _ROUNDING
    return same_size and _parallel(first, second)


def _continues(first: Series, second: Series) -> bool:
    """Whether they are parts of one scan, and not two reconstructions of the same stretch."""
    one, other = (heights(series.frames, first.normal) for series in (first, second))
    shorter, longer = sorted((one, other), key=len)
    # A run of odd slices in the middle of a scan lies in a gap of the rest.
    in_gap = not ((longer >= shorter[0] - SAME_PLACE_MM) & (longer <= shorter[-1] + SAME_PLACE_MM)).any()
    return _parallel(first, second) and (in_gap or not _overlap(one, other))


def _overlap(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether slices at these ascending heights cover the same stretch of the patient."""
    shared = min(one[-1], other[-1]) - max(one[0], other[0])
    if (shorter := min(np.ptp(one), np.ptp(other))) <= SAME_PLACE_MM:
        return bool(shared >= -SAME_PLACE_MM)
    return bool(shared > min(_STEP_OVERLAP_MM, shorter / 2))


def _passes(series: Series) -> list[Series]:
    """A new pass begins with each acquisition that goes back over the one before."""
    numbered = defaultdict(list)
    for frame in series.frames:
        numbered[frame.acquisition[::-1]].append(frame)
    passes: list[list[Frame]] = []
    normal, covered = series.normal, np.zeros(0)
    for _, frames in sorted(numbered.items()):
        own = heights(frames, normal)
        if not passes or _overlap(covered, own):
            passes.append([])
            covered = own
        passes[-1] += frames
        covered = np.union1d(covered, own)
    # Passes of a slice or two mean that the numbers tell nothing, or that one place was watched over time.
    if len(passes) == 1 or max(map(len, passes)) < 3:
        return [series]
    numbers = [frames[0].acquisition[0] for frames in passes]
    if min(numbers) < 1 or max(Counter(numbers).values()) > 1:
        numbers = list(range(1, len(passes) + 1))
    return [replace(series, frames=frames, acquisition=n) for frames, n in zip(passes, numbers, strict=True)]
