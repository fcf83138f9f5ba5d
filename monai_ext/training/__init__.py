"""Losses, data, schedules and the Ignite handlers that make a training run."""

from monai_ext.training.datasets import FrameDataset
from monai_ext.training.forecast import forecast
from monai_ext.training.handlers import Checkpoint, Steps, Validation
from monai_ext.training.losses import DiceBCELoss, StructureLoss
from monai_ext.training.optimizer import make_optimizer
from monai_ext.training.progress import Progress
from monai_ext.training.run import Run
from monai_ext.training.sampler import StepSampler, make_loader, scaled_sizes

__all__ = [
    "Checkpoint",
    "DiceBCELoss",
    "FrameDataset",
    "Progress",
    "Run",
    "StepSampler",
    "Steps",
    "StructureLoss",
    "Validation",
    "forecast",
    "make_loader",
    "make_optimizer",
    "scaled_sizes",
]
