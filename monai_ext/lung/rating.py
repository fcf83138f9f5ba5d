"""Drawing each candidate tumour tightly, and rating whether it is one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from scipy import ndimage

from monai_ext.errors import fraction
from monai_ext.evaluation.lesions import parts
from monai_ext.transforms.base import without_metadata

#: The logits outside an outline are lowered by this much and those inside raised, so that only the rating is in doubt.
_CONTRAST = 3
#: A candidate's surroundings reach this many pixels within its slices, and count as air below this many HU.
_RING_PIXELS, _AIR_BELOW_HU = 2, -500
#: The share of air around a candidate from which it counts as free in the lung, and the logits that all air would add.
_FREE_FROM, _FREE_BONUS = 0.6, 3.2
#: A finding larger than this many mL gains this many logits for each factor of e by which it is.
_LARGE_FROM_ML, _SIZE_BONUS = 3, 1.2
#: How much evidence changes a rating's odds by a factor of e.
_EVIDENCE_SCALE = 1.2


class RateCandidatesd(MapTransform):
    """Cap the logits of each connected finding at its rating. The `image` must be in HU.

    The evidence is the finding's highest logit, plus a bonus if air surrounds it and one if it is large. Most false
    findings are small and lie against the pleura, the diaphragm or the hilum, while a nodule in open lung or a large
    mass is real at a much lower logit. No step blurs across slices, so a nodule on one thick slice keeps its evidence.

    Args:
        even_evidence: the evidence at which a finding is as likely real as not.
        edge_share: a finding's outline runs where its logits reach this share of their peak.
    """

    def __init__(self, keys: KeysCollection, even_evidence: float, edge_share: float = 0.0) -> None:
        super().__init__(keys)
        self.even_evidence, self.edge_share = float(even_evidence), fraction("edge_share", edge_share)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        hounsfield = without_metadata(data["image"])[0].numpy()
        voxel_ml = float(data["image"].affine.det().abs()) / 1000
        rated = {
            key: self._rated(without_metadata(data[key])[0].cpu().numpy(), hounsfield, voxel_ml)
            for key in self.key_iterator(data)
        }
        return {**data, **{key: torch.from_numpy(logits)[None] for key, logits in rated.items()}}

    def _rated(self, logits: np.ndarray, hounsfield: np.ndarray, voxel_ml: float) -> np.ndarray:
        result = logits - _CONTRAST
        for box, inside, _ in parts(logits > 0):
            own = logits[box][inside] - self.edge_share * logits[box][inside].max()
            result[box][inside] = np.where(own > 0, own, own - _CONTRAST)
        # Each slice is drawn on its own, so a faint mass can come out in layers. What lies between two is filled in.
        for box, inside, size in parts(logits > 0):
            if size * voxel_ml > _LARGE_FROM_ML:
                kept = inside & (result[box] > 0)
                between = (
                    np.maximum.accumulate(kept, axis=2) & np.maximum.accumulate(kept[..., ::-1], axis=2)[..., ::-1]
                )
                result[box][between & ~kept & (hounsfield[box] > _AIR_BELOW_HU)] = 1
        # The tighter outline may fall into pieces, and each must stand on its own evidence.
        for box, inside, size in parts(result > 0):
            freedom = max(_air_around(box, inside, hounsfield) - _FREE_FROM, 0) / (1 - _FREE_FROM)
            bonus = _FREE_BONUS * freedom + _SIZE_BONUS * max(np.log(size * voxel_ml / _LARGE_FROM_ML), 0)
            rating = (logits[box][inside].max() + bonus - self.even_evidence) / _EVIDENCE_SCALE
            result[box][inside] = (result[box][inside] + _CONTRAST).clip(max=rating)
        return result


def _air_around(box: tuple[slice, ...], inside: np.ndarray, hounsfield: np.ndarray) -> float:
    """The share of a finding's surroundings that is air."""
    wider = tuple(
        slice(max(side.start - reach, 0), min(side.stop + reach, length))
        for side, reach, length in zip(box, (_RING_PIXELS, _RING_PIXELS, 0), hounsfield.shape, strict=True)
    )
    inside = np.pad(inside, [(own.start - far.start, far.stop - own.stop) for own, far in zip(box, wider, strict=True)])
    ring = hounsfield[wider][ndimage.binary_dilation(inside, np.ones((3, 3, 1), bool), _RING_PIXELS) & ~inside]
    return float((ring < _AIR_BELOW_HU).mean()) if ring.size else 0.0
