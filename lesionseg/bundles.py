"""Finding a bundle by name or folder, and running its configs from Python."""

from __future__ import annotations

import logging
import os
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from monai_ext.bundle_folder import check_bundle_format
from monai_ext.case import Kind
from monai_ext.errors import InputError, reading
from monai_ext.files import checksum, read_json, shipped

if TYPE_CHECKING:
    from monai.bundle import ConfigWorkflow

#: The shipped bundle for each kind of case.
SHIPPED = {"scan": "cpcatnet", "frame": "sdaformer"}
#: Beside each run of a study, what it was asked to do.
TRIAL = "trial.json"


def find_bundle(name_or_dir: str | Path) -> Path:
    """A shipped bundle's name, the folder of a run or of a downloaded bundle, or a pack's zip."""
    if name_or_dir in SHIPPED.values():
        return shipped(str(name_or_dir))
    folder = Path(name_or_dir).expanduser()
    if folder.suffix.lower() == ".zip" and folder.is_file():
        folder = _unpacked(folder)
    if not all((folder / "configs" / name).is_file() for name in ("inference.json", "metadata.json")):
        raise InputError(f"{folder}: is not a bundle; give a run's folder, or one of {', '.join(SHIPPED.values())}")
    check_bundle_format(folder)
    return folder.resolve()


def _unpacked(archive: Path) -> Path:
    """A pack's top folder, in the user's cache under the zip's checksum."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "lesionseg"
    if not (home := cache / checksum(archive)[:20]).exists():
        cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=cache) as staging:
            with reading(archive, "a pack"), zipfile.ZipFile(archive) as opened:
                if not any(name.endswith("/configs/inference.json") for name in opened.namelist()):
                    raise InputError(f"{archive}: is not a pack; give a zip that `lesionseg pack` wrote")
                opened.extractall(Path(staging, "pack"))
            with suppress(OSError):  # Another process has unpacked it meanwhile.
                Path(staging, "pack").rename(home)
    return next(home.glob("*/configs"), home / "configs").parent


def find_runs(given: str | Path | Sequence[str | Path]) -> list[Path]:
    """Bundles of one kind. A study's folder of one variant stands for its seeds and folds."""
    found = []
    for name in [given] if isinstance(given, (str, Path)) else given:
        trials = [] if name in SHIPPED.values() else sorted(Path(name).expanduser().glob(f"*/{TRIAL}"))
        for trial in trials:
            if not is_finished(trial.with_name("run")):
                raise InputError(f"{trial.parent}: has not finished training; repeat its `lesionseg compare` first")
        found += [find_bundle(trial.with_name("run")) for trial in trials] or [find_bundle(name)]
    if len(set(map(kind_of, found))) > 1:
        raise InputError("lung and polyp models cannot be averaged; give --bundle runs of one kind")
    return list(dict.fromkeys(found))


def is_finished(run: Path) -> bool:
    return (run / "run.json").is_file() and read_json(run / "run.json")["finished"]


def kind_of(bundle: Path) -> Kind:
    """Whether the bundle takes a `scan` or a `frame`."""
    image = read_json(bundle / "configs" / "metadata.json")["network_data_format"]["inputs"]["image"]
    return "scan" if image.get("modality") == "CT" else "frame"


def workflow(bundle: Path, config: str, /, **overrides: Any) -> ConfigWorkflow:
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
