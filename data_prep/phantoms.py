"""Drawn chests and colonoscopy frames with known lesions, for the demo and the tests."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from monai_ext.io.images import write_image
from monai_ext.io.volumes import SWAP_LPS_RAS, Volume, write_volume


def chest_phantom(
    seed: int, shape: tuple[int, int, int] = (160, 128, 56), spacing_mm: tuple[float, float, float] = (2.5, 2.5, 5.0)
) -> tuple[Volume, Volume]:
    """A CT in HU (body, lungs with vessels, heart, spine, table) and the mask of its one or two tumours."""
    random = np.random.default_rng(seed)
    origin = -(np.array(shape) - 1) / 2 * spacing_mm
    axes = np.ix_(
        *(start + step * np.arange(side) for start, step, side in zip(origin, spacing_mm, shape, strict=True))
    )
    x, y, z = (axis.astype(np.float32) for axis in axes)
    size = random.uniform(0.88, 1.05)

    def ellipsoid(centre: tuple[float, ...], radii: tuple[float, ...]) -> np.ndarray:
        dx, dy, dz = ((axis / size - at) / radius for axis, at, radius in zip((x, y, z), centre, radii, strict=True))
        return dx**2 + dy**2 + dz**2

    def noise(scale_mm: float) -> np.ndarray:
        coarse = random.standard_normal(np.ceil(np.multiply(shape, spacing_mm) / scale_mm).astype(int) + 1, np.float32)
        return ndimage.zoom(coarse, np.divide(shape, coarse.shape), order=1)

    hu = np.full(shape, -1000, np.float32)
    hu[np.broadcast_to((abs(y - 140) < 4) & (abs(x) < 180), shape)] = 200
    hu[ellipsoid((0, 0, 0), (170, 118, np.inf)) < 1] = -90
    hu[ellipsoid((0, 0, 0), (158, 106, np.inf)) < 1] = 45
    heart = ellipsoid((18, -28, -35), (52, 44, 50)) < 1
    lungs = (np.minimum(*(ellipsoid((side * 76, 0, 0), (58, 80, 105)) for side in (-1, 1))) < 1) & ~heart
    hu[lungs] = -850 + 800 * (noise(5)[lungs] - 1.1).clip(0, 1)
    hu[ellipsoid((0, 72, 0), (18, 18, np.inf)) < 1] = 450
    tumours, lobes = np.zeros(shape, bool), noise(14)
    for side in random.choice([-1, 1], size=1 + (random.random() < 0.3), replace=False):
        centre = (side * random.uniform(65, 105), random.uniform(-10, 40), random.uniform(-30, 45))
        tumours |= lungs & (
            ellipsoid(centre, tuple(random.uniform(16, 26) * random.uniform(0.85, 1.2, 3))) + 0.25 * lobes < 1
        )
    hu[tumours] = random.uniform(15, 45)
    hu = ndimage.gaussian_filter(hu, (0.5, 0.5, 0)) + 15 * random.standard_normal(shape, np.float32)
    affine = SWAP_LPS_RAS @ from_matvec(np.diag(spacing_mm), origin)
    return Volume(hu.round().clip(-1024).astype(np.int16), affine), Volume(tumours, affine)


def colon_phantom(seed: int, shape: tuple[int, int] = (288, 352), polyp: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """An RGB frame (a lit, folded tube behind a round window) and the mask of its dome-shaped polyp."""
    random = np.random.default_rng(seed)
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")

    def noise(cells: int) -> np.ndarray:
        return ndimage.zoom(random.standard_normal((cells, cells)), np.divide(shape, cells), order=3)

    towards = random.uniform(0, 2 * np.pi)
    depth = np.hypot(x + 0.35 * np.cos(towards), y + 0.35 * np.sin(towards)) + 0.04 * noise(5)
    light = np.tanh(1.7 * depth.clip(0)) * (0.86 + 0.07 * np.sin(17 * np.sqrt(depth.clip(0))))
    veins = np.exp(-((noise(12) / 0.07) ** 2)) * (noise(4) > 0)
    pixels = light[..., None] * (np.array([235, 150, 120]) - veins[..., None] * np.array([15, 35, 25]))
    radius = random.uniform(0.2, 0.32)
    dx, dy = (x - 0.35 * np.cos(towards)) / radius, (y - 0.35 * np.sin(towards)) / (1.15 * radius)
    reach = np.hypot(dx, dy) + 0.05 * noise(8)
    mask = (reach < 1) & polyp
    if polyp:
        pixels *= 1 - 0.55 * np.exp(-((np.hypot(dx - 0.12, dy - 0.15) / 1.15) ** 8))[..., None]
        dome = (0.62 + 0.38 * np.sqrt((1 - reach**2).clip(0)) - 0.1 * (dx + dy) + 0.025 * noise(70))[..., None]
        glint = 160 * np.exp(-((np.hypot(dx + 0.3, dy + 0.3) / 0.1) ** 2))[..., None]
        pixels[mask] = (dome * np.array([240, 128, 105]) + glint)[mask]
    pixels = ndimage.gaussian_filter(pixels, (0.7, 0.7, 0)) * (np.abs(x) ** 4 + np.abs(y) ** 4 < 0.9)[..., None]
    return (pixels + random.normal(0, 1.5, pixels.shape)).clip(0, 255).astype(np.uint8), mask


def write_chest_phantoms(folder: Path, count: int) -> None:
    """In the Decathlon layout, which `lesionseg prepare lung` reads."""
    for seed in range(count):
        for part, volume in zip(("imagesTr", "labelsTr"), chest_phantom(seed), strict=True):
            write_volume(folder / part / f"phantom_{seed:02}.nii.gz", volume)


def write_colon_phantoms(folder: Path, count: int) -> None:
    for seed in range(count):
        for part, pixels in zip(("images", "masks"), colon_phantom(seed), strict=True):
            write_image(folder / part / f"phantom_{seed:02}.png", pixels)


if __name__ == "__main__":
    write_chest_phantoms(Path(sys.argv[1], "chest"), 16)
    write_colon_phantoms(Path(sys.argv[1], "colon"), 3)
