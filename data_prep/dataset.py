"""Bringing a prepared data set up to date with its collection. Nothing in it changes until every case is converted."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from data_prep.converting import Work, choose, convert, survey
from data_prep.installing import clear_staged, install, plan
from data_prep.jobs import Job, Prepared, Skipped
from data_prep.ledger import RECORDS, REPORT, Ledger, check_ours, code_of, read_ledger, write_ledger
from data_prep.matching import match_by_bytes, match_by_pixels, name_new_cases
from data_prep.splits import settle
from data_prep.tables import describe, full_reason, write_datalist
from monai_ext.datalist import DATALIST
from monai_ext.errors import InputError
from monai_ext.files import remove_partials
from monai_ext.store import check_writable, disk_fault, locked

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What a call of `prepare` asks for.

    Attributes:
        kind: `scan` or `frame`.
        test_share: of the patients, unless the collection has its own test cases.
        seed: draws the split of new patients; by default the one that the data set began with, or 0.
        settings: whatever else every conversion depends on.
        screen: looks at all converted cases together, and gives the reason for each one to leave out.
    """

    source: Path
    out: Path
    kind: str
    test_share: float
    roi: str | None = None
    seed: int | None = None
    settings: object = None
    screen: Callable[[Sequence[Work]], dict[Work, str]] = lambda works: {}


@contextmanager
def opened(out: Path) -> Iterator[None]:
    """Hold the data set's folder, once any other call is done with it. Refuses one that cannot be written."""
    check_ours(out)
    check_writable(out)
    check_writable(out / RECORDS)
    try:
        with locked(out / RECORDS / "lock"):
            yield
    except OSError as error:
        if not (fault := disk_fault(error)):
            raise
        raise InputError(f"{error.filename or out}: {fault}") from None


def build(request: Request, jobs: Sequence[Job], unusable: Sequence[Skipped]) -> Prepared:
    """Convert what is new or changed, split it, and write the tables. The caller has `opened` the folder."""
    out, skipped = request.out, list(unusable)
    ledger = read_ledger(out)
    if ledger.records and ledger.kind != request.kind:
        raise _another_collection(out)
    remove_partials(out)
    if any(record.staged for record in ledger.records):
        install(out, ledger)
        write_ledger(out, ledger)
    surveyed = survey(jobs, out, ledger, skipped)
    match_by_bytes(surveyed, ledger)
    try:
        choices = choose(surveyed, request.roi, request.source)
    except InputError as error:
        _report_failure(request, [*(work.skipped(error) for work in surveyed), *skipped], ledger)
        raise
    works = convert(surveyed, choices, (request.settings, request.roi is None), out, skipped)
    converted = set(works)
    reserved = [work.record for work in surveyed if work not in converted]
    match_by_pixels(works, ledger, reserved)
    _check_same_collection(request, surveyed, ledger)
    unfit = request.screen(works)
    skipped += [work.skipped(reason) for work, reason in unfit.items()]
    works = [work for work in works if work not in unfit]
    name_new_cases(works, ledger, out, [*reserved, *(work.record for work in unfit)])
    ledger.kind, seed = request.kind, _seed(request, ledger)
    works = settle(works, ledger, request.test_share, seed, skipped)
    if not works:
        first = next((one for one in skipped if one not in unusable), skipped[0])
        more = f"; {out / REPORT} gives each reason" if _report_failure(request, skipped, ledger) else ""
        raise InputError(f"no case could be used{more}, first: {full_reason(first, request.source)}")
    _commit(request, works, ledger)
    return describe(request.source, out, works, skipped, ledger)


def _commit(request: Request, works: Sequence[Work], ledger: Ledger) -> None:
    """The ledger is saved before any file moves, so that no file of ours is ever taken for a correction."""
    out, before = request.out, [record for record in ledger.records if record.active]
    for record in before:
        record.active = False
    for work in works:
        plan(work, out)
    ledger.records = [record for record in ledger.records if record.label]
    ledger.source = code_of("place", str(request.source.resolve()))
    write_ledger(out, ledger)
    install(out, ledger)
    write_datalist(out, works, ledger)
    clear_staged(out)
    for record in (record for record in before if not record.active):
        kept = f"; {out / record.label} may hold corrections and is kept" if (out / record.label).exists() else ""
        log.warning("%s: taken out of the data set%s", record.name, kept)


def _check_same_collection(request: Request, works: Sequence[Work], ledger: Ledger) -> None:
    """A data set mirrors one collection, so another one would empty it."""
    if not works or not any(record.active for record in ledger.records) or any(work.is_known for work in works):
        return
    patients = (code_of("patient", work.job.alias) for work in works if work.job.alias)
    if ledger.source != code_of("place", str(request.source.resolve())) and not any(map(ledger.homes.get, patients)):
        clear_staged(request.out)
        raise _another_collection(request.out)


def _another_collection(out: Path) -> InputError:
    return InputError(f"{out}: holds a data set prepared from other cases, which is kept; choose another folder")


def _seed(request: Request, ledger: Ledger) -> int:
    settled = any(record.split for record in ledger.records)
    if settled and request.seed not in (None, ledger.seed):
        log.warning(
            "--seed %d draws only new patients: those in %s keep their split; prepare into a new folder to draw again",
            request.seed,
            request.out,
        )
    if not settled:
        ledger.seed = request.seed or 0
    return request.seed if request.seed is not None else ledger.seed or 0


def _report_failure(request: Request, skipped: Sequence[Skipped], ledger: Ledger) -> bool:
    """Whether a report was written. A data set that is already here stays as it is, with its own."""
    clear_staged(request.out)
    save = not (request.out / DATALIST).exists()
    describe(request.source, request.out, [], skipped, ledger, save)
    return save
