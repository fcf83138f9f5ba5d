"""Running a network over cases."""

from monai_ext.inference.engine import CaseDataset, CaseEvaluator, ValidationDice
from monai_ext.inference.hardware import Hardware
from monai_ext.inference.inferers import BatchInferer
from monai_ext.inference.weights import load_weights

__all__ = ["BatchInferer", "CaseDataset", "CaseEvaluator", "Hardware", "ValidationDice", "load_weights"]
