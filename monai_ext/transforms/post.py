"""From the network's logits to a mask on the input's own grid."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from monai.config import KeysCollection
from monai.transforms import Compose, InvertibleTransform, MapTransform

from monai_ext.errors import InputError
from monai_ext.transforms.base import with_metadata, without_metadata


class Sigmoidd(MapTransform):
    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **data,
            **{key: with_metadata(data[key], without_metadata(data[key]).sigmoid()) for key in self.key_iterator(data)},
        }


class Restored(MapTransform):
    """Undo on each key what `transform` did to `image`.

    MONAI's `Invertd` silently does nothing to a plain tensor, which is what a network returns.
    """

    def __init__(self, keys: KeysCollection, transform: Compose) -> None:
        super().__init__(keys)
        self.steps = [step for step in transform.flatten().transforms if isinstance(step, InvertibleTransform)]

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        result = dict(data)
        for key in self.key_iterator(data):
            values = with_metadata(data["image"], data[key].cpu())
            for step in reversed(self.steps):
                values = step.inverse(dict.fromkeys(step.keys[:1], values))[step.keys[0]]
            result[key] = values
        return result


class Thresholdd(MapTransform):
    """Make each key a uint8 mask of `> threshold`. The values it was cut from stay under `probability`."""

    def __init__(self, keys: KeysCollection, threshold: float = 0.5) -> None:
        super().__init__(keys)
        if not isinstance(threshold, (int, float)) or not 0 < threshold < 1:
            raise InputError(f"threshold must lie between 0 and 1, not {threshold!r}")
        self.threshold = threshold

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        result = dict(data)
        for key in self.key_iterator(data):
            result["probability"] = without_metadata(data[key])
            result[key] = with_metadata(data[key], (result["probability"] > self.threshold).view(torch.uint8))
        return result
