"""Rounds of fine-tuning on an annotator's labels, and which round's weights are served."""

from __future__ import annotations

import csv
import logging
import math
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lesionseg.bundles import find_bundle, is_finished, workflow
from lesionseg.label.case_files import CaseFiles
from lesionseg.label.round_data import prepare_round
from lesionseg.label.round_folders import plain_settings, record_start
from lesionseg.loading import load
from monai_ext.bundle_folder import WEIGHTS, read_config
from monai_ext.datalist import DATALIST
from monai_ext.errors import InputError, whole_number
from monai_ext.files import check_format, read_json, write_json
from monai_ext.model import Model
from monai_ext.store import locked

log = logging.getLogger(__name__)
ROUNDS_FORMAT = 1
#: The most times that a round validates after its start. On scans each costs as much as many training steps.
_VALIDATIONS = 3
#: The share of its learning rate for a run whose preset names none, because it goes on from other weights at full rate.
_FINE_TUNE_RATE = 0.1


class Rounds:
    """A folder for each round, and `served.json`, whose `round` changes only when one has won.

    Args:
        folder: from `find_folder`.
        base: the bundle that is served until then.
    """

    def __init__(self, folder: Path, base: Path, device: str = "auto") -> None:
        self.folder, self.base, self.device = folder, base, device
        self._state = folder / "served.json"
        self._loaded: tuple[Path, Model] | None = None
        self._loading = threading.Lock()

    def state(self) -> dict[str, Any]:
        stored = read_json(self._state) if self._state.exists() else {}
        check_format(self._state, stored, ROUNDS_FORMAT)
        if not isinstance(stored, dict):
            raise InputError(f'{self._state}: must be an object such as {{"round": 0}}')
        return {"format": ROUNDS_FORMAT, "round": 0, "splits": {}} | stored

    def served(self) -> Path:
        """The bundle in use."""
        given = self.state()["round"]
        number = whole_number(f"{self._state}: round", int(given) if str(given).isdecimal() else given, least=0)
        if number and not is_finished(self._round(number) / "run"):
            raise InputError(f"{self._state}: there is no finished round {number}; set round to another, or to 0")
        return find_bundle(self._round(number) / "run") if number else self.base

    def model(self) -> Model:
        """The served model; loaded again only when another round is served."""
        with self._loading:
            served = self.served()
            if self._loaded is None or self._loaded[0] != served:
                self._loaded = served, load(served, self.device)
            return self._loaded[1]

    def latest(self) -> Path | None:
        return max(self.folder.glob("round-" + "[0-9]" * 4), default=None)

    def progress(self) -> dict[str, Any]:
        """For Slicer's and OHIF's accuracy and progress bars."""
        stats, latest = {"best_metric": self.state().get("dice", 0)}, self.latest()
        if latest and (history := _history(latest / "run")):
            stats["epoch"] = int(history[-1]["epoch"])
            stats["total_epochs"] = read_config(latest / "run", "train.json")["epochs"]
        return stats

    def train(self, labelled: Mapping[str, tuple[Path, Path]], files: CaseFiles, epochs: int) -> dict[str, Any]:
        """Fine-tune the served weights on each case's image and label. New ones are served only if they do better."""
        with locked(self.folder / "lock", busy=f"{self.folder}: a training is already running; wait for it or stop it"):
            for pattern in (
                "round-*/run/resume",
                "round-*/cache",
            ):  # Rounds that were killed left them; they are large.
                for leftover in self.folder.glob(pattern):
                    shutil.rmtree(leftover)
            served, latest = self.served(), self.latest()
            number = int(latest.name.removeprefix("round-")) + 1 if latest else 1
            folder = self._round(number)
            try:
                sides, left_out = prepare_round(folder, labelled, files, self.state())
            except InputError:
                shutil.rmtree(folder)
                raise
            record_start(self.folder, self.base)
            write_json(self._state, self.state() | sides)
            try:
                _fine_tune(served, folder, epochs, files.epoch_size, self.device)
            finally:
                shutil.rmtree(folder / "cache", ignore_errors=True)
            return self._judge(number, left_out)

    def _judge(self, number: int, left_out: list[str]) -> dict[str, Any]:
        """The run scored the served weights as its epoch 0, and kept them unless a later epoch beat them."""
        folder = self._round(number)
        before, *later = (float(row["validation_dice"]) for row in _history(folder / "run") if row["validation_dice"])
        after, won = max(later), read_json(folder / "run" / "run.json")["best"]["epoch"] > 0
        verdict = {"round": number, "dice_before": before, "dice_after": after, "served": won, "left_out": left_out}
        write_json(folder / "verdict.json", verdict)
        write_json(self._state, self.state() | ({"round": number, "dice": after} if won else {"dice": before}))
        outcome = "the new weights are served" if won else "the old weights stay"
        log.info("validation Dice %.3f before, %.3f after: %s", before, after, outcome)
        return verdict

    def _round(self, number: int) -> Path:
        return self.folder / f"round-{number:04}"


def _fine_tune(served: Path, folder: Path, epochs: int, epoch_size: int | None, device: str) -> None:
    """Train the bundle `served` on the data set in `folder`, into `folder/run`."""
    config = read_config(served, "train.json")
    # A threshold that the user has set for inference holds for the round too.
    settings = {key: value for key, value in plain_settings(served).items() if config.get(key, value) != value}
    settings |= {"dataset_dir": folder, "datalist": None, "output_dir": folder / "run", "weights": served / WEIGHTS}
    settings |= {"epochs": epochs, "val_interval": math.ceil(epochs / _VALIDATIONS), "device": device}
    for part, side in (("train", "training"), ("validate", "validation")):
        if isinstance(config[part]["dataset"]["data"], list):  # The run was given its own cases in the config.
            entries = read_json(folder / DATALIST)[side]
            settings[f"{part}#dataset#data"] = [{key: folder / path for key, path in one.items()} for one in entries]
    own = workflow(served, "train.json", **settings).parser["resolved"].settings
    if "epoch_size" in own:
        settings["epoch_size"] = epoch_size and min(own["epoch_size"] or epoch_size, epoch_size)
    if own["fine_tune_rate"] is None:
        settings["fine_tune_rate"] = _FINE_TUNE_RATE
    workflow(served, "train.json", **settings).run()


def _history(run: Path) -> list[dict[str, str]]:
    if not (run / "history.csv").exists():
        return []
    with (run / "history.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
