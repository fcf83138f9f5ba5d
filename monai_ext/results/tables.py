"""The tables and the report of a results folder. They describe all its cases, whichever call made them."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_ext.case import Row
from monai_ext.evaluation.report import write_report
from monai_ext.evaluation.summary import as_text, mean_rows, summarise
from monai_ext.files import checksum, write_csv, write_json
from monai_ext.results.ledger import Ledger
from monai_ext.results.records import Record
from monai_ext.store import SOURCES, publish, staged

log = logging.getLogger(__name__)
TABLES = ("summary.csv", "lesions.csv", "doubtful.csv", "means.csv", "scores.json", "report.html", SOURCES)
DAMAGED = "its result.json is damaged; move its folder away, and give its input again"
_UNFINISHED = "some of its files are missing; give its input again"
_OUT_OF_DATE = "the mask was edited after the other files were made; give its input again to make them from it"


def write_tables(folder: Path, ledger: Ledger, records: Mapping[str, Record | None]) -> None:
    """Write the tables and the `ledger`. The caller holds the lock.

    Scores are those of the last evaluation alone, and they get means only if every one of its cases has them: leaving
    out a failed case would flatter them.
    """
    rows = list(_rows(folder, ledger, records))
    with staged(folder / "tables") as staging:
        figures = [_figures(row) for row in rows]
        texts = [{key: row.get(key, "") for key in ("note", "error")} for row in rows]
        summary = [left | right for left, right in zip(figures, texts, strict=True)]
        write_csv(staging / "summary.csv", summary, [key for row in figures for key in row])
        _write_parts(staging / "lesions.csv", rows, "lesions", "lesion")
        _write_parts(staging / "doubtful.csv", rows, "doubtful", "finding")
        means = []
        scores = {row["case"]: row["scores"] for row in rows if "scores" in row}
        if scores and scores.keys() == ledger.evaluated.keys():
            write_json(staging / "scores.json", scored := summarise(scores))
            write_csv(staging / "means.csv", means := mean_rows(scored))
            log.info("mean scores:\n%s", as_text(means))
        write_report(staging / "report.html", folder, rows, means)
        report = _publish(staging, folder, ledger)["report.html"]
    log.info("results: %s", folder / report)


def _rows(folder: Path, ledger: Ledger, records: Mapping[str, Record | None]) -> Iterator[Row]:
    for name in sorted(records.keys() | ledger.failed.keys()):
        if name in ledger.failed:
            yield {"case": name, "error": ledger.failed[name]["error"]}
        elif (record := records[name]) is None or not record.is_whole(folder / name):
            yield {"case": name, "error": _UNFINISHED if record else DAMAGED}
        else:
            row = {key: value for key, value in record.row.items() if key != "scores"}
            if record.mask_changed(folder / name):
                row = {"kind": row["kind"], "model": row["model"], "edited": True, "note": _OUT_OF_DATE}
            scored = ledger.evaluated.get(name)
            yield {"case": name, **row} | ({"scores": scored["scores"]} if scored else {})


def _figures(row: Mapping[str, Any]) -> dict[str, Any]:
    status = "failed" if "error" in row else "edited" if row.get("edited") else "done"
    flat = {"case": row["case"], "status": status, **row.get("scores", {})}
    if "lesions" in row:
        flat |= {"lesions": len(row["lesions"]), **row["totals"], "doubtful": len(row.get("doubtful", ()))}
    return flat | {key: row[key] for key in ("frames", "frames_with_polyp") if key in row}


def _write_parts(path: Path, rows: Sequence[Row], key: str, column: str) -> None:
    parts = [{"case": row["case"], column: n, **part} for row in rows for n, part in enumerate(row.get(key, []), 1)]
    write_csv(path, parts, ("case", column))


def _publish(staging: Path, folder: Path, ledger: Ledger) -> dict[str, str]:
    """A table whose name is taken by a file that is not ours gets a number. Returns the name that each has got."""
    names = {}
    for table in sorted(staging.iterdir()):
        numbered = (f"{table.stem}-{number}{table.suffix}" for number in itertools.count(2))
        names[table.name] = name = next(
            name
            for name in itertools.chain([table.name], numbered)
            if name in ledger.tables or not os.path.lexists(folder / name)
        )
        if name != table.name:
            log.warning("%s is not ours, so ours is %s", folder / table.name, table.rename(staging / name).name)
    present = {name: checksum(folder / name) for name in ledger.tables if (folder / name).is_file()}
    written = {name: found for name, found in present.items() if found in ledger.tables[name]}
    new = {name: [checksum(staging / name)] for name in names.values()}
    # Until the files are replaced, a kill may leave either version.
    ledger.tables = {name: [*new.get(name, []), *filter(None, [written.get(name)])] for name in {*present, *new}}
    ledger.write(folder)
    publish(staging, folder, written, remove=present)
    ledger.tables = new
    ledger.write(folder)
    return names
