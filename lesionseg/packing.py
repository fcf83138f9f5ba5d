"""`lesionseg pack`: a bundle as a model-zoo zip, with nothing of the patients or of this machine in it."""

from __future__ import annotations

import json
import re
import zipfile
from pathlib import Path
from typing import Any

from lesionseg.bundles import SHIPPED, find_bundle, kind_of
from monai_ext.errors import InputError
from monai_ext.files import atomic, checksum, read_json, safe_name, shipped, write_text

_CONFIGS = ("train", "inference", "evaluate", "metadata", "presets", "multi_gpu_train")
_REQUIRED = ("configs/logging.conf", "models/model.pt", "docs/README.md", "LICENSE")
_OPTIONAL = ("curves.png", "history.csv")
#: Settings that name files on this machine; they go back to the shipped bundle's defaults.
_LOCAL = ("dataset_dir", "weights", "train#dataset#data", "validate#dataset#data")
_PATH = re.compile(r"""["'](/|~[/\\]|[A-Za-z]:[/\\])[^"']*""")


def pack(bundle: str | Path, archive: Path) -> str:
    """Write the zip and `ZIP.sha256`, and return the checksum. The one top folder is named after the zip."""
    root = find_bundle(bundle)
    if archive.suffix != ".zip":
        raise InputError(f"{archive}: must end in .zip")
    if (root / "run.json").exists() and not read_json(root / "run.json")["finished"]:
        raise InputError(f"{root}: this run is not finished; repeat its training command first")
    top = safe_name(re.sub(r"_v\d[\w.]*$", "", archive.stem))
    contents = {f"configs/{name}.json": _portable_config(root, f"{name}.json") for name in _CONFIGS}
    contents |= {
        name: (root / name).read_bytes()
        for name in (*_REQUIRED, *_OPTIONAL)
        if name in _REQUIRED or (root / name).exists()
    }
    with atomic(archive) as partial, zipfile.ZipFile(partial, "w") as opened:
        for name, content in sorted(contents.items()):
            entry = zipfile.ZipInfo(f"{top}/{name}")  # Undated, so that the same bundle gives the same checksum.
            entry.external_attr = 0o644 << 16
            opened.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)
    write_text(archive.with_name(f"{archive.name}.sha256"), f"{(digest := checksum(archive))}  {archive.name}\n")
    return digest


def _portable_config(root: Path, name: str) -> bytes:
    config, defaults = read_json(root / "configs" / name), read_json(shipped(SHIPPED[kind_of(root)]) / "configs" / name)
    for setting in _LOCAL:
        *parents, key = setting.split("#")
        own, default = (_descend(tree, parents) for tree in (config, defaults))
        if key in own and key in default:
            own[key] = default[key]
    text = json.dumps(config, indent=2) + "\n"
    if found := _PATH.search(text):
        raise InputError(
            f"{root / 'configs' / name}: names {found[0][1:]} on this machine; take that out before packing"
        )
    return text.encode()


def _descend(tree: Any, keys: list[str]) -> dict[str, Any]:
    for key in keys:
        tree = tree.get(key, {}) if isinstance(tree, dict) else {}
    return tree if isinstance(tree, dict) else {}
