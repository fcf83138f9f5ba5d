"""Fitting the buffers of SDAFormer's presence head, once its weights are trained."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import optimize, special

from monai_ext.case import Case
from monai_ext.evaluation.lesions import parts
from monai_ext.networks.layers import resize_like
from monai_ext.transforms import Restored
from monai_ext.transforms.base import without_metadata

#: A confidence holds where this share of the frames have a polyp. It also sets how readily the gate opens.
POLYP_SHARE = 0.75


@torch.no_grad()
def fit_test_for_endoscopy(model: Any, endoscopy: Iterable[Any], others: Iterable[Any]) -> None:
    """A logistic regression on the encoder's mean features, from pictures of each kind."""
    head = model.network.presence
    sides = [
        [head.summary(_encoded(model, picture)[2])[0].cpu().numpy() for picture in side] for side in (endoscopy, others)
    ]
    features = np.concatenate(sides).astype(float)
    centre, spread = features.mean(axis=0), features.std(axis=0) + 1e-6
    outcomes = np.arange(len(features)) < len(sides[0])
    slopes, offset = _logistic_fit((features - centre) / spread, outcomes, np.ones(len(features)))
    for buffer, values in ((head.centre, centre), (head.direction, slopes / spread), (head.offset, offset)):
        buffer.copy_(torch.as_tensor(values))


@torch.no_grad()
def fit_confidence(model: Any, cases: Sequence[Case]) -> None:
    """From the evidence for a finding to the log-odds that it touches a labelled polyp. `model` must be ungated."""
    head, restore, findings, has_polyp = model.network.presence, Restored("pred", model.preprocessing), [], []
    for case in cases:
        data, image, stages = _encoded(model, case.image)
        outline, label = model.network.outline(stages, image), model.task.read_reference(case, data["source"])
        found = model.postprocessing({**data, "pred": outline[0]})["pred"].numpy()[0] > 0
        evidence = restore({**data, "pred": resize_like(head.evidence(stages, outline), outline)[0]})["pred"].numpy()
        has_polyp.append(label.any())
        for box, inside, _ in parts(found):
            findings.append((*evidence[:, *box][:, inside].mean(axis=1), label[box][inside].any(), label.any()))
    table, share = np.array(findings, float).reshape(-1, 4), np.mean(has_polyp)
    weights = np.where(table[:, 3], POLYP_SHARE / share, (1 - POLYP_SHARE) / (1 - share))
    slopes, intercept = _logistic_fit(table[:, :2], table[:, 2], weights)
    head.calibration.copy_(torch.tensor([*slopes, intercept]))


def _encoded(model: Any, picture: Any) -> tuple[dict[str, Any], torch.Tensor, list[torch.Tensor]]:
    """The preprocessed data, the network's input and the encoder's maps."""
    data = model.preprocessing({"image": picture})
    image = without_metadata(data["image"])[None].to(model.hardware.device)
    return data, image, model.network.encoder(image)


def _logistic_fit(features: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The slopes and the intercept of the log-odds. A weak penalty keeps them finite where the outcomes separate."""
    design = np.column_stack([features, np.ones(len(features))])

    def loss_and_slope(line: np.ndarray) -> tuple[float, np.ndarray]:
        odds = design @ line
        loss = weights @ (np.logaddexp(0, odds) - outcomes * odds) + 0.01 * line[:-1] @ line[:-1]
        return loss, design.T @ (weights * (special.expit(odds) - outcomes)) + 0.02 * np.append(line[:-1], 0)

    line = optimize.minimize(loss_and_slope, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x
    return line[:-1], float(line[-1])
