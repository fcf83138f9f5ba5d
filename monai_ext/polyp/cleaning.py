"""Cleaning a frame's logits, on the network's grid."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from monai.config import KeysCollection
from monai.transforms import MapTransform
from scipy import special

from monai_ext.errors import fraction
from monai_ext.evaluation.lesions import parts
from monai_ext.transforms.base import without_metadata


class RemoveFaintPartsd(MapTransform):
    """Take out of a frame's logits each part above `threshold` whose probability nowhere reaches `min_peak`.

    Such fragments would each be counted as a polyp. The surest part always stays, so no frame loses its only finding.
    A part is mirrored to below the threshold, so that it still shows as doubt.
    """

    def __init__(self, keys: KeysCollection, min_peak: float, threshold: float = 0.5) -> None:
        super().__init__(keys)
        self.min_peak, self.threshold = fraction("speck_peak", min_peak), threshold

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        result = dict(data)
        for key in self.key_iterator(data) if self.min_peak else ():
            result[key] = without_metadata(data[key]).to("cpu", copy=True)
            logits, cut = result[key][0].numpy(), float(special.logit(self.threshold))
            peaks = [(logits[part.box][part.inside].max(), part) for part in parts(logits > cut)]
            for peak, part in sorted(peaks, key=lambda pair: pair[0])[:-1]:
                if special.expit(peak) < self.min_peak:
                    logits[part.box][part.inside] = 2 * cut - logits[part.box][part.inside]
        return result
