"""Giving a call's cases their folders, so that calls which share a results folder never take each other's."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from monai_ext.case import Case
from monai_ext.content import CHECKSUMS, Contents
from monai_ext.errors import InputError
from monai_ext.files import read_json, write_json
from monai_ext.io.sorting import with_content
from monai_ext.results.ledger import folder_lock, read_folder
from monai_ext.results.placing import Holder, place_cases
from monai_ext.results.records import note_places, places_of
from monai_ext.results.tables import DAMAGED, TABLES
from monai_ext.store import in_staging, read_sources, sweep, write_sources

#: A call stages a folder of this name for as long as it runs, with the names that it has taken.
CLAIMS = "claims"
_NAMES = "names.json"


def claim_folders(folder: Path, cases: Sequence[Case], claims: Path) -> list[Case]:
    """`cases` with their content and their folders' names, which are noted in `claims` and in `sources.csv`."""
    contents = Contents(folder / CHECKSUMS)
    with ThreadPoolExecutor(4) as pool:
        cases = list(pool.map(lambda case: with_content(case, contents), cases))
    contents.save()
    with folder_lock(folder):
        sweep(folder)
        ledger, records = read_folder(folder)
        sources = read_sources(folder)
        holders = {name: Holder(failure["content"], failure["places"]) for name, failure in ledger.failed.items()}
        for name, record in records.items():
            file = sources.get(name, {}).get("file", "")
            holders[name] = (
                Holder(record.content, record.places, file, has_results=True)
                if record
                else Holder("", [], file, is_damaged=True)
            )
        for other in in_staging(folder, CLAIMS):
            with suppress(InputError):  # That call has not claimed any yet, or has just ended.
                holders |= {name: Holder(*held) for name, held in read_json(other / _NAMES).items()}
        placed, taken, rows = [], {}, []
        for case, name in zip(cases, place_cases(folder, cases, holders, TABLES), strict=True):
            damaged = name in holders and holders[name].is_damaged
            placed.append(replace(case, name=name, error=f"{folder / name}: {DAMAGED}" if damaged else case.error))
            taken[name] = (case.content, places := places_of(case, folder))
            if name not in holders or holders[name].places != places:
                note_places(folder / name, places)
            rows.append(_source(placed[-1], sources.get(name, {})))
        write_json(claims / _NAMES, taken)
        moved_away = {name for name in records if not (folder / name).exists()}
        write_sources(folder, rows, keep=holders.keys() - moved_away)
    return placed


def _source(case: Case, earlier: dict[str, str]) -> dict[str, str]:
    """A zip that is not unpacked again does not give its dates and descriptions again, so those are kept."""
    about = {
        key: getattr(case, key) or (earlier.get(key, "") if case.zipped else "")
        for key in ("study_date", "series_description")
    }
    file = str(Path(str(case.file)).absolute())
    return {"case": case.name, "input": file + case.input.removeprefix(str(case.file)), **about, "file": file}
