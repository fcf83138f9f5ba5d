"""`lesionseg prepare lung` and `prepare ct`: DICOM or volumes with their labels, to NIfTI on each scan's own grid."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from data_prep.collection import list_collection
from data_prep.converting import Work
from data_prep.dataset import Request, build, opened
from data_prep.jobs import Job, Prepared, Skipped
from data_prep.layout import coded_name, given_split, patients_of, public_folders
from data_prep.pairs import Entry, Pair, find_pairs, unpaired
from data_prep.patterns import pairs_by_pattern
from data_prep.scans import convert_structures, convert_volumes
from monai_ext.errors import InputError
from monai_ext.files import digest, safe_name, unique_names
from monai_ext.io.dicom_index import NOT_DICOM, index_dicom
from monai_ext.io.dicom_records import DicomIndex, Series
from monai_ext.io.label_files import LabelFiles
from monai_ext.io.label_legends import Legends
from monai_ext.io.sorting import unreadable
from monai_ext.io.structure_links import Link, link_structures
from monai_ext.io.structure_masks import classes_of
from monai_ext.io.volumes import is_volume

log = logging.getLogger(__name__)
TEST_SHARE = 0.3
_NO_LUNGS = "shows no lungs, which CPCATNet's training needs; `lesionseg prepare ct` takes such scans"


def prepare_lung(
    source: Path,
    out: Path,
    roi: str | None = None,
    seed: int | None = None,
    *,
    lungs: bool = True,
    images: str | None = None,
    labels: str | None = None,
) -> Prepared:
    """Make or update the data set `out` from the CT scans under `source`.

    Args:
        roi: the names, patterns, values or colours of the lesion. By default GTV-1 in DICOM, and else the one class.
        seed: draws the split of new patients.
        lungs: check that each label lies within reach of the lungs.
        images, labels: patterns for a layout that is not recognised, such as `{case}/ct.nii.gz`.
    """
    files = list_collection(source, out)
    with opened(out):
        volumes = list(filter(is_volume, files))
        index = _index([path for path in files if not is_volume(path)])
        scans = [
            Entry(one.files[0].parent, (), one.key, alias=one.origin.alias)
            for one in index.series
            if one.modality == "CT"
        ]
        if images or labels:
            pairs, left = pairs_by_pattern(source, volumes, images, labels, scans)
            index.structures.clear()
        else:
            pairs, left = find_pairs(source, volumes, scans, by_folder=True)
        legends = Legends(files)
        beside = [pair for pair in pairs if pair.image.alias is not None]
        jobs, unusable = _dicom_jobs(index, beside, source, legends, lungs, negatives=roi is not None)
        jobs += _volume_jobs([pair for pair in pairs if pair.image.alias is None], index, source, legends, lungs)
        unusable += [replace(one, name=_unless_given_away(one.name, index)) for one in unpaired(source, left)]
        if not (jobs or unusable):
            raise InputError(
                f"{source}: holds neither DICOM CT with RTSTRUCT or SEG, nor NIfTI or NRRD images and labels"
            )
        return build(Request(source, out, "scan", TEST_SHARE, roi, seed, lungs, _without_lungs), jobs, unusable)


def _index(files: Sequence[Path]) -> DicomIndex:
    """A broken link or a pipe among a series' files may be one of its slices, so the series fails."""
    odd = {path: fault for path in files if (fault := unreadable(path))}
    index = index_dicom(sorted(set(files) - set(odd)))
    passed_over = {path: reason for path, reason in index.passed_over.items() if reason != NOT_DICOM}
    passed_over |= {path: "is a zip; unpack it first" for path in files if path.suffix.lower() == ".zip"}
    for (folder, reason), count in Counter((path.parent, reason) for path, reason in passed_over.items()).items():
        log.info(
            "%s: passed over %s %s", folder, f"{count} files, each of which" if count > 1 else "a file that", reason
        )
    for path, fault in odd.items():
        line = f"{path}: {fault}"
        owners = [
            one for one in index.series if (one.files[0].parent, one.files[0].suffix) == (path.parent, path.suffix)
        ]
        for series in owners:
            series.fault = line
        index.damaged |= {} if owners else {path: line}
    return index


def _dicom_jobs(
    index: DicomIndex, pairs: Sequence[Pair], source: Path, legends: Legends, lungs: bool, negatives: bool
) -> tuple[list[Job], list[Skipped]]:
    def skip(name: str, path: Path, reason: str, **details: str) -> None:
        unusable.append(Skipped(name, str(path.relative_to(source)), reason, [path], details))

    jobs: list[Job] = []
    unusable: list[Skipped] = []
    links, faults = link_structures(index)
    drawn_on: dict[str, list[Link]] = defaultdict(list)
    for link in links:
        drawn_on[link.series.key].append(link)
    for structures, line in faults.items():
        skip(structures.origin.alias, structures.path, line, study_date=structures.origin.study_date)
    for path, line in index.damaged.items():
        skip(f"damaged-{digest(str(path.relative_to(source)))[:6]}", path, line)
    beside = {pair.image.name: pair for pair in pairs}
    labelled = []
    for series in sorted(index.series, key=lambda one: (one.origin.alias, one.origin.study_date, one.uid)):
        folder = series.files[0].parent
        pair = beside.get(series.key)
        if series.key in drawn_on:
            for path in pair.labels if pair else ():
                skip(series.origin.alias, path, "its series has an RTSTRUCT or SEG, which is taken instead")
        if series.key in drawn_on or pair:
            labelled.append((series, pair))
        else:
            cause = (
                "no RTSTRUCT or SEG belongs to this series" if series.modality == "CT" else f"{series.modality}, not CT"
            )
            skip(series.origin.alias, folder, cause, **_details(series))
    scans_of = Counter(series.origin.alias for series, _ in labelled)
    for series, pair in labelled:
        alias, folder, its = series.origin.alias, series.files[0].parent.relative_to(source), drawn_on.get(series.key)
        job = partial(
            Job,
            alias + (f"-{series.key[:6]}" if scans_of[alias] > 1 else ""),
            str(folder),
            series.files,
            rank=alias,
            patient=series.origin.patient or None,
            alias=alias,
            series=series.key,
            split=given_split(folder.parts, whole_names=True),
            details=_details(series),
        )
        if its:
            files, options = [link.structures.path for link in its], (series.fault, [link.guess for link in its])
            convert = partial(convert_structures, its, negatives, lungs)
            jobs.append(job(files, partial(classes_of, its), convert, options=options, has_structures=True))
        elif pair:
            label = LabelFiles(pair.labels, legends)
            convert = partial(convert_volumes, series, label, lungs)
            jobs.append(job(list(label.files), label.classes, convert, options=(series.fault, label.naming)))
    # A folder called `test` that holds everything is just the user's first try.
    return [replace(job, split=None) for job in jobs] if all(job.split for job in jobs) else jobs, unusable


def _volume_jobs(pairs: Sequence[Pair], index: DicomIndex, source: Path, legends: Legends, lungs: bool) -> list[Job]:
    guessed = patients_of([(*pair.image.group, pair.image.name) for pair in pairs])
    patients = [pair.patient or guess for pair, guess in zip(pairs, guessed, strict=True)]
    scans_of, namesakes = Counter(patients), Counter(pair.image.name.casefold() for pair in pairs)
    ranks, jobs = unique_names(safe_name(pair.image.name) for pair in pairs), []
    for pair, patient, rank in zip(pairs, patients, ranks, strict=True):
        image, label = pair.image, LabelFiles(pair.labels, legends)
        # `baseline` alone would not say whose it is.
        unclear = image.name.casefold() not in patient.casefold() and (
            scans_of[patient] > 1 or namesakes[image.name.casefold()] > 1
        )
        name = "-".join([*(public_folders(image.group) if unclear else ()), image.shown_name])
        jobs.append(
            Job(
                _unless_given_away(name, index),
                str(image.path.relative_to(source)),
                [image.path],
                list(label.files),
                label.classes,
                partial(convert_volumes, image.path, label, lungs),
                rank,
                label.naming,
                patient,
                split=given_split(image.group),
            )
        )
    return jobs


def _details(series: Series) -> dict[str, str]:
    return {"study_date": series.origin.study_date, "series_description": series.description}


def _unless_given_away(name: str, index: DicomIndex) -> str:
    """Files beside DICOM are often named after a patient whom the headers name."""
    origins = {one.origin.alias: one.origin for one in index.series}.values()
    return coded_name(name) if any(origin.is_given_away_by(name) for origin in origins) else name


def _without_lungs(works: Sequence[Work]) -> dict[Work, str]:
    """One such scan among chests would stop their training. A collection of nothing else is for another bundle."""
    lungless = [work for work in works if work.converted.shows_lungs is False]
    if len(lungless) < len(works):
        return dict.fromkeys(lungless, _NO_LUNGS)
    for work in lungless:
        work.notes.append(_NO_LUNGS)
    return {}
