"""Working on several cases at once. Reading, resampling and writing one would leave all cores but one idle."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from monai_ext.case import Case
from monai_ext.inference.hardware import Hardware
from monai_ext.io.sorting import voxels_of

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_AT_ONCE = 8
#: The voxels that may be in memory at once, for the main process and for each worker: two ordinary chest scans.
VOXEL_BUDGET = 80_000_000


def count_at_once(hardware: Hardware, cases: Sequence[Case] | None = None) -> int:
    """How many of `cases`, or of a video's frames, to work on at once."""
    count = min(hardware.threads if hardware.device.type == "cpu" else hardware.workers + 1, MOST_AT_ONCE)
    if cases is not None and (count := min(count, len(cases))) > 1:
        count = min(count, VOXEL_BUDGET * (hardware.workers + 1) // max(1, *map(voxels_of, cases)))
    return max(count, 1)


def map_in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], at_once: int, threads: int, waiting: int = 0
) -> Generator[Result, None, None]:
    """`map`, on several items at a time.

    Args:
        at_once: how many items are worked on together.
        threads: PyTorch's threads, which are shared out among those.
        waiting: how many more items may be held, not yet begun or not yet handed to the caller.
    """
    if at_once == 1:
        yield from map(work, items)
        return
    before, share = torch.get_num_threads(), max(threads // at_once, 1)
    pending: deque[Future[Result]] = deque()
    torch.set_num_threads(share)
    pool = ThreadPoolExecutor(at_once, initializer=torch.set_num_threads, initargs=(share,))
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) == at_once + waiting:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)
