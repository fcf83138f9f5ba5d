"""Passing over the slices of a (1, X, Y, Z) prediction that are all zero, as most are.

NumPy's zeros take neither memory nor time until they are written to.
"""

from __future__ import annotations

import numpy as np
import torch


def nonzero_slices(values: torch.Tensor) -> torch.Tensor:
    """Whether each slice holds anything but zeros."""
    zyx = values[0].permute(2, 1, 0)
    return (zyx.amax(dim=(1, 2)) != 0) | (zyx.amin(dim=(1, 2)) != 0)


def among_zeros(slices: torch.Tensor, busy: torch.Tensor) -> torch.Tensor:
    """The volume that has the float32 (count, Y, X) `slices` where `busy` is true."""
    zyx = torch.from_numpy(np.zeros((len(busy), *slices.shape[1:]), np.float32))
    return zyx.index_copy_(0, busy.nonzero()[:, 0], slices).permute(2, 1, 0)[None]


def copy_nonzero(values: torch.Tensor, zeros: np.ndarray) -> None:
    """Copy `values` into the (X, Y, Z) `zeros`."""
    for level in np.flatnonzero(nonzero_slices(values)):
        zeros[..., level] = values[0, ..., level].numpy()
