"""A label as a set of classes, before anyone has said which of them is the lesion."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from isal import isal_zlib

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class LabelClass:
    """One thing that a label marks, with whatever the file tells it by.

    Attributes:
        value: its grey level, palette index, voxel value or number.
        colour: red, green and blue from 0 to 255.
        description: a second name, which DICOM SEG has.
        rough: its value or colour is an estimate, as in a JPEG.
        background: it is a picture's black or 0, and is taken only when asked for.
        backdrop: it lines nearly all of a picture's border.
    """

    name: str | None = None
    value: int | None = None
    colour: Colour | None = None
    description: str | None = None
    rough: bool = False
    background: bool = False
    backdrop: bool = False

    @property
    def shade(self) -> tuple[int, ...] | None:
        """Its colour, or else its value as a grey."""
        return self.colour or (None if self.value is None else (self.value,) * 3)

    def __str__(self) -> str:
        """As `--roi` takes it."""
        if self.name or self.shade is None:
            return self.name or "unnamed"
        return str(self.shade[0]) if len(set(self.shade)) == 1 else "#{:02x}{:02x}{:02x}".format(*self.shade)


class Packed:
    """An array kept compressed, so that a whole collection's labels fit in memory. `np.asarray` gives it back."""

    def __init__(self, array: np.ndarray) -> None:
        self._transposed = np.isfortran(array)
        array = np.ascontiguousarray(array.T if self._transposed else array)
        self._shape, self._dtype, self._bytes = array.shape, array.dtype, isal_zlib.compress(array.data.cast("B"), 1)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        array = np.frombuffer(isal_zlib.decompress(self._bytes), self._dtype).reshape(self._shape)
        return array.T if self._transposed else array


@dataclass(frozen=True)
class Label:
    """The classes of one picture or volume.

    Attributes:
        layers: arrays of one shape. Classes that overlap are in different ones.
        places: for each class, its layer and the number that marks it there.
        affine: a volume's, from indices to RAS millimetres.
        levels: its values as probabilities from 0 to 255, if it could be a probability map.
        soft: it fades as a probability map does.
    """

    classes: tuple[LabelClass, ...]
    layers: tuple[np.ndarray | Packed, ...] = field(repr=False)
    places: tuple[tuple[int, int], ...]
    affine: np.ndarray | None = None
    levels: np.ndarray | Packed | None = field(default=None, repr=False)
    soft: bool = False

    def mask(self, chosen: Collection[LabelClass]) -> np.ndarray:
        """The `chosen` classes joined, as a bool array."""
        mask = None
        for number, packed in enumerate(self.layers):
            places = zip(self.classes, self.places, strict=True)
            if marks := [mark for one, (layer, mark) in places if layer == number and one in chosen]:
                layer = np.asarray(packed)
                for mark in marks:
                    mask = layer == mark if mask is None else mask | (layer == mark)
        return np.zeros_like(np.asarray(self.layers[0]), bool) if mask is None else mask

    def packed(self, with_levels: bool = False) -> Label:
        """The same in little memory."""
        levels = Packed(np.asarray(self.levels)) if with_levels and self.levels is not None else None
        return replace(self, layers=tuple(Packed(np.asarray(layer)) for layer in self.layers), levels=levels)

    def named(self, name_of: Callable[[LabelClass], str | None]) -> Label:
        """With the names that something outside the file gives to the classes that have none."""
        classes = (one if one.name or one.background else replace(one, name=name_of(one)) for one in self.classes)
        return replace(self, classes=tuple(classes))
