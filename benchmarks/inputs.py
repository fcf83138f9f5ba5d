"""What the benchmarks run on: the real collections if there are any, else phantoms of the same size."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from data_prep.lung import prepare_lung
from data_prep.phantoms import chest_phantom, colon_phantom
from monai_ext.datalist import DATALIST
from monai_ext.files import walk, write_json
from monai_ext.io.images import read_image
from monai_ext.io.video import VideoWriter
from monai_ext.io.volumes import Volume, read_volume, write_volume


class Inputs:
    """Makes each input in `folder` when it is first asked for."""

    def __init__(self, folder: Path, real: Path | None) -> None:
        self.folder, self.real = folder, real

    @cached_property
    def collection(self) -> Path:
        """Three labelled scans of 512 x 512 pixels, with 3 mm slices."""
        if self.real:
            return self.real / "lung" / "lung1"
        for seed in range(3):
            for part, volume in zip(("images", "labels"), chest_phantom(seed, (512, 512, 134), (1, 1, 3)), strict=True):
                write_volume(self.folder / "phantoms" / part / f"{seed}.nii.gz", volume)
        return self.folder / "phantoms"

    @cached_property
    def cases(self) -> list[dict[str, Path]]:
        prepared = prepare_lung(self.collection, self.folder / "lung").folder
        return [{"image": image, "label": prepared / "labels" / image.name} for image in walk(prepared / "images")]

    @property
    def scan(self) -> Path:
        return self.cases[0]["image"]

    def resliced(self, thickness_mm: float, count: int | None = None) -> Path:
        """The scan, interpolated to other slices; with a `count`, thin enough to make that many."""
        scan = read_volume(self.scan)
        last = scan.voxels.shape[2] - 1
        step = last / (count - 1) if count else thickness_mm / scan.spacing[2]
        levels = np.arange(count or int(last / step) + 1) * step
        voxels = np.empty((*scan.voxels.shape[:2], len(levels)), np.int16, order="F")
        for index, level in enumerate(levels):
            below, above = (scan.voxels[..., min(int(level) + up, last)] for up in (0, 1))
            voxels[..., index] = below * np.float32(1 - level % 1) + above * np.float32(level % 1)
        write_volume(path := self.folder / "resliced.nii.gz", Volume(voxels, scan.affine @ np.diag([1, 1, step, 1])))
        return path

    def cohort(self, count: int) -> Path:
        """A prepared data set of `count` training cases: the three scans over and over, each copy a voxel apart."""
        root, entries = self.folder / f"cohort{count}", []
        for number in range(count):
            entries.append({key: f"{key}s/{number}.nii.gz" for key in ("image", "label")})
            for key, name in entries[-1].items():
                if not (root / name).exists():
                    volume = read_volume(self.cases[number % len(self.cases)][key])
                    voxels = volume.voxels.copy(order="F")
                    voxels[0, 0, 0] += number if key == "image" else 0  # Equal files would be worked on once.
                    write_volume(root / name, Volume(voxels, volume.affine))
        write_json(root / DATALIST, {"training": entries})
        return root

    def frames(self, count: int, size: tuple[int, int]) -> Path:
        """A folder of JPEG frames of `size` (width, height). Real ones are test frames, since doubt costs time."""
        (root := self.folder / f"frames{count}x{size[0]}").mkdir(exist_ok=True)
        real = sorted(self.real.glob("polyp/TestDataset/*/images/*")) if self.real else []
        for number in range(count):
            pixels = read_image(real[number * len(real) // count]) if real else colon_phantom(number)[0]
            Image.fromarray(pixels).resize(size).save(root / f"{number}.jpg", quality=95)
        return root

    def video(self, count: int, size: tuple[int, int]) -> Path:
        with VideoWriter(path := self.folder / f"video{count}.mp4") as video:
            for number, frame in enumerate(walk(self.frames(count, size))):
                video.write(number / 25, read_image(frame))
        return path
