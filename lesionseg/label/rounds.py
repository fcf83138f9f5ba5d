"""Rounds of fine-tuning on an annotator's labels, and which round's weights are served."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from data_prep.dataset import assign_splits
from lesionseg.bundles import kind_of, workflow
from monai_ext.datalist import DATALIST
from monai_ext.errors import InputError, reading
from monai_ext.files import atomic, digest, read_json, safe_name, shipped, write_json
from monai_ext.io.images import write_image
from monai_ext.io.volumes import is_volume

log = logging.getLogger(__name__)
ROUNDS_FORMAT = 1
VALIDATION_SHARE = 0.2


class Rounds:
    """`STUDIES/lesionseg/BUNDLE/`: a folder for each round, and `served.json`, which changes only when one has won."""

    def __init__(self, studies: Path, base: Path, device: str = "auto") -> None:
        self.base, self.kind, self.device = base, kind_of(base), device
        name = base.name if base == shipped(base.name) else f"{safe_name(base.name)}-{digest(str(base))[:6]}"
        self.folder = studies / "lesionseg" / name

    def state(self) -> dict[str, Any]:
        path = self.folder / "served.json"
        return read_json(path) if path.exists() else {"format": ROUNDS_FORMAT, "round": 0, "splits": {}}

    def served(self) -> Path:
        number = int(self.state()["round"])
        return self._round(number) / "run" if number else self.base

    def latest(self) -> Path | None:
        return max(self.folder.glob("round-*"), default=None)

    def train(self, labelled: Sequence[Mapping[str, str]], epochs: int) -> dict[str, Any]:
        """Fine-tune the served weights. The new ones are served only if they validate at least as well."""
        if len(labelled) < 2:
            raise InputError(f"training needs two saved labels, one of them to validate on; there are {len(labelled)}")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.folder / "lock", blocking=False):
                return self._train(labelled, epochs)
        except Timeout:
            raise InputError(f"{self.folder}: a training is already running; wait for it or stop it") from None

    def _train(self, labelled: Sequence[Mapping[str, str]], epochs: int) -> dict[str, Any]:
        state, served, latest = self.state(), self.served(), self.latest()
        number = int(latest.name.removeprefix("round-")) + 1 if latest else 1
        folder = self._round(number)
        for checkpoints in self.folder.glob("round-*/run/resume"):  # Of rounds that were killed; they are large.
            shutil.rmtree(checkpoints)
        # A case keeps its side for good, so that no served model has trained on a validation case.
        cases = {Path(case["image"]).name: case for case in labelled}
        kept = {name: split for name, split in state["splits"].items() if name in cases}
        splits = assign_splits(set(cases), kept, test_share=0, seed=0, validation_share=VALIDATION_SHARE)
        write_json(self.folder / "served.json", state := state | {"splits": state["splits"] | splits})
        datalist: dict[str, list[dict[str, str]]] = {"training": [], "validation": []}
        for name, case in sorted(cases.items()):
            label = self._copy_label(Path(case["label"]), folder / "labels")
            datalist[splits[name]].append({"image": case["image"], "label": str(label.relative_to(folder))})
        write_json(folder / DATALIST, datalist)
        before = self._validate(served, folder, "before")
        settings = {"preset": read_json(served / "configs" / "inference.json")["preset"], "device": self.device}
        settings |= {"weights": served / "models" / "model.pt", "epochs": epochs}
        workflow(served, "train.json", dataset_dir=folder, output_dir=folder / "run", **settings).run()
        shutil.rmtree(folder / "cache", ignore_errors=True)
        after = self._validate(folder / "run", folder, "after")
        verdict = {"round": number, "dice_before": before, "dice_after": after, "served": after >= before}
        write_json(folder / "verdict.json", verdict)
        write_json(
            self.folder / "served.json",
            state | {"dice": max(before, after)} | ({"round": number} if after >= before else {}),
        )
        outcome = "the new weights are served" if after >= before else "the old weights stay"
        log.info("validation Dice %.3f before, %.3f after: %s", before, after, outcome)
        return verdict

    def _round(self, number: int) -> Path:
        return self.folder / f"round-{number:04}"

    def _copy_label(self, label: Path, folder: Path) -> Path:
        """A copy, since the annotator goes on saving. Slicer saves a frame's label as a volume of one slice."""
        if self.kind == "frame" and is_volume(label):
            import SimpleITK as sitk

            with reading(label, "a label"):
                pixels = sitk.GetArrayFromImage(sitk.ReadImage(str(label)))
                write_image(copy := folder / f"{label.name}.png", np.reshape(pixels, pixels.shape[-2:]) > 0)
            return copy
        with atomic(folder / label.name) as partial:
            shutil.copyfile(label, partial)
        return folder / label.name

    def _validate(self, bundle: Path, folder: Path, name: str) -> float:
        settings = {"dataset_dir": folder, "split": "validation", "output_dir": folder / name, "device": self.device}
        workflow(bundle, "evaluate.json", **settings).run()
        return read_json(folder / name / "scores.json")["mean"]["dice"]
