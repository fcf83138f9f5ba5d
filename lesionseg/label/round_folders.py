"""Which folder under `STUDIES/lesionseg/` holds the rounds of a model, wherever its bundle lies today.

A shipped bundle's rounds are under its name, so that they go on when a release brings new weights. Any other model is
known by its weights and settings, which its folder records under `started-from/`.
"""

from __future__ import annotations

import logging
from pathlib import Path
from statistics import fmean
from typing import Any

from lesionseg.bundles import SHIPPED
from lesionseg.loading import load
from monai_ext.bundle_folder import WEIGHTS, read_config, read_preset
from monai_ext.case import Case
from monai_ext.datalist import DATALIST
from monai_ext.errors import InputError
from monai_ext.files import checksum, digest, read_json, safe_name, shipped, write_json
from monai_ext.settings import RESERVED, Resolved, is_plain, references
from monai_ext.training.run_configs import MACHINE_SETTINGS, PATH_SETTINGS

log = logging.getLogger(__name__)
_RECORDS = "started-from"
#: How far one model's Dice on the same cases may move between machines.
_SAME_DICE = 0.003


def find_folder(studies: Path, base: Path, device: str = "auto") -> Path:
    """The folder of the rounds that started from the bundle `base`. It may not exist yet."""
    root = studies / "lesionseg"
    if base == shipped(base.name):
        return root / base.name
    weights, settings = identity = _identity(base)
    for record in sorted(root.glob(f"*/{_RECORDS}/{weights}-*/configs/inference.json")):
        if _settings(record.parents[1]) == settings:
            return record.parents[3]
    if (folder := _unrecorded_folder(studies, base, device)) is not None:
        record_start(folder, base)
        return folder
    for name in SHIPPED.values():
        if _identity(shipped(name)) == identity:
            return root / name
    for other in sorted({verdict.parents[1] for verdict in root.glob("*/round-*/verdict.json")}):
        old_place = "" if _is_recorded(other) else f"; if it is this one, serve it once from {_origin(other)}"
        log.warning("the rounds in %s are not used, since they started from another model%s", other, old_place)
    return root / f"{safe_name(base.name)}-{digest(*identity)[:8]}"


def record_start(folder: Path, base: Path) -> None:
    """Keep the configs themselves. A later release upgrades them as it does the bundle's, so they still compare."""
    weights, settings = _identity(base)
    for name in ("presets.json", "inference.json"):
        if (base / "configs" / name).is_file():
            copy = folder / _RECORDS / f"{weights}-{settings[:6]}" / "configs" / name
            write_json(copy, read_json(base / "configs" / name))


def plain_settings(bundle: Path) -> dict[str, Any]:
    """The values that the bundle's `inference.json` gives outright, but for those of a machine and its paths."""
    others = {*RESERVED, *MACHINE_SETTINGS, *PATH_SETTINGS, "preset"}
    config = read_config(bundle, "inference.json")
    return {key: value for key, value in config.items() if key not in others and is_plain(value)}


def _identity(bundle: Path) -> tuple[str, str]:
    """Not `Model.fingerprint`, which also changes with the release and with the machine's precision."""
    if not (bundle / WEIGHTS).is_file():
        raise InputError(f"{bundle / WEIGHTS}: no weights here; finish the training first")
    return checksum(bundle / WEIGHTS)[:20], _settings(bundle)


def _settings(bundle: Path) -> str:
    config, resolved = read_config(bundle, "inference.json"), Resolved()
    recipe = read_preset(bundle, config["preset"]) if "recipe" in references(config) else None
    resolved.config = config | {"recipe": recipe}
    return resolved.fingerprint("task", "network_def", "preprocessing", "inferer", "postprocessing")


def _is_recorded(folder: Path) -> bool:
    return folder.name in SHIPPED.values() or (folder / _RECORDS).is_dir()


def _unrecorded_folder(studies: Path, base: Path, device: str) -> Path | None:
    """Up to release 0.3 a folder was named after the bundle's path, and says nothing of its weights."""
    folders = sorted({path.parent for path in studies.glob("lesionseg/*/served.json")})
    folders = [folder for folder in folders if not _is_recorded(folder)]
    if (by_path := studies / "lesionseg" / f"{safe_name(base.name)}-{digest(str(base))[:6]}") in folders:
        return by_path
    return next((folder for folder in folders if _started_from(folder, base, studies, device)), None)


def _first_round(folder: Path) -> Path | None:
    """The first that came to a verdict. None had won before it, so it started from the bundle itself."""
    return min((verdict.parent for verdict in folder.glob("round-*/verdict.json")), default=None)


def _origin(folder: Path) -> Path | None:
    config = (first := _first_round(folder)) and first / "run" / "configs" / "train.json"
    return Path(read_json(config)["weights"]).parents[1] if config and config.is_file() else None


def _started_from(folder: Path, base: Path, studies: Path, device: str) -> bool:
    """If that bundle has left its place, it is known by its settings and by the score that the round gave it."""
    if (origin := _origin(folder)) is None or (first := _first_round(folder)) is None:
        return False
    try:
        if (origin / WEIGHTS).is_file():
            return _identity(origin) == _identity(base)
        theirs = plain_settings(first / "run")
        if any(theirs.get(key, value) != value for key, value in plain_settings(base).items()):
            return False
        model, scores = load(base, device), []
        for entry in read_json(first / DATALIST)["validation"]:
            image = Path(entry["image"]) if Path(entry["image"]).is_file() else studies / Path(entry["image"]).name
            found = model(image)
            reference = model.task.read_reference(Case(image.name, image, label=first / entry["label"]), found.image)
            scores.append(model.task.score(found, reference)["dice"])
    except InputError:  # They are another kind of image, or are gone.
        return False
    return abs(fmean(scores) - read_json(first / "verdict.json")["dice_before"]) <= _SAME_DICE
