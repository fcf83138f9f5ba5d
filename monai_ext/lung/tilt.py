"""Undoing a gantry's tilt, so that the network sees the slices of a straight scan."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from monai_ext.errors import InputError
from monai_ext.io.volumes import MAX_VOXELS
from monai_ext.transforms.base import GridTransform, GridTransformd, without_metadata

#: Lanczos interpolation. Linear would blur a thick slice's neighbours into it, which moves the outlines.
_TAPS = np.arange(-2, 4)


class Straighten(GridTransform):
    """Cut a sheared (1, X, Y, Z) scan again, square to the direction that its slices are stacked in.

    It gains slices at both ends, where the nearest voxels repeat. A scan that is merely rotated stays as it is: an
    oblique series is usually made to follow a patient who lies askew.
    """

    def __call__(self, image: MetaTensor) -> MetaTensor:
        axes, to_source, slides = image.affine.numpy()[:3, :3], np.eye(4), []
        values = without_metadata(image)
        for axis in (0, 1):
            slope, side = -axes[:, axis] @ axes[:, 2] / (axes[:, 2] @ axes[:, 2]), image.shape[1 + axis]
            if abs(slope) * side < 0.5:  # Nowhere by more than a quarter of a slice.
                continue
            depth, added = values.shape[3], math.ceil(abs(slope) * (side // 2))
            if math.prod(values.shape[:3]) * (depth + 2 * added) > MAX_VOXELS:
                name = image.meta.get("filename_or_obj", "the scan")
                raise InputError(f"{name}: is so tilted that it would pass {MAX_VOXELS:,} voxels; crop it to the chest")
            starts = slope * (np.arange(side) - side // 2) - added
            values = _shift_lines(values, axis, starts, depth + 2 * added)
            to_source[2, axis], to_source[2, 3] = slope, to_source[2, 3] + starts[0]
            slides.append((axis, starts, depth))
        return self.moved(image, values, to_source, slides=slides)

    def back(self, values: torch.Tensor, record: dict[str, Any]) -> torch.Tensor:
        for axis, starts, depth in reversed(record["slides"]):
            values = _shift_lines(values, axis, -starts, depth)
        return values


class Straightend(GridTransformd):
    transform = Straighten()


def _shift_lines(values: torch.Tensor, axis: int, starts: np.ndarray, depth: int) -> torch.Tensor:
    """`depth` slices, in which each line across `axis` begins at its own fractional slice of `values`."""
    source = values[0].permute(2, 1, 0)
    result = source.new_empty((depth, *source.shape[1:]))
    low, high = (float(bound) for bound in source.aminmax())
    for line, start in enumerate(starts):
        levels = torch.arange(depth + len(_TAPS) - 1) + (math.floor(start) + _TAPS[0])
        sheet = source.select(2 - axis, line)[levels.clamp(0, len(source) - 1)].float()
        weights = np.sinc(start % 1 - _TAPS) * np.sinc((start % 1 - _TAPS) / 3)
        total = torch.zeros(depth, sheet.shape[1])
        for tap, weight in enumerate(weights / weights.sum()):
            total.add_(sheet[tap : tap + depth], alpha=weight)
        total.clamp_(low, high)
        result.select(2 - axis, line).copy_(total if result.is_floating_point() else total.round_())
    return result.permute(2, 1, 0)[None]
