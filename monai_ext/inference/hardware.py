"""Choosing the device and the precision from the machine."""

from __future__ import annotations

import os
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch

from monai_ext.cores import usable_cores
from monai_ext.errors import InputError, whole_number
from monai_ext.inference.graphs import Graphs, Network

Module = TypeVar("Module", bound=torch.nn.Module)
PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | int | torch.device = "auto") -> torch.device:
    """`auto` is this process's GPU if there is one, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(f"cuda:{name}" if isinstance(name, int) else name)
    except (RuntimeError, TypeError):
        raise InputError(f"no device {name!r}; use cpu, cuda or cuda:N") from None
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index)
        if device.index >= torch.cuda.device_count():
            raise InputError(f"no device {device}: PyTorch sees {torch.cuda.device_count()} GPUs; use --device cpu")
    elif device.type != "cpu" and not (device.type == "mps" and torch.backends.mps.is_available()):
        raise InputError(f"no device {device}: PyTorch cannot use one on this machine; use --device cpu")
    return device


class Hardware:
    """A device, the precision to compute in, and how many processes should read data for it.

    Args:
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto` is bf16 where the hardware has it, fp16 on older GPUs and fp32 on other CPUs.
        workers: `auto` leaves a small CPU to the network alone.
    """

    def __init__(
        self, device: str | torch.device = "auto", precision: str = "auto", workers: int | str = "auto"
    ) -> None:
        self.device = choose_device(device)
        cuda, left_open = self.device.type == "cuda", precision == "auto"
        if left_open:
            if cuda:
                precision = "bf16" if torch.cuda.get_device_capability(self.device)[0] >= 8 else "fp16"
            else:
                precision = "bf16" if self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"
        if precision not in PRECISIONS:
            raise InputError(f"no precision {precision!r}; choose from auto, {', '.join(PRECISIONS)}")
        self.precision, self.dtype = precision, PRECISIONS[precision]
        #: Whether the user left the arithmetic open, on a CPU that has nothing faster than fp32.
        self.wants_shortcuts = left_open and precision == "fp32" and self.device.type == "cpu"
        if workers == "auto":
            cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            workers = min(8, max(cores - 1, 0)) if cuda else min(2, cores // 8)
        self.workers = whole_number("workers", workers, least=0)
        #: Whether the trainer must scale the loss.
        self.scales_loss = cuda and self.dtype == torch.float16
        self._threads = torch.get_num_threads()
        self._graphs: WeakKeyDictionary[torch.nn.Module, Graphs] = WeakKeyDictionary()
        if cuda:
            torch.backends.cudnn.allow_tf32 = self.dtype != torch.float32  # TF32 rounds, and fp32 is meant to be exact.

    @property
    def threads(self) -> int:
        """Those that torch had when this was made, before any were shared out among cases."""
        return self._threads

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type.upper()
        return f"{name}, {self.precision}"

    def place(self, network: Module) -> Module:
        """Move a network to the device, with the memory layout and the attention that run fastest there."""
        if self.device.type == "cpu" and self.dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported():
            # Here PyTorch's fused kernel is no faster in bf16 than in fp32, and plain products are.
            for layer in network.modules():
                if hasattr(layer, "fused_attn"):
                    layer.fused_attn = False  # type: ignore[assignment]
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, network: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
        """float32 logits of a (batch, channels, H, W) batch. A GPU replays a network that is `replayable`."""
        images = images.to(self.device, torch.float32, non_blocking=True, memory_format=torch.channels_last)
        if not (images.is_cuda and getattr(network, "replayable", False)):
            return self._compute(network, images)
        if network not in self._graphs:
            self._graphs.setdefault(network, Graphs(self._compute))
        return self._graphs[network](network, images)

    def _compute(self, network: Network, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32, cache_enabled=False):
            return network(images).float()
