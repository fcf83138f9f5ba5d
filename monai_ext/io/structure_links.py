"""Finding the CT series that each RTSTRUCT or SEG file was drawn on."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_ext.errors import InputError
from monai_ext.io.dicom_origin import Origin
from monai_ext.io.dicom_records import DicomIndex, Series, Structures
from monai_ext.io.dicom_series import stack_series
from monai_ext.io.structure_masks import Outlines
from monai_ext.io.structures import StructureFile

_STRUCTURE_FOLDER = re.compile(r"(?<![a-z])(rt|rs)(?![a-z])|rtss|struct|seg|contour|label|mask|annot", re.IGNORECASE)


@dataclass(frozen=True)
class Link(Outlines):
    """A structure file and its CT series."""

    series: Series


def link_structures(index: DicomIndex) -> tuple[list[Link], dict[Structures, str]]:
    """Each structure file with its CT series; and for those that have none, the line that says why.

    Anonymisers rewrite references, so a file whose series is not here may still get one, but only of its own patient.
    """
    links: dict[Structures, Link] = {}
    faults: dict[Structures, str] = {}
    for find in (_named_series, _likely_series):
        certain = list(links.values())
        for structures in (one for one in index.structures if one not in links and one not in faults):
            try:
                if link := find(structures, index.series, certain):
                    links[structures] = link
            except InputError as error:
                faults[structures] = str(error)
    return list(links.values()), faults


def _named_series(structures: Structures, series: Sequence[Series], _: Sequence[Link]) -> Link | None:
    named = [one for one in series if one.uid in structures.series_uids]
    if not named:
        return None
    if not (own := [one for one in named if not _differ(one.origin.patient, structures.origin.patient)]):
        raise InputError(f"{structures.path}: its patient ID is not that of the series that it names; correct one")
    if not (scans := [one for one in own if one.modality == "CT"]):
        raise InputError(f"{structures.path}: was drawn on a {own[0].modality} series, not CT; copy it to the CT")
    return Link(structures, _single(structures, _holding_its_slices(structures, scans) or scans))


def _likely_series(structures: Structures, series: Sequence[Series], certain: Sequence[Link]) -> Link:
    origin = structures.origin

    def shares(key: str) -> Callable[[Series], bool]:
        return lambda one: bool(getattr(origin, key)) and getattr(one.origin, key) == getattr(origin, key)

    related = [one for one in series if not _other_patient(one.origin, origin)]
    if by_slices := _holding_its_slices(structures, related):
        if scans := [one for one in by_slices if one.modality == "CT"]:
            return Link(structures, _single(structures, scans))
        related = []
    # Where another file's reference to a series holds, no anonymiser broke this one's: its series is truly absent.
    intact = {link.series.key for link in certain} if structures.series_uids else set()
    if structures.series_uids and any(shares("study")(link.series) for link in certain):
        related = []
    scans = [one for one in related if one.modality == "CT" and one.key not in intact]
    if any(map(shares("frame_of_reference"), related)):
        scans, clue = list(filter(shares("frame_of_reference"), scans)), "frame of reference"
    elif any(map(shares("study"), related)):
        scans, clue = list(filter(shares("study"), scans)), "study"
    else:
        scans = [one for one in scans if not _differ(one.origin.study_date, origin.study_date)]
        by_id = list(filter(shares("patient"), scans))
        scans, clue = (by_id, "patient ID") if by_id else (_filed_with(structures.path, scans), "folder")
    # Among the phases of a 4D study, the one that it names is as likely to be missing as renamed.
    if len(scans) > 1 and structures.series_uids and clue == "frame of reference":
        scans = _filed_with(structures.path, scans)
    if not scans:
        raise InputError(f"{structures.path}: the CT that it was drawn on is not here; add that series")
    named = "names another series, which is not here" if structures.series_uids else "names no series"
    return Link(
        structures, _single(structures, scans), guess=f"the structure set {named}; this CT is a guess by {clue}"
    )


def _differ(one: str, other: str) -> bool:
    return bool(one and other and one != other)


def _other_patient(one: Origin, other: Origin) -> bool:
    """Without two IDs to compare, a different name or birth date tells."""
    if one.patient and other.patient:
        return one.patient != other.patient
    names = (re.sub(r"[\W_]", "", origin.names).casefold() for origin in (one, other))
    return _differ(*names) or _differ(one.birth_date, other.birth_date)


def _holding_its_slices(structures: Structures, series: Sequence[Series]) -> list[Series]:
    if len(series) == 1 and series[0].uid in structures.series_uids:
        return list(series)
    uids = StructureFile(structures.path).slice_uids if series else frozenset()
    return [one for one in series if uids and any(frame.uid in uids for frame in one.frames)]


def _filed_with(path: Path, scans: Sequence[Series]) -> list[Series]:
    """The scans in or under the file's folder, or beside that folder if it is one for structures and no patient's."""
    inside = [one for one in scans if one.files[0].is_relative_to(path.parent)]
    if inside or not _STRUCTURE_FOLDER.search(path.parent.name):
        return inside if len(inside) == 1 else []
    beside = [one for one in scans if one.files[0].is_relative_to(path.parent.parent)]
    return beside if len(beside) == 1 else []


def _single(structures: Structures, scans: Sequence[Series]) -> Series:
    """Of several, the one nearest in the folders, and then the one on whose slices every region lies."""

    def nearness(series: Series) -> int:
        return len(Path(os.path.commonpath([series.files[0].absolute(), structures.path.absolute()])).parts)

    def fits(series: Series) -> int:
        count = 0
        for one in opened.classes:
            try:
                region = opened.place(stack_series(series), [one])
            except InputError:
                continue
            count += not (region.outside or region.drawn_on_mm)
        return count

    if len(scans) > 1:
        opened = StructureFile(structures.path)
        for score in (nearness, fits):
            scores = list(map(score, scans)) if len(scans) > 1 else [0]
            scans = [one for one, value in zip(scans, scores, strict=True) if value == max(scores)]
    if len(scans) > 1:
        raise InputError(f"{structures.path}: could belong to {len(scans)} CT series; put it in its own series' folder")
    return scans[0]
