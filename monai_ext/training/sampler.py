"""Which samples make each training step. A step depends on its number alone, so a run resumes exactly."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from monai_ext import distributed
from monai_ext.errors import whole_number
from monai_ext.inference.hardware import Hardware


class Draw(NamedTuple):
    """One sample: which item, the seed of its augmentation, and the side it is resized to if that varies."""

    item: int
    seed: int
    size: int | None = None


class StepSampler(torch.utils.data.Sampler):
    """One stream of batches for the whole run, from step `start` on.

    Args:
        weights: how often each item comes up relative to the others.
        batch_size: for each process.
        epoch_size: samples an epoch, over all processes; by default, as many as there are items.
        sizes: for each equal stretch of the run, the image sizes that every batch is shown at in turn.
    """

    def __init__(
        self,
        weights: Sequence[float],
        batch_size: int,
        epochs: int,
        seed: int,
        epoch_size: int | None = None,
        sizes: Sequence[Sequence[int | None]] = ((None,),),
    ) -> None:
        self.weights, self.sizes = np.asarray(weights, dtype=float), sizes
        self.batch_size, self.epochs = whole_number("batch_size", batch_size), whole_number("epochs", epochs)
        self.seed = whole_number("seed", seed, least=0)
        samples = len(self.weights) if epoch_size is None else whole_number("epoch_size", epoch_size)
        self.batches = math.ceil(samples / (self.batch_size * distributed.world_size()))
        self.epoch_length = self.batches * len(sizes[0])
        self.start = 0

    def __len__(self) -> int:
        return self.epochs * self.epoch_length - self.start

    def __iter__(self) -> Iterator[list[Draw]]:
        first_epoch, skip = divmod(self.start, self.epoch_length)
        for epoch in range(first_epoch, self.epochs):
            yield from self._epoch(epoch)[skip if epoch == first_epoch else 0 :]

    def work(self, steps: int) -> float:
        """The share of the run's pixels in its first `steps` steps, which is about its share of the time."""
        pixels = [sum((size or 1) ** 2 for size in self._sizes(epoch)) for epoch in range(self.epochs)]
        return float(
            np.interp(steps / self.epoch_length, range(self.epochs + 1), np.cumsum([0, *pixels])) / sum(pixels)
        )

    def _sizes(self, epoch: int) -> Sequence[int | None]:
        # Counted from the end, so that a run of any length finishes at the last size.
        return self.sizes[math.ceil((epoch + 1) * len(self.sizes) / self.epochs) - 1]

    def _epoch(self, epoch: int) -> list[list[Draw]]:
        random = np.random.default_rng([self.seed, epoch])
        shape = (self.batches, distributed.world_size(), self.batch_size)
        count = math.prod(shape)
        # Systematic sampling: each item comes up as near to its share as whole numbers allow.
        order = random.permutation(len(self.weights))
        edges = np.cumsum(self.weights[order])
        items = order[np.searchsorted(edges, (np.arange(count) + random.random()) * edges[-1] / count)]
        draws = np.stack([random.permutation(items), random.integers(2**32, size=count)], axis=1).reshape(*shape, 2)
        return [
            [Draw(item, seed, size) for item, seed in batch]
            for batch in draws[:, distributed.rank()].tolist()
            for size in self._sizes(epoch)
        ]


def scaled_sizes(size: int, scales: Sequence[Sequence[float]], step: int) -> list[list[int]]:
    """`StepSampler`'s sizes, as shares of `size` rounded to the encoder's `step`."""
    return [[max(round(size * scale / step), 1) * step for scale in stretch] for stretch in scales]


def make_loader(
    dataset: torch.utils.data.Dataset, sampler: StepSampler, hardware: Hardware
) -> torch.utils.data.DataLoader:
    return torch.utils.data.DataLoader(
        dataset,
        batch_sampler=sampler,
        num_workers=hardware.workers,
        pin_memory=hardware.device.type == "cuda",
        generator=torch.Generator(),  # Its own, so that starting the loader leaves dropout's random state alone.
    )
