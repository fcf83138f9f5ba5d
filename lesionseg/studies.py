"""A study's file: the variants to compare, each as settings of `train.json`."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lesionseg.bundles import SHIPPED, kind_of
from monai_ext.errors import InputError, reading
from monai_ext.files import safe_name, shipped

#: What must be the same for all variants, or is given to each trial by `compare`.
_RESERVED = ("dataset_dir", "datalist", "ckpt_dir", "output_dir", "seed", "bundle_root", "cache_dir")


@dataclass(frozen=True)
class Study:
    """`settings` hold for all `variants`, unless one has its own; the others are measured against `reference`."""

    name: str
    description: str
    reference: str
    settings: dict[str, Any]
    variants: dict[str, dict[str, Any]]


def read_study(name_or_file: str | Path, bundle: Path) -> Study:
    """A file, or a name in the `studies/` of the bundle or of the shipped bundle of its kind."""
    folders = [shipped(SHIPPED[kind_of(bundle)]) / "studies", bundle / "studies"]
    known = {path.stem: path for folder in folders for path in sorted(folder.glob("*.json"))}
    path = known.get(str(name_or_file), Path(name_or_file).expanduser())
    if not path.is_file():
        raise InputError(f"no study {str(name_or_file)!r}; choose from {', '.join(known)}, or give a JSON file")

    def once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _check_distinct(path, [key for key, _ in pairs])
        return dict(pairs)

    with reading(path, "JSON"):
        try:
            content = json.loads(path.read_bytes(), object_pairs_hook=once)
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise InputError(
                f"{path}: cannot be read as JSON at {where} ({error.msg}); JSON has no comments or trailing commas"
            ) from None
    variants = content.get("variants") if isinstance(content, dict) else None
    if not (isinstance(variants, dict) and variants and all(isinstance(own, dict) for own in variants.values())):
        raise InputError(f'{path}: needs "variants", as in {{"variants": {{"small": {{"image_size": 128}}}}}}')
    if unknown := content.keys() - {"description", "reference", "settings", "variants"}:
        raise InputError(f"{path}: has no key {min(unknown)!r}; use description, reference, settings and variants")
    reference, settings = content.get("reference", next(iter(variants))), content.get("settings", {})
    if not isinstance(reference, str) or reference not in variants:
        raise InputError(f"{path}: the reference {reference!r} is not among its variants; name one of them")
    if not isinstance(settings, dict):
        raise InputError(f'{path}: "settings" must be an object, as in {{"epochs": 20}}')
    _check_distinct(path, [folder_name(name).casefold() for name in variants])
    settings, variants = (
        checked_settings(path, settings),
        {name: checked_settings(path, own) for name, own in variants.items()},
    )
    return Study(path.stem, str(content.get("description") or ""), reference, settings, variants)


def folder_name(variant: str) -> str:
    """Never that of a study's own files."""
    name = safe_name(variant)
    return f"{name}_" if name.casefold().endswith((".csv", ".html", ".png", ".json")) else name


def checked_settings(source: object, settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with 96.0 as 96, which is how many programs write it. `source` is what a refusal names."""
    if fixed := set(settings) & set(_RESERVED):
        raise InputError(f"{source}: cannot set {min(fixed)}, which `compare` gives to each run; leave it out")
    for key, value in settings.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"{source}: {key} is {value}; give a number")
        if isinstance(value, str) and re.fullmatch(r"\s*-?\d*[.,]?\d+(e-?\d+)?\s*", value, re.IGNORECASE):
            raise InputError(f'{source}: {key} is the text "{value}"; write a number as in 0.5, without quotes')
    return {
        key: int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
        for key, value in settings.items()
    }


def _check_distinct(path: Path, names: list[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{path}: has {repeated[0]!r} twice; give each its own name")
