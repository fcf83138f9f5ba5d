"""The results folder of inference or evaluation: a folder a case, and the tables and report of them all."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_ext import distributed
from monai_ext.case import Case, Prediction, Row
from monai_ext.errors import InputError, without_paths
from monai_ext.evaluation.metrics import check_protocol
from monai_ext.files import checksum, digest
from monai_ext.inference.engine import Recorder
from monai_ext.io.images import write_image
from monai_ext.io.sorting import identify
from monai_ext.model import Model
from monai_ext.results.claims import CLAIMS, claim_folders
from monai_ext.results.format_1 import made_from
from monai_ext.results.ledger import folder_lock, input_stamp, read_folder
from monai_ext.results.records import Record, places_of, read_record, replace_results
from monai_ext.results.tables import write_tables
from monai_ext.store import check_writable, staged

log = logging.getLogger(__name__)
FORMATS = ("nifti", "seg", "rtstruct", "probability")
_PREVIEW = "preview.png"
#: What placing a case changes in it.
_PLACED = ("name", "content", "label_content", "error")


class Results(Recorder):
    """Writes each case's folder, and knows which cases an earlier call has finished. Calls may share a folder.

    A mask that a person has edited stays the case's mask, and the other files are made from it. Scores are always
    those of the model's own mask.

    Args:
        formats: what to write besides the mask: `probability`, and for DICOM scans `seg` and `rtstruct`. A list, or
            one string with commas. A case keeps the formats that it has.
        protocol: how frames with a label are scored.
    """

    def __init__(
        self, output_dir: str | Path, formats: str | Sequence[str] = "nifti", protocol: str = "default"
    ) -> None:
        self.folder, self.protocol = Path(str(output_dir)).expanduser(), protocol
        self.formats = {name.strip().lower() for name in (formats.split(",") if isinstance(formats, str) else formats)}
        if unknown := self.formats - set(FORMATS):
            raise InputError(f"no format {unknown.pop()!r}; choose from {', '.join(FORMATS)}")
        check_protocol(protocol)
        check_writable(self.folder, make=False)
        self._exits, self._expected, self._count = ExitStack(), 0, itertools.count(1)

    def expect(self, total: int) -> None:
        """Count progress over this many cases, for a caller that runs several models into the folder."""
        self._expected = total

    def plan(self, cases: Sequence[Case], model: Model) -> list[Case]:
        """Give each case a folder that holds nothing else's results. The first process decides for all."""
        self.model, self._fingerprint, self._disk_is_full = model, model.fingerprint, False
        cases = [case if case.file else identify(case) for case in cases]
        decided: list[list[dict[str, str]] | Exception] = []
        if distributed.rank() == 0:
            try:
                check_writable(self.folder)
                placed = claim_folders(self.folder, cases, self._exits.enter_context(staged(self.folder / CLAIMS)))
                decided.append([{key: getattr(case, key) for key in _PLACED} for case in placed])
            except (InputError, OSError) as error:
                decided.append(error)
        if isinstance(changes := distributed.gather(decided)[0], Exception):
            raise changes
        cases = [replace(case, **own) for case, own in zip(cases, changes, strict=True)]  # type: ignore[arg-type]
        self._cases, self._total = {case.name: case for case in cases}, self._expected or len(cases)
        if not self._expected:  # The processes take the cases in turn, so together they count through them.
            self._count = itertools.count(1 + distributed.rank(), distributed.world_size())
        self._done_earlier: set[str] = set()
        return cases

    def earlier(self, case: Case) -> Row | None:
        home = self.folder / case.name
        record = read_record(home)
        if not (
            record
            and (record.content, record.model) == (case.content, self._fingerprint)
            and (case.label is None or record.scoring == self._scoring(case))
            and self.formats <= set(record.formats)
            and record.is_whole(home)
            and not record.mask_changed(home)
        ):
            if self._disk_is_full:  # Or each of the other cases would be outlined before it failed.
                check_writable(self.folder)
            return None
        self._done_earlier.add(case.name)
        return {key: value for key, value in record.row.items() if key != "scores" or case.label}

    def record(self, case: Case, found: Prediction) -> Row:
        task, home = self.model.task, self.folder / case.name
        reference = None if case.label is None else task.read_reference(case, found.image)
        row: Row = {} if reference is None else {"scores": task.score(found, reference, self.protocol)}
        earlier = read_record(home)
        formats, kept = self.formats.union(earlier.formats if earlier else ()), {}
        if earlier and (mask := earlier.edited_mask(home)) and self._is_its_own(earlier, case):
            kept = {mask.name: checksum(mask)}
            found = self._with_edited_mask(case, found, mask)
        with self._staged() as staging:
            notes = [*task.write(staging, case, found, formats), *found.notes]
            write_image(staging / _PREVIEW, task.preview(found, reference))
            row |= {"lesions": found.lesions, "doubtful": found.doubtful}
            if found.edited:
                row["edited"] = True
                notes.append("the mask was edited" + ("; the scores are of the model's own" if case.label else ""))
            if notes:
                row["note"] = "; ".join(notes)
            return self._keep(staging, case, row, formats, kept)

    def record_video(self, case: Case, frames: Iterable[tuple[float, Prediction]]) -> Row:
        with self._staged() as staging:
            return self._keep(staging, case, self.model.task.write_video(staging, case, frames), self.formats, {})

    def report(self, row: Row) -> None:
        start, lesion = f"[{next(self._count)}/{self._total}] {row['case']}", self.model.task.lesion
        if "error" in row:
            if self._total > 1:  # A lone case's failure is the call's.
                log.warning("%s failed: %s", start, row["error"])
        elif row["case"] in self._done_earlier:
            log.info("%s: done earlier", start)
        elif "frames" in row:
            log.info("%s: a %s on %d of %d frames", start, lesion, row["frames_with_polyp"], row["frames"])
        else:
            count = len(row["lesions"])
            more = [f"{len(row['doubtful'])} doubtful"] if row["doubtful"] else []
            more += [f"Dice {row['scores']['dice']:.3f}"] if "scores" in row else []
            found = f"{count} {lesion}{'s' * (count != 1)} {'in the edited mask' if row.get('edited') else 'found'}"
            log.info("%s: %s", start, ", ".join([found, *more]))

    def finish(self, rows: Sequence[Row]) -> None:
        with self._naming_a_full_disk(), folder_lock(self.folder):
            ledger, records = read_folder(self.folder)
            if is_evaluation := any(case.label for case in self._cases.values()):
                ledger.evaluated = {}
            for row in rows:
                case = self._cases[row["case"]]
                ledger.failed.pop(case.name, None)
                if "error" in row:
                    ledger.failed[case.name] = self._failure(case, row["error"])
                if is_evaluation:
                    version = digest(case.content, self._fingerprint, self._scoring(case))
                    ledger.evaluated[case.name] = (
                        {"version": version, "scores": row["scores"]} if "scores" in row else None
                    )
            write_tables(self.folder, ledger, records)

    def close(self) -> None:
        self._exits.close()

    def _scoring(self, case: Case) -> str:
        return digest(case.label_content, self.protocol) if case.label else ""

    def _is_its_own(self, record: Record, case: Case) -> bool:
        """Whether the folder's files were made from this very image, and not from an earlier version of its file."""
        return record.content == case.content if record.content else bool(made_from(case, self.folder, [case.name]))

    def _with_edited_mask(self, case: Case, found: Prediction, path: Path) -> Prediction:
        try:
            mask = self.model.task.read_reference(Case(case.name, path, label=path), found.image)
        except InputError as error:
            cause = without_paths(str(error), [path])
            raise InputError(f"{path.parent}: its edited mask {cause}, or delete it to get the model's") from None
        # A viewer may have saved it again unchanged.
        return found if np.array_equal(mask, found.mask) else replace(found, mask=mask, edited=True)

    @contextmanager
    def _naming_a_full_disk(self) -> Iterator[None]:
        """Each library has an error of its own for that, or none."""
        try:
            yield
        except Exception:
            try:
                check_writable(self.folder)
            except InputError:
                self._disk_is_full = True
                raise
            raise

    @contextmanager
    def _staged(self) -> Iterator[Path]:
        # Also within, since deleting the staged files may free enough room to hide the cause.
        with self._naming_a_full_disk(), staged(self.folder / "case") as staging, self._naming_a_full_disk():
            yield staging

    def _keep(self, staging: Path, case: Case, row: Row, formats: set[str], kept: dict[str, str]) -> Row:
        """`kept` has the checksums of the folder's files that stay in place of the staged ones."""
        task, home = self.model.task, self.folder / case.name
        about = {"kind": case.kind, "lesion": task.lesion, "model": self.model.caveat}
        row = about | row | {"totals": task.totals(row["lesions"])}
        files = {file.name: checksum(file) for file in staging.iterdir()} | kept
        places, scoring = places_of(case, self.folder), self._scoring(case)
        record = Record(case.content, places, self._fingerprint, scoring, sorted(formats), files, row)
        with folder_lock(self.folder):
            if (earlier := read_record(home)) and earlier.has_the_mask_of(record):
                # A SEG or RTSTRUCT that is made again has new UIDs, and archives would take it for another.
                kept |= {name: code for name, code in earlier.files.items() if (home / name).is_file()}
                kept.pop(_PREVIEW, None)
            for name in kept:
                (staging / name).unlink(missing_ok=True)
            for path in replace_results(staging, home, replace(record, files=files | kept), earlier):
                log.warning("%s: an edited file was in the way, and is kept as %s", case.name, path)
        return row

    def _failure(self, case: Case, error: str) -> dict[str, object]:
        paths = [path for path in (case.input, case.file, case.label, self.folder / case.name, self.folder) if path]
        cause = ("its label " if error.startswith(f"{case.label}: ") else "") + without_paths(error, paths)
        places = places_of(case, self.folder)
        return {"content": case.content, "places": places, "error": cause, "stamp": input_stamp(case.file)}
