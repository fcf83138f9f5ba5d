"""One training and evaluation within a study."""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ignite.engine import Events

from lesionseg.bundles import TRIAL, is_finished, workflow
from monai_ext.bundle_folder import read_config
from monai_ext.case import Case
from monai_ext.content import Contents
from monai_ext.datalist import DATALIST
from monai_ext.errors import InputError
from monai_ext.evaluation.cost import network_cost
from monai_ext.evaluation.summary import Scores
from monai_ext.files import digest, read_json, write_json
from monai_ext.training.run import cache_folder

if TYPE_CHECKING:
    from monai.bundle import ConfigWorkflow


class _Rehearsed(BaseException):
    """Ends a training after its first step. MONAI would wrap an `Exception` in another."""


@dataclass(frozen=True)
class Trial:
    """`folder` gets `run/`, `evaluation/`, the `datalist.json` that they used, and `trial.json`.

    Attributes:
        settings: overrides of `train.json`. They and the cases may not change once the trial has begun.
        machine: the overrides that may.
        contents: knows the cases' files by what they hold.
    """

    folder: Path
    bundle: Path
    dataset_dir: Path
    splits: dict[str, list[Case]]
    settings: dict[str, Any]
    machine: dict[str, Any]
    contents: Contents

    def check(self) -> None:
        """Refuse a folder that was begun with other settings or cases."""
        earlier = self._record()
        # A trial of release 0.3.0 knows its cases by their sizes alone, until it is next run.
        if earlier.get("content") != self._content() and ("content" in earlier or earlier["data"] != self._sizes()):
            raise InputError(
                f"{self.folder}: was begun on other cases, labels or folds; delete it, or choose another output"
            )
        for key in sorted(earlier["settings"].keys() | self.settings.keys()):
            if earlier["settings"].get(key) != self.settings.get(key):
                was = f"{key}={earlier['settings'][key]}" if key in earlier["settings"] else f"the default {key}"
                raise InputError(
                    f"{self.folder}: was begun with {was}; repeat that, delete it or choose another output"
                )

    def cost(self) -> dict[str, Any]:
        """Builds the network, so a mistyped setting shows here, before anything is trained."""
        part = workflow(self.bundle, "train.json", **self.machine | self.settings).parser.get_parsed_content
        cost = network_cost(
            part("network_def"), part("hardware"), part("input_format")["num_channels"], part("image_size")
        )
        return cost | {"hardware": str(part("hardware"))}

    def is_trained(self) -> bool:
        return is_finished(self.folder / "run")

    def rehearse(self, scratch: Path) -> None:
        """Take the training's first step in the folder `scratch`, so that a setting that it cannot use shows now."""

        def stop() -> None:
            raise _Rehearsed

        disabled = logging.root.manager.disable
        logging.disable(logging.ERROR)
        try:
            training = self._training(scratch, cache_beside=scratch.parent)
            training.trainer.add_event_handler(Events.ITERATION_COMPLETED, stop)
            with suppress(_Rehearsed):
                training.run()
        finally:
            logging.disable(disabled)

    def run(self) -> list[tuple[str, Scores]]:
        """Do what is left to do. Returns each test case's name and scores."""
        self._write_datalist(self.folder)
        if "content" not in (record := self._record()):
            write_json(self.folder / TRIAL, record | {"content": self._content()})
        if not self.is_trained():
            self._train()
        scores = self.folder / "evaluation" / "scores.json"
        if not scores.exists():
            paths = {"dataset_dir": self.folder, "output_dir": scores.parent}
            workflow(self.folder / "run", "evaluate.json", **paths, **self.machine).run()
        return list(read_json(scores)["cases"].items())

    def training_seconds(self) -> float:
        return self._record()["seconds"]

    def _train(self) -> None:
        record, began = self._record(), time.monotonic()

        def note_time() -> None:
            write_json(self.folder / TRIAL, record | {"seconds": record["seconds"] + time.monotonic() - began})

        training = self._training(self.folder, cache_beside=self.folder / "run")
        training.trainer.add_event_handler(Events.STARTED | Events.EPOCH_COMPLETED, note_time)
        training.run()

    def _training(self, folder: Path, cache_beside: Path) -> ConfigWorkflow:
        self._write_datalist(folder)
        paths = {"dataset_dir": folder, "output_dir": folder / "run"}
        if "cache_dir" in read_config(self.bundle, "train.json"):  # All trials share the data set's slices.
            paths["cache_dir"] = cache_folder(self.dataset_dir, cache_beside)
        return workflow(self.bundle, "train.json", **self.machine | self.settings, **paths)

    def _write_datalist(self, folder: Path) -> None:
        write_json(folder / DATALIST, {split: list(map(_entry, cases)) for split, cases in self.splits.items()})

    def _record(self) -> dict[str, Any]:
        if (self.folder / TRIAL).exists():
            return read_json(self.folder / TRIAL)
        return {"settings": self.settings, "content": self._content(), "seconds": 0.0}

    def _content(self) -> str:
        return digest(
            [
                (split, case.name, self.contents.of(case.labelled_files()))
                for split, cases in self.splits.items()
                for case in cases
            ]
        )

    def _sizes(self) -> str:
        return digest(
            [
                (split, case.name, *(path.stat().st_size for path in case.labelled_files()))
                for split, cases in self.splits.items()
                for case in cases
            ]
        )


def _entry(case: Case) -> dict[str, str]:
    paths = {key: str(path.absolute()) for key, path in zip(("image", "label"), case.labelled_files(), strict=True)}
    return paths | {key: value for key, value in (("patient", case.patient), ("set", case.test_set)) if value}
