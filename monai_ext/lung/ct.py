"""From a CT scan to the slices that the network sees. Tensors are (1, X, Y, Z), with Z slowest in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import Transform
from torch.nn import functional as F

from monai_ext.errors import InputError, whole_number
from monai_ext.io.in_memory import read_scan
from monai_ext.io.label_volumes import read_label
from monai_ext.io.volumes import Volume
from monai_ext.lung.box import find_lung_box
from monai_ext.lung.sparse import among_zeros, copy_nonzero, nonzero_slices
from monai_ext.transforms.base import GridTransform, GridTransformd, without_metadata

#: Metadata: how many slices of the isotropic volume each slice stands for.
REPEATS = "slice_repeats"


def as_tensor(volume: Volume, source: object = "the scan") -> MetaTensor:
    voxels = np.asfortranarray(volume.voxels)
    return MetaTensor(torch.from_numpy(voxels)[None], torch.from_numpy(volume.affine), {"filename_or_obj": str(source)})


def spacing_of(image: MetaTensor) -> np.ndarray:
    """Rounded, since NIfTI keeps it in 32 bits and the same scan must be sampled alike from every format."""
    return np.linalg.norm(image.affine.numpy()[:3, :3], axis=0).round(5)


class LoadScand(Transform):
    """Read `image` as HU, from anything that `read_scan` takes; an array needs its `affine`. `source` keeps the volume.

    A `target` file, if present, is read as 0 and 255, and the later transforms take it along with the image.
    """

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scan, name = read_scan(data["image"], data.get("affine"))
        result = {**data, "source": scan, "image": as_tensor(scan, name)}
        if "target" in data:
            mask = read_label(Path(data["target"]), scan).voxels
            result["target"] = as_tensor(Volume(mask.view(np.uint8) * np.uint8(255), scan.affine), data["target"])
        return result


class Orient(GridTransform):
    """Flip and swap axes so that they point left, back and up (LPS). Nothing is copied if they already do."""

    def __call__(self, image: MetaTensor) -> MetaTensor:
        oriented = Volume(image.numpy()[0], image.affine.numpy()).oriented("LPS")
        to_source = np.linalg.solve(image.affine.numpy(), oriented.affine)
        return self.moved(image, without_metadata(as_tensor(oriented)), to_source)

    def back(self, values: torch.Tensor, record: dict[str, Any]) -> torch.Tensor:
        if nib.aff2axcodes(affine := record["affine"].numpy()) == tuple("LPS"):
            return values
        whole = np.zeros(record["shape"], values.numpy().dtype, order="F")
        copy_nonzero(values, Volume(whole, affine).oriented("LPS").voxels)
        return torch.from_numpy(whole)[None]


class Orientd(GridTransformd):
    transform = Orient()


class CropLungs(GridTransform):
    """Crop an LPS scan to the box around its lungs plus `margin_mm`. The inverse pads with zeros."""

    def __init__(self, margin_mm: Sequence[float] = (15, 15, 15)) -> None:
        if len(margin_mm) != 3 or min(margin_mm) < 0:
            raise ValueError(f"margin_mm must be three lengths of 0 or more, not {margin_mm}")
        self.margin_mm = tuple(margin_mm)

    def find(self, image: MetaTensor) -> tuple[slice, ...]:
        box = find_lung_box(image.numpy()[0], spacing_of(image), np.array(self.margin_mm))
        if box is None:
            raise InputError(f"{image.meta.get('filename_or_obj', 'the scan')}: no lungs found; give a CT of the chest")
        return box

    def __call__(self, image: MetaTensor, box: tuple[slice, ...] | None = None) -> MetaTensor:
        box = box or self.find(image)
        start = [side.start for side in box]
        return self.moved(
            image, without_metadata(image)[:, *box], nib.affines.from_matvec(np.eye(3), start), start=start
        )

    def back(self, values: torch.Tensor, record: dict[str, Any]) -> torch.Tensor:
        whole = np.zeros(record["shape"], values.numpy().dtype, order="F")
        box = (slice(start, start + side) for start, side in zip(record["start"], values.shape[1:], strict=True))
        copy_nonzero(values, whole[*box])
        return torch.from_numpy(whole)[None]


class CropLungsd(GridTransformd):
    """The first key is the image. The others get its box and have no say in it.

    `cut_sides` says for the low and the high end of each axis whether anything was cut off there.
    """

    transform: CropLungs

    def __init__(
        self, keys: KeysCollection, margin_mm: Sequence[float] = (15, 15, 15), allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = CropLungs(margin_mm)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        box = self.transform.find(data[self.keys[0]])
        cut = [
            (side.start > 0, side.stop < length) for side, length in zip(box, data[self.keys[0]].shape[1:], strict=True)
        ]
        return {**data, "cut_sides": cut, **{key: self.transform(data[key], box) for key in self.key_iterator(data)}}


class ResampleIsotropic(GridTransform):
    """Nearest-neighbour resampling to cubes of `spacing_mm`, on the grid that MONAI's `Spacing` would use.

    That would repeat each slice of a thick scan. Here each is kept once, with its count under `REPEATS`.
    The inverse is linear.
    """

    def __init__(self, spacing_mm: float = 1.0) -> None:
        if not spacing_mm > 0:
            raise ValueError(f"spacing_mm must be positive, not {spacing_mm}")
        self.spacing_mm = spacing_mm

    def __call__(self, image: MetaTensor) -> MetaTensor:
        steps = self.spacing_mm / spacing_of(image)
        picks = [
            np.rint(np.arange(round((side - 1) / step) + 1) * step).clip(max=side - 1).astype(int)
            for side, step in zip(image.shape[1:], steps, strict=True)
        ]
        repeats = np.ones(len(picks[2]), int)
        if steps[2] < 1:
            picks[2], repeats = np.unique(picks[2], return_counts=True)
            steps[2] = 1
        zyx = image.numpy()[0].T[picks[2]].take(picks[1], axis=1).take(picks[0], axis=2)
        result = self.moved(image, torch.from_numpy(zyx.T)[None], np.diag([*steps, 1]), steps=steps)
        result.meta[REPEATS] = repeats
        return result

    def back(self, values: torch.Tensor, record: dict[str, Any]) -> torch.Tensor:
        x, y, z = (
            (torch.arange(side, dtype=torch.float64) / step).clamp(max=own - 1)
            for side, step, own in zip(record["shape"], record["steps"], values.shape[1:], strict=True)
        )
        busy = nonzero_slices(values)
        levels = busy[z.long()] | busy[z.ceil().long()]
        slices = _linear(values[0].permute(2, 1, 0).float(), 0, z[levels])
        return among_zeros(_linear(_linear(slices, 2, x), 1, y), levels)


def _linear(values: torch.Tensor, axis: int, at: torch.Tensor) -> torch.Tensor:
    """Three-dimensional `values`, interpolated `at` fractional indices along `axis`."""
    at = at.view(-1, *[1] * (2 - axis))
    shape = (*values.shape[:axis], len(at), *values.shape[axis + 1 :])
    # Along the last axis, `gather` is several times as fast as `index_select`.
    below, above = (values.gather(axis, whole.long().expand(shape)) for whole in (at, at.ceil()))
    return below.lerp_(above, at.frac().float())


class ResampleIsotropicd(GridTransformd):
    def __init__(self, keys: KeysCollection, spacing_mm: float = 1.0, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = ResampleIsotropic(spacing_mm)


class AxialSlices(GridTransform):
    """Resize each axial slice to `size` x `size`, bilinear both ways."""

    def __init__(self, size: int = 224) -> None:
        if whole_number("image_size", size, least=32) % 16:
            raise InputError(f"image_size must be a multiple of 16, not {size}")
        self.size = size

    def __call__(self, image: MetaTensor) -> MetaTensor:
        steps = np.array([image.shape[1] / self.size, image.shape[2] / self.size, 1])
        to_source = nib.affines.from_matvec(np.diag(steps), (steps - 1) / 2)
        zyx = without_metadata(image).permute(0, 3, 2, 1).float().contiguous()
        return self.moved(image, F.interpolate(zyx, self.size, mode="bilinear").permute(0, 3, 2, 1), to_source)

    def back(self, values: torch.Tensor, record: dict[str, Any]) -> torch.Tensor:
        busy = nonzero_slices(values)
        slices = values[0].permute(2, 1, 0)[busy, None].float()
        return among_zeros(F.interpolate(slices, record["shape"][1::-1], mode="bilinear")[:, 0], busy)


class AxialSlicesd(GridTransformd):
    def __init__(self, keys: KeysCollection, size: int = 224, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = AxialSlices(size)
