"""What a prepared data set remembers of every case that it ever held. Paths and patient IDs appear only as codes."""

from __future__ import annotations

import csv
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from data_prep.fingerprints import codes_of_file
from monai_ext.datalist import DATALIST, DATASET_FORMAT, SPLITS
from monai_ext.errors import InputError, reading
from monai_ext.files import check_format, checksum, digest, read_json, write_json
from monai_ext.io.volumes import is_volume

RECORDS = ".prepared"
REPORT = "report.csv"
LEDGER_FORMAT = 1
_LEDGER = "ledger.json"


@dataclass(eq=False)
class Record:
    """One case. It keeps its name and its split for life, even while its source is away.

    Attributes:
        image, label: its files, from the data set's folder.
        place: a code of where its source last lay.
        image_id, label_id: codes of its source files' bytes.
        recipe: a code of all that its files were made from.
        converted: the fields of `Converted`.
        written: the checksums of the `image` and `label` files that are ours; any other is a user's correction.
        staged: the folder whose files are still to be moved into place.
        changed: which of those, `image` and `label`, differ from what its source gave before.
        active: it is in the datalist.
        inherited: release 0.3.0 gave it its split.
    """

    name: str
    image: str = ""
    label: str = ""
    split: str | None = None
    place: str = ""
    image_id: str = ""
    label_id: str = ""
    recipe: str = ""
    converted: dict[str, Any] = field(default_factory=dict)
    written: dict[str, list[str]] = field(default_factory=lambda: {"image": [], "label": []})
    staged: str | None = None
    changed: list[str] = field(default_factory=list)
    active: bool = False
    inherited: bool = False

    @property
    def pixels(self) -> str:
        return str(self.converted.get("pixels", ""))


@dataclass
class Ledger:
    """`OUT/.prepared/ledger.json`.

    Attributes:
        kind: `scan` or `frame`.
        source: a code of the collection's folder.
        homes: the split of each patient, image and place that was ever here, by its code.
        classes: the classes of each label, by its code, so that an unchanged one is not read again.
        datalists: the checksums of the datalists that are ours.
    """

    kind: str = ""
    source: str = ""
    seed: int | None = None
    records: list[Record] = field(default_factory=list)
    homes: dict[str, str] = field(default_factory=dict)
    classes: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    datalists: list[str] = field(default_factory=list)


def code_of(what: str, text: str) -> str:
    """The key in `Ledger.homes` of a `patient`, `image` or `place`."""
    return digest(what, text.casefold() if what == "patient" else text)


def check_ours(out: Path) -> None:
    """Refuse a folder whose files `prepare` would overwrite, and that it did not make."""
    taken = [out / name for name in (DATALIST, REPORT, "images", "labels") if (out / name).exists()]
    if taken and not (out / RECORDS).is_dir():
        raise InputError(f"{taken[0]}: is not ours to overwrite; choose another folder")


def read_ledger(out: Path) -> Ledger:
    """An empty one for a new folder. The caller holds the folder's lock."""
    check_format(out / DATALIST, read_datalist(out), DATASET_FORMAT)
    if not (path := out / RECORDS / _LEDGER).exists():
        return _from_release_0_3(out)
    check_format(path, stored := read_json(path), LEDGER_FORMAT)
    with reading(path, "the record of a data set"):
        stored.pop("format")
        return Ledger(**stored | {"records": [Record(**record) for record in stored["records"]]})


def write_ledger(out: Path, ledger: Ledger) -> None:
    write_json(out / RECORDS / _LEDGER, {"format": LEDGER_FORMAT, **asdict(ledger)})
    for path in (*_old_records(out), out / RECORDS / "cases.json"):
        path.unlink(missing_ok=True)


def read_datalist(out: Path) -> dict[str, Any]:
    """The folder's datalist as it is now; empty if there is none that can be read."""
    with suppress(InputError):
        if isinstance(content := read_json(out / DATALIST), dict):
            return content
    return {}


def entries_by_image(datalist: dict[str, Any]) -> dict[str, dict[str, Any]]:
    lists = (entries for split in SPLITS if isinstance(entries := datalist.get(split), list))
    return {str(entry.get("image")): entry for entries in lists for entry in entries if isinstance(entry, dict)}


def _old_records(out: Path) -> list[Path]:
    return sorted(path for path in (out / RECORDS).glob("*.json") if re.fullmatch(r"[0-9a-f]{20}", path.stem))


def _from_release_0_3(out: Path) -> Ledger:
    """That release kept a file a case and the splits by name, but no checksum: any label may have been corrected."""
    ledger, old_splits = Ledger(), out / RECORDS / "cases.json"
    splits = read_json(old_splits) if old_splits.exists() else {}
    entries, sources = entries_by_image(read_datalist(out)), {}
    with suppress(OSError, KeyError, UnicodeError), (out / REPORT).open(newline="", encoding="utf-8") as file:
        sources = {row["case"].removeprefix("'"): row["source"].removeprefix("'") for row in csv.DictReader(file)}
    for path in _old_records(out):
        stored = read_json(path)
        with reading(path, "the record of a case"):
            image, label = stored["result"]["image"], stored["result"]["label"]
        name = re.sub(r"^labels/|(\.nii\.gz|\.png)$", "", label)
        record = Record(name, image, label, splits.get(name), active=name in splits, inherited=True)
        record.place = code_of("place", sources[name]) if name in sources else ""
        if (out / image).is_file():
            record.converted = dict(zip(("pixels", "grid"), codes_of_file(out / image), strict=True))
            record.written["image"].append(checksum(out / image))
        if patient := entries.get(image, {}).get("patient"):
            record.converted["patient"] = code_of("patient", str(patient))
            ledger.homes |= {record.converted["patient"]: record.split} if record.split else {}
        ledger.homes |= {record.place: record.split} if record.place and record.split else {}
        ledger.kind = "scan" if is_volume(Path(image)) else "frame"
        ledger.records.append(record)
    return ledger
