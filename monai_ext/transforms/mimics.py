"""Synthetic opacities that are not tumours. Without them, a network takes whatever fills a lung for one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from monai.transforms import Randomizable, Transform

from monai_ext.transforms.canvas import COARSE, Canvas, grown, ramp


class RandMimicd(Randomizable, Transform):
    """With probability `prob`, add an effusion, a patchy pneumonia or a band of collapsed lung. The label stays."""

    def __init__(self, prob: float) -> None:
        self.prob = prob

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if not self.prob or self.R.rand() >= self.prob:
            return dict(data)
        canvas = Canvas(data, self.R)
        if not len(places := np.argwhere(canvas.pockets[0])):
            return dict(data)
        (self._effusion, self._pneumonia, self._band)[self.R.randint(3)](canvas, places[self.R.randint(len(places))])
        return {**data, "image": canvas.image()}

    def _effusion(self, canvas: Canvas, place: np.ndarray) -> None:
        """A crescent of fluid along the back of one lung, deeper towards its base."""
        lung = np.argwhere(canvas.pockets[0] == canvas.pockets[0][*place])
        back = lung[lung[:, 1] >= lung[:, 1].max() - 25 / (COARSE * canvas.spacing[1])]
        patch = canvas.around(back[np.abs(back - back.mean(axis=0)).sum(axis=1).argmin()], 0, 85)
        room = grown(patch.lung) | (patch.lung_share(10) > 0.55)
        to_wall_mm = np.cumsum(room[..., ::-1], axis=2, dtype=np.float32)[..., ::-1] * patch.spacing[1]
        depth_mm = self.R.uniform(5, 40) * (1 - self.R.uniform(0, 0.015) * patch.z)
        depth_mm = depth_mm * (1 + (patch.y.clip(max=0) / self.R.uniform(35, 75))) * (1 - (patch.x / 88) ** 4)
        patch.paint(patch.tissue(self.R.uniform(-5, 22)), ramp(depth_mm - to_wall_mm, self.R.uniform(2, 6)) * room)

    def _pneumonia(self, canvas: Canvas, place: np.ndarray) -> None:
        """From ground glass to a lace of dense patches with air between them."""
        radius = self.R.uniform(15, 55)
        patch = canvas.around(place, self.R.uniform(-0.5, 0.5) * radius, 1.5 * radius)
        inside = 1 - np.sqrt(patch.x**2 + patch.y**2 + patch.z**2) / radius + 0.2 * patch.noise(radius / 3)
        lace = self.R.uniform(0.15, 0.6) + self.R.uniform(0.05, 0.4) * patch.noise(self.R.uniform(1, 2.5))
        patch.paint(20, ramp(inside, 0.7) * lace.clip(0, 1) * patch.lung)

    def _band(self, canvas: Canvas, place: np.ndarray) -> None:
        """A thin curved sheet."""
        radius, normal = self.R.uniform(20, 60), self.R.normal(size=3) * (1, 1, 0.6)
        patch = canvas.around(place, 0, 1.3 * radius)
        a, b, c = (normal / np.linalg.norm(normal)).tolist()
        off_mm = np.abs(a * patch.x + b * patch.y + c * patch.z + 3 * patch.noise(radius / 3))
        taper = 1 - (patch.x**2 + patch.y**2 + patch.z**2) / radius**2
        half_mm = self.R.uniform(0.5, 3.5) * (taper + 0.3 * patch.noise(5))
        patch.paint(20, ramp(half_mm - off_mm, 2.5) * ramp(taper - 0.1, 0.2) * patch.lung * self.R.uniform(0.6, 1))
