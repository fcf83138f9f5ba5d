"""Tiny cases, a model that outlines whatever is bright in them, and files as Slicer saves them."""

from types import SimpleNamespace

import numpy as np
import SimpleITK as sitk
import torch

from monai_ext.case import Prediction
from monai_ext.io.volumes import Volume

SLICER = {"result_extension": ".nrrd", "result_dtype": "uint8"}


def frame(seed, brightness=255):
    """24 x 32 dark noise with one bright block, and the block's mask."""
    pixels, mask = np.random.default_rng(seed).integers(0, 20, (24, 32, 3), np.uint8), np.zeros((24, 32), bool)
    mask[2:10, 3 + seed % 8 : 15 + seed % 8] = True
    pixels[mask] = brightness
    return pixels, mask


def scan(seed):
    pixels, mask = frame(seed)
    affine = np.diag([-0.7, 0.8, 3, 1])
    return Volume(pixels.astype(np.int16) * 4 - 1000, affine), Volume(np.dstack([mask] * 3), affine)


class Bright:
    hardware, fingerprint = SimpleNamespace(device=torch.device("cpu")), "bright"

    def __init__(self, kind):
        self.task = SimpleNamespace(kind=kind, lesion="spot")

    def __call__(self, image):
        probability = (image.voxels + 1000) / 1020 if isinstance(image, Volume) else image[..., 0] / 255
        return Prediction(probability > 0.5, probability, image, self.task)


def as_slicer_saves(path, pixels, like=None):
    """A picture, or a label drawn on the file `like`, as a volume of one slice."""
    image = sitk.GetImageFromArray(np.asarray(pixels, np.uint8)[None])
    if like:
        image.SetSpacing((*sitk.ReadImage(like).GetSpacing()[:2], 1))
    sitk.WriteImage(image, path)
    return str(path)


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))
