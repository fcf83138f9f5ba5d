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
from monai.utils import str2bool

from monai_ext import distributed
from monai_ext.bundle import running_workflow
from monai_ext.datalist import Case
from monai_ext.errors import InputError, whole_number
from monai_ext.files import digest, read_json, remove_partials, write_json, write_text
from monai_ext.transforms.planes import plane_offsets

RUN_FORMAT = 1
#: Where and how fast a run goes. They may change when it resumes, and are not written into its configs.
MACHINE_SETTINGS = ("bundle_root", "device", "precision", "workers", "cache_dir", "checkpoint_minutes", "output_dir")
#: Same name in the configs, another meaning: the weights to start from, and the weights to predict with.
_OWN_TO_EACH_CONFIG = ("imports", "initialize", "finalize", "run", "weights", "network", "hardware", "recipe")


class Run:
    """`output_dir` of a training: `configs/`, `models/model.pt`, `docs/`, `history.csv`, `curves.png` and `run.json`.

    Until it finishes it also has `resume/`, with the checkpoint.
    """

    def __init__(self, output_dir: str | Path, bundle_root: str | Path, data: Sequence[Sequence[Case]]) -> None:
        self.folder, self.source = Path(str(output_dir)).expanduser(), Path(bundle_root)
        self.weights = self.folder / "models" / "model.pt"
        self.checkpoint = self.folder / "resume" / "checkpoint.pt"
        self.case_counts = [len(cases) for cases in data]
        files = [[Path(case[key]) for case in cases for key in ("image", "label")] for cases in data]
        self.data_digest = digest([[(path.name, path.stat().st_size) for path in paths] for paths in files])
        self.settings: dict[str, Any] = {}
        #: A row for each finished epoch.
        self.history: list[dict[str, float]] = []

    def open(self, seed: int) -> None:
        """Claim the folder and write the configs, or refuse before any work is done. `seed` draws the first weights."""
        torch.manual_seed(whole_number("seed", seed, least=0))
        configs = self._configs()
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
        """The epoch whose weights are kept: the best on validation, or the last of equals or of unvalidated ones."""
        return max(self.history, key=lambda row: (row.get("validation_dice", -1), row["epoch"]))

    def finish(self, hardware: str) -> None:
        from monai_ext.training.card import model_card

        write_text(self.folder / "docs" / "README.md", model_card(self, hardware))
        write_json(self.folder / "run.json", {**self._identity(), "finished": True, "best": self.best()})
        self._lock.release(force=True)
        shutil.rmtree(self.checkpoint.parent, ignore_errors=True)

    def _identity(self) -> dict[str, Any]:
        return {"format": RUN_FORMAT, "data": self.data_digest, "processes": distributed.world_size()}

    def _claim(self, configs: dict[str, dict[str, Any]]) -> None:
        record = self.folder / "run.json"
        earlier = read_json(record) if record.exists() else None
        if earlier is None and any((self.folder / name).exists() for name in ("configs", "models", "docs", "LICENSE")):
            raise InputError(f"{self.folder}: holds files that training would overwrite; choose another --output_dir")
        if earlier is not None and earlier["finished"]:
            raise InputError(f"{self.folder}: holds a finished run, which is kept; choose another --output_dir")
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
            write_text(self.folder / name, (self.source / name).read_text(encoding="utf-8"))
        for name, config in configs.items():
            write_json(self.folder / "configs" / name, config)

    def _check_same(self, earlier: dict[str, Any], config: dict[str, Any]) -> None:
        before = read_json(self.folder / "configs" / "train.json")
        if read_json(self.source / "configs" / "train.json").keys() - before.keys():
            raise InputError(
                f"{self.folder}: the unfinished run here has the configs of another release or bundle; resume it with "
                f"--config_file {self.folder / 'configs' / 'train.json'} --output_dir {self.folder}"
            )
        changes = [f"different {key}" for key, value in self._identity().items() if earlier[key] != value]
        for key in sorted((before.keys() | config.keys()) - {"dataset_dir", "weights"}):
            if before.get(key) != config.get(key):
                changes.append(f"--{key} {before.get(key)}" if key in self.settings else f"a different {key}")
        if changes:
            change = next((change for change in changes if "--preset" in change), changes[0])
            raise InputError(
                f"{self.folder}: the unfinished run here has {change}; "
                "repeat its command to resume it, or choose another --output_dir"
            )

    def _configs(self) -> dict[str, dict[str, Any]]:
        """The source bundle's configs, with the settings in force written out as values."""
        source = {path.name: read_json(path) for path in (self.source / "configs").glob("*.json")}
        workflow = running_workflow()
        if workflow is None:
            raise InputError("training must be started through monai.bundle, which knows the settings in force")
        used = workflow.parser.get()
        for key, value in used.items():
            if isinstance(value, str) and value.startswith("$@recipe["):
                self.settings[key] = workflow.parser.get_parsed_content(key)
            elif key in source["train.json"] and not _is_wiring(value) and key not in (*MACHINE_SETTINGS, "finalize"):
                self.settings[key] = value
        overlay = source["multi_gpu_train.json"]
        train = {key: value for key, value in used.items() if key != "_meta_"} | self.settings
        train = json.loads(json.dumps(train, default=str))
        for key in (*MACHINE_SETTINGS, *overlay):
            train.pop(key, None)
        train = source["train.json"] | train
        train |= {"bundle_root": "$monai_ext.bundle.locate()"}
        for key in ("dataset_dir", "weights"):
            if self.settings.get(key) is not None:
                train[key] = str(Path(str(self.settings[key])).expanduser().resolve())
        configs = {"train.json": train, "metadata.json": _metadata(source["metadata.json"], self)}
        if (network := _class_name(train["network_def"])) != _class_name(source["train.json"]["network_def"]):
            configs["metadata.json"]["name"] = network
        for name in ("inference.json", "evaluate.json"):
            shared = (source[name].keys() & train.keys()) - {*_OWN_TO_EACH_CONFIG, *MACHINE_SETTINGS} | {"bundle_root"}
            shared |= train.keys() - source["train.json"].keys()  # The user's own settings, which these may refer to.
            configs[name] = source[name] | {key: train[key] for key in shared}
        return configs


def cache_folder(dataset_dir: str | Path, run_folder: Path) -> Path:
    """Cached slices are patient data, so they stay with the data set; if that is read-only, until the run ends."""
    beside = Path(str(dataset_dir)).expanduser()
    return (beside if os.access(beside, os.W_OK) else run_folder / "resume") / "cache"


def _is_wiring(value: object) -> bool:
    return any(mark in json.dumps(value, default=str) for mark in ('"$', '"@', "_target_"))


def _class_name(network: Any) -> str:
    """From its config, looking inside a wrapper such as `Padded`."""
    if not isinstance(network, dict):
        return "Custom network"
    return _class_name(network["network"]) if "network" in network else str(network["_target_"]).rpartition(".")[2]


def _metadata(source: dict[str, Any], run: Run) -> dict[str, Any]:
    """The source bundle's metadata, with what it says of its own weights replaced."""
    metadata = {key: value for key, value in source.items() if key != "eval_metrics"}
    metadata["data_source"] = "the data set this run was trained on"
    metadata["caveat"] = f"{'fine-tuned' if run.settings.get('weights') else 'trained'} on {run.case_counts[0]} cases."
    for tensors in metadata["network_data_format"].values():
        for tensor in tensors.values():
            tensor["spatial_shape"] = [run.settings["image_size"]] * 2
    if "context_mm" in run.settings:
        planes = ["image", *(f"{mm:+g} mm along the body" for mm in plane_offsets(run.settings["context_mm"])[1:])]
        in_hu = str2bool(run.settings["hounsfield"])
        scale = "Hounsfield units" if in_hu else "z-scored Hounsfield units"
        metadata["network_data_format"]["inputs"]["image"] |= {
            "format": f"{scale}, indexed [x, y] in LPS",
            "num_channels": len(planes),
            "channel_def": dict(enumerate(planes)),
            "value_range": [-1000, run.settings["highest_hu"]] if in_hu else [],
        }
    return metadata
