"""The picture of a frame."""

from __future__ import annotations

import numpy as np

from monai_ext.evaluation.previews import PANEL, REFERENCE, outlined, resized

POLYP = (0, 229, 255)


def frame_preview(pixels: np.ndarray, prediction: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    scale = min(1, 1.2 * PANEL / max(pixels.shape))
    small = resized(pixels, tuple(max(round(side * scale), 1) for side in pixels.shape[1::-1]))
    return outlined(
        small, [(mask, colour) for mask, colour in ((reference, REFERENCE), (prediction, POLYP)) if mask is not None]
    )
