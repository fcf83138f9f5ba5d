"""Several runs as one model."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from monai_ext.datalist import Case
from monai_ext.inference.engine import CaseEvaluator
from monai_ext.transforms.base import like
from monai_ext.transforms.post import Thresholdd


class Averaged:
    """One run's `postprocessing`, then the mean with the probabilities of `others`, cut at `threshold`.

    Each run prepares and cleans the case in its own way, so they meet on the input's grid and need not share a preset.
    """

    def __init__(
        self, postprocessing: Callable[[Case], Case], others: Sequence[CaseEvaluator], threshold: float
    ) -> None:
        self.postprocessing, self.others, self.cut = postprocessing, others, Thresholdd("pred", threshold)
        for other in others:
            other.network.eval()

    def __call__(self, case: Case) -> Case:
        case = self.postprocessing(case)
        total = case["probability"]
        for other in self.others:
            total += other.segment(case["source"])["probability"]
        return self.cut({**case, "pred": like(case["pred"], total.div_(1 + len(self.others)))})
