"""The results folder of inference or evaluation: a folder a case, and the tables and report of the whole call."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_ext import distributed
from monai_ext.case import Case, Prediction, Row
from monai_ext.errors import InputError
from monai_ext.evaluation.metrics import check_protocol
from monai_ext.files import check_format, checksum, digest, read_json, write_json
from monai_ext.inference.engine import Recorder
from monai_ext.io.images import write_image
from monai_ext.io.inputs import RECORD, identify
from monai_ext.model import Model
from monai_ext.results.tables import TABLES, write_tables
from monai_ext.store import staged

log = logging.getLogger(__name__)
RESULT_FORMAT = 1
FORMATS = ("nifti", "seg", "rtstruct", "probability")


class Results(Recorder):
    """Writes each case's folder whole or not at all, and knows which cases an earlier call has finished.

    Args:
        formats: what to write besides the mask: `probability`, and for DICOM scans `seg` and `rtstruct`. A list, or
            one string with commas.
        protocol: how frames with a label are scored.
        tables: whether to write the call's tables and report; a caller that joins several models' rows does that.
    """

    def __init__(
        self,
        output_dir: str | Path,
        formats: str | Sequence[str] = "nifti",
        protocol: str = "default",
        tables: bool = True,
    ) -> None:
        self.folder, self.protocol, self.tables = Path(str(output_dir)).expanduser(), protocol, tables
        self.formats = {name.strip().lower() for name in (formats.split(",") if isinstance(formats, str) else formats)}
        if unknown := self.formats - set(FORMATS):
            raise InputError(f"no format {unknown.pop()!r}; choose from {', '.join(FORMATS)}")
        check_protocol(protocol)

    def plan(self, cases: Sequence[Case], model: Model) -> list[Case]:
        """Give each case a folder that holds nothing else's results."""
        self.model, self.model_fingerprint = model, model.fingerprint
        taken, planned = {name.casefold() for name in TABLES}, []
        for case in cases:
            case = case if case.identity else identify(case)
            name, count = case.name, 1
            while name.casefold() in taken or not self._may_use(name, case):
                count += 1
                name = f"{case.name}-{count}"
            taken.add(name.casefold())
            planned.append(replace(case, name=name))
        distributed.wait()  # No process writes before all have looked.
        return planned

    def earlier(self, case: Case) -> Row | None:
        record = self._record(case.name)
        current = record.get("fingerprint") == self._fingerprint(case) and self.formats <= set(record["formats"])
        if not (current and all((self.folder / case.name / file).exists() for file in record["files"])):
            return None
        log.info("%s: done earlier", case.name)
        return record["row"]

    def record(self, case: Case, found: Prediction) -> Row:
        task = self.model.task
        reference = None if case.label is None else task.read_reference(case, found.image)
        row: Row = {"lesions": found.lesions}
        if reference is not None:
            row["scores"] = task.score(found, reference, self.protocol)
        with staged(self.folder / case.name) as staging:
            if notes := [*task.write(staging, case, found, self.formats), *found.notes]:
                row["note"] = "; ".join(notes)
            write_image(staging / "preview.png", task.preview(found, reference))
            row = self._keep(staging, case, row)
        dice = f", Dice {row['scores']['dice']:.3f}" if "scores" in row else ""
        log.info("%s: %d found%s", case.name, len(found.lesions), dice)
        return row

    def record_video(self, case: Case, frames: Iterable[tuple[float, Prediction]]) -> Row:
        with staged(self.folder / case.name) as staging:
            row = self._keep(staging, case, self.model.task.write_video(staging, case, frames))
        log.info("%s: a polyp on %d of %d frames", case.name, row["frames_with_polyp"], row["frames"])
        return row

    def finish(self, rows: Sequence[Row]) -> None:
        if self.tables:
            write_tables(self.folder, rows)

    def _fingerprint(self, case: Case) -> str:
        return digest(case.stamp, self.model_fingerprint, self.protocol)

    def _record(self, name: str) -> dict[str, Any]:
        path = self.folder / name / RECORD
        check_format(path, record := read_json(path) if path.is_file() else {}, RESULT_FORMAT)
        return record

    def _may_use(self, name: str, case: Case) -> bool:
        record = self._record(name)
        return record["identity"] == case.identity if record else not (self.folder / name).exists()

    def _keep(self, staging: Path, case: Case, row: Row) -> Row:
        row = {"kind": case.kind, "model": self.model.caveat, **row, "totals": self.model.task.totals(row["lesions"])}
        record = {
            "format": RESULT_FORMAT,
            "identity": case.identity,
            "fingerprint": self._fingerprint(case),
            "formats": sorted(self.formats),
            "files": {file.name: checksum(file) for file in staging.iterdir()},
            "row": row,
        }
        write_json(staging / RECORD, record)
        self._publish(staging, self.folder / case.name, self._record(case.name).get("files", {}))
        return row

    def _publish(self, staging: Path, target: Path, checksums: Mapping[str, str]) -> None:
        """An earlier result is replaced, but a file of it that someone has since edited is kept under a new name."""
        if not target.exists():
            staging.rename(target)
            return
        for old in (
            target / name
            for name in {*checksums, *(new.name for new in staging.iterdir())} - {RECORD}
            if (target / name).exists()
        ):
            if (found := checksum(old)) == checksums.get(old.name):
                old.unlink()
            else:
                kept = old.replace(target / f"edited-{found[:6]}-{old.name}")
                log.warning("%s was edited; it is kept as %s", old, kept.name)
        for new in sorted(staging.iterdir(), key=lambda file: file.name == RECORD):
            new.replace(target / new.name)
