"""From the configs of format 1 (releases 0.1 to 0.3) to today's. No other code knows of earlier runs or packs."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NoReturn

from monai_ext.errors import InputError
from monai_ext.files import read_json, shipped

BUNDLE_FORMAT = 2
_MODULES = {
    "lung.ct": "LoadScand Orientd CropLungsd ResampleIsotropicd AxialSlicesd",
    "lung.intensity": "WindowHUd ZScored",
    "lung.tilt": "Straightend",
    "lung.planes": "RandResliced plane_offsets",
    "lung.mimics": "RandMimicd",
    "lung.synthetic": "RandTumourd",
    "lung.augment": "RandScannerd RandTissued",
    "lung.cleaning": "SmoothAlongBodyd",
    "lung.inferer": "AxialInferer",
    "lung.dataset": "SliceDataset",
    "polyp.frames": "LoadFramed ResizeFramed NormalizeFramed",
    "polyp.augment": "RandColourd RandPolypCropd RandPoorViewd",
}
#: Where each name of `monai_ext.transforms`, `.inference` or `.training` has gone.
_MOVED = {name: f"{module}.{name}" for module, names in _MODULES.items() for name in names.split()} | {
    "DropSpecksd": "lung.cleaning.RemoveSmallPartsd",
    "DropFaintPartsd": "polyp.cleaning.RemoveFaintPartsd",
    "DropBlankd": "polyp.frames.EmptyBlankFramed",
}
#: Entries that only join the parts together. They are taken from today's bundle; the parts themselves are kept.
_JOINTS = (
    "resolved task model hardware network ckpt_dir datalist amp found cases results dataset evaluator "
    "run_folder input_format fine_tune_rate fine_tuning"
)


def refuse_moved_name(name: str) -> NoReturn:
    """For tools such as `ckpt_export`, which read a config without running its `initialize`."""
    if name in _MOVED:
        raise InputError(f"this config is of format 1 and names {name}; run `lesionseg upgrade` on its run or pack")
    raise AttributeError(name)


def is_format_1(config: dict[str, Any]) -> bool:
    return "resolved" not in config


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """A workflow's config in today's format, describing the same model and training. Today's comes back as it is."""
    if not is_format_1(config):
        return config
    config, text = _renamed(config), json.dumps(config, default=str)
    scans = "AxialInferer" in text or "LoadScand" in text
    name = "evaluate" if "evaluation" in config else "inference" if "inference" in config else "train"
    today = read_json(shipped("cpcatnet" if scans else "sdaformer") / "configs" / f"{name}.json")
    # Users' overrides are in `config` already, and those of a joint are plain values.
    given = {key: config[key] for key in ("ckpt_dir", "datalist", "amp", "fine_tune_rate") if key in config}
    listed = config.get("dataset", {}).get("data")
    config |= {key: today[key] for key in _JOINTS.split() if key in today} | given | {"upgraded_from": 1}
    config["imports"] = list(dict.fromkeys([*config["imports"], *today["imports"]]))
    config |= {"lesion": "tumour" if scans else "polyp", "doubtful_above": None}
    if isinstance(listed, list):
        config["dataset"]["data"] = listed
    if name == "train":
        _upgrade_training(config, today, scans)
    else:
        for key, value in {"formats": "nifti", "protocol": "default", "shortcuts": False}.items():
            if key in today:
                config.setdefault(key, value)
        config["handlers"] = [handler for handler in config["handlers"] if handler != "@results"]
        for key in ("weights", "precision"):
            if config[key] in ("$os.path.join(@bundle_root, 'models', 'model.pt')", "auto"):
                config[key] = today[key]
    if scans:
        _take_scaling_out_of_the_network(config, today)
    return config


def resumed_config(config: dict[str, Any], declared: dict[str, Any], output_dir: Path) -> dict[str, Any] | None:
    """The stored config with the command's overrides, if `output_dir` holds an unfinished run of format 1.

    So the command that began a run resumes it, though the shipped config that it names has changed since.
    """
    if not (output_dir / "resume" / "checkpoint.pt").is_file() or "upgraded_from" in config:
        return None
    stored = upgraded(read_json(output_dir / "configs" / "train.json"))
    if "upgraded_from" not in stored:
        return None
    wiring = {key for key, value in declared.items() if isinstance(value, (dict, list)) and "@" in json.dumps(value)}
    given = {key: value for key, value in config.items() if key not in (*wiring, "run") and value != declared.get(key)}
    of_the_command = ("preset", "dataset_dir", "output_dir", "trained_network", "initialize", "finalize")
    return stored | given | {key: config[key] for key in of_the_command}


def _renamed(entry: Any) -> Any:
    if isinstance(entry, dict):
        return {key: _renamed(value) for key, value in entry.items()}
    if isinstance(entry, list):
        return list(map(_renamed, entry))
    if not isinstance(entry, str):
        return entry
    pattern = rf"monai_ext\.(?:transforms|inference|training)\.({'|'.join(_MOVED)})\b"
    return re.sub(pattern, lambda found: f"monai_ext.{_MOVED[found[1]]}", entry)


def _upgrade_training(config: dict[str, Any], today: dict[str, Any], scans: bool) -> None:
    config["fine_tune_rate"] = config["fine_tune_rate"] if isinstance(config["fine_tune_rate"], float) else 0.1
    for part in ("train", "validate"):
        own = [step for step in config[part]["handlers"] if "monai_ext." not in json.dumps(step, default=str)]
        config[part]["handlers"] = [*today[part]["handlers"], *own]
        if "read_split(@dataset_dir" in str(config[part]["dataset"]["data"]) and config["datalist"] is None:
            config[part]["dataset"]["data"] = today[part]["dataset"]["data"]
    config["validate"]["dataset"].pop("transform")
    config["validate"]["evaluator"] = today["validate"]["evaluator"]
    if scans:
        config["train"]["dataset"] |= {
            key: today["train"]["dataset"][key] for key in ("preprocessing_settings", "normalize")
        }


def _take_scaling_out_of_the_network(config: dict[str, Any], today: dict[str, Any]) -> None:
    """In format 1 CPCATNet scales Hounsfield units itself. Other networks get them raw, and must go on doing so."""
    for key, value in {"context_mm": [], "hounsfield": False, "highest_hu": 150}.items():
        config.setdefault(key, value)
    network = config["network_def"]
    while isinstance(network, dict) and "network" in network:
        network = network["network"]
    scaled = isinstance(network, dict) and "hounsfield" in network
    if scaled:
        network["planes"] = network.pop("hounsfield")
    config["normalize"] = today["normalize"] if scaled else None
    config["inferer"]["normalize"] = "@normalize"
