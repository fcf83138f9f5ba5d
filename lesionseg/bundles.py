"""Finding a bundle by name or folder, and running its configs from Python."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai_ext.errors import InputError
from monai_ext.files import read_json, shipped

if TYPE_CHECKING:
    from monai.bundle import ConfigWorkflow

#: The shipped bundle for each kind of case.
SHIPPED = {"scan": "cpcatnet", "frame": "sdaformer"}


def find_bundle(name_or_dir: str | Path) -> Path:
    """A shipped bundle's name, or the folder of a run or of a downloaded bundle."""
    if name_or_dir in SHIPPED.values():
        return shipped(str(name_or_dir))
    folder = Path(name_or_dir).expanduser()
    if not all((folder / "configs" / name).is_file() for name in ("inference.json", "metadata.json")):
        raise InputError(f"{folder}: is not a bundle; give a run's folder, or one of {', '.join(SHIPPED.values())}")
    return folder.resolve()


def kind_of(bundle: Path) -> str:
    """Whether the bundle takes a `scan` or a `frame`."""
    image = read_json(bundle / "configs" / "metadata.json")["network_data_format"]["inputs"]["image"]
    return "scan" if image.get("modality") == "CT" else "frame"


def workflow(bundle: Path, config: str, **overrides: Any) -> ConfigWorkflow:
    """An initialised workflow. Give users' paths as `Path`: a config would evaluate a string that starts with `$`."""
    from monai.bundle import ConfigWorkflow

    for name, value in overrides.items():
        if isinstance(value, str) and value.startswith(("$", "@", "%")):
            raise InputError(f"no {name} {value!r}")
    kind = "train" if config == "train.json" else "infer"
    logging.getLogger(ConfigWorkflow.__module__).setLevel(logging.ERROR)  # It warns that we keep the caller's logging.
    made = ConfigWorkflow(str(bundle / "configs" / config), logging_file=False, workflow_type=kind, **overrides)
    made.initialize()
    return made
