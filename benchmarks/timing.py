"""Timing calls and commands."""

from __future__ import annotations

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def in_turn(sides: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """Each side's median seconds. They take turns, so that a slow spell of the machine falls on all."""
    seconds: list[list[float]] = [[] for _ in sides]
    for _ in range(repeats):
        for side, own in zip(sides, seconds, strict=True):
            began = time.perf_counter()
            side()
            own.append(time.perf_counter() - began)
    return [statistics.median(own) for own in seconds]


def pair(job: str, against: str, ours: float, theirs: float, **more: Any) -> Row:
    return {"job": job, "against": against, "ours_s": ours, "theirs_s": theirs, "ratio": theirs / ours, **more}


def python(*arguments: object, exit_code: int = 0) -> Row:
    """Wall time and peak memory of a Python command."""
    # A child starts with its parent's peak as its own, so a small process stands in between.
    with tempfile.NamedTemporaryFile("r") as figures:
        command = [sys.executable, __file__, figures.name, sys.executable, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != exit_code:
            raise RuntimeError(f"{' '.join(command[3:])} failed:\n{done.stderr}")
        return dict(zip(("seconds", "peak_gb"), map(float, figures.read().split()), strict=True))


def machine() -> Row:
    import monai
    import torch

    from monai_ext.inference.hardware import Hardware

    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    return {
        "cpu": names[0].partition(": ")[2] if names else platform.processor(),
        "threads": torch.get_num_threads(),
        "chosen": str(Hardware()),
        "load_before": os.getloadavg()[0],
        "torch": torch.__version__,
        "monai": monai.__version__,
    }


if __name__ == "__main__":
    import resource

    start = time.perf_counter()
    code = subprocess.call(sys.argv[2:])
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    Path(sys.argv[1]).write_text(f"{time.perf_counter() - start} {peak / 1e9}")
    sys.exit(code)
