"""Reading a prepared data set's `datalist.json`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_ext.errors import InputError
from monai_ext.files import read_json, safe_name, stem, unique_names

DATALIST = "datalist.json"
SPLITS = ("training", "validation", "test")

#: `image`; `label` if it has one; a `name` that is unique and safe as a relative path; optionally `set` and `patient`.
Case = dict[str, Any]


def read_split(dataset_dir: str | Path, split: str, labelled: bool = True, required: bool = True) -> list[Case]:
    """The cases of one split, with every file checked to exist and no patient shared with another split."""
    path = Path(str(dataset_dir)).expanduser() / DATALIST
    if split not in SPLITS:
        raise InputError(f"no split {split!r}; choose from {', '.join(SPLITS)}")
    if not path.is_file():
        raise InputError(f"{path}: no data set here; make one with `lesionseg prepare`, or set --dataset_dir")
    datalist = read_json(path)
    entries = {name: _entries(path, datalist, name) for name in SPLITS}
    _check_disjoint(path, entries)
    if required and not entries[split]:
        raise InputError(f"{path}: the {split} list is empty; prepare more cases, or choose another --split")
    cases = []
    for number, entry in enumerate(entries[split], 1):
        case: Case = {key: str(entry[key]) for key in ("set", "patient") if entry.get(key)}
        for key in ("image", "label") if labelled else ("image",):
            if not isinstance(entry.get(key), str):
                raise InputError(f'{path}: {split} entry {number} has no "{key}" path')
            case[key] = _resolve(path, entry[key])
            if not case[key].is_file():
                raise InputError(f"{case[key]}: listed in {path} but not there; run `lesionseg prepare` again")
        cases.append(case)
    return name_cases(cases)


def case_name(case: Case) -> str:
    """The name that it has, or else its file's, inside its test set if it has one."""
    if "name" in case:
        return case["name"]
    return "/".join(map(safe_name, [*([case["set"]] if "set" in case else []), stem(Path(case["image"]))]))


def name_cases(cases: Sequence[Case]) -> list[Case]:
    return [{**case, "name": name} for case, name in zip(cases, unique_names(map(case_name, cases)), strict=True)]


def _resolve(datalist_path: Path, listed: str) -> Path:
    return datalist_path.parent / listed.strip().replace("\\", "/")


def _entries(path: Path, datalist: object, split: str) -> list[dict[str, Any]]:
    entries = (datalist.get(split) or []) if isinstance(datalist, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, (dict, str)) for entry in entries):
        raise InputError(f'{path}: "{split}" must be a list of {{"image": ..., "label": ...}} entries')
    # The Decathlon lists its unlabelled test images as bare paths.
    return [{"image": entry} if isinstance(entry, str) else entry for entry in entries]


def _check_disjoint(path: Path, entries: dict[str, list[dict[str, Any]]]) -> None:
    home: dict[object, str] = {}
    for split, listed in entries.items():
        for entry in listed:
            image = _resolve(path, entry["image"]).resolve() if isinstance(entry.get("image"), str) else None
            for identity in (image, str(entry.get("patient") or "")):
                if identity and home.setdefault(identity, split) != split:
                    raise InputError(f"{path}: {identity} is in both {home[identity]} and {split}; keep it in one")
