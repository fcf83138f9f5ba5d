"""Working on several cases at once. Reading, resampling and writing one would leave all cores but one idle."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import torch

from monai_ext.datalist import Case
from monai_ext.errors import InputError
from monai_ext.inference.hardware import Hardware
from monai_ext.io.volumes import count_voxels, is_volume

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_LANES = 8
#: The voxels that may be in memory at once, for the main process and for each worker: two ordinary chest scans.
VOXEL_BUDGET = 80_000_000
#: Frames are small, so this many more may wait their turn.
SPARE_FRAMES = 3


def count_lanes(hardware: Hardware, cases: Sequence[Case] | None = None) -> int:
    """How many of `cases`, or of a video's frames, to work on at once."""
    lanes = min(hardware.threads if hardware.device.type == "cpu" else hardware.workers + 1, MAX_LANES)
    if cases is not None and (lanes := min(lanes, len(cases))) > 1:
        lanes = min(lanes, VOXEL_BUDGET * (hardware.workers + 1) // max(1, *map(_voxels, cases)))
    return max(lanes, 1)


def in_lanes(
    work: Callable[[Item], Result], items: Iterable[Item], lanes: int, threads: int, spare: int = 0
) -> Generator[Result, None, None]:
    """`map`, on `lanes` items at a time, among which torch's `threads` are shared out.

    At most `lanes` plus `spare` items are in memory, with the result that the caller holds. Without any to spare, a
    lane that is done waits for those before it and for the caller.
    """
    if lanes == 1:
        yield from map(work, items)
        return
    before, share = torch.get_num_threads(), max(threads // lanes, 1)
    pending: deque[Future[Result]] = deque()
    torch.set_num_threads(share)
    try:
        with ThreadPoolExecutor(lanes, initializer=torch.set_num_threads, initargs=(share,)) as pool:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) == lanes + spare:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        torch.set_num_threads(before)


def _voxels(case: Case) -> int:
    """From the headers. A frame counts for nothing, and so does a damaged scan, which will fail on its own."""
    source = case["image"]
    if not isinstance(source, (str, Path)):
        return len(source.frames) * source.shape_xy[0] * source.shape_xy[1]
    try:
        return count_voxels(Path(source)) if is_volume(Path(source)) else 0
    except InputError:
        return 0
