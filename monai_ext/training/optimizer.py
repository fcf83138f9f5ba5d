"""The optimiser and its learning-rate schedules."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from monai_ext.errors import InputError


def _one_cycle(epoch: float, epochs: int) -> float:
    done, warm_up = epoch / epochs, 0.04
    if done < warm_up:
        return 0.02 + 0.98 * done / warm_up
    return 0.01 + 0.99 * (1 + math.cos(math.pi * (done - warm_up) / (1 - warm_up))) / 2


#: The share of the learning rate in force after `epoch` (fractional, from 0) of `epochs`.
SCHEDULES: dict[str, Callable[[float, int], float]] = {
    "constant": lambda epoch, epochs: 1.0,
    "steps": lambda epoch, epochs: max(10 - epoch // 10, 1) / 10,
    "one_cycle": _one_cycle,
}


def make_optimizer(
    network: Any,
    learning_rate: float,
    weight_decay: float = 0.0,
    encoder_rate: float = 1.0,
    layer_decay: float = 1.0,
    frozen_layers: int = 0,
) -> torch.optim.Optimizer:
    """AdamW, which is Adam when `weight_decay` is 0.

    Args:
        encoder_rate: the share of `learning_rate` for the encoder's last layer.
        layer_decay: the factor on that share for each layer further from the output.
        frozen_layers: how many of the encoder's first layers are not trained.
    """
    if not isinstance(learning_rate, (int, float)) or learning_rate <= 0:
        raise InputError(f"learning_rate must be a positive number, not {learning_rate!r}")
    shares = {}
    layers = network.encoder_layers() if hasattr(network, "encoder_layers") else []
    for index, layer in enumerate(layers):
        for parameter in layer:
            parameter.requires_grad_(index >= frozen_layers)
            shares[parameter] = encoder_rate * layer_decay ** (len(layers) - 1 - index)
    groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
    for parameter in network.parameters():
        if parameter.requires_grad:
            key = (learning_rate * shares.get(parameter, 1.0), weight_decay if parameter.ndim > 1 else 0.0)
            groups.setdefault(key, []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": group, "lr": rate, "peak_lr": rate, "weight_decay": decay}
            for (rate, decay), group in groups.items()
        ],
        fused=True,
    )
