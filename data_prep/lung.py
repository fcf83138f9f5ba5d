"""`lesionseg prepare lung`: DICOM with RTSTRUCT or SEG, or pairs of volumes, to NIfTI on each scan's own grid."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.dataset import Job, Prepared, build, skipped
from data_prep.pairs import Pair, find_pairs
from monai_ext.cores import usable_cores
from monai_ext.errors import InputError, scrub
from monai_ext.files import safe_name, unique_names, walk
from monai_ext.io.dicom_index import DicomIndex, Series, Structures, index_dicom
from monai_ext.io.dicom_series import read_series, stack_series
from monai_ext.io.label_volumes import read_label
from monai_ext.io.structures import Region, StructureFile
from monai_ext.io.volumes import Volume, as_hounsfield, is_volume, read_volume, write_volume

DEFAULT_ROI = "GTV-1"
TEST_SHARE = 0.3


def prepare_lung(source: Path, out: Path, roi: str | None = None, seed: int = 0) -> Prepared:
    """`roi` is a structure's name for DICOM, and a label value for volumes that hold several."""
    files = walk(source, skip=out)
    pairs, unusable = find_pairs(source, filter(is_volume, files))
    index = index_dicom(path for path in files if not is_volume(path))
    jobs, unmatched = _dicom_jobs(index, source, out, roi or DEFAULT_ROI)
    names = unique_names([*(job.name for job in jobs), *(safe_name(pair.name) for pair in pairs)])[len(jobs) :]
    for pair, name in zip(pairs, names, strict=True):
        convert = partial(_convert_pair, pair, roi, name, out)
        where, split = str(pair.image.relative_to(source)), "test" if pair.is_test else None
        jobs.append(Job(name, where, [pair.image, pair.label], convert, roi, patient=name, split=split))
    if not (jobs or unmatched or unusable):
        raise InputError(f"{source}: holds neither DICOM CT with RTSTRUCT or SEG, nor NIfTI or NRRD images and labels")
    return build(out, jobs, [*unmatched, *unusable], TEST_SHARE, seed, threads=min(usable_cores(), 8))


def _dicom_jobs(index: DicomIndex, source: Path, out: Path, roi: str) -> tuple[list[Job], list[dict[str, Any]]]:
    def shown(path: Path) -> str:
        return scrub(str(path.relative_to(source)), index.private)

    def skip(name: str, path: Path, reason: object) -> None:
        unusable.append(skipped(name, shown(path), scrub(str(reason), index.private)))

    unusable: list[dict[str, Any]] = []
    scans = sorted((series for series in index.series if series.modality == "CT"), key=lambda series: series.uid)
    drawn_on: dict[int, list[Structures]] = defaultdict(list)
    for structures in index.structures:
        try:
            drawn_on[id(find_series(structures, scans, roi))].append(structures)
        except InputError as error:
            skip(structures.origin.alias, structures.path, error)
    for path, cause in index.damaged.items():
        skip(shown(path), path, cause)
    for series in index.series:
        if id(series) not in drawn_on:
            reason = (
                "no RTSTRUCT or SEG belongs to this series" if series.modality == "CT" else f"{series.modality}, not CT"
            )
            skip(series.origin.alias, series.files[0].parent, reason)
    labelled = [series for series in scans if id(series) in drawn_on]
    labelled.sort(key=lambda series: (series.origin.alias, series.origin.study_date))
    scans_of = Counter(series.origin.alias for series in labelled)
    # The series UID keeps a name with its scan when other scans of the patient come or go.
    names = unique_names(
        s.origin.alias + (f"-{safe_name(s.uid)[-6:]}" if scans_of[s.origin.alias] > 1 else "") for s in labelled
    )
    jobs = []
    for series, name in zip(labelled, names, strict=True):
        files = [*series.files, *(structures.path for structures in drawn_on[id(series)])]
        convert = partial(_convert_dicom, series, drawn_on[id(series)], roi, name, out)
        options = (roi.casefold(), series.fault)
        jobs.append(Job(name, shown(files[0].parent), files, convert, options, patient=series.origin.alias))
    return jobs, unusable


def find_series(structures: Structures, scans: Sequence[Series], roi: str) -> Series:
    """The scan that a structure set was drawn on. Anonymisers rewrite references, so none of them is required."""
    origin = structures.origin

    def shares(key: str) -> Callable[[Series], bool]:
        return lambda series: bool(getattr(origin, key)) and getattr(series.origin, key) == getattr(origin, key)

    def plausible(series: Series) -> bool:
        other_patient = series.origin.patient != origin.patient and series.origin.patient and origin.patient
        other_day = series.origin.study_date != origin.study_date and series.origin.study_date and origin.study_date
        return not other_patient and (shares("frame_of_reference")(series) or shares("study")(series) or not other_day)

    def fits(series: Series) -> bool:
        try:
            return not opened.place(stack_series(series)).outside
        except InputError:
            return False

    def nearness(series: Series) -> int:
        return len(Path(os.path.commonpath([series.files[0], structures.path])).parts)

    candidates = [series for series in scans if series.uid in structures.series_uids] or list(filter(plausible, scans))
    for test in (shares("patient"), shares("frame_of_reference"), shares("study")):
        candidates = list(filter(test, candidates)) or candidates
    if len(candidates) > 1:
        opened, nearest = StructureFile(structures.path, roi), max(map(nearness, candidates))
        candidates = [series for series in candidates if nearness(series) == nearest]
        candidates = list(filter(fits, candidates)) or candidates
    if not candidates:
        raise InputError(f"{structures.path}: the CT that it was drawn on is not here; add that series")
    if len(candidates) > 1:
        raise InputError(
            f"{structures.path}: could belong to {len(candidates)} CT series; put it in its own series' folder"
        )
    return candidates[0]


def _convert_dicom(series: Series, candidates: Sequence[Structures], roi: str, name: str, out: Path) -> dict[str, Any]:
    try:
        if series.fault:
            raise InputError(series.fault)
        stack, problems = stack_series(series), []
        regions: dict[str, list[tuple[Path, Region]]] = defaultdict(list)
        # LUNG1 has each ROI twice; the contours are the original, and the SEG was made from them.
        for structures in sorted(candidates, key=lambda structures: structures.modality):
            if structures.modality == "RTSTRUCT" or not regions["RTSTRUCT"]:
                try:
                    regions[structures.modality].append(
                        (structures.path, StructureFile(structures.path, roi).place(stack))
                    )
                except InputError as error:
                    problems.append(error)
        found = regions["RTSTRUCT"] or regions["SEG"]
        if not found:
            raise problems[0]
        region = found[0][1]
        if any(not np.array_equal(region.mask, other.mask) for _, other in found[1:]):
            raise InputError(f"{' and '.join(str(path) for path, _ in found)} outline {roi} differently; keep one")
        image = as_hounsfield(read_series(series), series)
    except InputError as error:
        raise InputError(scrub(str(error), series.origin.private)) from None
    notes = stack.notes() + [f"{region.outside} contours beyond the scan dropped"] * bool(region.outside)
    return _write(image, region.mask, region.name, name, out) | {"note": "; ".join(notes)}


def _convert_pair(pair: Pair, roi: str | None, name: str, out: Path) -> dict[str, Any]:
    image = as_hounsfield(read_volume(pair.image), pair.image)
    value = int(roi) if roi and roi.isdecimal() else None
    return _write(image, read_label(pair.label, image, value).voxels, f"label {value or ''}".strip(), name, out)


def _write(image: Volume, mask: np.ndarray, roi: str, name: str, out: Path) -> dict[str, Any]:
    paths = {"image": f"images/{name}.nii.gz", "label": f"labels/{name}.nii.gz"}
    write_volume(out / paths["image"], image)
    write_volume(out / paths["label"], Volume(mask, image.affine))
    return {**paths, "roi": roi, "volume_ml": round(np.count_nonzero(mask) * image.voxel_ml, 3)}
