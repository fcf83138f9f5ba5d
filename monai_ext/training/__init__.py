"""Losses, data, schedules and the Ignite handlers that make a training run."""

from monai_ext.training.datasets import FrameDataset, SliceDataset
from monai_ext.training.handlers import Checkpoint, Progress, Steps, Validation
from monai_ext.training.losses import DiceBCELoss, StructureLoss
from monai_ext.training.optimizer import make_optimizer
from monai_ext.training.run import Run
from monai_ext.training.sampler import StepSampler, make_loader, scaled_sizes

__all__ = [
    "Checkpoint",
    "DiceBCELoss",
    "FrameDataset",
    "Progress",
    "Run",
    "SliceDataset",
    "StepSampler",
    "Steps",
    "StructureLoss",
    "Validation",
    "make_loader",
    "make_optimizer",
    "scaled_sizes",
]
