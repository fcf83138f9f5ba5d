"""Synthetic opacities that are not tumours. Without them, a network takes whatever fills a lung for one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from monai.transforms import Randomizable, Transform

from monai_ext.errors import fraction
from monai_ext.lung.box import AIR_BELOW_HU, CROPPED_BELOW_MM
from monai_ext.lung.canvas import COARSE, Canvas, grown, ramp


class RandMimicd(Randomizable, Transform):
    """With probability `prob`, add a large vessel, an effusion, a pneumonia or a band of collapsed lung, unlabelled."""

    def __init__(self, prob: float) -> None:
        self.prob = fraction("mimic_share", prob)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if not self.prob or self.R.rand() >= self.prob:
            return dict(data)
        canvas = Canvas(data, self.R)
        if not (depth_mm := canvas.draw_lung()).any():
            return dict(data)
        kinds = (self._vessel, self._vessel, self._effusion, self._pneumonia, self._band)
        kinds[self.R.randint(len(kinds))](canvas, depth_mm)
        return {**data, "image": canvas.image()}

    def _vessel(self, canvas: Canvas, depth_mm: np.ndarray) -> None:
        """A smooth tube through all the planes: a winding aorta, or an artery beside the hilum."""
        if (canvas.spacing * canvas.hu.shape[1:]).max() < CROPPED_BELOW_MM:
            return  # The mediastinum is not in the middle of a cut-out.
        aorta = self.R.rand() < 0.65
        radius, lean = (self.R.uniform(11, 20), 0.2) if aorta else (self.R.uniform(4, 9), 0.45)
        place = canvas.draw_place(depth_mm, radius * self.R.uniform(0, 0.9 if aorta else 2), spread_mm=20)
        patch = canvas.around(place, 0, float(np.abs(canvas.offsets_mm).max()) + radius + 5)
        oval = self.R.uniform(0.87, 1.15)
        x, y = (along - self.R.normal(0, lean) * patch.z for along in (patch.x, patch.y))
        inside_mm = radius * (1 + (not aorta) * self.R.uniform(-0.012, 0.012) * patch.z) - np.hypot(x * oval, y / oval)
        room = (grown(patch.lung) | (patch.hu < 100)) & ((patch.hu > AIR_BELOW_HU) | patch.lung)
        if aorta:  # It lies in some fat.
            patch.paint(-70, ramp(inside_mm + self.R.uniform(0, 2.5), 2) * room * ~grown(patch.lung))
        blood = self.R.normal(42, 7) if self.R.rand() < 0.7 else self.R.uniform(60, 200)
        patch.paint(patch.tissue(blood, mottle_hu=3), ramp(inside_mm, self.R.uniform(1.5, 4)) * room)

    def _effusion(self, canvas: Canvas, depth_mm: np.ndarray) -> None:
        """A crescent of fluid along the back of one lung, deeper towards its base."""
        lung = np.argwhere(depth_mm)
        back = lung[lung[:, 1] >= lung[:, 1].max() - 25 / (COARSE * canvas.spacing[1])]
        patch = canvas.around(back[np.abs(back - back.mean(axis=0)).sum(axis=1).argmin()], 0, 85)
        room = grown(patch.lung) | (patch.lung_share(10) > 0.55)
        to_wall_mm = np.cumsum(room[..., ::-1], axis=2, dtype=np.float32)[..., ::-1] * patch.spacing[1]
        fluid_mm = self.R.uniform(5, 40) * (1 - self.R.uniform(0, 0.015) * patch.z)
        fluid_mm = fluid_mm * (1 + (patch.y.clip(max=0) / self.R.uniform(35, 75))) * (1 - (patch.x / 88) ** 4)
        patch.paint(
            patch.tissue(self.R.uniform(-5, 22), mottle_hu=3), ramp(fluid_mm - to_wall_mm, self.R.uniform(2, 6)) * room
        )

    def _pneumonia(self, canvas: Canvas, depth_mm: np.ndarray) -> None:
        """From ground glass to a lace of dense patches with air between them."""
        radius = self.R.uniform(15, 55)
        patch = canvas.around(self._anywhere(depth_mm), self.R.uniform(-0.5, 0.5) * radius, 1.5 * radius)
        inside = 1 - np.sqrt(patch.x**2 + patch.y**2 + patch.z**2) / radius + 0.2 * patch.noise(radius / 3)
        lace = self.R.uniform(0.15, 0.6) + self.R.uniform(0.05, 0.4) * patch.noise(self.R.uniform(1, 2.5))
        patch.paint(20, ramp(inside, 0.7) * lace.clip(0, 1) * patch.lung)

    def _band(self, canvas: Canvas, depth_mm: np.ndarray) -> None:
        """A thin curved sheet."""
        radius, normal = self.R.uniform(20, 60), self.R.normal(size=3) * (1, 1, 0.6)
        patch = canvas.around(self._anywhere(depth_mm), 0, 1.3 * radius)
        a, b, c = (normal / np.linalg.norm(normal)).tolist()
        off_mm = np.abs(a * patch.x + b * patch.y + c * patch.z + 3 * patch.noise(radius / 3))
        taper = 1 - (patch.x**2 + patch.y**2 + patch.z**2) / radius**2
        half_mm = self.R.uniform(0.5, 3.5) * (taper + 0.3 * patch.noise(5))
        patch.paint(20, ramp(half_mm - off_mm, 2.5) * ramp(taper - 0.1, 0.2) * patch.lung * self.R.uniform(0.6, 1))

    def _anywhere(self, depth_mm: np.ndarray) -> np.ndarray:
        places = np.argwhere(depth_mm)
        return places[self.R.randint(len(places))]
