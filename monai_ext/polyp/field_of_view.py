"""Finding the endoscope's live picture on a screen that also shows margins, text, insets and earlier stills."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import ConvexHull

#: The frame is examined at about this many pixels along its shorter side.
_EXAMINED_SIDE = 100
#: A screen's margin is darker than this, unless the whole frame is dim.
_MARGIN_BELOW = 36
#: A second picture is part of the view if it is this tall or this large, as a share of the largest one.
_PEER_LENGTH, _PEER_AREA = 0.7, 0.4
#: A box that is smaller than this share of the frame is more likely the lit part of a dark view than the view itself.
_LEAST_AREA = 0.2


@dataclass(frozen=True)
class FieldOfView:
    """`box` is the rows and columns of the live picture; `tissue` is where it shows any, at a low resolution."""

    box: tuple[slice, slice]
    tissue: np.ndarray

    def without_corners(self, view: np.ndarray) -> np.ndarray:
        """The box's RGB pixels, at any size, made black outside the round or eight-sided picture."""
        inside = Image.new("1", view.shape[1::-1])
        if len(edge := np.argwhere(self.tissue & ~ndimage.binary_erosion(self.tissue))):
            corners = edge[ConvexHull(edge).vertices] / (np.array(self.tissue.shape) - 1) * view.shape[:2]
            ImageDraw.Draw(inside).polygon(corners[:, ::-1].ravel().tolist(), fill=1)
        return view * np.asarray(inside)[..., None]

    def without_margins(self, pixels: np.ndarray) -> np.ndarray:
        """The whole frame, made black outside the picture."""
        result = np.zeros_like(pixels)
        result[self.box] = self.without_corners(pixels[self.box])
        return result


def find_field_of_view(pixels: np.ndarray) -> FieldOfView:
    """The live picture in a (rows, columns, 3) uint8 frame. Its box is the whole frame if that is in doubt."""
    height, width = pixels.shape[:2]
    step = max(min(height, width) // _EXAMINED_SIDE, 1)
    shown = _shows_tissue(pixels[step // 2 :: step, step // 2 :: step].astype(np.int16))
    whole = FieldOfView((slice(0, height), slice(0, width)), shown)
    if not shown.any():
        return whole
    columns = _main_stretch(shown.sum(axis=0))
    rows = _main_stretch(shown[:, columns].sum(axis=1))
    tall, wide = shown[rows, columns].shape
    if tall * wide < _LEAST_AREA * shown.size or not 0.5 <= tall / wide <= 2:
        return whole

    def enlarged(stretch: slice, examined: int, length: int) -> slice:
        return slice(stretch.start * step, length if stretch.stop == examined else min(stretch.stop * step, length))

    box = (enlarged(rows, shown.shape[0], height), enlarged(columns, shown.shape[1], width))
    return FieldOfView(box, shown[rows, columns])


def _shows_tissue(rgb: np.ndarray) -> np.ndarray:
    """Pixels that are lit, or dark but red as a shadowed lumen is. Text, a panel and a scope guide's inset are not."""
    red, green, blue = np.moveaxis(rgb, -1, 0)
    brightness = rgb.max(axis=2)
    lit = brightness > min(_MARGIN_BELOW, np.percentile(brightness, 90) / 4)
    reddish, relief = red - blue > 4, ndimage.morphological_gradient(green, 3)
    inset = (green - red > 80) & (ndimage.uniform_filter((relief < 4).astype(np.float32), 15) > 0.15)
    panel = ~reddish & (ndimage.uniform_filter((relief < 2).astype(np.float32), 15) > 0.3)
    return ndimage.binary_opening((lit | reddish) & ~inset & ~panel, np.ones((7, 7), bool))


def _main_stretch(counts: np.ndarray) -> slice:
    """The largest unbroken stretch of lines that show something, joined with those that are nearly as large."""
    stretches = [found[0] for found in ndimage.find_objects(ndimage.label(counts > 0)[0])]
    main = counts[max(stretches, key=lambda stretch: counts[stretch].sum())]
    kept = [
        stretch
        for stretch in stretches
        if counts[stretch].max() >= _PEER_LENGTH * main.max() or counts[stretch].sum() >= _PEER_AREA * main.sum()
    ]
    return slice(kept[0].start, kept[-1].stop)
