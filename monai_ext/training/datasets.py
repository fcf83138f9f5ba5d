"""Training samples: 2D `image` and 0..1 `label` tensors, read from disk one at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose

from monai_ext.case import Case
from monai_ext.datalist import as_cases
from monai_ext.training.sampler import Draw
from monai_ext.transforms.base import without_metadata


class Samples(torch.utils.data.Dataset):
    """Indexed by a `Draw`, whose seed settles the augmentation, or by a plain number."""

    weights: np.ndarray

    def __init__(
        self, data: Sequence[Case], transform: Compose, normalize: Callable[[torch.Tensor], torch.Tensor] | None = None
    ) -> None:
        self.data, self.transform, self.normalize = as_cases(data), transform, normalize or torch.nn.Identity()

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, index: Draw | int) -> dict[str, torch.Tensor]:
        draw = index if isinstance(index, Draw) else Draw(index, index)
        self.transform.set_random_state(draw.seed)
        sample = self.transform({**self._read(draw.item), "size": draw.size})
        return {
            "image": self.normalize(without_metadata(sample["image"])),
            "label": without_metadata(sample["label"]).float() / 255,
        }

    def _read(self, item: int) -> dict[str, Any]:
        raise NotImplementedError


class FrameDataset(Samples):
    """Image and mask files; `transform` reads them."""

    def __init__(self, data: Sequence[Case], transform: Compose) -> None:
        super().__init__(data, transform)
        self.weights = np.ones(len(data))

    def _read(self, item: int) -> dict[str, Any]:
        return dict(zip(("image", "label"), self.data[item].labelled_files(), strict=True))
