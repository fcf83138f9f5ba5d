"""The records that pass through `prepare`: a case to convert, a case that is left out, and the outcome."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from monai_ext.io.label_choice import Choice
from monai_ext.io.label_classes import LabelClass


@dataclass(frozen=True)
class Converted:
    """What converting a case gave.

    Attributes:
        image, label: the names of the two files that were written.
        pixels: a code of what the image shows, whatever its format; empty if it is blank.
        facts: its columns of the report.
        grid: a code of a scan's size and place.
        shows_lungs: None if nobody looked.
    """

    image: str
    label: str
    pixels: str
    facts: dict[str, Any]
    grid: str = ""
    shows_lungs: bool | None = None


@dataclass(eq=False)
class Job:
    """One case of the collection.

    Attributes:
        name: what to call it if it is new.
        source: its path from the collection's folder. It may name a patient.
        classes: reads its label's classes.
        convert: writes its image and label into the given folder. Any error skips the case.
        rank: the seed orders patients by this text when it draws the split.
        options: anything besides its files that `classes` or `convert` depends on.
        patient: cases that share it stay in one split. It may name a patient.
        alias: the patient's name in the datalist, if the files give one.
        series: the key of its DICOM series, if it is one.
        has_structures: its label is RTSTRUCT or SEG.
        split: `validation` or `test` if the collection puts it there.
        details: further columns of `sources.csv`.
    """

    name: str
    source: str
    image_files: Sequence[Path]
    label_files: Sequence[Path]
    classes: Callable[[], Sequence[LabelClass]]
    convert: Callable[[Choice, Path], Converted]
    rank: str
    options: object = None
    patient: str | None = None
    alias: str | None = None
    series: str | None = None
    has_structures: bool = False
    split: str | None = None
    test_set: str | None = None
    details: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Skipped:
    """Something in the collection that is not used.

    Attributes:
        source: its path from the collection's folder.
        reason: one line, which may name the `files`.
    """

    name: str
    source: str
    reason: str
    files: Sequence[Path] = ()
    details: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job, reason: object, name: str | None = None) -> Skipped:
        return cls(name or job.name, job.source, str(reason), [*job.image_files, *job.label_files], job.details)


@dataclass
class Prepared:
    """What `prepare` did: a row for each case, used or skipped. Unlike `report.csv`, each also has its `source`."""

    folder: Path
    rows: list[dict[str, Any]] = field(default_factory=list)

    @property
    def used(self) -> list[dict[str, Any]]:
        return [row for row in self.rows if row["status"] == "used"]
