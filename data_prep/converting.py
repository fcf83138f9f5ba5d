"""Reading the collection's labels, and converting the cases that are new or changed into a folder of their own."""

from __future__ import annotations

import errno
import logging
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

from data_prep.jobs import Converted, Job, Skipped
from data_prep.ledger import RECORDS, Ledger, Record, code_of
from monai_ext.content import Contents
from monai_ext.cores import usable_cores
from monai_ext.errors import InputError, failure_of
from monai_ext.files import digest, read_json, write_json
from monai_ext.io.label_choice import Choice
from monai_ext.io.label_classes import LabelClass
from monai_ext.io.sorting import unreadable
from monai_ext.io.structure_masks import DEFAULT_ROI
from monai_ext.store import disk_fault

log = logging.getLogger(__name__)
STAGED = f"{RECORDS}/staged"
#: Each thread holds a whole scan in memory.
_MOST_THREADS = 8


@dataclass(eq=False)
class Work:
    """A job, and what is known of it so far.

    Attributes:
        image_id, label_id: codes of its files' bytes.
        staged: the folder under `STAGED` that holds its new files; None if those in the data set are up to date.
        notes: for the report.
    """

    job: Job
    image_id: str = ""
    label_id: str = ""
    classes: Sequence[LabelClass] = ()
    recipe: str = ""
    record: Record = field(default_factory=lambda: Record(""))
    converted: Converted = field(default_factory=lambda: Converted("", "", "", {}))
    staged: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def place(self) -> str:
        return code_of("place", self.job.series or self.job.source)

    @property
    def is_known(self) -> bool:
        """Whether it has a record in the ledger."""
        return bool(self.record.name)

    def skipped(self, reason: object) -> Skipped:
        return Skipped.of(self.job, reason, self.record.name)


def survey(jobs: Sequence[Job], out: Path, ledger: Ledger, skipped: list[Skipped]) -> list[Work]:
    """Know each job by its content, and find its label's classes. Those that fail are added to `skipped`."""
    contents = Contents(out / RECORDS / "checksums.json")

    def look(work: Work) -> None:
        job = work.job
        for path in (*job.image_files, *job.label_files):
            if fault := unreadable(path):
                raise InputError(f"{path}: {fault}")
        work.image_id = contents.of(job.image_files, ordered=job.series is None)
        work.label_id = digest(contents.of(job.label_files, ordered=not job.has_structures), job.options)
        known = ledger.classes.get(work.label_id)
        work.classes = job.classes() if known is None else [_as_class(**one) for one in known]

    try:
        works = _each(look, [Work(job) for job in jobs], out, skipped)
    finally:
        contents.save()
    ledger.classes = {work.label_id: list(map(asdict, work.classes)) for work in works}
    return works


def choose(works: Sequence[Work], roi: str | None, source: Path) -> dict[bool, Choice]:
    """The choice for the jobs that have structure files, under True, and for the others."""
    sides: dict[bool, dict[object, Sequence[LabelClass]]] = {True: {}, False: {}}
    for work in works:
        job = work.job
        sides[job.has_structures][job.label_files[0] if job.label_files else source / job.source] = work.classes
    if roi is None:
        return {True: Choice(sides[True], DEFAULT_ROI, source), False: Choice(sides[False], None, source)}
    (choice := Choice(sides[True] | sides[False], roi, source)).check_found()
    return {True: choice, False: choice}


def convert(
    works: Sequence[Work], choices: dict[bool, Choice], settings: object, out: Path, skipped: list[Skipped]
) -> list[Work]:
    """Stage the files of each work whose record is not up to date. A call that was stopped is taken up again.

    Args:
        settings: whatever else every conversion depends on.
    """

    def make(work: Work) -> None:
        job, record, choice = work.job, work.record, choices[work.job.has_structures]
        chosen = choice.picked(work.classes)
        doubt = None if chosen else (choice.roi, choice.doubtful(work.classes))
        work.recipe = digest(work.image_id, work.label_id, chosen, doubt, settings)
        if record.recipe == work.recipe and all((out / path).is_file() for path in (record.image, record.label)):
            work.converted = Converted(**record.converted)
            return
        work.staged = digest(work.recipe, job.source, job.series)
        folder = out / STAGED / work.staged
        if (folder / "done.json").exists():
            work.converted = Converted(**read_json(folder / "done.json"))
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        work.converted = job.convert(choice, folder)
        write_json(folder / "done.json", asdict(work.converted))
        if "volume_ml" in (facts := work.converted.facts):
            note = f" ({facts['note']})" if facts.get("note") else ""
            log.info(
                "%s: %s, %.1f mL%s", record.name or job.name, facts["roi"] or "no lesion", facts["volume_ml"], note
            )

    return _each(make, works, out, skipped)


def _each(step: Callable[[Work], None], works: Sequence[Work], out: Path, skipped: list[Skipped]) -> list[Work]:
    """The works on which `step` succeeds. Whatever goes wrong is that case's failure, unless the disk is full."""

    def attempt(work: Work) -> Skipped | None:
        try:
            step(work)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                raise InputError(f"{out}: {disk_fault(error)}") from None
            return work.skipped(failure_of(error, work.job.image_files[0]))
        return None

    pool = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
    try:
        failures = list(pool.map(attempt, works))
    finally:
        pool.shutdown(cancel_futures=True)
    skipped += filter(None, failures)
    return [work for work, failure in zip(works, failures, strict=True) if not failure]


def _as_class(colour: list[int] | None, **fields: object) -> LabelClass:
    return LabelClass(colour=colour and tuple(colour), **fields)  # type: ignore[arg-type]
