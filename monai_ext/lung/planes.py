"""What the network sees of a scan at once: a slice, then planes at set distances above and below it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform

from monai_ext.errors import InputError, fraction
from monai_ext.transforms.base import smooth_field


def plane_offsets(context_mm: Sequence[float]) -> tuple[float, ...]:
    """Each channel's distance above the slice to outline, which comes first."""
    if not isinstance(context_mm, (list, tuple)) or not all(isinstance(mm, (int, float)) for mm in context_mm):
        raise InputError(f"context_mm must be a list of distances such as [-8,8], not {context_mm!r}")
    return (0.0, *map(float, context_mm))


def planes_at(slices: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
    """(Z, X, Y) `slices`, interpolated at `levels` of any shape. Past either end the last slice repeats."""
    levels = levels.clamp(0, len(slices) - 1)
    below, above = (slices[whole.long()].float() for whole in (levels.floor(), levels.ceil()))
    return below.lerp_(above, levels.frac()[..., None, None])


class RandResliced(Randomizable, Transform):
    """With probability `prob`, cut a training sample out of its scan again, along a tilted and wavy surface.

    That gives cross-sections which no slice of a small cohort has: a higher diaphragm, a heart beside another hilum.

    Args:
        degrees: the largest tilt about either axis.
        wave_mm: the typical height of the waves.
        stretch: the most by which the body is lengthened or shortened.
    """

    def __init__(self, prob: float, degrees: float = 12, wave_mm: float = 8, stretch: float = 1.3) -> None:
        self.prob = fraction("reslice_share", prob)
        self.degrees, self.wave_mm, self.stretch = degrees, wave_mm, stretch

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if not self.prob or self.R.rand() >= self.prob:
            return dict(data)
        slices, labels = data["scan"]
        shape, spacing = slices.shape[1:], data["spacing_mm"]
        knots = self.R.normal(0, self.wave_mm * self.R.uniform(0.3, 1.3), (6, 5))
        for axis, across in enumerate(np.meshgrid(np.linspace(-0.5, 0.5, 6), np.linspace(-0.5, 0.5, 5), indexing="ij")):
            knots += across * shape[axis] * spacing[axis] * np.tan(np.radians(self.R.uniform(-1, 1) * self.degrees))
        lift_mm = smooth_field(knots[None], shape)
        if (tumour := data["label"] > 127).any():  # The surface still goes through the tumour that it was drawn for.
            lift_mm -= lift_mm[tumour].mean()
        offsets_mm = torch.tensor(data["offsets_mm"]).view(-1, 1, 1) * self.stretch ** self.R.uniform(-1, 1)
        levels = ((lift_mm + offsets_mm) / spacing[2] + data["level"]).clamp_(0, len(slices) - 1)
        below = levels[:1].long()
        above = (below + 1).clamp_(max=len(slices) - 1)
        # Mostly one slice or the other: blending them everywhere would blur what is sharp in a real slice.
        share = (levels[:1].frac() * 2.5 - 0.75).clamp_(0, 1)
        image, label = (
            part.gather(0, below).float().lerp_(part.gather(0, above).float(), share) for part in (slices, labels)
        )
        return {**data, "image": torch.cat([image, slices.gather(0, levels[1:].round_().long())]), "label": label}


class RandSlabd(Randomizable, Transform):
    """With probability `prob`, cut a training sample's scan off within `reach_mm` above and below its slice.

    Some collections keep only the slices around each tumour. Past their ends the planes repeat, and a network would
    learn that as the sign of a tumour if tumour-free samples never showed it.
    """

    def __init__(self, prob: float, reach_mm: float = 25) -> None:
        self.prob, self.reach_mm = fraction("slab_share", prob), reach_mm

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if not self.prob or self.R.rand() >= self.prob or data["label"].any():
            return dict(data)
        below, above = (self.R.uniform(0, self.reach_mm, 2) / data["spacing_mm"][2]).astype(int)
        first = max(data["level"] - below, 0)
        scan, level = tuple(part[first : data["level"] + above + 1] for part in data["scan"]), data["level"] - first
        image = planes_at(scan[0], level + torch.tensor(data["offsets_mm"]) / data["spacing_mm"][2])
        return {**data, "scan": scan, "level": level, "image": image}


class RandThickSliced(Randomizable, Transform):
    """With probability `prob`, blend a training sample's planes and label as a slice up to `thickest_mm` would."""

    def __init__(self, prob: float, thickest_mm: float = 7) -> None:
        self.prob, self.thickest_mm = fraction("thick_share", prob), thickest_mm

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        apart_mm = data["spacing_mm"][2]
        if not self.prob or self.R.rand() >= self.prob or apart_mm >= self.thickest_mm:
            return dict(data)
        reach = (self.R.uniform(apart_mm, self.thickest_mm) / apart_mm - 1) * 0.6
        within = data["level"] + torch.tensor([-reach, 0, reach])
        levels = within + torch.tensor(data["offsets_mm"])[:, None] / apart_mm
        image, label = (
            planes_at(part, at).mean(dim=1) for part, at in zip(data["scan"], (levels, within[None]), strict=True)
        )
        return {**data, "image": image, "label": label}
