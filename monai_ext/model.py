"""The one object that turns an image into a prediction. Every command, workflow and server calls it."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer

from monai_ext import __version__
from monai_ext.case import Prediction
from monai_ext.errors import InputError, cause_of
from monai_ext.files import digest
from monai_ext.inference.hardware import Hardware
from monai_ext.inference.parallel import count_at_once, map_in_threads
from monai_ext.task import Task
from monai_ext.transforms.base import with_metadata, without_metadata

Steps = Callable[[dict[str, Any]], dict[str, Any]]
#: A video's frames are small, so this many may wait their turn beside those that are being worked on.
_WAITING_FRAMES = 3


class Model(ABC):
    """Outlines lesions in one image at a time. It writes no file, and several threads may call it at once.

    Example:
        >>> found = lesionseg.load("cpcatnet")(hounsfield, affine)
        >>> found.mask, found.probability, found.lesions

    Attributes:
        task: what it outlines, and in which kind of image.
        threshold: the probability above which a voxel belongs to the mask.
        caveat: what a reader of its results should know about its weights.
    """

    task: Task
    hardware: Hardware
    network: torch.nn.Module
    threshold: float
    caveat: str

    @abstractmethod
    def __call__(self, image: Any, affine: np.ndarray | None = None) -> Prediction:
        """Outline the lesions in `image`.

        Args:
            image: for CT, a 3D array of Hounsfield units in any axis order, a nibabel or SimpleITK image, or the path
                of a volume or of one DICOM series. For endoscopy, a (rows, columns, 3) uint8 RGB array, a Pillow image
                or a path.
            affine: for a CT array, the 4 x 4 matrix from its indices to RAS millimetres.

        Raises:
            InputError: with one line that names the cause, if the image cannot be outlined.
        """

    @cached_property
    @abstractmethod
    def fingerprint(self) -> str:
        """The same for two models only if they have the same settings, precision and weights."""

    def stream(self, frames: Iterable[tuple[float, Any]]) -> Generator[tuple[float, Prediction], None, None]:
        """Each frame's time and prediction, in order, from its time and image. Several are worked on at once."""
        at_once, threads = count_at_once(self.hardware), self.hardware.threads
        return map_in_threads(lambda frame: (frame[0], self(frame[1])), frames, at_once, threads, _WAITING_FRAMES)


class BundleModel(Model):
    """One network between the steps that a bundle's config names.

    Args:
        preprocessing: from `image` and `affine` to the network's input under `image`, with what was read under
            `source`.
        postprocessing: from the logits under `pred` to the mask under `pred` and its `probability`, on the grid of
            `source`. Any step may add to `notes`.
        settings: a fingerprint of the config's entries for the network and these steps.
    """

    def __init__(
        self,
        task: Task,
        hardware: Hardware,
        network: torch.nn.Module,
        preprocessing: Steps,
        inferer: Inferer,
        postprocessing: Steps,
        threshold: float,
        settings: str = "",
        caveat: str = "",
    ) -> None:
        self.task, self.hardware, self.network = task, hardware, network.eval()
        self.preprocessing, self.inferer, self.postprocessing = preprocessing, inferer, postprocessing
        self.threshold, self.settings, self.caveat = threshold, settings, caveat

    @torch.no_grad()
    def __call__(self, image: Any, affine: np.ndarray | None = None) -> Prediction:
        try:
            data = self.preprocessing({"image": image, "affine": affine})
            batch = with_metadata(data["image"], without_metadata(data["image"])[None])
            data = self.postprocessing({**data, "pred": self.inferer(batch, self.network)[0]})
        except RuntimeError as error:  # MONAI wraps whatever a transform raises.
            raise InputError(cause_of(error)) from None
        mask, probability = data["pred"].numpy()[0].view(bool), data["probability"].numpy()[0]
        return Prediction(mask, probability, data["source"], self.task, tuple(data.get("notes", ())))

    @cached_property
    def fingerprint(self) -> str:
        weights = hashlib.sha256()
        for tensor in self.network.state_dict().values():
            weights.update(tensor.cpu().contiguous().numpy())
        arithmetic = (self.hardware.precision, type(self.network).__name__)
        return digest(__version__, self.settings, arithmetic, weights.hexdigest())


class Ensemble(Model):
    """The mean of several models' probabilities, cut at the first one's threshold.

    Each prepares and cleans an image in its own way and they meet on the input's grid, so they need not share a preset.
    """

    def __init__(self, members: Sequence[Model]) -> None:
        if len({member.task.kind for member in members}) > 1:
            raise InputError("models of scans and of frames cannot be averaged; give runs of one kind")
        self.members, first = members, members[0]
        self.task, self.hardware, self.threshold = first.task, first.hardware, first.threshold
        self.network = torch.nn.ModuleList(member.network for member in members).eval()
        caveats = dict.fromkeys(member.caveat for member in members)
        self.caveat = " ".join([f"The mean of {len(members)} runs.", *caveats])

    def __call__(self, image: Any, affine: np.ndarray | None = None) -> Prediction:
        first = self.members[0](image, affine)
        mean, notes = first.probability, first.notes
        for member in self.members[1:]:
            found = member(first.image)
            mean, notes = np.add(mean, found.probability, out=mean), notes + found.notes
        mean /= len(self.members)
        return replace(first, mask=mean > self.threshold, probability=mean, notes=tuple(dict.fromkeys(notes)))

    @cached_property
    def fingerprint(self) -> str:
        return digest(*(member.fingerprint for member in self.members))
