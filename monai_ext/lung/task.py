"""The task of outlining lesions in a CT scan."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from monai_ext.case import Case, Lesion, Prediction
from monai_ext.evaluation.lesions import parts
from monai_ext.evaluation.metrics import volume_scores
from monai_ext.io.label_volumes import read_label
from monai_ext.io.volumes import SWAP_LPS_RAS, Volume
from monai_ext.lung.previews import scan_preview
from monai_ext.lung.writers import write_scan
from monai_ext.task import Task

#: The middles of a pixel's four edges, through which its outline runs.
_EDGES = np.array([[-0.5, 0], [0.5, 0], [0, -0.5], [0, 0.5]])


class ScanTask(Task):
    """For any lesion in CT; nothing here is particular to the lungs. A prediction's `image` is a `Volume`."""

    kind = "scan"

    def measure(self, found: Prediction, mask: np.ndarray) -> list[Lesion]:
        """Volume, longest axial diameter, and the centre in DICOM's patient coordinates (x left, y back, z up)."""
        probability = Volume(found.probability, found.image.affine).oriented("LPS").voxels
        upright = Volume(mask, found.image.affine).oriented("LPS")
        to_lps = SWAP_LPS_RAS @ upright.affine
        return [
            {
                "volume_ml": len(index) * upright.voxel_ml,
                "diameter_mm": max(_diameter(index[index[:, 2] == z, :2], to_lps[:3, :2]) for z in set(index[:, 2])),
                **dict(zip(("x_mm", "y_mm", "z_mm"), (to_lps[:3] @ [*index.mean(axis=0), 1]).tolist(), strict=True)),
                "confidence": self.confidence(probability[*index.T]),
            }
            for index in (part.voxels for part in parts(upright.voxels))
        ]

    def totals(self, lesions: Sequence[Lesion]) -> dict[str, float]:
        largest = {key: lesion[key] for lesion in lesions[:1] for key in ("diameter_mm", "confidence")}
        return {"volume_ml": sum(lesion["volume_ml"] for lesion in lesions), **largest}

    def read_reference(self, case: Case, image: Volume) -> np.ndarray:
        return read_label(case.labelled_files()[1], image).voxels

    def score(self, found: Prediction, reference: np.ndarray, protocol: str = "default") -> dict[str, float]:
        return volume_scores(found.mask, reference, found.image.affine)

    def preview(self, found: Prediction, reference: np.ndarray | None = None) -> np.ndarray:
        return scan_preview(found.image, found.mask, reference, found.doubtful_mask)

    def write(self, folder: Path, case: Case, found: Prediction, formats: Collection[str]) -> list[str]:
        return write_scan(folder, case, found, formats)


def _diameter(pixels: np.ndarray, steps_mm: np.ndarray) -> float:
    points = (pixels[:, None] + _EDGES).reshape(-1, 2)
    return float(pdist(points[ConvexHull(points).vertices] @ steps_mm.T).max())
