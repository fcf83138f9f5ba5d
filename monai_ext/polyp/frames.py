"""From a colonoscopy image file to the network's input."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from torch.nn import functional as F

from monai_ext.errors import whole_number
from monai_ext.io.in_memory import read_frame
from monai_ext.io.label_images import read_mask_for
from monai_ext.polyp.field_of_view import find_field_of_view
from monai_ext.transforms.base import EMPTY_LOGIT, GridTransform, GridTransformd, with_metadata, without_metadata

IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1) * 255
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1) * 255
#: A frame whose colours spread over fewer grey levels than this shows nothing.
BLANK_SPREAD = 12


class LoadFramed(Transform):
    """Read `image` as uint8 RGB and, if present, `label` as 0 and 255. `source` keeps the pixels for pictures.

    `image` is anything that `read_frame` takes.
    """

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        pixels = read_frame(image)
        result = {**data, "source": pixels, "image": MetaTensor(torch.from_numpy(pixels).permute(2, 0, 1))}
        if "label" in data:
            mask = read_mask_for(Path(data["label"]), Path(image), pixels.shape[:2])
            result["label"] = MetaTensor(torch.from_numpy(mask.copy())[None].to(torch.uint8) * 255)
        return result


class CropFieldOfView(GridTransform):
    """Crop a frame to `box`. The inverse is for logits, and pads them with a probability of 0."""

    def __call__(self, frame: MetaTensor, box: tuple[slice, slice]) -> MetaTensor:
        return self.moved(frame, without_metadata(frame)[:, *box], box=box)

    def back(self, values: torch.Tensor, record: dict[str, Any]) -> torch.Tensor:
        whole = values.new_full((len(values), *record["shape"]), EMPTY_LOGIT)
        whole[:, *record["box"]] = values
        return whole


class CropFieldOfViewd(GridTransformd):
    """Crop away the screen around the endoscope's live picture. The first key is the frame; the others get its box."""

    transform = CropFieldOfView()

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        box = find_field_of_view(without_metadata(data[self.keys[0]]).permute(1, 2, 0).numpy()).box
        return {**data, **{key: self.transform(data[key], box) for key in self.key_iterator(data)}}


class ResizeFrame(GridTransform):
    """Squeeze a uint8 frame to `size` x `size`, antialiased. The inverse is bilinear."""

    def __init__(self, size: int) -> None:
        self.size = whole_number("image_size", size, least=32)

    def __call__(self, frame: MetaTensor, size: int | None = None) -> MetaTensor:
        side = size or self.size
        return self.moved(
            frame, F.interpolate(without_metadata(frame)[None], (side, side), mode="bilinear", antialias=True)[0]
        )

    def back(self, values: torch.Tensor, record: dict[str, Any]) -> torch.Tensor:
        return F.interpolate(values[None].float(), record["shape"], mode="bilinear")[0]


class ResizeFramed(GridTransformd):
    """Dictionary form of `ResizeFrame`. A training sample's own `size` takes the place of the default."""

    transform: ResizeFrame

    def __init__(self, keys: KeysCollection, size: int) -> None:
        super().__init__(keys)
        self.transform = ResizeFrame(size)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, **{key: self.transform(data[key], data.get("size")) for key in self.key_iterator(data)}}


class NormalizeFramed(MapTransform):
    """Standardise 0..255 RGB as ImageNet encoders expect, and note under `blank` whether the frame shows anything."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        result = dict(data)
        for key in self.key_iterator(data):
            frame = without_metadata(data[key]).float()
            # Percentiles, so that a caption on a black screen still counts as blank.
            low, high = frame[:, ::4, ::4].flatten(1).quantile(torch.tensor([0.03, 0.97]), dim=1)
            result["blank"] = bool((high - low).max() < BLANK_SPREAD)
            result[key] = with_metadata(data[key], (frame - IMAGENET_MEAN) / IMAGENET_STD)
        return result


class EmptyBlankFramed(MapTransform):
    """Zero the probabilities of a frame that `NormalizeFramed` found blank, whatever the weights make of it."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, **{key: data[key] * 0 for key in self.key_iterator(data) if data["blank"]}}
