"""The app that MONAI Label loads, in the server and again in each training process."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from monailabel.config import settings
from monailabel.datastore.local import LocalDatastore
from monailabel.interfaces.app import MONAILabelApp
from monailabel.tasks.activelearning.random import Random

from lesionseg.label.rounds import Rounds
from lesionseg.label.tasks import FineTune, LeastCertain, Presegment
from monai_ext import __version__
from monai_ext.errors import show_input_errors_plainly
from monai_ext.files import read_json
from monai_ext.io.images import IMAGE_SUFFIXES

_SUFFIXES = {"scan": (".nii.gz", ".nii", ".nrrd", ".mha"), "frame": IMAGE_SUFFIXES}


class LesionApp(MONAILabelApp):
    """One bundle, under its name in lower case. `conf` has its folder under `bundle`, and the `device`."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.rounds = Rounds(Path(studies), Path(conf["bundle"]), conf["device"])
        metadata = read_json(self.rounds.base / "configs" / "metadata.json")
        self.model, self.presegment = metadata["name"].lower(), Presegment(self.rounds)
        # MONAI Label turns reloading off in the process that it starts for a training.
        self.in_training = not settings.MONAI_LABEL_DATASTORE_AUTO_RELOAD
        if self.in_training:
            show_input_errors_plainly()
            for name in ("ignite", "monai.transforms"):
                logging.getLogger(name).setLevel(logging.CRITICAL)
        super().__init__(app_dir, studies, conf, "lesionseg", metadata["description"], __version__)

    def init_datastore(self) -> Studies:
        patterns = [f"*{form}" for suffix in _SUFFIXES[self.rounds.kind] for form in (suffix, suffix.upper())]
        return Studies(self.studies, extensions=patterns, auto_reload=not self.in_training, read_only=self.in_training)

    def init_infers(self) -> dict[str, Any]:
        return {self.model: self.presegment}

    def init_trainers(self) -> dict[str, Any]:
        return {self.model: FineTune(self.rounds)}

    def init_strategies(self) -> dict[str, Any]:
        return {"least_certain": LeastCertain(self.presegment), "random": Random()}

    def bundle_path(self, model: str) -> None:
        """None, or MONAI Label would put the bundle's folder on the training process's import path."""


class Studies(LocalDatastore):
    """The stock store builds paths from the names that clients send; these must stay inside it."""

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        if image_id in self.list_images():  # The stock store would overwrite it, and keep its label for the new one.
            raise HTTPException(409, f"the studies already have an image {image_id!r}; give it another name")
        return super().add_image(_plain(image_id), image_filename, image_info)

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        return super().save_label(image_id, label_filename, _plain(label_tag), label_info)


def _plain(name: str) -> str:
    if re.search(r"[/\\]|^\.", name):
        raise HTTPException(400, f"{name!r} cannot be a file's name; leave out slashes and a leading dot")
    return name
