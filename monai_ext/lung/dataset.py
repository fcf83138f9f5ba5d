"""Training samples from CT scans: axial slices with the planes around them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose
from scipy import ndimage

from monai_ext.case import Case
from monai_ext.errors import InputError, fraction
from monai_ext.lung.planes import plane_offsets
from monai_ext.lung.slice_cache import cache_scans
from monai_ext.training.datasets import Samples

MODEL_LABELLED = "model-labelled"
_CLEAR_OF_A_MODELS_LABEL_MM = 12


class SliceDataset(Samples):
    """The axial slices of whole scans, each distinct one cached on disk once.

    A slice is weighted by the number of 1 mm slices it stands for, so samples are distributed as the paper's are.
    A case whose `set` is `model-labelled` gives only its healthy anatomy: slices near its label are never drawn.

    Args:
        preprocessing: from a case's files to its slices; runs once a case.
        preprocessing_settings: a fingerprint of `preprocessing`; slices that were cached under another are not used.
        transform: the augmentation of one slice.
        tumour_share: if given, the share of samples drawn from slices with tumour.
        patient_balance: from 0, where a tumour is drawn in proportion to its length, to 1, where all are drawn alike.
        context_mm: the planes above and below a slice that come with it as further channels.
        normalize: applied to the planes after `transform`, as the inferer applies it.
    """

    def __init__(
        self,
        data: Sequence[Case],
        preprocessing: Compose,
        preprocessing_settings: str,
        transform: Compose,
        cache_dir: str | Path,
        tumour_share: float | None = None,
        patient_balance: float = 0.0,
        workers: int = 0,
        context_mm: Sequence[float] = (),
        normalize: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> None:
        super().__init__(data, transform, normalize)
        self.offsets_mm = plane_offsets(context_mm)
        self.scans = cache_scans(self.data, preprocessing, preprocessing_settings, Path(str(cache_dir)), workers)
        self.starts = np.cumsum([0, *(len(scan.repeats) for scan in self.scans)])
        self.weights = np.concatenate([scan.repeats for scan in self.scans]).astype(float)
        tumour = np.concatenate([scan.has_tumour for scan in self.scans])
        #: The scans whose tumours may be pasted into others.
        self.donors = []
        for scan, case, start, stop in zip(self.scans, self.data, self.starts, self.starts[1:], strict=False):
            weights, has_tumour = self.weights[start:stop], tumour[start:stop]
            if case.test_set == MODEL_LABELLED:
                reach = math.ceil(_CLEAR_OF_A_MODELS_LABEL_MM / scan.spacing_mm[2])
                weights[ndimage.binary_dilation(has_tumour, iterations=reach)] = 0
            elif has_tumour.any():
                weights[has_tumour] /= weights[has_tumour].sum() ** fraction("patient_balance", patient_balance)
                self.donors.append(scan)
        if not self.donors:
            raise InputError("no training scan has any tumour inside its lung box; check the labels")
        if tumour_share is not None and not tumour.all():
            if not isinstance(tumour_share, float) or not 0 < tumour_share < 1:
                raise InputError(f"tumour_share must lie between 0 and 1, not {tumour_share!r}")
            # An empty slice teaches in proportion to the anatomy it shows, and one of a cropped scan shows little.
            areas = np.repeat([scan.spacing_mm[0] * scan.spacing_mm[1] for scan in self.scans], np.diff(self.starts))
            self.weights[~tumour] *= areas[~tumour]
            self.weights[tumour] *= tumour_share / self.weights[tumour].sum()
            self.weights[~tumour] *= (1 - tumour_share) / self.weights[~tumour].sum()

    def _read(self, item: int) -> dict[str, Any]:
        scan = int(np.searchsorted(self.starts, item, side="right")) - 1
        return self.scans[scan].read(int(item - self.starts[scan]), self.offsets_mm) | {"donors": self.donors}
