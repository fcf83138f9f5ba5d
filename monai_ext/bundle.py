"""What `monai.bundle` leaves to a bundle: finding its own folder, applying presets, and catching mistyped overrides."""

from __future__ import annotations

import difflib
import gc
import inspect
import json
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from monai.bundle import ConfigWorkflow
from monai.bundle.utils import DEFAULT_MLFLOW_SETTINGS

from monai_ext.bundle_folder import (
    WEIGHTS,
    WORKFLOWS,
    bundle_of,
    caveat_of,
    check_bundle_format,
    read_config,
    read_preset,
)
from monai_ext.errors import InputError, show_input_errors_plainly, stop_promptly, whole_number
from monai_ext.files import shipped
from monai_ext.migration import resumed_config, upgraded
from monai_ext.settings import Resolved, is_plain, references

__all__ = ["caveat_of", "locate", "read_preset", "start"]


class Running(NamedTuple):
    """A workflow whose config is being evaluated, its bundle's folder, and whether `monai.bundle.load` made it."""

    workflow: ConfigWorkflow
    bundle: Path
    for_load: bool


def _ask_monai() -> Running | None:
    """MONAI tells a config neither where it lies nor who is running it, so this one function reads the call stack."""
    frame, workflow, for_load = inspect.currentframe(), None, False
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if workflow is None and module == ConfigWorkflow.__module__:
            workflow = frame.f_locals["self"]
        for_load |= module == "monai.bundle.scripts" and frame.f_code.co_name == "load"
        frame = frame.f_back
    return None if workflow is None else Running(workflow, workflow.config_root_path.resolve().parent, for_load)


def locate(name: str | None = None) -> str:
    """The bundle that holds the running config. Outside a workflow, the shipped bundle `name` or the current folder."""
    if running := _ask_monai():
        return str(running.bundle)
    return str(shipped(name) if name and find_spec("lesionseg_bundles") else Path.cwd())


def start(bundle_root: str, config_name: str) -> None:
    """The first step of every workflow. It settles the settings, refuses overrides that nothing would read, and seeds.

    A config of an earlier format is upgraded in memory. Under `python -m monai.bundle`, bad input ends in one line.
    """
    if getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None) == "monai.bundle.__main__":
        show_input_errors_plainly()
        if config_name == "train.json":
            stop_promptly()
        gc.freeze()  # The libraries' objects never die; searching them would delay the work and the exit.
    if (running := _ask_monai()) is None:
        return
    parser = running.workflow.parser
    # A user's own config may come first in `--config_file`, and lie elsewhere.
    bundle = running.bundle if (running.bundle / "configs" / config_name).is_file() else Path(bundle_root)
    check_bundle_format(bundle)
    declared, config = read_config(bundle, config_name), upgraded(parser.get())
    _refuse_unknown(config, bundle, config_name, running.workflow)
    parser.set(config | {"bundle_root": str(Path(str(bundle_root)).expanduser().absolute())})
    training = config_name == "train.json" and not running.for_load
    if training:
        folder = Path(str(parser.get_parsed_content("output_dir"))).expanduser()
        if resumed := resumed_config(parser.get(), declared, folder):
            bundle, config, declared = folder, resumed, read_config(folder, config_name)
            parser.set(config)
    weights = bundle / WEIGHTS if running.for_load else parser.get_parsed_content("weights")
    if any("recipe" in references(value) for value in declared.values()):
        parser.update(_preset_settings(bundle, config["preset"], config["preset"] == declared["preset"], weights))
    elif config["preset"] != declared["preset"]:
        raise InputError(
            f"{bundle}: is a run of the {declared['preset']} preset, and fits no other; leave --preset out"
        )
    if training and weights is not None and not _same_file(weights, declared["weights"]):
        _fine_tune(parser, declared)
    parser["resolved"] = Resolved(parser, bundle)
    if "seed" in declared:  # Now, since whoever first asks for the network or the trainer draws the first weights.
        torch.manual_seed(whole_number("seed", parser.get_parsed_content("seed"), least=0))
    parser.parse(reset=True)


def _preset_settings(bundle: Path, preset: str, by_default: bool, weights: str | Path | None) -> dict[str, Any]:
    """The preset and its values. Weights of a known bundle bring their network and the steps around it with them.

    Only plain values are taken from that bundle, so naming a stranger's weights runs none of the stranger's code.
    """
    parent = None if weights is None else bundle_of(weights, bundle)
    own = read_config(bundle, "inference.json")
    if parent is None or (parent == bundle and preset == own["preset"]):
        return {"recipe": read_preset(bundle, preset)}
    theirs = read_config(parent, "inference.json")
    if theirs["task"].get("_target_") != own["task"]["_target_"]:
        raise InputError(f"{weights}: these weights are for another kind of image; use the configs in {parent}")
    inherited = read_preset(parent, theirs["preset"]) | {key: value for key, value in theirs.items() if is_plain(value)}
    if not is_plain([theirs["preset"], inherited]):
        raise InputError(f"{parent}: its preset holds code, which --weights does not run; use its own configs")
    recipe = inherited if by_default else {k: v for k, v in read_preset(bundle, preset).items() if k not in own}
    recipe |= {key: value for key, value in inherited.items() if key in own}
    return {"recipe": recipe, "preset": theirs["preset"] if by_default else preset}


def _same_file(weights: str | Path, stored: str | None) -> bool:
    return stored is not None and Path(str(weights)).expanduser().resolve() == Path(stored).resolve()


def _fine_tune(parser: Any, declared: dict[str, Any]) -> None:
    """Weights that are trained already get a share of the learning rate, unless the user has given one."""
    share = parser.get_parsed_content("fine_tune_rate")
    parser["fine_tuning"] = share is not None
    if share is not None and parser["learning_rate"] == declared["learning_rate"] and not declared["fine_tuning"]:
        parser["learning_rate"] = float(f"{parser.get_parsed_content('learning_rate') * share:.6g}")


def _refuse_unknown(config: dict[str, Any], bundle: Path, config_name: str, workflow: ConfigWorkflow) -> None:
    given, known = _ids(config), _ids(read_config(bundle, config_name))
    for name in WORKFLOWS:  # The zoo's habit is to lay one workflow's config over another's.
        if (bundle / "configs" / name).is_file() and (other := _ids(read_config(bundle, name))) <= given:
            known |= other
    used = {name.replace("::", "#") for name in re.findall(r"@([\w#]+(?:::\w+)*)", json.dumps(config, default=str))}
    allowed = known | used | {"_meta_", workflow.run_id, workflow.init_id, workflow.final_id}
    for name in sorted(given - allowed - set(DEFAULT_MLFLOW_SETTINGS["configs"])):
        if not any(reference.startswith(f"{name}#") for reference in used):
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean --{close[0]}?" if close else "its top-level keys are the settings"
            raise InputError(f"--{name} is not a setting of {config_name}; {hint}")


def _ids(config: dict[str, Any]) -> set[str]:
    return set(config) | {f"{part}#{key}" for part in ("train", "validate") for key in config.get(part, ())}
