"""The three files that describe a prepared data set: `datalist.json`, `report.csv` and `sources.csv`."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data_prep.converting import Work
from data_prep.installing import is_corrected, source_label
from data_prep.jobs import Prepared, Skipped
from data_prep.ledger import REPORT, Ledger, entries_by_image, read_datalist, write_ledger
from data_prep.splits import patient_names
from monai_ext.datalist import DATALIST, DATASET_FORMAT, SPLITS
from monai_ext.errors import without_paths
from monai_ext.files import checksum, write_csv, write_text
from monai_ext.store import set_aside, write_sources

log = logging.getLogger(__name__)
_OUR_KEYS = ("image", "label", "patient", "set")


def write_datalist(out: Path, works: Sequence[Work], ledger: Ledger) -> None:
    """Keys that a user added to an entry are carried over, and a datalist that was edited is kept beside the new."""
    path, earlier = out / DATALIST, entries_by_image(read_datalist(out))
    patients = patient_names(works, every_case=ledger.kind == "scan")
    datalist: dict[str, Any] = {"format": DATASET_FORMAT, "labels": {"0": "background", "1": "lesion"}}
    datalist |= {split: [] for split in SPLITS}
    for work in works:
        record = work.record
        values = record.image, record.label, patients.get(work), record.split == "test" and work.job.test_set
        entry = {key: value for key, value in zip(_OUR_KEYS, values, strict=True) if value}
        entry |= {key: value for key, value in earlier.get(record.image, {}).items() if key not in _OUR_KEYS}
        datalist[str(record.split)].append(entry)
    text = json.dumps(datalist, indent=2) + "\n"
    code = hashlib.sha256(text.encode()).hexdigest()
    ledger.datalists = [*ledger.datalists[-3:], code] if code not in ledger.datalists else ledger.datalists
    write_ledger(out, ledger)
    if path.is_file() and checksum(path) not in ledger.datalists:
        log.warning("%s is not as this release wrote it; it is kept as %s", path, set_aside(path, "earlier").name)
    write_text(path, text)


def describe(
    source: Path, out: Path, works: Sequence[Work], skipped: Sequence[Skipped], ledger: Ledger, save: bool = True
) -> Prepared:
    """Say what became of each case. Only `sources.csv` and the terminal get paths, dates and descriptions."""
    rows, sources = [], []
    for work in works:
        record, facts = work.record, dict(work.converted.facts)
        notes = [facts.pop("note", ""), *work.notes]
        if is_corrected(out, record):
            facts, other = {}, source_label(record)
            notes += ["its label was corrected here", f"its source now gives another: {other}" * (out / other).exists()]
        for note in work.notes:
            log.warning("%s: %s", record.name, note)
        rows.append({"case": record.name, "status": "used", "split": record.split, **facts})
        rows[-1] |= {"note": "; ".join(filter(None, notes)), "reason": "", "source": work.job.source}
        labels = "; ".join(map(str, work.job.label_files))
        sources.append(
            {"case": record.name, "input": str(source / work.job.source), "label": labels, **work.job.details}
        )
    taken: dict[str, int] = {row["case"].casefold(): 1 for row in rows}
    one_cause = not works and all(one.reason == skipped[0].reason for one in skipped)
    for one in skipped:
        taken[one.name.casefold()] = repeat = taken.get(one.name.casefold(), 0) + 1
        name = one.name if repeat == 1 else f"{one.name} ({repeat})"
        reason = without_paths(one.reason, {source, source / one.source, *one.files, *(f.parent for f in one.files)})
        if not one_cause:  # That would be the error itself.
            log.warning("%s: skipped: %s", name, full_reason(one, source))
        rows.append({"case": name, "status": "skipped", "split": "", "reason": reason, "source": one.source})
        sources.append({"case": name, "input": str(source / one.source), **one.details, "problem": one.reason})
    if save:
        write_csv(out / REPORT, [{key: value for key, value in row.items() if key != "source"} for row in rows])
        kept = [record.name for record in ledger.records if not record.active and (out / record.label).is_file()]
        write_sources(out, sources, keep=kept)
    return Prepared(out, rows)


def full_reason(one: Skipped, source: Path) -> str:
    """With the file that it is about."""
    return one.reason if one.reason.startswith(str(source)) else f"{source / one.source}: {one.reason}"
