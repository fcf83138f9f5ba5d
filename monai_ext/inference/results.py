"""The results folder of inference or evaluation: a folder a case, and the tables and report of the whole call."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from monai.utils import str2bool

from monai_ext import __version__, distributed
from monai_ext.bundle import describe
from monai_ext.datalist import Case, case_name
from monai_ext.errors import InputError
from monai_ext.evaluation.metrics import check_protocol, overlap_scores, pranet_scores, volume_scores
from monai_ext.evaluation.report import write_report
from monai_ext.evaluation.summary import as_text, mean_rows, summarise
from monai_ext.files import checksum, digest, read_json, staged, stamp, write_csv, write_json
from monai_ext.inference.engine import CaseHandler
from monai_ext.inference.writers import FILES, FORMATS, masks_of, write_frame, write_scan, write_video
from monai_ext.io.inputs import RECORD, identify
from monai_ext.io.video import read_frames

log = logging.getLogger(__name__)
RESULT_FORMAT = 1
_TABLES = ("summary.csv", "lesions.csv", "means.csv", "scores.json", "report.html")


class Results(CaseHandler):
    """Writes each case's folder whole or not at all, and knows which cases an earlier call has finished.

    Args:
        weights: and `pipeline`, the transforms and inferer: a case is done again when any of them changes.
        formats: for DICOM scans, `seg` and `rtstruct` besides `nifti`; a list, or one string with commas.
        protocol: how frames with a label are scored.
        tables: whether to write the call's tables and report; a caller that joins several bundles' rows does that.
    """

    def __init__(
        self,
        output_dir: str | Path,
        bundle_root: str | Path,
        weights: str | Path,
        pipeline: Sequence[Any],
        formats: str | Sequence[str] = "nifti",
        protocol: str = "default",
        tables: bool = True,
    ) -> None:
        self.folder, self.protocol, self.tables = Path(str(output_dir)).expanduser(), protocol, str2bool(tables)
        self.formats = {name.strip().lower() for name in (formats.split(",") if isinstance(formats, str) else formats)}
        if unknown := self.formats - set(FORMATS):
            raise InputError(f"no format {unknown.pop()!r}; choose from {', '.join(FORMATS)}")
        check_protocol(protocol)
        self.weights, self.root = Path(str(weights)), Path(bundle_root)
        self.settings = (__version__, describe(pipeline), protocol)
        #: Those of the runs that are averaged with this one.
        self.others: Sequence[Results] = ()

    def plan(self, cases: Iterable[Case]) -> list[Case]:
        """Give each case a folder that holds nothing else's results, and mark those that are `done` already."""
        models = [(run.weights.is_file() and stamp([run.weights]), run.settings) for run in (self, *self.others)]
        taken, planned = {name.casefold() for name in _TABLES}, []
        for case in cases:
            case = case if "identity" in case else identify(case)
            name, count = case_name(case), 1
            while name.casefold() in taken or not self._may_use(name, case):
                count += 1
                name = f"{case_name(case)}-{count}"
            taken.add(name.casefold())
            case = case | {"name": name, "recipe": digest(case.get("stamp"), models)}
            record = self._record(name)
            current = record.get("recipe") == case["recipe"] and self.formats <= set(record["formats"])
            if current and all((self.folder / name / file).exists() for file in record["files"]):
                case["done"] = record["row"]
            planned.append(case)
        distributed.wait()  # No process writes before all have looked.
        return planned

    def _record(self, name: str) -> dict[str, Any]:
        path = self.folder / name / RECORD
        return read_json(path) if path.is_file() else {}

    def _may_use(self, name: str, case: Case) -> bool:
        record = self._record(name)
        return record["identity"] == case["identity"] if record else not (self.folder / name).exists()

    def handle(self, engine: Any, case: Case) -> None:
        target = self.folder / case["name"]
        with staged(target) as staging:
            row = {"kind": case["kind"], "model": self._models_note(), **self._write(staging, engine, case)}
            record = {
                "format": RESULT_FORMAT,
                "identity": case["identity"],
                "recipe": case["recipe"],
                "formats": sorted(self.formats),
                "files": {file.name: checksum(file) for file in staging.iterdir()},
                "row": row,
            }
            write_json(staging / RECORD, record)
            self._publish(staging, target, self._record(case["name"]).get("files", {}))
        case["row"] |= row
        dice = f", Dice {row['scores']['dice']:.3f}" if "scores" in row else ""
        found = (
            f"a polyp on {row['frames_with_polyp']} of {row['frames']} frames"
            if "frames" in row
            else f"{len(row['lesions'])} found"
        )
        log.info("[%d/%d] %s: %s%s", engine.state.iteration, engine.state.epoch_length, case["name"], found, dice)

    def _write(self, folder: Path, engine: Any, case: Case) -> dict[str, Any]:
        if "video" in case:
            with closing(engine.segment_frames(read_frames(case["video"]))) as frames:
                return write_video(folder, frames)
        row = write_scan(folder, case, self.formats) if case["kind"] == "scan" else write_frame(folder, case)
        prediction, probability, reference = masks_of(case)
        if reference is None:
            return row
        if case["kind"] == "scan":
            return row | {"scores": volume_scores(prediction, reference, case["source"].affine)}
        published = pranet_scores(probability, reference)
        if self.protocol == "pranet":
            return row | {"scores": published}
        beside = {f"pranet_{key}": published[key] for key in ("dice", "iou", "mae")}
        return row | {"scores": overlap_scores(prediction, reference) | beside}

    def _publish(self, staging: Path, target: Path, checksums: Mapping[str, str]) -> None:
        """An earlier result is replaced, but a file of it that someone has since edited is kept under a new name."""
        if not target.exists():
            staging.rename(target)
            return
        for old in (target / name for name in FILES if (target / name).exists()):
            if (found := checksum(old)) == checksums.get(old.name):
                old.unlink()
            else:
                kept = old.replace(target / f"edited-{found[:6]}-{old.name}")
                log.warning("%s was edited; it is kept as %s", old, kept.name)
        for new in sorted(staging.iterdir(), key=lambda file: file.name == RECORD):
            new.replace(target / new.name)

    def _models_note(self) -> str:
        notes = " ".join(dict.fromkeys(run._model_note() for run in (self, *self.others)))
        return f"The mean of {1 + len(self.others)} runs. {notes}" if self.others else notes

    def _model_note(self) -> str:
        """What the bundle's metadata says of its own weights. It says nothing true of any others."""
        metadata = read_json(self.root / "configs" / "metadata.json")
        own = self.weights.resolve() == (self.root / "models" / "model.pt").resolve()
        return f"{metadata['name']}: {(own and metadata.get('caveat')) or 'weights supplied by the user.'}"

    def finish(self, rows: Sequence[dict[str, Any]]) -> None:
        if self.tables:
            write_tables(self.folder, rows)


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
    """The totals, and the diameter and confidence of the largest lesion."""
    flat: dict[str, Any] = {
        "case": row["case"],
        "status": "failed" if "error" in row else "done",
        **row.get("scores", {}),
    }
    if "lesions" in row:
        size = "volume_ml" if row["kind"] == "scan" else "area_px"
        flat |= {"lesions": len(row["lesions"]), size: sum(lesion[size] for lesion in row["lesions"])}
        flat |= {
            key: lesion[key] for lesion in row["lesions"][:1] for key in ("diameter_mm", "confidence") if key in lesion
        }
    return flat | {key: row[key] for key in ("frames", "frames_with_polyp") if key in row}
