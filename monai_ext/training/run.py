"""A training run's folder, which is itself a bundle."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from monai_ext import distributed
from monai_ext.bundle_folder import WEIGHTS, check_bundle_format, read_config
from monai_ext.datalist import Entry, as_cases
from monai_ext.errors import InputError, whole_number
from monai_ext.files import atomic, digest, read_json, remove_partials, write_json, write_text
from monai_ext.migration import BUNDLE_FORMAT
from monai_ext.settings import Resolved
from monai_ext.training.run_configs import PATH_SETTINGS, run_configs, run_metadata


class Run:
    """`output_dir` of a training: `configs/`, `models/model.pt`, `docs/`, `history.csv`, `curves.png` and `run.json`.

    Until it finishes it also has `resume/`, with the checkpoint.

    Args:
        data: the training cases and the validation cases.
        input_format: what the metadata should say of the network's input.
        ckpt_dir: a folder that also gets the finished weights, as `model.pt`, as with the model zoo's bundles.
    """

    def __init__(
        self,
        output_dir: str | Path,
        resolved: Resolved,
        data: Sequence[Sequence[Entry]],
        input_format: dict[str, Any],
        ckpt_dir: str | Path | None = None,
    ) -> None:
        if resolved.bundle is None:
            raise InputError("training must be started through monai.bundle, which knows the settings in force")
        self.folder, self.source = Path(str(output_dir)).expanduser(), resolved.bundle
        self.weights, self.checkpoint = self.folder / WEIGHTS, self.folder / "resume" / "checkpoint.pt"
        self.weights_copy = None if ckpt_dir is None else Path(str(ckpt_dir)).expanduser() / WEIGHTS.name
        self.case_counts = [len(cases) for cases in data]
        files = [[path for case in as_cases(cases) for path in case.labelled_files()] for cases in data]
        self.data_digest = digest([[(path.name, path.stat().st_size) for path in paths] for paths in files])
        self.resolved, self.input_format = resolved, input_format
        #: A row for each finished epoch.
        self.history: list[dict[str, float]] = []

    def open(self, seed: int) -> None:
        """Claim the folder and write the configs, or refuse before any work is done. `seed` draws the first weights."""
        torch.manual_seed(whole_number("seed", seed, least=0))
        configs = run_configs(self.resolved, self.source)
        train = configs["train.json"]
        configs["metadata.json"] = run_metadata(self.source, train, self.input_format, self.case_counts[0])
        problem = []
        if distributed.rank() == 0:
            try:
                self._claim(configs)
            except InputError as error:
                problem.append(error)
        for raised in distributed.gather(problem):
            raise raised

    def cache_dir(self, dataset_dir: str | Path) -> Path:
        return cache_folder(dataset_dir, self.folder)

    def best(self) -> dict[str, float]:
        """The epoch whose weights are kept: the best on validation, or the last of equals or of unvalidated ones.

        Epoch 0, the weights that a fine-tuning started from, wins a tie.
        """
        return max(self.history, key=lambda row: (row.get("validation_dice", -1), row["epoch"] == 0, row["epoch"]))

    def finish(self, hardware: str) -> None:
        from monai_ext.training.model_card import model_card

        write_text(self.folder / "docs" / "README.md", model_card(self, hardware))
        if self.weights_copy is not None:
            with atomic(self.weights_copy) as partial:
                shutil.copyfile(self.weights, partial)
        write_json(self.folder / "run.json", {**self._identity(), "finished": True, "best": self.best()})
        self._lock.release(force=True)
        shutil.rmtree(self.checkpoint.parent, ignore_errors=True)

    def _identity(self) -> dict[str, Any]:
        return {"format": BUNDLE_FORMAT, "data": self.data_digest, "processes": distributed.world_size()}

    def _claim(self, configs: dict[str, dict[str, Any]]) -> None:
        check_bundle_format(self.folder)
        record = self.folder / "run.json"
        earlier = read_json(record) if record.exists() else None
        if earlier is None and any((self.folder / name).exists() for name in ("configs", "models", "docs", "LICENSE")):
            raise InputError(f"{self.folder}: holds files that training would overwrite; choose another --output_dir")
        if earlier is not None and earlier["finished"]:
            raise InputError(f"{self.folder}: holds a finished run, which is kept; choose another --output_dir")
        if self.weights_copy is not None and self.weights_copy.exists() and self.weights_copy != self.weights:
            raise InputError(f"{self.weights_copy}: training would overwrite it; choose another --ckpt_dir")
        self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        # One lock a process, so that a notebook can resume a training that it interrupted.
        self._lock = FileLock(self.checkpoint.with_name("lock").resolve(), is_singleton=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"{self.folder}: another training is running here; choose another --output_dir") from None
        remove_partials(self.folder)
        if earlier is not None and self.checkpoint.exists():
            self._check_same(earlier, configs["train.json"])
        write_json(record, {**self._identity(), "finished": False})
        for name in ("configs/logging.conf", "configs/presets.json", "configs/multi_gpu_train.json", "LICENSE"):
            if (self.source / name).is_file():
                write_text(self.folder / name, (self.source / name).read_text(encoding="utf-8"))
        for name, config in configs.items():
            write_json(self.folder / "configs" / name, config)

    def _check_same(self, earlier: dict[str, Any], config: dict[str, Any]) -> None:
        before = read_config(self.folder, "train.json")
        if read_config(self.source, "train.json").keys() - before.keys():
            raise InputError(
                f"{self.folder}: the unfinished run here has the configs of another release or bundle; resume it with "
                f"--config_file {self.folder / 'configs' / 'train.json'} --output_dir {self.folder}"
            )
        changes = [f"different {key}" for key in ("data", "processes") if earlier[key] != self._identity()[key]]
        for key in sorted((before.keys() | config.keys()) - set(PATH_SETTINGS)):
            if _normalised(before.get(key)) != _normalised(config.get(key)):
                changes.append(f"--{key} {before.get(key)}" if key in self.resolved.settings else f"a different {key}")
        if changes:
            change = next((change for change in changes if "--preset" in change), changes[0])
            raise InputError(
                f"{self.folder}: the unfinished run here has {change}; "
                "repeat its command to resume it, or choose another --output_dir"
            )


def cache_folder(dataset_dir: str | Path, run_folder: Path) -> Path:
    """Cached slices are patient data, so they stay with the data set; if that is read-only, until the run ends."""
    beside = Path(str(dataset_dir)).expanduser()
    return (beside if os.access(beside, os.W_OK) else run_folder / "resume") / "cache"


def _normalised(entry: object) -> str:
    """MONAI rewrites `#` as `::` in the references of a config that it has read."""
    return json.dumps(entry, sort_keys=True).replace("#", "::")
