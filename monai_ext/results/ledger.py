"""What a results folder remembers besides its cases: which tables are ours, what failed, and what was evaluated."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from monai_ext.errors import InputError
from monai_ext.files import check_format, digest, read_json, write_json
from monai_ext.results.format_1 import listed_inputs, tables_we_wrote
from monai_ext.results.records import RESULT_FORMAT, Record, read_records
from monai_ext.store import locked, read_sources, write_sources

_LEDGER, _LOCK = ".lesionseg.json", ".lesionseg.lock"


@dataclass
class Ledger:
    """The file `.lesionseg.json`. It holds no path.

    Attributes:
        tables: the checksums that each of our tables may have: of its last version, and of one about to replace it.
        failed: for each case that failed, its `content`, `places`, `error` and the `stamp` of its input.
        evaluated: for each case of the last evaluation, the `version` of its record and its `scores`; None if it has
            failed, or has been done again in another way.
    """

    tables: dict[str, list[str]] = field(default_factory=dict)
    failed: dict[str, dict[str, Any]] = field(default_factory=dict)
    evaluated: dict[str, dict[str, Any] | None] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        write_json(folder / _LEDGER, {"format": RESULT_FORMAT, **asdict(self)})


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Held to give out names and to replace files, never while a case is outlined, so calls can work side by side."""
    with locked(folder / _LOCK):
        yield


def read_folder(folder: Path) -> tuple[Ledger, dict[str, Record | None]]:
    """The ledger, without what no longer holds, and the cases' records. The caller holds the lock."""
    stored = None
    with suppress(InputError):  # It is made anew from the cases and the look of the tables.
        stored = read_json(folder / _LEDGER)
    check_format(folder / _LEDGER, stored, RESULT_FORMAT)
    records = read_records(folder)
    try:
        ledger = Ledger(stored["tables"], stored["failed"], stored["evaluated"])  # type: ignore[index]
    except (KeyError, TypeError):
        ledger = _taken_over(folder, records)
    sources = read_sources(folder) if ledger.failed else {}

    def still_fails(name: str, failure: Mapping[str, Any]) -> bool:
        if (record := records.get(name)) and failure["content"] not in ("", record.content):
            return True  # Its folder holds the results of an earlier version.
        return bool(failure["stamp"]) and failure["stamp"] == input_stamp(sources.get(name, {}).get("file", ""))

    ledger.failed = {name: failure for name, failure in ledger.failed.items() if still_fails(name, failure)}
    for name, scored in ledger.evaluated.items():
        if scored and not ((record := records.get(name)) and record.version == scored["version"]):
            ledger.evaluated[name] = None
    return ledger, records


def input_stamp(file: object) -> str:
    """Changes when an input that failed is mended or moved; empty if it is gone."""
    for look in (os.stat, os.lstat):
        with suppress(OSError):
            info = look(str(file))
            return digest(info.st_size, info.st_mtime_ns, info.st_ctime_ns)
    return ""


def _taken_over(folder: Path, records: Mapping[str, Record | None]) -> Ledger:
    ledger = Ledger(tables_we_wrote(folder))
    if "summary.csv" in ledger.tables and (rows := listed_inputs(folder / "summary.csv")):
        write_sources(folder, rows)
    if "scores.json" in ledger.tables:
        with suppress(InputError, KeyError):
            for name, scores in read_json(folder / "scores.json")["cases"].items():
                record = records.get(name)
                ledger.evaluated[name] = record and {"version": record.version, "scores": scores}  # type: ignore[assignment]
    ledger.write(folder)
    return ledger
