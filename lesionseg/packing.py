"""`lesionseg pack`: a bundle as a model-zoo zip that runs on its own, with nothing of the patients or this machine."""

from __future__ import annotations

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import monai_ext
from lesionseg.bundles import SHIPPED, find_bundle, is_finished, kind_of
from monai_ext.bundle_folder import WORKFLOWS, read_config, read_metadata
from monai_ext.errors import InputError
from monai_ext.files import atomic, checksum, safe_name, shipped, write_text
from monai_ext.migration import BUNDLE_FORMAT

_REQUIRED = ("configs/logging.conf", "configs/presets.json", "models/model.pt", "docs/README.md", "LICENSE")
_OPTIONAL = ("configs/multi_gpu_train.json", "curves.png", "history.csv")
#: Entries that name files or cases on this machine; they go back to the shipped bundle's defaults.
_LOCAL = ("dataset_dir", "datalist", "weights", "cases", "dataset#data", "train#dataset#data", "validate#dataset#data")
_IMAGE_NAME = r"""[^"']+\.(nii|nrrd|mh[ad]|dcm|png|jpe?g|tiff?)\b"""
_FILE = re.compile(rf"""(?<=["'])(/|~[/\\]|[a-z]:[/\\]|{_IMAGE_NAME})[^"']*""", re.IGNORECASE)
_IMPORTER = '''"""In this folder, `import monai_ext` finds this file, which hands over to `scripts/monai_ext`."""

import importlib
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().with_name("scripts")))
del sys.modules[__name__]
importlib.import_module(__name__)
'''
_HOW_TO_RUN = """
## Running this pack

It holds its own code in `scripts/`, so it needs Python 3.11 or later and these packages, but not `lesionseg`.
In its top folder:

    pip install {packages}
    python -m monai.bundle run --config_file configs/inference.json --dataset_dir INPUTS --output_dir RESULTS

Then open `RESULTS/report.html`. A bundle's configs and scripts are code: run only those that you trust.
"""


def pack(bundle: str | Path, archive: Path) -> str:
    """Write the zip and `ZIP.sha256`, and return the checksum. The one top folder is named after the zip."""
    root = find_bundle(bundle)
    if archive.suffix != ".zip":
        raise InputError(f"{archive}: must end in .zip")
    if (root / "run.json").exists() and not is_finished(root):
        raise InputError(f"{root}: this run is not finished; repeat its training command first")
    top, template = safe_name(re.sub(r"_v\d[\w.]*$", "", archive.stem)), shipped(SHIPPED[kind_of(root)])
    present = [*_REQUIRED, *(name for name in _OPTIONAL if (root / name).exists())]
    contents = {name: (root / name).read_bytes() for name in present} | _code()
    configs = {name: _portable(read_config(root, name), read_config(template, name)) for name in WORKFLOWS}
    configs["metadata.json"] = metadata = _metadata(root, template)
    for name, config in configs.items():
        contents[f"configs/{name}"] = (text := json.dumps(config, indent=2) + "\n").encode()
        if found := _FILE.search(text):
            raise InputError(f"{root / 'configs' / name}: names {found[0]} on this machine; take that out to pack it")
    contents["docs/README.md"] = _with_instructions(contents["docs/README.md"].decode(), metadata).encode()
    with atomic(archive) as partial, zipfile.ZipFile(partial, "w") as opened:
        for name, content in sorted(contents.items()):
            entry = zipfile.ZipInfo(f"{top}/{name}")  # Undated, so that the same bundle gives the same checksum.
            entry.external_attr = 0o644 << 16
            opened.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)
    write_text(archive.with_name(f"{archive.name}.sha256"), f"{(digest := checksum(archive))}  {archive.name}\n")
    return digest


def _code() -> dict[str, bytes]:
    package = Path(monai_ext.__file__).parent
    files = [path for path in package.rglob("*") if path.suffix in (".py", ".jinja")]
    code = {f"scripts/{path.relative_to(package.parent).as_posix()}": path.read_bytes() for path in files}
    return code | {"monai_ext.py": _IMPORTER.encode()}


def _metadata(root: Path, template: Path) -> dict[str, Any]:
    """The code in the pack is this release's, whichever release trained the weights, and so are its requirements."""
    current = read_metadata(template)
    metadata = read_metadata(root) | {key: current[key] for key in current if key.endswith("_version")}
    del metadata["required_packages_version"]["lesionseg"]
    return metadata | {"format": BUNDLE_FORMAT}


def _with_instructions(card: str, metadata: dict[str, Any]) -> str:
    versions = {"monai": metadata["monai_version"], "torch": metadata["pytorch_version"]}
    versions |= {"numpy": metadata["numpy_version"], **metadata["required_packages_version"]}
    packages = " ".join(f"{name}=={version}" for name, version in versions.items())
    return card.partition("\n## Running this pack")[0] + _HOW_TO_RUN.format(packages=packages)


def _portable(config: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """With the entries that the shipped bundle has, and of the user's own only those that these refer to."""
    from monai_ext.settings import references

    for setting in _LOCAL:
        *parents, key = setting.split("#")
        own, default = (_descend(tree, parents) for tree in (config, defaults))
        if key in own and key in default:
            own[key] = default[key]
    kept, needed = set[str](), config.keys() & defaults.keys()
    while needed:
        kept |= needed
        needed = references([config[key] for key in needed]) & config.keys() - kept
    return {key: value for key, value in config.items() if key in kept}


def _descend(tree: Any, keys: list[str]) -> dict[str, Any]:
    for key in keys:
        tree = tree.get(key, {}) if isinstance(tree, dict) else {}
    return tree if isinstance(tree, dict) else {}
