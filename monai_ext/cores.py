"""How many CPU cores this process may really use."""

from __future__ import annotations

import math
import os
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that CPU affinity allows, or fewer if a container's or job's CPU quota does; at least 1.

    Args:
        root: where `proc/` and `sys/` lie.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min([cores, *map(_quota, _control_groups(root))])))


def _control_groups(root: Path) -> list[Path]:
    """The folders of this process's control groups and of all above them, since each one's quota binds.

    A container often sees its own group as the top one, while `/proc` still gives the host's path to it.
    """
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    folders = []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers or "cpu" in controllers.split(","):
            inner = PurePosixPath(group.lstrip("/"))
            for mount in {controllers, "cpu" if controllers else ""}:
                folders += [root / "sys/fs/cgroup" / mount / level for level in (inner, *inner.parents)]
    return folders


def _quota(folder: Path) -> float:
    """In cores, from version 2's file or version 1's pair; infinite if the group sets none."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((folder / name).read_text() for name in names).split()
        except (OSError, ValueError):
            continue
        if quota.isdecimal():
            return int(quota) / int(period)
    return math.inf
