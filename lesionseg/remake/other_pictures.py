"""Pictures that teach SDAFormer what endoscopy is not, and unusual ones that still are endoscopy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

from data_prep.phantoms import colon_phantom
from monai_ext.io.images import read_image
from monai_ext.io.volumes import read_volume

#: Photographs that come with scikit-image. Its cat, portrait and coffee cup are left for the tests.
_PHOTOGRAPHS = (
    "camera rocket coins hubble_deep_field immunohistochemistry retina page brick grass clock moon colorwheel"
)
#: The lowest and highest HU of common windows.
_WINDOWS = ((-1350, 150), (-1000, 600), (-160, 240))


def not_endoscopy(scans: Sequence[Path], views: int) -> Iterator[np.ndarray]:
    """`views` crops of each photograph, half of them tinted like tissue, and a slice of each scan."""
    random = np.random.default_rng(0)
    photographs = [getattr(data, name)() for name in _PHOTOGRAPHS.split()] + [data.stereo_motorcycle()[0]] * 3
    for photograph in photographs:
        for view in range(views):
            pixels = _cropped(np.asarray(Image.fromarray(photograph).convert("RGB")), random)
            yield (
                (pixels * (1, random.uniform(0.5, 0.9), random.uniform(0.4, 0.8))).astype(np.uint8)
                if view % 2
                else pixels
            )
    for path in scans:
        voxels = read_volume(path).voxels
        plane = voxels[..., random.integers(voxels.shape[2])].T
        yield np.interp(plane, _WINDOWS[random.integers(len(_WINDOWS))], (0, 255)).astype(np.uint8)


def unusual_endoscopy(frames: Sequence[Path]) -> Iterator[np.ndarray]:
    """The frames made dim, grey or green as narrow-band light is, in turn; and drawn frames, which the demo uses."""
    for number, pixels in enumerate(map(read_image, frames)):
        changed = (
            pixels * 0.2,
            pixels.mean(axis=2),
            pixels[..., [1, 0, 2]] * (1, 0.7, 1),
            colon_phantom(100 + number)[0],
        )
        yield changed[number % len(changed)].astype(np.uint8)


def _cropped(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    tall, wide = (np.array(pixels.shape[:2]) * random.uniform(0.35, 1)).astype(int)
    top, left = random.integers(np.array(pixels.shape[:2]) - (tall, wide) + 1)
    return pixels[top : top + tall, left : left + wide]
