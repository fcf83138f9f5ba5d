"""Telling the user, before anything is downloaded or cached, that a training is too long for a CPU."""

from __future__ import annotations

import logging
import time
from typing import Any

import torch

from monai_ext.model import Model

log = logging.getLogger(__name__)
_WORTH_SAYING_SECONDS = 15 * 60
#: A training step costs about this many forward passes.
_PASSES_A_STEP = 3
_UNITS = ((86_400, "days"), (3_600, "hours"), (60, "minutes"))


@torch.no_grad()
def forecast(model: Model, input_format: dict[str, Any], samples: int, advice: str) -> None:
    """Time one image on a CPU, and warn with `advice` if training on `samples` of them would take long."""
    if model.hardware.device.type != "cpu":
        return
    image, seconds = torch.zeros(1, input_format["num_channels"], *input_format["spatial_shape"]), []
    for _ in range(2):  # The first pass also builds the kernels.
        began = time.perf_counter()
        model.hardware.forward(model.network, image)
        seconds.append(time.perf_counter() - began)
    if (total := _PASSES_A_STEP * min(seconds) * samples) > _WORTH_SAYING_SECONDS:
        count, unit = next((total / size, unit) for size, unit in _UNITS if total >= 2 * size)
        log.warning("on this CPU the training will take about %.0f %s; %s", count, unit, advice)
