"""What MONAI Label calls: pre-segmenting, choosing the next case, and training."""

from __future__ import annotations

import logging
import os
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import HTTPException
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.tasks.infer.bundle import BundleInferTask
from monailabel.tasks.train.bundle import BundleTrainTask

from lesionseg.bundles import workflow
from lesionseg.label.rounds import Rounds
from lesionseg.loading import load
from monai_ext.case import Prediction
from monai_ext.errors import InputError, cause_of, whole_number
from monai_ext.files import digest, read_json, stamp, write_json
from monai_ext.io.images import write_image
from monai_ext.io.polygons import trace_outlines
from monai_ext.io.volumes import SWAP_LPS_RAS, Volume, write_volume
from monai_ext.model import Model

log = logging.getLogger(__name__)


class Presegment(BundleInferTask):
    """Runs the served bundle's inference config whole.

    The stock task would only resize the prediction onto the image, which puts it in the wrong place after a crop.
    """

    def __init__(self, rounds: Rounds) -> None:
        super().__init__(str(rounds.base), {}, type="segmentation")
        self.rounds, self.network = rounds, None
        self._config: dict[str, Any] = {}  # The stock options, such as another weights file, are not offered.
        self.dimension = 3 if rounds.kind == "scan" else 2
        self._loaded: Path | None = None
        self._lock = threading.Lock()

    def get_path(self, validate: bool = True) -> None:
        """No path, or MONAI Label would let a client overwrite or delete the installed weights."""

    def load(self) -> Model:
        """The model of the served weights; loaded again only when a round has won."""
        if (served := self.rounds.served()) != self._loaded:
            self._model, self._loaded = load(served, self.rounds.device), served
        return self._model

    def predict(self, image: Path) -> Prediction:
        with self._lock:
            try:
                return self.load()(image)
            except Exception as error:
                raise HTTPException(400, cause_of(error)) from error

    def __call__(self, request: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
        if not request["image"]:
            raise HTTPException(404, "no such image in the studies")
        scan = self.rounds.kind == "scan"
        suffix = request.get("result_extension") or (".nii.gz" if scan else ".png")
        if suffix not in (".nrrd", ".nii", ".nii.gz", *(() if scan else (".png",))):
            raise HTTPException(400, f"a mask cannot be written as {suffix!r}; ask for .nrrd or .nii.gz")
        found = self.predict(Path(request["image"]))
        mask, about = found.mask, {"label_names": self.labels}
        if not scan:
            about["annotations"] = [{"annotation": {"elements": _polygons(mask, next(iter(self.labels)))}}]
        handle, path = tempfile.mkstemp(suffix)  # MONAI Label deletes it once it is sent.
        os.close(handle)
        if suffix == ".png":
            write_image(Path(path), mask.view(np.uint8))
        else:
            write_volume(
                Path(path), Volume(mask, found.image.affine) if scan else Volume(mask.T[..., None], SWAP_LPS_RAS)
            )
        return path, about


def _polygons(mask: np.ndarray, label: str) -> list[dict[str, Any]]:
    """In the form that MONAI Label's CVAT plug-in reads: (x, y) from the image's corner. Its polygons have no holes."""
    from scipy.ndimage import binary_fill_holes
    from skimage.measure import approximate_polygon

    outlines = [
        approximate_polygon(np.vstack([points, points[:1]]), 0.7)[:-1]
        for points in trace_outlines(binary_fill_holes(mask))
    ]
    contours = [(points + 0.5).round().astype(int).tolist() for points in outlines if len(points) > 2]
    return [{"label": label, "contours": contours}] if contours else []


class LeastCertain(Strategy):
    """Cases not yet shown come first, and among them the one with the most doubtful outline."""

    #: How long one request may spend on cases whose doubt the served weights have not measured yet.
    SECONDS = 10

    def __init__(self, task: Presegment) -> None:
        super().__init__("The case that the model is least certain of")
        self.task = task

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any] | None:
        path, model = self.task.rounds.folder / "doubt.json", self.task.rounds.served() / "models" / "model.pt"
        known, deadline = read_json(path) if path.exists() else {}, time.monotonic() + self.SECONDS
        waiting = datastore.get_unlabeled_images()
        for name in sorted(waiting, key=lambda name: name in known):
            image = Path(datastore.get_image_uri(name))
            version = digest(stamp([image, model]))
            if known.get(name, {}).get("version") != version and time.monotonic() < deadline:
                known[name] = {"version": version, "doubt": self._doubt(image)}
        write_json(path, known)

        def order(name: str) -> tuple[int, float]:
            shown = datastore.get_image_info(name).get("strategy", {}).get(request["strategy"], {}).get("ts", 0)
            return shown, -known.get(name, {}).get("doubt", -1)

        name = min(waiting, key=order, default=None)
        return None if name is None else {"id": name, "doubt": known.get(name, {}).get("doubt")}

    def _doubt(self, image: Path) -> float:
        """Of the voxels with a probability above 0.1, the share that stays below 0.9."""
        try:
            probability = self.task.predict(image).probability
        except HTTPException as error:
            log.warning("%s", error.detail)
            return -2
        possible = probability[probability > 0.1]
        return float((possible < 0.9).mean()) if possible.size else 0.0


class FineTune(BundleTrainTask):
    """Trains a new run beside the served one. The stock task would overwrite the weights without comparing them."""

    def __init__(self, rounds: Rounds) -> None:
        super().__init__(str(rounds.base), {})
        self.rounds = rounds
        preset = read_json(rounds.base / "configs" / "inference.json")["preset"]
        self.epochs = workflow(rounds.base, "train.json", preset=preset).parser.get_parsed_content("epochs")

    def config(self) -> dict[str, Any]:
        return {"max_epochs": self.epochs}

    def stats(self) -> dict[str, Any]:
        """For Slicer's accuracy and progress bars."""
        stats, latest = {"best_metric": self.rounds.state().get("dice", 0)}, self.rounds.latest()
        if latest and (history := latest / "run" / "history.csv").exists():
            stats["epoch"] = len(history.read_text().splitlines()) - 1
            stats["total_epochs"] = read_json(latest / "run" / "configs" / "train.json")["epochs"]
        return stats

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any]:
        epochs = str(request.get("max_epochs", self.epochs))
        if not epochs.isdecimal():
            raise InputError(f"max_epochs must be a whole number, not {epochs!r}")
        return self.rounds.train(datastore.datalist(), whole_number("max_epochs", int(epochs)))
