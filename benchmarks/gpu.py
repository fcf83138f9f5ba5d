"""Training steps and inference of both `paper` presets, against plain fp32 eager PyTorch on the same card.

The batches are random and already on the card, and the weights are untrained, so nothing is read or downloaded.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from benchmarks.timing import Row, in_turn, pair
from lesionseg.bundles import find_bundle, workflow
from monai_ext.training import DiceBCELoss, StructureLoss

Forward = Callable[[torch.Tensor], torch.Tensor]
_JOBS = {"cpcatnet": (1, DiceBCELoss()), "sdaformer": (3, StructureLoss())}


def against_eager(device: str = "cuda", steps: int = 15, **settings: Any) -> Iterator[Row]:
    for bundle, (channels, loss) in _JOBS.items():
        yield from _compare(
            workflow(find_bundle(bundle), "train.json", device=device, **settings), channels, loss, steps
        )


def _compare(run: Any, channels: int, loss: torch.nn.Module, steps: int) -> Iterator[Row]:
    part = run.parser.get_parsed_content
    hardware, network, size = part("hardware"), part("network"), part("image_size")
    plain = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    sides = [(partial(hardware.forward, network), part("optimizer")), (plain, torch.optim.Adam(plain.parameters()))]

    def repeat(forward: Forward, optimizer: torch.optim.Optimizer, images: torch.Tensor) -> None:
        with torch.set_grad_enabled(network.training):
            for _ in range(steps):
                logits = forward(images)
                if network.training:
                    optimizer.zero_grad()
                    loss(logits, (images[:, :1] > 1).float()).backward()
                    optimizer.step()
            logits.cpu()  # Waits for the card.

    # At inference a scan's slices go through in chunks, and frames one at a time.
    for job, count in (("training", part("batch_size")), ("inference", getattr(part("inferer"), "chunk", 1))):
        for module in (network, plain):
            module.train(job == "training")
        images = torch.randn(count, channels, size, size, device=hardware.device)
        calls = [partial(repeat, *side, images) for side in sides]
        in_turn(calls, repeats=1)  # To warm up, and to record our side.
        name = f"{type(network).__name__} {job}, {steps} batches of {count}"
        yield pair(name, "fp32 eager", *in_turn(calls, repeats=3), hardware=str(hardware))
