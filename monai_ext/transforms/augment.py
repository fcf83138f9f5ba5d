"""Random training transforms for a 2D `image` and its `label`, both (channels, rows, columns)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from torch.nn import functional as F

from monai_ext.errors import fraction
from monai_ext.transforms.base import like, plain, smooth_field, white_noise

Window = tuple[slice, slice]
#: The usual lung box, across and front to back.
_CHEST_MM = torch.tensor([300.0, 220.0])


class RandWarpd(Randomizable, Transform):
    """Mirror, then with probability `prob` rotate, zoom and shift in one resampling.

    Args:
        dihedral: choose among all eight flips and quarter turns; otherwise only mirror the first axis.
        degrees: largest rotation.
        zoom: smallest and largest magnification.
        shift: largest shift, as a share of the side.
        padding: `zeros` or `border`, for what comes in from outside.
        bend: the typical displacement of a smooth distortion, as a share of the side.
        ripple: the same for a finer one, which changes the shapes of organs. With it, both vary in strength.
        least_view_mm: a slice of a scan that was cut out narrower than this is mostly shrunk to its true scale, amid
            its mirror images.
    """

    def __init__(
        self,
        prob: float,
        dihedral: bool,
        degrees: float,
        zoom: tuple[float, float],
        shift: float,
        padding: str,
        bend: float = 0,
        ripple: float = 0,
        least_view_mm: float = 0,
    ) -> None:
        self.ripple, self.least_view_mm = ripple, least_view_mm
        self.prob, self.dihedral, self.padding = prob, dihedral, padding
        self.degrees, self.zoom, self.shift, self.bend = degrees, zoom, shift, bend

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        both = torch.cat([plain(data["image"]).float(), plain(data["label"]).float()])
        if self.R.rand() < 0.5:
            both = both.flip(1)
        if self.dihedral:
            both = both.rot90(self.R.randint(4), (1, 2))
        if self.R.rand() < self.prob:
            angle = math.radians(self.R.uniform(-self.degrees, self.degrees))
            scale = math.exp(-self.R.uniform(*np.log(self.zoom)))
            cos, sin = scale * math.cos(angle), scale * math.sin(angle)
            dx, dy = self.R.uniform(-2 * self.shift, 2 * self.shift, 2)
            y, x = (torch.arange(1 - side, side, 2) / side for side in both.shape[1:])
            grid = torch.stack([cos * x + dx - sin * y[:, None], sin * x + dy + cos * y[:, None]])
            padding, strength = self.padding, self.R.uniform(0.2, 1.3) if self.ripple else 1
            for amount, count in ((self.bend, 5), (self.ripple, 11)):
                if amount:
                    grid += smooth_field(self.R.normal(0, 2 * amount * strength, (2, count, count)), both.shape[1:])
            if self.least_view_mm:
                view_mm = torch.tensor(data["spacing_mm"][:2]) * torch.tensor(both.shape[1:])
                if view_mm.max() < self.least_view_mm and self.R.rand() < 0.8:
                    grid, padding = grid * (_CHEST_MM / view_mm).flip(0).view(2, 1, 1), "reflection"
            both = F.grid_sample(both[None], grid.permute(1, 2, 0)[None], padding_mode=padding, align_corners=False)[0]
        return {**data, "image": both[:-1], "label": both[-1:]}


class RandColourd(Randomizable, Transform):
    """What differs between endoscopes, on 0..255 RGB: white balance, gain, gamma, saturation, contrast and focus."""

    def __init__(self, prob: float = 0.85) -> None:
        self.prob = prob

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if self.R.rand() >= self.prob:
            return dict(data)
        image = plain(data["image"]).float() / 255
        gains = torch.from_numpy(np.exp(self.R.normal(0, 0.1, 3) + self.R.uniform(-0.35, 0.25))).float()
        image = (image * gains.view(3, 1, 1)).clamp_(1e-9, 1)
        image = image.log_().mul_(math.exp(self.R.uniform(-0.3, 0.3))).exp_()  # A power is slow on a CPU.
        image = torch.lerp(image.mean(dim=0, keepdim=True), image, self.R.uniform(0.6, 1.35))
        image = torch.lerp(image.mean(dim=(1, 2), keepdim=True), image, self.R.uniform(0.75, 1.2))
        if self.R.rand() < 0.3:
            image = _refocus(image, self.R.uniform(-1, 1))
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
        image = plain(data["image"]).float()[None]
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


class RandScannerd(Randomizable, Transform):
    """What differs between scanners and patients, on a z-scored slice: level, contrast, sharpness and noise."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = _refocus(plain(data["image"]), self.R.uniform(-0.7, 0.7))
        noise = torch.from_numpy(self.R.normal(0, 0.06 * self.R.rand() ** 2, image.shape)).float()
        return {**data, "image": image * self.R.uniform(0.88, 1.12) + self.R.uniform(-0.2, 0.2) + noise}


class RandTissued(Randomizable, Transform):
    """The same on planes in HU: the lungs' density, the level of soft tissue, contrast agent, sharpness and noise."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        hu = plain(data["image"])
        shift = smooth_field(self.R.normal(self.R.uniform(-15, 15), 7, (4, 4)), hu.shape[1:]) * (hu > -300)
        shift.add_((hu + 800).abs_().sub_(200).clamp_(max=0), alpha=self.R.uniform(-0.55, 0.35))
        agent = self.R.choice([-self.R.uniform(0.85, 1), self.R.uniform(-0.7, 0.6), 0])
        # Blood lies between soft tissue and the top of the window, where bone stays.
        shift.add_(torch.minimum(hu - self.R.uniform(35, 55), 5 * (self.high - hu)).clamp_(min=0), alpha=agent)
        hu = _refocus(shift.add_(hu), self.R.uniform(-0.9, 0.8))
        if agent < -0.7 or self.R.rand() < 0.35:  # Taking the agent out takes the blood's grain with it.
            hu.add_(white_noise(self.R, hu.shape), alpha=6 + 29 * self.R.rand() ** 3)
        return {**data, "image": hu.clamp_(self.low, self.high)}


def _refocus(image: torch.Tensor, blur: float) -> torch.Tensor:
    """A negative `blur` sharpens."""
    total = F.pad(image, (1, 1, 1, 1), mode="replicate")
    total = (total[:, :-2] + total[:, 1:-1]).add_(total[:, 2:])
    return torch.lerp(image, (total[..., :-2] + total[..., 1:-1]).add_(total[..., 2:]).div_(9), blur)


class RandPolypCropd(Randomizable, Transform):
    """Crop a full-size frame: with probability `empty_prob` away from every polyp, with `zoom_prob` onto one.

    Both kinds come in the same sizes, so that magnification does not give away which it is.
    """

    def __init__(self, empty_prob: float, zoom_prob: float) -> None:
        self.empty_prob, self.zoom_prob = empty_prob, zoom_prob

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        mask = plain(data["label"])[0].numpy() > 0
        draw = self.R.rand()
        if draw >= self.empty_prob + self.zoom_prob:
            return dict(data)
        window = polyp_free_window(mask, self.R) if draw < self.empty_prob else self._polyp_window(mask)
        if window is None:
            return dict(data)
        return {**data, **{key: like(data[key], plain(data[key])[:, *window]) for key in ("image", "label")}}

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
    for share in np.linspace(0.8, 0.35, 40):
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
