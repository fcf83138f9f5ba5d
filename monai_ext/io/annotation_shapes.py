"""Filling the shapes of annotation tools. Their points are (x, y) from the top left corner of the first pixel."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from monai_ext.io.polygons import fill_outline


@dataclass(frozen=True)
class Shape:
    """`numbers` and `data` are as the file gives them; `draw` says what they mean for each `kind`."""

    kind: str
    numbers: Sequence[Any] = ()
    data: Any = None


def draw(shape: Shape, size: tuple[int, int]) -> np.ndarray:
    """The pixels of a picture of `size` (rows, columns) whose centres lie inside."""
    numbers = np.array(shape.numbers, float).ravel()
    if not np.isfinite(numbers).all():
        raise ValueError("a point is not a number")
    if shape.kind == "polygon":
        return fill_outline(numbers.reshape(-1, 2) - 0.5, size)
    if shape.kind == "circle":  # Its centre, and a point on it.
        radius = np.hypot(*(numbers[2:4] - numbers[:2]))
        return _ellipse(size, numbers[0], numbers[1], radius, radius, 0)
    if shape.kind == "ellipse":
        return _ellipse(size, *numbers)
    if shape.kind == "column runs":
        return _runs(_coco_counts(shape.data) if isinstance(shape.data, str) else shape.data, size[::-1]).T
    left, top = numbers[:2].astype(int)
    if shape.kind == "row runs":  # Within a box of left, top, width and height.
        if numbers[2] * numbers[3] > 4 * size[0] * size[1]:
            raise ValueError("a mask is larger than its picture")
        patch = _runs(shape.data, (int(numbers[3]), int(numbers[2])))
    else:  # A PNG in base64, and the corners of its box.
        patch = np.asarray(Image.open(io.BytesIO(base64.b64decode(shape.data))).convert("L")) > 0
    canvas = Image.new("1", size[::-1])
    canvas.paste(Image.fromarray(patch), (int(left), int(top)))
    return np.asarray(canvas.convert("L")) > 0


def _ellipse(size: tuple[int, int], x: float, y: float, across: float, down: float, degrees: float) -> np.ndarray:
    rows, columns = np.ogrid[: size[0], : size[1]]
    offsets = ((columns + 0.5 - x) + 1j * (rows + 0.5 - y)) * np.exp(-1j * np.radians(degrees))
    return (offsets.real * down) ** 2 + (offsets.imag * across) ** 2 < (across * down) ** 2


def _runs(lengths: Sequence[Any], size: tuple[int, ...]) -> np.ndarray:
    """Runs of background and of object by turns."""
    counts = np.array(lengths, float).astype(np.int64)
    if counts.sum() != size[0] * size[1]:
        raise ValueError("a mask's runs do not add up to its size")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(size)


def _coco_counts(text: str) -> list[int]:
    """COCO writes each run in groups of five bits, and from the fourth on as its change from the last but one."""
    counts: list[int] = []
    number = shift = 0
    for code in (ord(letter) - 48 for letter in text):
        number, shift = number | (code & 31) << shift, shift + 5
        if not code & 32:
            number -= 1 << shift if code & 16 else 0
            counts.append(number + (counts[-2] if len(counts) > 2 else 0))
            number = shift = 0
    return counts
