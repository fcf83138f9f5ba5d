"""The names that a collection's own files give to the values and colours of its labels."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from monai_ext.errors import InputError, reading
from monai_ext.files import read_json
from monai_ext.io.label_classes import LabelClass

Legend = dict[int | tuple[int, ...], str]


class Legends:
    """Every `dataset.json` (Decathlon, nnU-Net), `labelmap.txt` (CVAT) and `class_names.txt` (LabelMe) in `files`."""

    NAMES = ("dataset.json", "labelmap.txt", "class_names.txt")

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_folder: dict[Path, Legend] = {}
        for path in files:
            if path.name in _READERS and path.is_file():
                with suppress(InputError), reading(path, "a legend"):  # Without it the classes only lack names.
                    self._by_folder[path.absolute().parent] = _READERS[path.name](path)

    def of(self, label: Path) -> Legend:
        """The nearest one above the file `label`."""
        return next((self._by_folder[folder] for folder in label.absolute().parents if folder in self._by_folder), {})


def name_from(legend: Legend, one: LabelClass) -> str | None:
    return legend.get(one.shade or ()) or (None if one.value is None else legend.get(one.value))


def _dataset_json(path: Path) -> Legend:
    """The Decathlon maps values to names. nnU-Net maps names to values, or to lists of them, which name no one."""
    pairs = [(name, key) if isinstance(name, int) else (key, name) for key, name in read_json(path)["labels"].items()]
    return {int(value): name for value, name in pairs if isinstance(name, str)}


def _labelmap(path: Path) -> Legend:
    lines = re.findall(r"^([^#:\n]+):(\d+), ?(\d+), ?(\d+):", path.read_text("utf-8-sig"), re.MULTILINE)
    by_index: Legend = {index: name.strip() for index, (name, *_) in enumerate(lines)}
    return by_index | {tuple(map(int, colour)): name.strip() for name, *colour in lines}


def _class_names(path: Path) -> Legend:
    return {index: name.strip() for index, name in enumerate(path.read_text("utf-8-sig").splitlines())}


_READERS = dict(zip(Legends.NAMES, (_dataset_json, _labelmap, _class_names), strict=True))
