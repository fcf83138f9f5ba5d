"""CUDA graphs. A large GPU finishes these networks' kernels faster than Python can launch them one by one."""

from __future__ import annotations

import gc
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.func import functional_call

Network = Callable[[torch.Tensor], torch.Tensor]
#: Runs a network on a batch, in the chosen precision.
Compute = Callable[[Network, torch.Tensor], torch.Tensor]
#: A batch shape is recorded once it has come up this often, so that a single frame or an odd batch is not.
RECORD_AFTER = 2
#: A recording keeps its memory for itself, so the GPU must have room for this many sets of a step's activations.
HEADROOM = 3
_ONE_AT_A_TIME = threading.Lock()


class Graphs:
    """One network's recorded passes, one for each batch shape and mode. They share their working memory.

    The network must launch the same kernels for every batch of a shape, and never wait for a value from the GPU.
    """

    def __init__(self, compute: Compute) -> None:
        self.compute = compute
        self.seen: Counter[tuple] = Counter()
        self.activation_bytes: dict[tuple, int] = {}
        self.recordings: dict[tuple, _Recording] = {}
        self.pool = torch.cuda.graph_pool_handle()

    def __call__(self, network: nn.Module, images: torch.Tensor) -> torch.Tensor:
        learning = torch.is_grad_enabled()
        # A recording reads the weights where they lay, so it follows a change to their values but not a move.
        key = (images.shape, network.training, learning, next(network.parameters()).data_ptr())
        with _ONE_AT_A_TIME, torch.cuda.device(images.device):
            if images.requires_grad or any(recording.awaits_backward for recording in self.recordings.values()):
                return self.compute(network, images)
            if key not in self.recordings:
                self.seen[key] += 1
                if self.seen[key] <= RECORD_AFTER or HEADROOM * self.activation_bytes[key] > _spare_bytes():
                    before = torch.cuda.memory_allocated()
                    logits = self.compute(network, images)
                    self.activation_bytes[key] = torch.cuda.memory_allocated() - before
                    return logits
                self.recordings[key] = _Recording(self.compute, network, images, self.pool)
            recording = self.recordings[key]
            return _Replay.apply(recording, images, *recording.trained) if learning else recording.forward(images)


def _spare_bytes() -> int:
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


class _Recording:
    """`torch.cuda.make_graphed_callables` would fail while another thread, such as a data loader's, uses the GPU."""

    def __init__(self, compute: Compute, network: nn.Module, images: torch.Tensor, pool: Any) -> None:
        trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        trained = trained if torch.is_grad_enabled() else {}
        # Twins on the same memory: autograd ties the weights themselves to the stream that earlier steps ran on.
        twins: dict[str, torch.Tensor] = {name: nn.Parameter(weight.detach()) for name, weight in trained.items()}
        self.trained, self.images, self.awaits_backward = list(trained.values()), images.clone(), False
        self.forward_pass, self.backward_pass = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()

        def forward() -> torch.Tensor:
            return compute(lambda batch: functional_call(network, twins, batch), self.images)

        def backward(logits: torch.Tensor, slope: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return torch.autograd.grad(logits, list(twins.values()), slope, allow_unused=True) if twins else ()

        # One rehearsal on the recording's stream sets up the libraries. It must leave no trace in the training.
        statistics = [(buffer, buffer.clone()) for buffer in network.buffers() if network.training]
        (stream := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), torch.random.fork_rng([images.device]):
            logits = forward()
            self.slope = torch.zeros_like(logits)
            backward(logits, self.slope)
            for buffer, before in statistics:
                buffer.copy_(before)
        gc.collect()  # Or an earlier network's graphs could be freed in the middle of this one, which would void it.
        with torch.cuda.graph(self.forward_pass, pool, stream, capture_error_mode="thread_local"):
            logits = forward()
        if twins:
            with torch.cuda.graph(self.backward_pass, pool, stream, capture_error_mode="thread_local"):
                self.gradients = backward(logits, self.slope)
        self.logits = logits.detach()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        self.images.copy_(images)
        self.forward_pass.replay()
        return self.logits.clone()

    def backward(self, slope: torch.Tensor) -> list[torch.Tensor | None]:
        self.slope.copy_(slope)
        self.backward_pass.replay()
        # Copies, made in a few kernels: the next replay overwrites these, and a trainer may add up several steps'.
        copies = iter(torch._foreach_mul([gradient for gradient in self.gradients if gradient is not None], 1.0))
        return [None if gradient is None else next(copies) for gradient in self.gradients]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, recording: _Recording, images: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        context.recording, recording.awaits_backward = recording, True
        return recording.forward(images)

    @staticmethod
    def backward(context: Any, slope: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if not context.recording.awaits_backward:
            raise RuntimeError("a recorded step can be differentiated only once")
        context.recording.awaits_backward = False
        return None, None, *context.recording.backward(slope)
