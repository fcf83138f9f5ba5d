"""A model without a network, for tests of what is stored: its mask is the brightest part of the image."""

from contextlib import suppress
from unittest import mock

import numpy as np
import torch

import lesionseg
from monai_ext.case import Prediction
from monai_ext.inference import CaseDataset, CaseEvaluator, Hardware
from monai_ext.io.images import write_image
from monai_ext.io.in_memory import read_frame, read_scan
from monai_ext.lung.task import ScanTask
from monai_ext.model import Model
from monai_ext.polyp.task import FrameTask
from monai_ext.results.folder import Results


class Brightest(Model):
    fingerprint, caveat, threshold = "", "A stand-in.", 0.5

    def __init__(self, kind="frame", above=200, hook=lambda image: None):
        self.task = FrameTask("polyp", doubtful_above=0.3) if kind == "frame" else ScanTask("nodule")
        self.hardware, self.network = Hardware("cpu", "fp32"), torch.nn.Identity()
        self.above, self.fingerprint, self.hook, self.calls = above, f"{kind} {above}", hook, 0

    def __call__(self, image, affine=None):
        self.calls += 1
        self.hook(image)
        read = read_frame(image) if self.task.kind == "frame" else read_scan(image)[0]
        values = read[..., 0] if self.task.kind == "frame" else read.voxels
        mask = values > self.above
        return Prediction(mask, np.where(mask, 0.9, 0.4 * (values == 150)).astype(np.float32), read, self.task)


def spot(seed):
    """A mask that no other seed below 400 has."""
    mask = np.zeros((24, 28), bool)
    mask[seed // 20 :, seed % 20 :][:3, :4] = True
    return mask


def draw(path, seed):
    """A frame whose lesion is `spot(seed)`. As BMP, all such files have one size."""
    write_image(path, np.where(spot(seed)[..., None], np.uint8(255), np.uint8([90, 60, 50])))
    return path


def segment(inputs, output, model=None, **options):
    """The rows of `lesionseg.segment` with `model`, by case, whether or not some failed."""
    with mock.patch("lesionseg.segmenting.load", lambda *_: model or Brightest()):
        try:
            rows = lesionseg.segment(inputs, output, **options)
        except lesionseg.CasesFailed as error:
            rows = error.rows
    return {row["case"]: row for row in rows}


def evaluate(entries, output, model=None):
    engine = CaseEvaluator(model or Brightest(), CaseDataset(entries), Results(output))
    with suppress(lesionseg.CasesFailed):
        engine.run()
    return {row["case"]: row for row in engine.rows}
