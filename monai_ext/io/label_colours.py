"""Telling the colours that were painted in a mask from those that smoothed edges and JPEG add."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

#: Colours that lie closer than this many levels are numbers of classes, with nothing between them to blend.
LEAST_CONTRAST = 32
#: The share of a mask's contrast by which noise may move a colour.
_NOISE = 0.15


@dataclass(frozen=True)
class Painting:
    """`shades[marks[row, column]]` is the colour that was painted there: one grey level, or red, green and blue.

    Attributes:
        rough: the shades are estimates.
        fading: its brightest part is no even area of a lesser grey, so it could be a probability map.
    """

    marks: np.ndarray
    shades: list[tuple[int, ...]]
    rough: bool = False
    fading: bool = False


def find_painting(pixels: np.ndarray, lossy: bool) -> Painting:
    """`pixels` is (rows, columns, 1) of whole numbers or (rows, columns, 3) uint8; `lossy` if it was a JPEG."""
    if pixels.shape[2] == 1 and (plain := _black_and_white(pixels[..., 0], lossy)):
        return plain
    index, points = _distinct(pixels)
    counts, even = (np.bincount(part.ravel(), minlength=len(points)) for part in (index, even_areas(index)))
    dark = points.max(axis=1) < LEAST_CONTRAST / 2
    base = int(np.argmax(np.where(dark, even + 1, 0)) if dark.any() else counts.argmax())
    reach = np.abs(points - points[base]).max(axis=1)
    graded = lossy or len(points) > 64 or (len(points) > 8 and np.count_nonzero(even) < len(points) / 2)
    rough = graded and reach.max() >= LEAST_CONTRAST
    if rough:
        shades = _estimates(points, counts, even, base, reach)
        top = max(shades, key=np.max)
        level = counts[np.abs(points - top).max(axis=1) <= 3].sum() > counts[reach > reach.max() / 2].sum() / 2
        fading = top.max() == 255 or not level
    else:
        shades, fading = _unblended(points, even, base, reach), graded
    shades = [shade for shade in shades if not _is_margin(shade, pixels)]
    marks = _assign(index, points, np.array(shades), bool(rough))
    return Painting(marks, [tuple(map(int, shade)) for shade in shades], bool(rough), bool(fading))


def even_areas(values: np.ndarray) -> np.ndarray:
    """The values of those pixels that equal all eight neighbours."""
    return values[1:-1, 1:-1][_even(values)]


def _even(values: np.ndarray) -> np.ndarray:
    across = (values[:, :-2] == values[:, 1:-1]) & (values[:, 2:] == values[:, 1:-1])
    middle = values[:, 1:-1]
    return across[:-2] & across[1:-1] & across[2:] & (middle[:-2] == middle[1:-1]) & (middle[2:] == middle[1:-1])


def _black_and_white(grey: np.ndarray, lossy: bool) -> Painting | None:
    """Nearly all masks are so, and need no search."""
    low, high = int(grey.min()), int(grey.max())
    if low == high:
        return Painting(np.zeros(grey.shape, np.uint8), [(low,)], rough=lossy and low > 0)
    if low == 0 and not lossy and np.count_nonzero(grey == high) == np.count_nonzero(grey):
        return Painting((grey > 0).view(np.uint8), [(0,), (high,)])
    return None


def _distinct(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's number among the distinct colours, and those colours in ascending order."""
    if pixels.shape[2] == 1 and pixels.dtype == np.uint8:
        used = np.bincount(pixels.ravel(), minlength=256) > 0
        return (used.cumsum() - 1).astype(np.uint8)[pixels[..., 0]], np.flatnonzero(used)[:, None]
    shifts = np.array([16, 8, 0] if pixels.shape[2] == 3 else [0])
    codes = sum(pixels[..., channel].astype(np.int64) << shift for channel, shift in enumerate(shifts))
    runs = np.ravel(codes)
    values = np.unique(np.append(runs[1:][runs[1:] != runs[:-1]], runs[0]))[:, None]
    return np.asarray(np.searchsorted(values[:, 0], codes)), (values >> shifts) & 255 if len(shifts) == 3 else values


def _unblended(points: np.ndarray, even: np.ndarray, base: int, reach: np.ndarray) -> list[np.ndarray]:
    """Every colour but those of thin lines that are a mix of two others."""
    shades = [points[number] for number in dict.fromkeys([base, *np.flatnonzero(even)])]
    for number in np.argsort(-reach):
        point = points[number]
        if number != base and not even[number]:
            pairs = (pair for pair in itertools.combinations(shades, 2) if np.ptp(pair, axis=0).max() >= LEAST_CONTRAST)
            mixes = (a + (b - a) * _share(point, a, b).clip(0, 1) for a, b in pairs)
            if not any(np.abs(mix - point).max() <= 2 for mix in mixes):
                shades.append(point)
    return shades


def _estimates(
    points: np.ndarray, counts: np.ndarray, even: np.ndarray, base: int, reach: np.ndarray
) -> list[np.ndarray]:
    """The colours of the even areas. Those within the noise of another count only if they fill a body of their own."""
    shades = [points[base]]
    for number in np.argsort(-even)[: np.count_nonzero(even >= 12)]:
        apart = min(np.abs(points[number] - shade).max() for shade in shades)
        if apart > _NOISE * reach.max() or (apart and even[number] > max(400, 0.8 * counts[number])):
            shades.append(points[number])
    if max(np.abs(shade - points[base]).max() for shade in shades) < 0.6 * reach.max():
        # The brightest object is too small to have an even middle. In grey, bright means white with a soft edge.
        bright = reach > 0.6 * reach.max()
        mean = np.average(points[bright], axis=0, weights=counts[bright]).round()
        shades.append(np.array([255]) if points.shape[1] == 1 and points.max() > 160 else mean)
    elif points.shape[1] == 1 and len(shades) == 2 and shades[1][0] >= 240:
        shades[1] = np.array([255])
    if shades[0].max() < LEAST_CONTRAST / 2:
        shades[0] = shades[0] * 0
    return shades


def _is_margin(shade: np.ndarray, pixels: np.ndarray) -> bool:
    """Whether a shade is the frame's black margin, showing where a white outline overshot, as in CVC-ClinicDB.

    That is darker than paint but lighter than a first class's number, smaller than the white, and off the centre.
    """
    if len(shade) > 1 or not 5 < shade[0] < LEAST_CONTRAST:
        return False
    places = np.argwhere(pixels[..., 0] == shade[0]) / pixels.shape[:2] - 0.5
    central = np.count_nonzero(np.hypot(*places.T) < 1 / 3)
    return bool(len(places) < np.count_nonzero(pixels == 255) and central <= len(places) / 20)


def _share(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """How far along the way from `start` to `end` each colour lies."""
    way = (end - start).astype(float)
    return (points - start) @ way / (way @ way)


def _assign(index: np.ndarray, points: np.ndarray, shades: np.ndarray, rough: bool) -> np.ndarray:
    """Each pixel's number in `shades`."""
    if len(shades) == 2:  # Above 128 of 255, as the polyp collections' JPEG masks are cut.
        return (_share(points, *shades) > 128.4 / 255).view(np.uint8)[index]
    distances = np.stack([np.square(points - shade).sum(axis=1) for shade in shades])
    marks = distances.argmin(axis=0).astype(np.uint8 if len(shades) < 256 else np.int32)[index]
    if not rough or min(marks.shape) < 3:
        return marks
    from scipy.ndimage import distance_transform_edt

    # The soft edge between two colours may pass through a third, so an edge goes to the nearest area instead.
    unsure = ~np.pad(_even(marks), 1, mode="edge")
    return marks[tuple(distance_transform_edt(unsure, return_distances=False, return_indices=True))]
