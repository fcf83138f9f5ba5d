"""Recognising the cases that a data set already holds, by their content before their place."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from pathlib import Path

from data_prep.converting import Work
from data_prep.installing import is_corrected
from data_prep.ledger import Ledger, Record, code_of

_Rule = tuple[Callable[[Work], Hashable], Callable[[Record], Hashable]]


def match_by_bytes(works: Sequence[Work], ledger: Ledger) -> None:
    """Give each work the record of the same image files. Copies are told apart by their place, then by their label."""
    _match(works, ledger, (lambda work: (work.image_id, work.place), lambda record: (record.image_id, record.place)))
    _match(works, ledger, (lambda work: (work.image_id, work.label_id), lambda one: (one.image_id, one.label_id)))
    _match(works, ledger, (lambda work: work.image_id, lambda record: record.image_id))


def match_by_pixels(works: Sequence[Work], ledger: Ledger, reserved: Sequence[Record]) -> None:
    """Give converted works the record of the same image in other files, or of their own DICOM series on its grid.

    Args:
        reserved: the records of cases that are in the collection but failed.
    """
    rules: list[_Rule] = [
        (
            lambda work: (work.converted.pixels, work.place),
            lambda one: "pixels" in one.converted and (one.pixels, one.place),
        ),
        (lambda work: _patient(work, work.converted.pixels), lambda one: (one.converted.get("patient"), one.pixels)),
        (lambda work: work.converted.pixels, lambda record: record.pixels),
        (
            lambda work: work.job.series and (work.place, work.converted.grid),
            lambda record: (record.place, record.converted.get("grid")),
        ),
        # Release 0.3.0 did not note the series, and may have decoded its padding differently.
        (
            lambda work: _patient(work, work.converted.grid),
            lambda record: (record.converted.get("patient"), record.converted.get("grid")),
        ),
    ]
    for rule in rules:
        _match(works, ledger, rule, reserved)


def name_new_cases(works: Sequence[Work], ledger: Ledger, out: Path, reserved: Sequence[Record]) -> None:
    """Give the other works a record. Another image in an old one's place takes over its name, but not a correction."""
    claimed = {work.record for work in works} | set(reserved)
    replaced = {record.place: record for record in ledger.records if record not in claimed}
    taken = {record.name.casefold() for record in ledger.records}
    fresh = [work for work in works if not work.is_known]
    wanted, tried = {work.job.name.casefold() for work in fresh}, defaultdict[str, count](lambda: count(2))
    for work in fresh:
        if old := replaced.pop(work.place, None):
            if not is_corrected(out, old):
                work.record, old.split, old.inherited = old, None, False
                continue
            work.notes.append(f"its image has changed, so the corrected {old.label} is kept but no longer used")
        name = work.job.name
        while (
            name.casefold() in taken
            or _is_there(out, name, work)
            or (name != work.job.name and name.casefold() in wanted)
        ):
            name = f"{work.job.name}-{next(tried[work.job.name])}"
        taken.add(name.casefold())
        work.record = Record(name)
        ledger.records.append(work.record)


def _patient(work: Work, also: str) -> Hashable:
    return work.job.alias and (code_of("patient", work.job.alias), also)


def _is_there(out: Path, name: str, work: Work) -> bool:
    """Whether a file of the user's has the name."""
    paths = (("images", work.converted.image), ("labels", work.converted.label))
    return any(os.path.lexists(out / folder / f"{name}.{file.partition('.')[2]}") for folder, file in paths)


def _match(works: Sequence[Work], ledger: Ledger, rule: _Rule, reserved: Sequence[Record] = ()) -> None:
    claimed, free = {work.record for work in works} | set(reserved), defaultdict(list)
    for record in sorted(ledger.records, key=lambda record: not record.active):
        if record not in claimed:
            free[rule[1](record)].append(record)
    for work in works:
        if not work.is_known and (key := rule[0](work)) and free.get(key):
            work.record = free[key].pop(0)
