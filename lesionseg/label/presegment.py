"""Outlining a case, or many, with the model that is served."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.batch_infer import BatchInferTask
from monailabel.interfaces.tasks.infer_v2 import InferTask
from scipy.ndimage import binary_fill_holes
from skimage.measure import approximate_polygon

from lesionseg.label.case_files import CaseFiles, MaskFormat
from lesionseg.label.rounds import Rounds
from lesionseg.label.studies import Studies
from monai_ext.case import Prediction
from monai_ext.errors import InputError, failure_of
from monai_ext.io.polygons import trace_outlines

log = logging.getLogger(__name__)


class Presegment(InferTask):
    """MONAI Label's task for the served `Model`.

    Args:
        lesion: the name of its one label.
        folder: where masks wait until they are sent. A client's own temporary folder must not be this one.
    """

    def __init__(self, rounds: Rounds, files: CaseFiles, lesion: str, description: str, folder: Path) -> None:
        super().__init__("segmentation", {lesion: 1}, files.dimension, description)
        self.rounds, self.files, self.lesion, self.folder = rounds, files, lesion, folder

    def is_valid(self) -> bool:
        return True

    def predict(self, path: Path) -> Prediction:
        image = self.files.read(path)
        try:
            return self.rounds.model()(image)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """The mask's file, which the caller deletes, and what clients are told beside it."""
        path, suffix = Path(request["image"]), request.get("result_extension", self.files.mask_suffixes[0])
        wanted = MaskFormat(suffix, request.get("result_dtype", "uint8"), bool(request.get("result_compress", True)))
        found = self.predict(path)
        about: dict[str, Any] = {"label_names": self.labels}
        if found.mask.ndim == 2:
            about["annotations"] = [{"annotation": {"elements": _polygons(found.mask, self.lesion)}}]
        self.folder.mkdir(exist_ok=True)
        target = self.folder / f"mask-{secrets.token_hex(8)}{suffix}"  # The client saves it under this name.
        self.files.write_mask(target, found, path, wanted)
        return str(target), about


class PresegmentAll(BatchInferTask):
    """Saves a label for each case in turn. The stock task shares them out among GPUs, and fails without one."""

    def __call__(self, request: dict[str, Any], datastore: Studies, infer: Callable[..., Any]) -> dict[str, Any]:
        cases = sorted(self.get_images(request, datastore))[: request.get("max_batch_size") or None]
        results, errors = {}, []
        for number, case in enumerate(cases, 1):
            try:
                results[case] = infer(request | {"image": case, "save_label": True})
            except Exception as error:
                errors.append(failure_of(error, case))
                log.warning("%s", errors[-1])
            else:
                Path(results[case].pop("file")).unlink()
                log.info("outlined %s (%d of %d)", case, number, len(cases))
        if errors:
            raise InputError(f"{errors[0]} ({len(errors)} of {len(cases)} cases failed)")
        return results


def _polygons(mask: np.ndarray, label: str) -> list[dict[str, Any]]:
    """In the form that MONAI Label's CVAT plug-in reads: (x, y) from the image's corner. Its polygons have no holes."""
    outlines = [
        approximate_polygon(np.vstack([points, points[:1]]), 0.7)[:-1]
        for points in trace_outlines(binary_fill_holes(mask))
    ]
    contours = [(points + 0.5).round().astype(int).tolist() for points in outlines if len(points) > 2]
    return [{"label": label, "contours": contours}] if contours else []
