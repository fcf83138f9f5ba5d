"""What a network costs to run."""

from __future__ import annotations

import time

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from monai_ext.inference.hardware import Hardware


@torch.no_grad()
def network_cost(network: torch.nn.Module, hardware: Hardware, channels: int, size: int) -> dict[str, float]:
    """Parameters, and the multiply-accumulates and best time of one `size` x `size` image."""
    network, image = hardware.place(network).eval(), torch.zeros(1, channels, size, size)
    with (
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):  # It misses the CPU's fused attention.
        network(image.to(hardware.device))
    seconds = []
    for _ in range(5):
        began = time.perf_counter()
        hardware.forward(network, image).cpu()
        seconds.append(time.perf_counter() - began)
    return {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "gmacs": counter.get_total_flops() / 2e9,
        "forward_ms": 1000 * min(seconds),
    }
