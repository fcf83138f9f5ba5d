"""The steps that a recipe is made of. Each leaves `NAME.pt` in one folder, and is skipped if that is there."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from lesionseg.bundles import find_bundle, is_finished, workflow
from monai_ext.bundle_folder import WEIGHTS
from monai_ext.datalist import DATALIST, SPLITS, read_split
from monai_ext.files import atomic, read_json, write_json
from monai_ext.inference.weights import read_tensors

Entry = dict[str, str]


class Stages:
    """Trains, averages and scores weights of the shipped bundle `name`, under `folder`."""

    def __init__(self, name: str, folder: Path) -> None:
        self.bundle, self.folder = find_bundle(name), folder

    def train(
        self, name: str, preset: str, splits: Mapping[str, Sequence[Entry]], start: Path | None = None, **settings: Any
    ) -> Path:
        """The weights of a run of `preset`, from `start` at the preset's whole learning rate."""
        weights, run = self.folder / f"{name}.pt", self.folder / name / "run"
        if not weights.exists():
            write_json(run.with_name(DATALIST), splits)
            if not is_finished(run):
                settings |= {"preset": preset, "weights": start, "fine_tune_rate": None}
                workflow(self.bundle, "train.json", dataset_dir=run.parent, output_dir=run, **settings).run()
            with atomic(weights) as partial:
                shutil.copyfile(run / WEIGHTS, partial)
        return weights

    def average(self, name: str, members: Sequence[Path]) -> Path:
        """The mean of weights that went on from one start, which keeps them close enough to be averaged."""
        states = [read_tensors(member) for member in members]
        mean = {
            key: torch.stack([state[key].double() for state in states]).mean(dim=0).to(first.dtype)
            for key, first in states[0].items()
        }
        with atomic(self.folder / f"{name}.pt") as partial, partial.open("wb") as file:
            torch.save(mean, file)
        return self.folder / f"{name}.pt"

    def score(self, name: str, weights: Path, cases: Sequence[Entry]) -> dict[str, Any]:
        """Evaluate `weights` with the shipped bundle's settings. Returns what its `scores.json` holds."""
        write_json(self.folder / name / DATALIST, {"test": cases})
        output = self.folder / name / "evaluation"
        workflow(self.bundle, "evaluate.json", weights=weights, dataset_dir=output.parent, output_dir=output).run()
        return read_json(output / "scores.json")


def entries(dataset_dir: Path, splits: Sequence[str] = SPLITS) -> list[Entry]:
    """A prepared data set's cases, as datalist entries that hold in any folder."""
    cases = [case for split in splits for case in read_split(dataset_dir, split, required=False)]
    return [
        {"image": str(case.image), "label": str(case.label)} | ({"set": case.test_set} if case.test_set else {})
        for case in sorted(cases, key=lambda case: case.name)
    ]
