"""What `monai.bundle` leaves to a bundle: finding its own folder, presets, and catching mistyped overrides."""

from __future__ import annotations

import difflib
import gc
import inspect
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from monai.bundle import ConfigWorkflow
from monai.bundle.utils import DEFAULT_MLFLOW_SETTINGS

from monai_ext.errors import InputError, show_input_errors_plainly, whole_number
from monai_ext.files import read_json, shipped


def running_workflow() -> ConfigWorkflow | None:
    """The workflow whose config is being evaluated. MONAI gives a config no handle on it, so look up the stack."""
    return next((frame.f_locals["self"] for frame in _callers(ConfigWorkflow.__module__)), None)


def _callers(module: str) -> Iterator[FrameType]:
    """The calls in `module` that are under way, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == module:
            yield frame
        frame = frame.f_back


def locate(name: str | None = None) -> str:
    """The bundle that holds the running config; outside a workflow, the shipped bundle `name`."""
    if (workflow := running_workflow()) is not None:
        return str(workflow.config_root_path.resolve().parent)
    if name is None:
        raise InputError("cannot tell where this bundle is: set bundle_root to its folder")
    return str(shipped(name))


def read_preset(bundle_root: str, preset: str) -> dict[str, Any]:
    """A network and its recipe, from the bundle's `configs/presets.json`."""
    path = Path(bundle_root, "configs", "presets.json")
    presets = read_json(path)
    if preset not in presets:
        raise InputError(f"{path}: no preset {preset!r}; choose from {', '.join(presets)}")
    return presets[preset]


def start(bundle_root: str, config_name: str) -> None:
    """First step of every workflow: refuse overrides that nothing would read, keep errors to one line, and seed."""
    if getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None) == "monai.bundle.__main__":
        show_input_errors_plainly()
        gc.freeze()  # The libraries' objects never die; searching them would delay the work and the exit.
    if (workflow := running_workflow()) is None:
        return
    config = workflow.parser.get()
    declared = read_json(Path(bundle_root, "configs", config_name))
    known = _ids(declared)
    if config["preset"] != declared["preset"] and "$@recipe[" not in json.dumps(declared):
        raise InputError(
            f"{bundle_root}: is a run of the {declared['preset']} preset, and fits no other; leave --preset out"
        )
    if any(frame.f_code.co_name == "load" for frame in _callers("monai.bundle.scripts")):
        # `monai.bundle.load` builds train.json's network for the bundle's weights, and takes them even if they misfit.
        workflow.parser["preset"] = read_json(Path(bundle_root, "configs", "inference.json"))["preset"]
        workflow.parser.parse(reset=True)
    if "seed" in declared:  # Now, since whoever first asks for the network or the trainer draws the first weights.
        torch.manual_seed(whole_number("seed", workflow.parser.get_parsed_content("seed"), least=0))
    used = {name.replace("::", "#") for name in re.findall(r"@([\w#]+(?:::\w+)*)", json.dumps(config, default=str))}
    allowed = known | used | {"_meta_", workflow.run_id, workflow.init_id, workflow.final_id}
    for name in sorted(_ids(config) - allowed - set(DEFAULT_MLFLOW_SETTINGS["configs"])):
        if not any(reference.startswith(f"{name}#") for reference in used):
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean --{close[0]}?" if close else "its top-level keys are the settings"
            raise InputError(f"--{name} is not a setting of {config_name}; {hint}")


def _ids(config: dict[str, Any]) -> set[str]:
    return set(config) | {f"{part}#{key}" for part in ("train", "validate") for key in config.get(part, ())}


def describe(component: Any) -> Any:
    """A component's class and settings, nested, as a value that is the same in every process."""
    if isinstance(component, (list, tuple)):
        return [describe(item) for item in component]
    if isinstance(component, (str, int, float, type(None))):
        return component
    settings = {key: value for key, value in getattr(component, "__dict__", {}).items() if not key.startswith("_")}
    return type(component).__name__, {key: describe(value) for key, value in sorted(settings.items())}
