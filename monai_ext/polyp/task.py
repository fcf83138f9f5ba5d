"""The task of outlining lesions in an endoscopy frame or video."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.case import Case, Lesion, Prediction
from monai_ext.evaluation.lesions import parts
from monai_ext.evaluation.metrics import overlap_scores, pranet_scores
from monai_ext.io.label_images import read_mask_for
from monai_ext.polyp.previews import frame_preview
from monai_ext.polyp.writers import write_frame, write_video
from monai_ext.task import Task


class FrameTask(Task):
    """A prediction's `image` is a (rows, columns, 3) uint8 array."""

    kind = "frame"

    def measure(self, found: Prediction, mask: np.ndarray) -> list[Lesion]:
        """Area, and the box's top left corner and size, in pixels."""
        return [
            {
                "area_px": part.size,
                "x": part.box[1].start,
                "y": part.box[0].start,
                "width": part.inside.shape[1],
                "height": part.inside.shape[0],
                "confidence": self.confidence(found.probability[part.box][part.inside]),
            }
            for part in parts(mask)
        ]

    def totals(self, lesions: Sequence[Lesion]) -> dict[str, float]:
        largest = {"confidence": lesions[0]["confidence"]} if lesions else {}
        return {"area_px": sum(lesion["area_px"] for lesion in lesions), **largest}

    def read_reference(self, case: Case, image: np.ndarray) -> np.ndarray:
        image_file, label_file = case.labelled_files()
        return read_mask_for(label_file, image_file, image.shape[:2])

    def score(self, found: Prediction, reference: np.ndarray, protocol: str = "default") -> dict[str, float]:
        published = pranet_scores(found.probability, reference)
        if protocol == "pranet":
            return published
        beside = {f"pranet_{key}": published[key] for key in ("dice", "iou", "mae")}
        return overlap_scores(found.mask, reference) | beside

    def preview(self, found: Prediction, reference: np.ndarray | None = None) -> np.ndarray:
        return frame_preview(found.image, found.mask, reference, found.doubtful_mask)

    def write(self, folder: Path, case: Case, found: Prediction, formats: Collection[str]) -> list[str]:
        write_frame(folder, found, formats)
        return []

    def write_video(self, folder: Path, case: Case, frames: Iterable[tuple[float, Prediction]]) -> dict[str, Any]:
        return write_video(folder, case, frames)
