"""Fitting the buffers of SDAFormer's presence head, once its weights are trained."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy import optimize

from monai_ext.case import Case
from monai_ext.evaluation.lesions import parts
from monai_ext.networks.layers import resize_like
from monai_ext.transforms import Restored
from monai_ext.transforms.base import without_metadata

#: The share of the features' mean variance that is added in every direction, since frames are few for a covariance.
_SHRINKAGE = 0.1
#: Endoscopy may lie this many times as far from the typical frame as the furthest validation frame does.
_ROOM = 1.15


@torch.no_grad()
def calibrate(model: Any, training: Sequence[Case], validation: Sequence[Case]) -> None:
    """Fit what endoscopy looks like on `training`, and its limit and the ratings' log-odds on `validation`.

    Frames with a polyp and frames without count as equally common, so a confidence holds for that mixture.
    """
    head = model.network.presence
    pooled = torch.cat([features.mean(dim=(2, 3)) for _, _, features, _ in _passes(model, training)]).double()
    variances, directions = torch.linalg.eigh(pooled.T.cov())
    head.typical.copy_(pooled.mean(dim=0))
    head.whitening.copy_(directions / (variances + _SHRINKAGE * variances.mean()).sqrt())
    distances, findings, has_polyp = [], [], []
    restore = Restored("pred", model.preprocessing)
    for case, data, features, outline in _passes(model, validation):
        distances.append(float(head.distance(features)))
        label = model.task.read_reference(case, data["source"])
        found = model.postprocessing({**data, "pred": outline[0]})["pred"].numpy()[0] > 0
        ratings = restore({**data, "pred": resize_like(head.pooled(features, outline), outline)[0]})["pred"].numpy()[0]
        for box, inside, _ in parts(found):
            findings.append((ratings[box][inside].max(), label[box][inside].any(), label.any()))
        has_polyp.append(label.any())
    head.furthest.fill_(_ROOM * max(distances))
    rating, real, on_polyp_frame = np.array(findings, float).T
    weights = np.where(on_polyp_frame, 1 / np.mean(has_polyp), 1 / max(1 - np.mean(has_polyp), 1e-9))
    head.calibration.copy_(torch.tensor(_logistic_fit(rating, real, weights)))


def _passes(model: Any, cases: Sequence[Case]) -> Iterator[tuple[Case, dict[str, Any], torch.Tensor, torch.Tensor]]:
    """Each case with its preprocessed data, the features that the presence head reads, and the outline's logits."""
    for case in cases:
        data = model.preprocessing({"image": case.image})
        image = without_metadata(data["image"])[None].to(model.hardware.device)
        stages = model.network.encoder(image)
        yield case, data, stages[2], model.network.outline(stages, image)


def _logistic_fit(values: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The scale and shift that turn `values` into log-odds. A weak pull towards no change keeps them finite."""

    def loss(line: np.ndarray) -> float:
        margins = (2 * outcomes - 1) * (line[0] * values + line[1])
        return float(weights @ np.logaddexp(0, -margins) + np.square(line - (1, 0)).sum())

    return optimize.minimize(loss, np.array([1.0, 0.0])).x
