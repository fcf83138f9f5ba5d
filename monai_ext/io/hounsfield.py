"""Checking that a scan's values are a CT's, and all there. Each check returns the cause and the way out, or None."""

from __future__ import annotations

import numpy as np

_AS_SAVED = "give the CT as the scanner saved it, without windowing or normalising"
#: A window that ends inside these takes away the difference between air and lung, or between kinds of soft tissue.
_NEEDED_HU = (-900, 120)


def wrong_values(voxels: np.ndarray) -> str | None:
    """Why `voxels` are not Hounsfield units over their whole range. They may still hold padding below air."""
    sample = voxels[*(slice(None, None, max(side // 64, 1)) for side in voxels.shape)].astype(np.float32)
    least, most = sample.min(), sample.max()
    low, middle, high = np.percentile(sample, [0.5, 50, 99.5])

    def share(start: float, stop: float) -> float:
        return float(((sample >= start) & (sample <= stop)).mean())

    piled_low, piled_high = share(least, least) > 0.02, share(most, most) > 0.02
    # A cut-out from inside the body has no air, but it has fat.
    scaled_right = (low < -400 or (low < -40 and -150 < middle < 300 and not piled_low)) and high < 10_000
    # Without their intercept, air is 0 and soft tissue 1024, and only the padding lies below.
    unshifted = share(850, 1200) > 0.05 and share(-900, -100) < 0.002
    if not scaled_right or unshifted:
        return (
            f"values from {least:g} to {most:g} are not the Hounsfield units of a CT (air -1000, water 0); {_AS_SAVED}"
        )
    if ((piled_low and least > _NEEDED_HU[0]) or (piled_high and most < _NEEDED_HU[1])) and _is_noisy(sample):
        return f"its values are clipped to {least:g} to {most:g}, so are not the Hounsfield units of a CT; {_AS_SAVED}"
    return None


def missing_part(missing: np.ndarray, voxel_ml: float) -> str | None:
    """Why the voxels that are `missing` cannot be taken for padding, which lies around a scan and not within it."""
    inside = missing[::2, ::2, ::2].copy()
    for axis in range(3):
        if _between(~np.asarray(missing.all(axis=tuple({0, 1, 2} - {axis})))).any():
            return "whole slices within it are not numbers (NaN); export the scan again"
        inside &= _between(~missing[::2, ::2, ::2], axis)
    if (count := np.count_nonzero(inside)) > 2 and 8 * count * voxel_ml > 1:
        return f"{8 * count * voxel_ml:.0f} mL within it are not numbers (NaN); export the scan again"
    return None


def blank_slices(hu: np.ndarray) -> str | None:
    """Whether slices of one value, along the last axis, interrupt the body."""
    sample = hu[*(slice(None, None, max(side // 24, 1)) for side in hu.shape[:2])]
    varied = sample.max(axis=(0, 1)) > sample.min(axis=(0, 1))
    if not (blank := np.flatnonzero(_between(varied))).size:
        return None
    beside = sample[:, :, [blank[0] - 1, blank[-1] + 1]]
    if (beside > -400).mean(axis=(0, 1)).min() > 0.1 and _is_noisy(beside):
        return f"{len(blank)} of the slices within it are blank; export the scan again"
    return None


def _between(present: np.ndarray, axis: int = 0) -> np.ndarray:
    """What is not `present` itself, but has something that is on both sides along `axis`."""
    before = np.logical_or.accumulate(present, axis)
    return ~present & before & np.flip(np.logical_or.accumulate(np.flip(present, axis), axis), axis)


def _is_noisy(sample: np.ndarray) -> bool:
    """Whether the values go up and down as a measurement's do. A drawing has wide stretches of one value by nature."""
    free = ((sample > sample.min()) & (sample < sample.max()))[1:-1]
    steps = np.sign(np.diff(sample.astype(np.float32), axis=0))
    return bool((steps[1:] * steps[:-1] < 0)[free].sum() > 0.25 * max(free.sum(), 100))
