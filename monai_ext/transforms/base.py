"""What the invertible transforms share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from torch.nn import functional as F

#: The logit of what was never looked at. Its probability is exactly 0 in fp32, so later steps can skip it.
EMPTY_LOGIT = -200.0


class GridTransform(InvertibleTransform):
    """Moves a `MetaTensor` to another grid, keeping its affine true and a record by which to come back."""

    def moved(
        self, source: MetaTensor, values: torch.Tensor, to_source: np.ndarray | None = None, **record: Any
    ) -> MetaTensor:
        """`values` with the metadata of `source`. `to_source` maps their voxel indices to the source's."""
        result = with_metadata(source, values)
        if to_source is not None:
            result.affine = source.affine @ torch.from_numpy(to_source)
        record |= {"shape": tuple(source.shape[1:]), "affine": source.affine}
        result.applied_operations.append({"class": type(self).__name__, "extra_info": record})
        return result

    def inverse(self, data: MetaTensor) -> MetaTensor:
        """Take `data`, which must carry the record of this transform as its last, back to the grid it came from."""
        operations = getattr(data, "applied_operations", [])
        if not operations or operations[-1]["class"] != type(self).__name__:
            raise RuntimeError(f"{type(self).__name__} was not the last transform applied to this tensor")
        record = operations[-1]["extra_info"]
        result = with_metadata(data, self.back(data.as_tensor(), record))
        result.applied_operations.pop()
        result.affine = record["affine"]
        return result

    def back(self, values: torch.Tensor, record: dict[str, Any]) -> torch.Tensor:
        raise NotImplementedError


class GridTransformd(MapTransform, InvertibleTransform):
    """Applies `self.transform`, and its inverse, to each key."""

    transform: GridTransform

    def __init__(self, keys: KeysCollection, allow_missing_keys: bool = False) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}

    def inverse(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, **{key: self.transform.inverse(data[key]) for key in self.key_iterator(data)}}


def with_metadata(source: torch.Tensor, values: torch.Tensor) -> Any:
    """`values` with their own copy of the metadata of `source`, if it has any."""
    if not isinstance(source, MetaTensor):
        return values
    result = MetaTensor(without_metadata(values), meta=dict(source.meta))
    result.applied_operations = list(source.applied_operations)
    return result


def without_metadata(values: torch.Tensor) -> torch.Tensor:
    """Without metadata, which MONAI would copy at every operation."""
    return values.as_tensor() if isinstance(values, MetaTensor) else values


def smooth_field(knots: np.ndarray, shape: Sequence[int]) -> torch.Tensor:
    """(..., rows, columns) `knots`, enlarged bicubically to `shape`. Two products are faster than torch's kernel."""
    down, across = (_bicubic(count, int(side)) for count, side in zip(knots.shape[-2:], shape, strict=True))
    return down @ torch.from_numpy(knots).float() @ across.T


@lru_cache(4096)
def _bicubic(count: int, side: int) -> torch.Tensor:
    return F.interpolate(torch.eye(count)[None, None], (side, count), mode="bicubic")[0, 0]


def white_noise(random: np.random.RandomState, shape: Sequence[int]) -> torch.Tensor:
    """Normal and float32, drawn by torch, which is faster at it."""
    return torch.randn(*shape, generator=torch.Generator().manual_seed(random.randint(2**31)))
