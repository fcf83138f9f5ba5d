"""Outlines without holes. DICOM does not define a contour within another, and some programs fill both."""

from __future__ import annotations

import numpy as np

from monai_ext.io.polygons import trace_outlines

_Point = tuple[int, int]


def keyhole_outlines(mask_yx: np.ndarray) -> list[np.ndarray]:
    """One outline of (x, y) points for each piece of the mask, which reaches its holes by channels of no width.

    A channel runs halfway between two rows, so that it touches no pixel's centre.
    """
    outlines = trace_outlines(mask_yx)
    areas = [_signed_area(points) for points in outlines]
    holes = [number for number, area in enumerate(areas) if area * max(areas, key=abs) < 0]
    if not holes:
        return outlines
    rings = dict(enumerate(map(_half_steps, outlines)))
    owner = {point: number for number, ring in rings.items() for point in ring}
    # From right to left, so that a hole has taken in those that lead to it before it is joined itself.
    starts = [min(point for point in rings[number] if point[1] % 2) for number in holes]
    for x, y in sorted(starts, reverse=True):
        hole = rings.pop(owner[x, y])
        end = next((left, y) for left in range(x - 1, -2, -1) if (left, y) in owner)
        ring, first = rings[owner[end]], hole.index((x, y))
        ring[ring.index(end) : ring.index(end)] = [end, *hole[first:], *hole[: first + 1]]
    return [_corners(np.array(ring)) / 2 for ring in rings.values()]


def _signed_area(points: np.ndarray) -> float:
    x, y = points.T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def _half_steps(points: np.ndarray) -> list[_Point]:
    """Every point of an outline on the grid of half pixels, in that grid's whole numbers."""
    corners = np.rint(2 * points).astype(int)
    edges = np.roll(corners, -1, axis=0) - corners
    steps = np.sign(edges).repeat(np.abs(edges).max(axis=1), axis=0)
    return [(x, y) for x, y in (corners[0] + steps.cumsum(axis=0)).tolist()]


def _corners(points: np.ndarray) -> np.ndarray:
    onward = np.sign(np.roll(points, -1, axis=0) - points)
    return points[(onward != np.roll(onward, 1, axis=0)).any(axis=1)]
