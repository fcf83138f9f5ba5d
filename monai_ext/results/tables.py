"""The tables and the report of a results folder."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_ext.evaluation.report import write_report
from monai_ext.evaluation.summary import as_text, mean_rows, summarise
from monai_ext.files import write_csv, write_json

log = logging.getLogger(__name__)
TABLES = ("summary.csv", "lesions.csv", "means.csv", "scores.json", "report.html")


def write_tables(folder: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Means are written only if every case has scores: leaving out a failed case would flatter them."""
    figures = [_summary_row(row) for row in rows]
    texts = [{key: row.get(key, "") for key in ("input", "note", "error")} for row in rows]
    columns = [key for row in figures for key in row]
    write_csv(folder / "summary.csv", [left | right for left, right in zip(figures, texts, strict=True)], columns)
    lesions = [
        {"case": row["case"], "lesion": n, **found} for row in rows for n, found in enumerate(row.get("lesions", []), 1)
    ]
    write_csv(folder / "lesions.csv", lesions, columns=("case", "lesion"))
    means = []
    if all("scores" in row for row in rows):
        summary = summarise({row["case"]: row["scores"] for row in rows})
        write_json(folder / "scores.json", summary)
        write_csv(folder / "means.csv", means := mean_rows(summary))
        log.info("mean scores:\n%s", as_text(means))
    else:
        for stale in ("scores.json", "means.csv"):
            (folder / stale).unlink(missing_ok=True)
    write_report(folder, rows, means)
    log.info("results: %s", folder / "report.html")


def _summary_row(row: Mapping[str, Any]) -> dict[str, Any]:
    flat = {"case": row["case"], "status": "failed" if "error" in row else "done", **row.get("scores", {})}
    if "lesions" in row:
        flat |= {"lesions": len(row["lesions"]), **row["totals"]}
    return flat | {key: row[key] for key in ("frames", "frames_with_polyp") if key in row}
