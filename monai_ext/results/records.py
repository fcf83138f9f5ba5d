"""Each case's `result.json`: what its folder was made from, and what was written there."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from monai_ext.case import Case, Row
from monai_ext.errors import InputError
from monai_ext.files import check_format, digest, read_json, stem, write_json
from monai_ext.io.sorting import RECORD, holds_results
from monai_ext.store import is_edited, set_aside

RESULT_FORMAT = 2


@dataclass(frozen=True)
class Record:
    """It holds no path, since paths may name patients.

    Attributes:
        content: `Case.content`. Format 1 did not know it, and there it is empty.
        places: `places_of` the case, by which a changed input finds the folder of its earlier version.
        model: the model's fingerprint.
        scoring: a code of the label and the protocol behind the row's scores.
        formats: all that have been asked for.
        files: the checksum of each file, as it was written or, for an edited mask, as it was last read.
    """

    content: str
    places: list[str]
    model: str
    scoring: str
    formats: list[str]
    files: dict[str, str]
    row: Row

    @property
    def mask(self) -> str | None:
        """The name of the mask's file. A video has none."""
        return next((name for name in self.files if stem(Path(name)) == "mask"), None)

    @property
    def version(self) -> str:
        """Changes whenever the row's scores would."""
        return digest(self.content, self.model, self.scoring)

    def has_the_mask_of(self, other: Record) -> bool:
        """Whether one model and image gave both the same mask, so that what was made from it still holds."""
        same = (self.content, self.model) == (other.content, other.model)
        return same and self.mask is not None and self.files[self.mask] == other.files.get(self.mask)

    def is_whole(self, home: Path) -> bool:
        return all((home / name).is_file() for name in self.files)

    def mask_changed(self, home: Path) -> bool:
        """Whether the mask was edited after the other files were made."""
        return self.mask is not None and is_edited(home / self.mask, self.files[self.mask])

    def edited_mask(self, home: Path) -> Path | None:
        """The mask's file, if a person has ever edited it."""
        edited = self.mask is not None and (self.row.get("edited") or self.mask_changed(home))
        return home / self.mask if edited and self.mask and (home / self.mask).is_file() else None

    def write(self, home: Path) -> None:
        write_json(home / RECORD, {"format": RESULT_FORMAT, **asdict(self)})


def places_of(case: Case, folder: Path) -> list[str]:
    """Codes of where `case` lies: on the disk, and as seen from the results `folder`, which may move along with it."""
    real = os.path.realpath(str(case.file))
    try:
        seen = os.path.relpath(real, os.path.realpath(folder))
    except ValueError:  # On another of Windows' drives.
        seen = real
    return [digest(real, *case.part), digest(seen, *case.part)]


def read_record(home: Path) -> Record | None:
    """None if `home` has none or it is damaged. One of a later format is refused."""
    try:
        stored: Any = read_json(home / RECORD) if os.access(home, os.X_OK) and (home / RECORD).is_file() else None
    except InputError:
        return None
    if holds_results(home):
        check_format(home / RECORD, stored, RESULT_FORMAT)
    try:
        record = _of_format_1(stored) if stored["format"] == 1 else _of_format_2(stored)
        sound = {"kind", "model", "lesions", "totals"} <= record.row.keys()
        return record if sound and all(name == Path(name).name for name in record.files.keys()) else None  # noqa: SIM118
    except (AttributeError, KeyError, TypeError):
        return None


def read_records(folder: Path) -> dict[str, Record | None]:
    """Every case in a results folder, by name; None for one whose record is damaged."""
    found = {}
    for home in _homes(folder):
        if (record := read_record(home)) or holds_results(home):
            found[home.relative_to(folder).as_posix()] = record
    return found


def replace_results(staging: Path, home: Path, record: Record, earlier: Record | None) -> list[Path]:
    """Give `home` the files in `staging` and their `record`. Returns where edited files that were in the way now are.

    The old files go before the record changes, and the new ones come after it. So a kill can leave files missing, which
    the next call makes again, but never one of ours that looks edited.
    """
    if not home.exists():
        record.write(staging)
        home.parent.mkdir(parents=True, exist_ok=True)
        staging.rename(home)
        return []
    new, written, kept = sorted(file.name for file in staging.iterdir()), earlier.files if earlier else {}, []
    edited_mask = earlier and earlier.edited_mask(home)
    for path in (home / name for name in sorted({*new, *(written.keys() - record.files.keys())})):
        if path == edited_mask or is_edited(path, written.get(path.name)):
            kept.append(set_aside(path))
        path.unlink(missing_ok=True)
    record.write(home)
    for name in new:
        (staging / name).replace(home / name)
    return kept


def note_places(home: Path, places: list[str]) -> None:
    """Remember that the case's input has moved."""
    if (record := read_record(home)) and record.content and record.places != places:
        replace(record, places=places).write(home)


def _homes(folder: Path, depth: int = 2) -> Iterator[Path]:
    """A case lies in the folder or in a test set's folder. A results folder within this one is left out."""
    try:
        names = sorted(entry.name for entry in os.scandir(folder) if entry.is_dir() and entry.name[0] != ".")
    except OSError:
        return
    for home in (folder / name for name in names):
        if os.path.lexists(home / RECORD):
            yield home
        elif depth > 1 and not any(os.path.lexists(home / name) for name in ("sources.csv", "summary.csv")):
            yield from _homes(home, depth - 1)


def _of_format_2(stored: dict[str, Any]) -> Record:
    return Record(**{key: value for key, value in stored.items() if key != "format"})


def _of_format_1(stored: dict[str, Any]) -> Record:
    """It knew a case by its place alone, and left the totals to the tables."""
    row, lesions = stored["row"], stored["row"]["lesions"]
    size = "volume_ml" if row["kind"] == "scan" else "area_px"
    largest = {key: lesion[key] for lesion in lesions[:1] for key in ("diameter_mm", "confidence") if key in lesion}
    row = row | {"totals": {size: sum(lesion[size] for lesion in lesions), **largest}}
    return Record("", [stored["identity"]], stored["recipe"], "", stored["formats"], stored["files"], row)
