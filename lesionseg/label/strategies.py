"""Choosing the next case to annotate. Cases that a strategy has not yet shown come first."""

from __future__ import annotations

import logging
import random
import time
from contextlib import suppress
from typing import Any

from monailabel.interfaces.tasks.strategy import Strategy

from lesionseg.label.presegment import Presegment
from lesionseg.label.studies import Studies
from monai_ext.case import Prediction
from monai_ext.errors import InputError
from monai_ext.files import digest, read_json, stamp, write_json

log = logging.getLogger(__name__)
_NOT_RATED, _UNREADABLE = -1, -2


def doubt(found: Prediction) -> float:
    """Of the voxels with a probability above 0.1, the share that stays below 0.9; or 1 if nothing was outlined.

    Cases are annotated because they hold a lesion, so an empty mask is most likely a complete miss.
    """
    possible = found.probability[found.probability > 0.1]
    return float((possible < 0.9).mean()) if possible.size and found.mask.any() else 1.0


class LeastCertain(Strategy):
    #: How long one request may spend on cases whose doubt the served model has not measured yet.
    SECONDS = 10

    def __init__(self, task: Presegment) -> None:
        super().__init__("The case that the model is least certain of")
        self.task = task

    def __call__(self, request: dict[str, Any], datastore: Studies) -> dict[str, Any] | None:
        if not (waiting := datastore.get_unlabeled_images()):
            return None
        rated = self._rate(waiting, datastore)
        case = min(waiting, key=lambda case: (_shown_at(case, request, datastore), -rated.get(case, _NOT_RATED)))
        return {"id": case, "doubt": rated.get(case)}

    def _rate(self, cases: list[str], studies: Studies) -> dict[str, float]:
        path, model = self.task.rounds.folder / "doubt.json", self.task.rounds.model().fingerprint
        known, deadline = {}, time.monotonic() + self.SECONDS
        with suppress(InputError):  # The file only saves time.
            known = read_json(path)
        for case in sorted(cases, key=lambda case: case in known):
            version = digest(stamp([image := studies.path(case)]), model)
            if known.get(case, {}).get("version") != version and time.monotonic() < deadline:
                try:
                    known[case] = {"version": version, "doubt": doubt(self.task.predict(image))}
                except InputError as error:
                    log.warning("%s", error)
                    known[case] = {"version": version, "doubt": _UNREADABLE}
        write_json(path, known)
        return {case: entry["doubt"] for case, entry in known.items()}


class AtRandom(Strategy):
    """The stock strategy fails when every case left was shown within the last second."""

    def __init__(self) -> None:
        super().__init__("Any case without a label")

    def __call__(self, request: dict[str, Any], datastore: Studies) -> dict[str, Any] | None:
        random.shuffle(waiting := datastore.get_unlabeled_images())
        return {"id": min(waiting, key=lambda case: _shown_at(case, request, datastore))} if waiting else None


def _shown_at(case: str, request: dict[str, Any], studies: Studies) -> int:
    return studies.get_image_info(case).get("strategy", {}).get(request["strategy"], {}).get("ts", 0)
