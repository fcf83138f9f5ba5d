"""The picture of a frame."""

from __future__ import annotations

import numpy as np

from monai_ext.evaluation.previews import DOUBTFUL, PANEL, REFERENCE, outlined, resized
from monai_ext.polyp.field_of_view import find_field_of_view

POLYP = (0, 229, 255)


def frame_preview(
    pixels: np.ndarray, prediction: np.ndarray, reference: np.ndarray | None = None, doubtful: np.ndarray | None = None
) -> np.ndarray:
    """The endoscope's view alone, since the margins around it often name the patient."""
    view = find_field_of_view(pixels)
    shown = pixels[view.box]
    scale = min(1, 1.2 * PANEL / max(shown.shape))
    small = view.without_corners(resized(shown, [max(round(side * scale), 1) for side in shown.shape[1::-1]]))
    masks = ((reference, REFERENCE), (doubtful, DOUBTFUL), (prediction, POLYP))
    return outlined(small, [(mask[view.box], colour) for mask, colour in masks if mask is not None])
