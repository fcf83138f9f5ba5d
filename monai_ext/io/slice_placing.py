"""Putting the flat pieces of an outline on the slices of a scan. A level is an index along its slice axis."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from monai_ext.errors import InputError
from monai_ext.io.dicom_series import Stack

#: How far from a slice a contour may lie and still be on it, as a share of the distance between slices.
_ON_SLICE = 0.3
_SAME_PLANE_MM = 0.25
#: Planes that lie further apart are separate lesions, and no slices of a scan.
_THICKEST_MM = 20.5


class Placer:
    """Places pieces by their coordinates, without letting one slide onto a slice that it was not drawn on.

    Attributes:
        outside: how many pieces lay beyond the first or last slice.
        step_mm: the distance from one level to the next.
    """

    def __init__(self, stack: Stack, source: object) -> None:
        self.stack, self.source, self.outside = stack, source, 0
        self.shape_yx = stack.shape[1], stack.shape[0]
        self._to_index = np.linalg.inv(stack.affine_lps)
        self.step_mm = 1 / float(np.linalg.norm(self._to_index[2, :3]))

    def to_index(self, points_lps_mm: np.ndarray) -> np.ndarray:
        return points_lps_mm @ self._to_index[:3, :3].T + self._to_index[:3, 3]

    def level_of(self, points: np.ndarray) -> float:
        """The level of a piece with these `points`, which are indices. It must be parallel to the slices."""
        if np.ptp(points[:, 2]) >= 2 * _ON_SLICE * self.stack.gap:
            raise self._off_slices()
        return float(points[:, 2].mean())

    def planes(self, levels: Collection[float]) -> np.ndarray:
        """The distinct `levels`, ascending."""
        ordered = np.sort(list(levels))
        return ordered[np.diff(ordered, prepend=-np.inf) * self.step_mm > _SAME_PLANE_MM]

    def spacing_of(self, levels: Collection[float], repeats: int) -> float | None:
        """The distance between the planes at `levels`, if they lie evenly and `repeats` neighbours are that close."""
        gaps = np.diff(self.planes(levels))
        if not gaps.size or (closest := gaps[gaps < 1.2 * gaps.min()]).size < repeats:
            return None
        multiples = gaps[gaps < 4 * closest.mean()] / closest.mean()
        return float(closest.mean()) if np.abs(multiples - multiples.round()).max() < 0.2 else None

    def differs(self, spacing: float | None, levels: Collection[float]) -> bool:
        """Whether planes at `levels`, each `spacing` thick, are of other slices than the scan's own."""
        gap, slices = self.stack.gap, self.stack.levels
        if spacing is None or abs(spacing - gap) < 0.1 * gap or spacing * self.step_mm > _THICKEST_MM:
            return False
        planes = self.planes(levels)
        planes = planes[(planes > slices[0] - gap / 2) & (planes < slices[-1] + gap / 2)]
        nearest = np.abs(planes[:, None] - slices).argmin(axis=1)
        if (np.abs(slices[nearest] - planes) > _ON_SLICE * gap / 3).any():
            return True
        # Where the scan itself has wider or missing slices, neighbours among them are just its own.
        return spacing > gap and not (np.diff(nearest) == 1).any()

    def snap(self, level: float, planes: np.ndarray, thickness: float | None) -> float | None:
        """The plane that a piece at `level` belongs to; None if it lies beyond the scan.

        Args:
            planes: those of all pieces of its region.
            thickness: of each piece, if it was drawn on other slices. Otherwise it must lie on one of the scan's.
        """
        levels, gap = self.stack.levels, self.stack.gap
        if thickness is not None:
            reach = max(thickness, gap) / 2
            if levels[0] - reach <= level <= levels[-1] + reach:
                return float(planes[np.abs(planes - level).argmin()])
        elif abs((nearest := levels[np.abs(levels - level).argmin()]) - level) <= _ON_SLICE * gap:
            return float(nearest)
        elif 0 < (above := np.searchsorted(levels, level)) < len(levels):
            if levels[above] - levels[above - 1] > 1.5 * gap:  # Drawn on a slice that is missing.
                return round(level, 1)
            raise self._off_slices()
        self.outside += 1
        return None

    def fill(self, mask: np.ndarray, planes: dict[float, np.ndarray], thickness: float | None) -> None:
        """Mark the `planes` in the (Z, Y, X) `mask`. Each slice takes the nearest plane that reaches it."""
        if not planes:
            return
        known = np.sort(list(planes)) if thickness else np.union1d(self.stack.levels, list(planes))
        for index in range(len(mask)):
            # The nudge gives a slice that lies halfway between two planes to one of them, whatever the rounding.
            at = index + 0.02 * bool(thickness)
            nearest = known[np.abs(known - at).argmin()]
            above = min(int(np.searchsorted(known, at)), len(known) - 1)
            if thickness:
                bridged = known[above - 1] < at <= known[above] < known[above - 1] + 1.2 * thickness
            else:  # Across a gap in the scan, only if the region is on both sides.
                bridged = known[above - 1] in planes and known[above] in planes and known[0] <= at <= known[-1]
            if nearest in planes and (bridged or abs(nearest - at) <= (thickness or self.stack.gap) / 2 + 1e-6):
                mask[index] |= planes[nearest]

    def _off_slices(self) -> InputError:
        return InputError(
            f"{self.source}: its contours do not lie on the CT's slices; export the CT they were drawn on"
        )
