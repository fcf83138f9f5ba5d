"""What shared code asks of a bundle, so that it never needs to know whether a case is a scan or a frame."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.case import Case, Kind, Lesion, Prediction
from monai_ext.errors import InputError, fraction
from monai_ext.evaluation.lesions import parts


class Task(ABC):
    """How one kind of image is measured, scored, drawn and written. A bundle's configs name theirs under `task`.

    Args:
        lesion: what the model outlines, as reports and viewers name it.
        doubtful_above: for a model that rates each finding and caps its probabilities at that rating. A lesion's
            confidence is then its highest probability, and a rejected finding that passes this value is doubtful.
            With None, confidence is the mean probability and nothing is doubtful.
    """

    kind: Kind

    def __init__(self, lesion: str, doubtful_above: float | None = None) -> None:
        self.lesion = lesion
        self.doubtful_above = None if doubtful_above is None else fraction("doubtful_above", doubtful_above)

    def confidence(self, probabilities: np.ndarray) -> float:
        """How sure the model is of the lesion that holds these probabilities."""
        return float(probabilities.mean() if self.doubtful_above is None else probabilities.max())

    def find_doubtful(self, found: Prediction) -> np.ndarray | None:
        """The connected parts above `doubtful_above` that touch no lesion, or None if there are none."""
        if self.doubtful_above is None or found.edited:
            return None
        apart = [
            part
            for part in parts(found.probability > self.doubtful_above)
            if not found.mask[part.box][part.inside].any()
        ]
        if not apart:
            return None
        mask = np.zeros_like(found.mask)
        for part in apart:
            mask[part.box] |= part.inside
        return mask

    @abstractmethod
    def measure(self, found: Prediction, mask: np.ndarray) -> list[Lesion]:
        """A row of `lesions.csv` for each connected part of `mask`, largest first."""

    @abstractmethod
    def totals(self, lesions: Sequence[Lesion]) -> dict[str, float]:
        """What `summary.csv` says of a case with these lesions."""

    @abstractmethod
    def read_reference(self, case: Case, image: Any) -> np.ndarray:
        """The label of `case` as a bool array on the grid of `image`."""

    @abstractmethod
    def score(self, found: Prediction, reference: np.ndarray, protocol: str = "default") -> dict[str, float]:
        """Every score of one case."""

    @abstractmethod
    def preview(self, found: Prediction, reference: np.ndarray | None = None) -> np.ndarray:
        """An RGB picture of the outlines on the image."""

    @abstractmethod
    def write(self, folder: Path, case: Case, found: Prediction, formats: Collection[str]) -> list[str]:
        """Write the mask and the other `formats` into `folder`. Returns notes for the tables."""

    def write_video(self, folder: Path, case: Case, frames: Iterable[tuple[float, Prediction]]) -> dict[str, Any]:
        """Write a video's results from each frame's time in seconds and its prediction. Returns its table row."""
        raise InputError(f"a model of {self.kind}s cannot outline a video")
