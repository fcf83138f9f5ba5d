"""Reading a prepared data set's `datalist.json`."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_ext.case import Case
from monai_ext.errors import InputError
from monai_ext.files import check_format, read_json, safe_name, stem, unique_names

DATALIST = "datalist.json"
SPLITS = ("training", "validation", "test")
DATASET_FORMAT = 1
_MISNAMED_SPLIT = {
    "training": r"train(ing)?([ _-]?(set|data|files))?",
    "validation": r"(val(id|idate|idation)?|dev)([ _-]?(set|data|files))?",
    "test": r"test(s|ing)?([ _-]?(set|data|files))?",
}
_MISNAMED_FIELD = {"patient": r"(patient|subject)([ _-]?id)?", "set": "set"}
Entry = Case | Mapping[str, Any] | str | Path


def read_split(
    dataset_dir: str | Path,
    split: str,
    labelled: bool = True,
    required: bool = True,
    datalist: str | Path | Sequence[Entry] | None = None,
) -> list[Case]:
    """The cases of one split, with every file checked to exist and no patient shared with another split.

    Args:
        labelled: whether each case must have a label.
        required: whether an empty split is an error.
        datalist: a JSON file to read instead of the folder's `datalist.json`, or the cases themselves. A relative path
            in a file is looked for beside that file, and then in `dataset_dir`.
    """
    folder = Path(str(dataset_dir)).expanduser()
    if split not in SPLITS:
        raise InputError(f"no split {split!r}; choose from {', '.join(SPLITS)}")
    if isinstance(datalist, (list, tuple)):
        return as_cases(datalist) if required else []
    path = folder / DATALIST if datalist is None else Path(str(datalist)).expanduser()
    if not path.is_file():
        raise InputError(f"{path}: no data set here; make one with `lesionseg prepare`, or set --dataset_dir")
    check_format(path, content := read_json(path), DATASET_FORMAT)
    entries = {name: _entries(path, content, name) for name in SPLITS}
    _check_keys(path, content)
    _check_disjoint(path, entries)
    if required and not entries[split]:
        raise InputError(f"{path}: the {split} list is empty; prepare more cases, or choose another --split")
    cases = []
    for number, entry in enumerate(entries[split], 1):
        case: dict[str, Any] = {key: entry[key] for key in ("set", "patient") if key in entry}
        for key in ("image", "label") if labelled else ("image",):
            if not isinstance(entry.get(key), str):
                raise InputError(f'{path}: {split} entry {number} has no "{key}" path')
            places = [_resolve(beside, entry[key]) for beside in (path, folder / DATALIST)]
            case[key] = next(filter(Path.is_file, places), None)
            if case[key] is None:
                raise InputError(f"{places[0]}: listed in {path} but not there; run `lesionseg prepare` again")
        cases.append(case)
    return as_cases(cases)


def as_cases(entries: Iterable[Entry]) -> list[Case]:
    """`Case` records from paths or MONAI's `{"image": ..., "label": ...}` entries. Records come back as they are."""
    entries = list(entries)
    cases = [entry if isinstance(entry, Case) else _as_case(entry) for entry in entries]
    names = unique_names(case.name for case in cases)
    return [
        case if case is entry else replace(case, name=name)
        for entry, case, name in zip(entries, cases, names, strict=True)
    ]


def _as_case(entry: Mapping[str, Any] | str | Path) -> Case:
    """Named after its file, inside its test set if it has one."""
    entry = entry if isinstance(entry, Mapping) else {"image": entry}
    image, (patient, test_set) = Path(entry["image"]), (_text(entry.get(key)) for key in ("patient", "set"))
    return Case(
        "/".join(map(safe_name, filter(None, (test_set, stem(image))))),
        image,
        label=Path(entry["label"]) if "label" in entry else None,
        patient=patient or None,
        test_set=test_set or None,
        input=str(image),
    )


def _text(value: object) -> str:
    """An ID as it reads, whether it was typed as text or as a number, and however its accents are encoded."""
    if value is None or (isinstance(value, float) and math.isnan(value)):  # pandas writes a blank as NaN.
        return ""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())


def _check_keys(path: Path, datalist: dict[str, Any]) -> None:
    """A list or a field under a name that is nearly ours would be left out without a word."""
    entries = [entry for split in SPLITS for entry in datalist.get(split) or [] if isinstance(entry, dict)]
    lists = {key for key, value in datalist.items() if isinstance(value, list) and value}
    for keys, meant in ((lists, _MISNAMED_SPLIT), ({key for entry in entries for key in entry}, _MISNAMED_FIELD)):
        for key in sorted(keys - meant.keys()):
            right = next((name for name, form in meant.items() if re.fullmatch(form, key.strip(), re.IGNORECASE)), None)
            if right and not (meant is _MISNAMED_FIELD and all(right in entry for entry in entries if key in entry)):
                raise InputError(f'{path}: "{key}" is not read; call it "{right}"')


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
            patient = _text(entry.get("patient"))
            for identity, shown in ((image, image), (patient.casefold(), f"patient {patient}")):
                if identity and home.setdefault(identity, split) != split:
                    raise InputError(f"{path}: {shown} is in both {home[identity]} and {split}; keep it in one")
