"""Reading a bundle's folder without running anything in it: its configs, its presets, and whose weights a file is."""

from __future__ import annotations

import filecmp
from pathlib import Path
from typing import Any

from monai_ext.errors import InputError
from monai_ext.files import check_format, read_json
from monai_ext.migration import BUNDLE_FORMAT, upgraded

WEIGHTS = Path("models", "model.pt")
WORKFLOWS = ("train.json", "inference.json", "evaluate.json")


def read_config(bundle: Path, name: str) -> dict[str, Any]:
    """One of the bundle's workflow configs, in today's format."""
    return upgraded(read_json(bundle / "configs" / name))


def read_metadata(bundle: Path) -> dict[str, Any]:
    return read_json(bundle / "configs" / "metadata.json")


def check_bundle_format(bundle: Path) -> None:
    """Refuse a run or a pack that a later release wrote."""
    for path in (bundle / "run.json", bundle / "configs" / "metadata.json"):
        if path.is_file():
            check_format(path, read_json(path), BUNDLE_FORMAT)


def read_preset(bundle_root: str | Path, preset: str) -> dict[str, Any]:
    """A preset of the bundle's `configs/presets.json`: its own values, over those of the preset that is its `base`."""
    path = Path(bundle_root, "configs", "presets.json")
    presets, chain = read_json(path), [preset]
    while chain[-1] is not None:
        if chain[-1] not in presets:
            raise InputError(f"{path}: no preset {chain[-1]!r}; choose from {', '.join(presets)}")
        if (base := presets[chain[-1]].get("base")) in chain:
            raise InputError(f"{path}: the preset {base!r} is its own base; give it another")
        chain.append(base)
    return {key: value for name in chain[-2::-1] for key, value in presets[name].items() if key != "base"}


def bundle_of(weights: str | Path, *others: Path) -> Path | None:
    """The bundle whose weights this file is, or a copy of: the one around it, or one of `others`."""
    path = Path(str(weights)).expanduser().absolute()
    for bundle in (path.parent, path.parent.parent, *others):
        files = (path, bundle / WEIGHTS, bundle / "configs" / "inference.json", bundle / "configs" / "metadata.json")
        if all(file.is_file() for file in files) and (path.samefile(files[1]) or filecmp.cmp(path, files[1], False)):
            return bundle
    return None


def caveat_of(weights: str | Path, bundle_root: str | Path) -> str:
    """What the bundle that holds these weights says of them, for the report."""
    if (bundle := bundle_of(weights, Path(bundle_root))) is None:
        return "Weights supplied by the user."
    metadata = read_metadata(bundle)
    return f"{metadata['name']}: {metadata.get('caveat') or 'weights supplied by the user.'}"
