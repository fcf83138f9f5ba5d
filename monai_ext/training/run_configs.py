"""The configs and the metadata that make a run's folder a bundle of its own."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from monai_ext import __version__
from monai_ext.bundle_folder import bundle_of, read_config, read_metadata
from monai_ext.files import checksum
from monai_ext.migration import BUNDLE_FORMAT
from monai_ext.settings import RESERVED, Resolved

#: Where and how fast a run goes. They may change when it resumes, and are not written into its configs.
MACHINE_SETTINGS = (
    "device",
    "precision",
    "amp",
    "workers",
    "cache_dir",
    "checkpoint_minutes",
    "output_dir",
    "ckpt_dir",
)
#: Settings that name files. They are stored as absolute paths, and never shown on a card.
PATH_SETTINGS = ("dataset_dir", "datalist", "weights")
#: The same key means something else in training: the weights to start from, or a network that has none yet.
_OWN_TO_EACH_CONFIG = ("weights", "network", "model", "datalist")
#: What `multi_gpu_train.json` lays over `train.json`.
_OF_THE_LAUNCH = ("trained_network", "initialize", "finalize")


def run_configs(resolved: Resolved, source: Path) -> dict[str, dict[str, Any]]:
    """The three workflows' configs of the bundle `source`, with the settings in force written out as values."""
    declared = read_config(source, "train.json")
    used = json.loads(json.dumps(resolved.config, default=str))
    unstored = {*MACHINE_SETTINGS, *_OF_THE_LAUNCH, "recipe"}
    train = declared | {key: value for key, value in used.items() if key not in unstored}
    train["bundle_root"] = "$monai_ext.bundle.locate()"
    for key in PATH_SETTINGS:
        if isinstance(resolved.settings.get(key), (str, Path)):
            train[key] = str(Path(resolved.settings[key]).expanduser().resolve())
    configs = {"train.json": train}
    for name in ("inference.json", "evaluate.json"):
        config = read_config(source, name)
        shared = (config.keys() & train.keys()) - {*RESERVED, *MACHINE_SETTINGS, *_OWN_TO_EACH_CONFIG} | {"bundle_root"}
        shared |= train.keys() - declared.keys()  # The user's own settings, which the shared entries may refer to.
        shared |= {"datalist"} if isinstance(train["datalist"], str) else set()
        configs[name] = config | {key: train[key] for key in shared}
    return configs


def run_metadata(source: Path, train: dict[str, Any], input_format: dict[str, Any], case_count: int) -> dict[str, Any]:
    """The source bundle's metadata, with what it says of its own weights replaced by what is true of the run's."""
    metadata = {key: value for key, value in read_metadata(source).items() if key not in ("eval_metrics", "terms")}
    metadata["format"], metadata["required_packages_version"]["lesionseg"] = BUNDLE_FORMAT, __version__
    metadata["data_source"] = "the data set this run was trained on"
    metadata["caveat"] = f"{'fine-tuned' if train['weights'] else 'trained'} on {case_count} cases."
    metadata["parents"] = _parents(Path(train["weights"]), source) if train["weights"] else []
    if (network := _class_name(train["network_def"])) != _class_name(read_config(source, "train.json")["network_def"]):
        metadata["name"] = network
    tensors = metadata["network_data_format"]
    tensors["inputs"]["image"] |= input_format
    tensors["outputs"]["pred"]["spatial_shape"] = input_format["spatial_shape"]
    tensors["outputs"]["pred"]["channel_def"]["1"] = train["lesion"]
    return metadata


def _parents(weights: Path, source: Path) -> list[dict[str, str]]:
    """The weights that a run starts from, then those that they started from, each with its terms of use."""
    if not weights.is_file():  # A run that resumes needs them no longer.
        return read_metadata(source).get("parents", [])
    bundle = bundle_of(weights, source)
    about = {} if bundle is None else read_metadata(bundle)
    parent = {
        "name": f"{about['name']} {about['version']}" if about else "weights of no known bundle",
        "sha256": checksum(weights),
        "data_source": about.get("data_source", "not known"),
        "terms": about.get("terms", "those of its training data"),
    }
    return [parent, *about.get("parents", [])]


def _class_name(network: Any) -> str:
    """From its config, looking inside a wrapper such as `Padded`."""
    if not isinstance(network, dict):
        return "Custom network"
    return _class_name(network["network"]) if "network" in network else str(network["_target_"]).rpartition(".")[2]
