"""`lesionseg upgrade`: writing down the upgrade that every command otherwise makes in memory."""

from __future__ import annotations

import shutil
from pathlib import Path

from lesionseg.bundles import find_bundle
from monai_ext import __version__
from monai_ext.bundle_folder import WORKFLOWS, read_config, read_metadata
from monai_ext.errors import InputError
from monai_ext.files import atomic, read_json, write_json
from monai_ext.migration import BUNDLE_FORMAT, is_format_1


def upgrade(run: Path) -> Path | None:
    """Returns the folder that keeps the old configs, or None if there was nothing to do."""
    if run.is_file():
        raise InputError(f"{run}: is not a folder; unzip a pack and give its folder")
    bundle = find_bundle(run)
    configs, kept = bundle / "configs", bundle / "configs" / "format1"
    old = [name for name in WORKFLOWS if (configs / name).is_file() and is_format_1(read_json(configs / name))]
    if not old:
        return None
    for name in ("metadata.json", *old):
        if not (kept / name).exists():
            with atomic(kept / name) as partial:
                shutil.copyfile(configs / name, partial)
    metadata = read_metadata(bundle)
    metadata["format"] = BUNDLE_FORMAT
    metadata["required_packages_version"]["lesionseg"] = __version__
    write_json(configs / "metadata.json", metadata)
    if (record := bundle / "run.json").is_file():
        write_json(record, read_json(record) | {"format": BUNDLE_FORMAT})
    for name in old:
        write_json(configs / name, read_config(bundle, name))
    return kept
