"""The connected parts of a mask, each of which counts as one lesion."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_ext.evaluation.metrics import bounding_box


class Part(NamedTuple):
    """A connected part of a mask: its bounding box, and which voxels of that box it holds."""

    box: tuple[slice, ...]
    inside: np.ndarray
    size: int

    @property
    def voxels(self) -> np.ndarray:
        """Their (size, axes) indices."""
        return np.argwhere(self.inside) + np.array([side.start for side in self.box])


def parts(mask: np.ndarray) -> list[Part]:
    """Largest first. Voxels that touch at a corner are one part."""
    outer = bounding_box(mask)
    if not mask[outer].size:
        return []
    labels, _ = ndimage.label(mask[outer], np.ones((3,) * mask.ndim))
    found = []
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        inside = labels[box] == number
        moved = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, box, strict=True))
        found.append(Part(tuple(moved), inside, int(np.count_nonzero(inside))))
    return sorted(found, key=lambda part: -part.size)
