"""Random training transforms for a colonoscopy `image` and its `label`, both (channels, rows, columns)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from torch.nn import functional as F

from monai_ext.errors import fraction
from monai_ext.transforms.augment import RandWarpd, refocus
from monai_ext.transforms.base import smooth_field, with_metadata, without_metadata

Window = tuple[slice, slice]


class RandColourd(Randomizable, Transform):
    """What differs between endoscopes, on 0..255 RGB: white balance, gain, gamma, saturation, contrast and focus."""

    def __init__(self, prob: float = 0.85) -> None:
        self.prob = prob

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if self.R.rand() >= self.prob:
            return dict(data)
        image = without_metadata(data["image"]).float() / 255
        gains = torch.from_numpy(np.exp(self.R.normal(0, 0.1, 3) + self.R.uniform(-0.35, 0.25))).float()
        image = (image * gains.view(3, 1, 1)).clamp_(1e-9, 1)
        image = image.log_().mul_(math.exp(self.R.uniform(-0.3, 0.3))).exp_()  # A power is slow on a CPU.
        image = torch.lerp(image.mean(dim=0, keepdim=True), image, self.R.uniform(0.6, 1.35))
        image = torch.lerp(image.mean(dim=(1, 2), keepdim=True), image, self.R.uniform(0.75, 1.2))
        if self.R.rand() < 0.3:
            image = refocus(image, self.R.uniform(-1, 1))
        return {**data, "image": image.clamp(0, 1) * 255}


class RandPoorViewd(Randomizable, Transform):
    """With probability `prob`, a frame as a moving endoscope sees it: from afar, out of focus, badly lit or tinted."""

    def __init__(self, prob: float) -> None:
        self.prob = fraction("poor_view_share", prob)
        self.afar = RandWarpd(prob=1, dihedral=False, degrees=20, zoom=(0.45, 0.8), shift=0.2, padding="reflection")

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if not self.prob or self.R.rand() >= self.prob:
            return dict(data)
        afar, blurred, lit, tinted = self.R.rand(4) < (0.35, 0.5, 0.5, 0.4)
        if afar:
            data = self.afar.set_random_state(state=self.R)(data)  # type: ignore[operator]
        image = without_metadata(data["image"]).float()[None]
        size = image.shape[2:]
        if blurred and not afar:  # By a different amount along each side, as motion does.
            coarse = [max(round(side / self.R.uniform(1.5, 6)), 2) for side in size]
            image = F.interpolate(F.interpolate(image, coarse, mode="bilinear", antialias=True), size, mode="bicubic")
        if tinted:
            mixing = torch.from_numpy(np.eye(3) + self.R.normal(0, 0.13, (3, 3))).float()
            image = torch.einsum("oc,bchw->bohw", mixing / mixing.sum(dim=1, keepdim=True), image)
        if lit:
            image = image * smooth_field(self.R.normal(self.R.uniform(-0.4, 0.6), 0.3, (3, 3)), size).exp()
        return {**data, "image": image[0].clamp(0, 255)}


class RandPolypCropd(Randomizable, Transform):
    """Crop a full-size frame: with probability `empty_prob` away from every polyp, with `zoom_prob` onto one.

    Both kinds come in the same sizes, so that magnification does not give away which it is.
    """

    def __init__(self, empty_prob: float, zoom_prob: float) -> None:
        self.empty_prob, self.zoom_prob = empty_prob, zoom_prob

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        mask = without_metadata(data["label"])[0].numpy() > 0
        draw = self.R.rand()
        if draw >= self.empty_prob + self.zoom_prob:
            return dict(data)
        window = polyp_free_window(mask, self.R) if draw < self.empty_prob else self._polyp_window(mask)
        if window is None:
            return dict(data)
        return {
            **data,
            **{key: with_metadata(data[key], without_metadata(data[key])[:, *window]) for key in ("image", "label")},
        }

    def _polyp_window(self, mask: np.ndarray) -> Window | None:
        needed = 0.6 * np.count_nonzero(mask)
        share = self.R.uniform(0.4, 1)
        for _ in range(20):
            window = _random_window(mask.shape, share, self.R)
            if np.count_nonzero(mask[window]) >= needed:
                return window
            share = min(share * 1.03, 1)
        return None


def polyp_free_window(mask: np.ndarray, random: np.random.RandomState) -> Window | None:
    """A large window, 35 to 80 % of each side, that stays 2 % clear of `mask`; None if the polyp leaves no room."""
    margin = max(mask.shape) // 50
    for share in [*np.linspace(0.8, 0.35, 40), *[0.35] * 40]:
        window = _random_window(mask.shape, share, random)
        if not mask[tuple(slice(max(side.start - margin, 0), side.stop + margin) for side in window)].any():
            return window
    return None


def _random_window(shape: tuple[int, ...], share: float, random: np.random.RandomState) -> Window:
    def side(length: int) -> slice:
        size = int(np.clip(length * share * random.uniform(0.9, 1.1), 1, length))
        start = random.randint(length - size + 1)
        return slice(start, start + size)

    return side(shape[0]), side(shape[1])


class RandBannerd(Randomizable, Transform):
    """With probability `prob`, cover a strip of a frame with a coloured banner, as an endoscope's messages do.

    Some collections of healthy frames all carry one, which must not become the sign that there is no polyp.
    """

    def __init__(self, prob: float) -> None:
        self.prob = fraction("banner_share", prob)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if not self.prob or self.R.rand() >= self.prob:
            return dict(data)
        image, label = without_metadata(data["image"]).clone(), without_metadata(data["label"]).clone()
        rows, columns = image.shape[1:]
        tall, wide = int(rows * self.R.uniform(0.05, 0.1)), int(columns * self.R.uniform(0.3, 0.7))
        top, left = self.R.randint(rows - tall), self.R.randint(columns - wide)
        banner = image[:, top : top + tall, left : left + wide]
        colour = (0, 0, self.R.randint(120, 220)) if self.R.rand() < 0.6 else self.R.randint(0, 200, 3)
        banner[:] = torch.tensor(colour).view(3, 1, 1)
        letters = smooth_field(self.R.randn(tall // 2 + 1, wide // 2 + 1), (tall, wide)) > 0.4
        letters[:, int(wide * self.R.uniform(0.5, 1)) :] = False
        letters[torch.arange(tall) * 8 // max(tall, 1) % 4 == 0] = False
        banner[:, letters] = 235
        label[:, top : top + tall, left : left + wide] = 0
        return {**data, "image": with_metadata(data["image"], image), "label": with_metadata(data["label"], label)}
