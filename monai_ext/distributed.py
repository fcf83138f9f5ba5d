"""The few things that differ under `torchrun`. Each is a no-op in a single process."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from monai_ext.errors import InputError

T = TypeVar("T")
#: Shares of a cohort can end hours apart. A process that dies is noticed by `torchrun`, not by this limit.
_PATIENCE = timedelta(days=1)


def join(device: torch.device, required: bool = True) -> None:
    """Join the process group that `torchrun` describes in the environment. Schedulers set `RANK` alone, too."""
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        if required:
            raise InputError("multi_gpu_train.json needs several processes: start it with torchrun")
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)


def wait() -> None:
    """Until every process has come this far."""
    if dist.is_initialized():
        dist.barrier()


def leave() -> None:
    """Gloo's threads need the interpreter to free the last exchange's tensors, and abort the process if it is gone.

    A barrier exchanges none, and lets them finish.
    """
    if dist.is_initialized():
        wait()
        dist.destroy_process_group()


def replicate(network: torch.nn.Module, device: torch.device, optimizer: torch.optim.Optimizer) -> torch.nn.Module:
    """Naming the `optimizer` makes the config build it first, and so freeze layers before gradients are wired up."""
    return DistributedDataParallel(network, device_ids=[device] if device.type == "cuda" else None)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def shard(items: Sequence[T]) -> Sequence[T]:
    """This process's share, without the padding that would count a case twice."""
    return items[rank() :: world_size()]


def gather(items: list[T]) -> list[T]:
    """Every process's items, on every process. Also a barrier."""
    if not dist.is_initialized():
        return items
    parts: list[Any] = [None] * world_size()
    dist.all_gather_object(parts, items)
    return [item for part in parts for item in part]


def share_buffers(network: torch.nn.Module) -> None:
    """Give every process the first one's batch-norm statistics, which are the ones that get saved."""
    if dist.is_initialized():
        for buffer in network.buffers():
            dist.broadcast(buffer, src=0)
