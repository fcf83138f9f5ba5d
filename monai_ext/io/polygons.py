"""Between closed outlines and masks on one slice. Points are (x, y) pixel indices; masks are indexed [y, x]."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def fill_outline(points_xy: np.ndarray, shape_yx: tuple[int, int]) -> np.ndarray:
    """The pixels whose centres are inside, by the even-odd rule."""
    start = points_xy.round(4)
    end = np.roll(start, -1, axis=0)
    first, last = (
        np.ceil(bound(start[:, 1], end[:, 1])).clip(0, shape_yx[0]).astype(int) for bound in (np.minimum, np.maximum)
    )
    counts = last - first
    edge = np.repeat(np.arange(len(start)), counts)
    rows = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts - first, counts)
    (x0, y0), (x1, y1) = start[edge].T, end[edge].T
    columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).clip(0, shape_yx[1]).astype(int)
    crossings = np.zeros((shape_yx[0], shape_yx[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, columns), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def fill_outlines(outlines: Sequence[np.ndarray], shape_yx: tuple[int, int], xor: bool = False) -> np.ndarray:
    """An outline inside another is a hole. Outlines that are repeated or only overlap are joined, unless `xor`."""
    mask = np.zeros(shape_yx, bool)
    larger: list[np.ndarray] = []
    for fill in sorted((fill_outline(points, shape_yx) for points in outlines), key=np.count_nonzero, reverse=True):
        if not xor and any(np.array_equal(fill, other) for other in larger):
            continue
        if xor or any(np.count_nonzero(fill & other) >= 0.98 * np.count_nonzero(fill) for other in larger):
            mask ^= fill
        else:
            mask |= fill
        larger.append(fill)
    return mask


def trace_outlines(mask_yx: np.ndarray) -> list[np.ndarray]:
    """Outlines that run halfway between inside and outside pixels, so that filling them gives the mask back."""
    from skimage.measure import find_contours

    outlines = []
    for contour in find_contours(np.pad(mask_yx, 1), 0.5):
        points = contour[:-1, ::-1] - 1
        turns = (np.roll(points, -1, axis=0) - points != points - np.roll(points, 1, axis=0)).any(axis=1)
        outlines.append(points[turns])
    return outlines
