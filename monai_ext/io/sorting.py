"""Saying of each of a heap of files whether it is part of a case, a failure, or passed over."""

# Unlike `Path`, `os.path` answers without raising for a file that may not be looked at.
# ruff: noqa: PTH110, PTH112, PTH113, PTH114
from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from monai_ext.case import Case
from monai_ext.content import Contents, data_files
from monai_ext.errors import InputError
from monai_ext.files import digest, safe_name, stem
from monai_ext.io.dicom_index import NOT_DICOM, index_dicom
from monai_ext.io.dicom_origin import Origin
from monai_ext.io.dicom_records import DicomIndex, Series
from monai_ext.io.images import IMAGE_SUFFIXES, is_image
from monai_ext.io.video import VIDEO_SUFFIXES, is_video
from monai_ext.io.volumes import count_voxels, is_volume

#: In each folder of results, what it was made from.
RECORD = "result.json"
_OTHER_ARCHIVES = (".7z", ".rar", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".iso")
#: Among more patients than this, a file lies beside none in particular, and nearly any word holds one of their names.
_MOST_NEIGHBOURS = 50


@dataclass
class Sorted:
    """What a heap of files holds.

    Attributes:
        cases: with the failures, which have an `error`.
        zips: not yet looked into.
        passed_over: the other files, each with words that follow its name: "is a localiser".
        patients: the patients of the DICOM in each folder.
    """

    cases: list[Case] = field(default_factory=list)
    zips: list[Path] = field(default_factory=list)
    passed_over: dict[Path, str] = field(default_factory=dict)
    patients: list[tuple[Path, Origin]] = field(default_factory=list)

    def add(self, other: Sorted) -> None:
        self.cases += other.cases
        self.passed_over |= other.passed_over
        self.patients += other.patients


def sort_files(files: Sequence[Path], named: bool = False) -> Sorted:
    """Sort `files` by their names and DICOM headers.

    Args:
        named: the user named each file, so one that is nothing we read is a failure and is not passed over.
    """
    found, media, others = Sorted(), [], []
    results = set() if named else {file.parent for file in files if file.name == RECORD and holds_results(file.parent)}
    for file in files:
        if file.parent in results:
            found.passed_over[file.parent.parent] = "holds earlier results"
        elif fault := unreadable(file):
            found.cases.append(failed(file, f"{file}: {fault}"))
        elif file.suffix.lower() == ".zip":
            found.zips.append(file)
        elif is_volume(file) or is_image(file) or is_video(file):
            media.append(file)
        elif file.suffix.lower() in _OTHER_ARCHIVES:
            found.passed_over[file] = "is an archive other than a zip; unpack it first"
        else:
            others.append(file)
    voxel_files = {os.path.normpath(data) for file in media for data in data_files(file)}
    index = index_dicom(sorted(file for file in others if os.path.normpath(file) not in voxel_files))
    found.cases += dicom_cases(index)
    found.passed_over |= index.passed_over
    found.passed_over |= {each.path: f"holds outlines ({each.modality}), not images" for each in index.structures}
    found.patients += [(series.files[0].parent, series.origin) for series in index.series]
    found.patients += [(recording.path.parent, recording.origin) for recording in index.recordings]
    for file in media:
        stray = bool(index.series) and not named and not is_volume(file)
        found.cases.append(identify(Case(safe_name(stem(file)), file, beside_dicom=stray)))
    if named:
        for file, reason in found.passed_over.items():
            cause = "is not a CT image, a volume, a picture or a video" if reason == NOT_DICOM else reason
            found.cases.append(failed(file, f"{file}: {cause}"))
        found.passed_over = {}
    return found


def holds_results(folder: Path) -> bool:
    """Whether a folder with a `result.json` is a case's results, and not some other program's."""
    return any(os.path.isfile(folder / name) for name in ("preview.png", "mask.png", "mask.nii.gz"))


def identify(case: Case) -> Case:
    """Add the kind and the source of a case whose image or video is one file."""
    path = Path(str(case.image))
    kind = "scan" if is_volume(path) else "frame"
    return replace(case, kind=kind, is_video=is_video(path), input=str(path), file=path)  # type: ignore[arg-type]


def failed(path: Path, error: str) -> Case:
    """Folders, zips and DICOM files are often named after their patient, so their failures get a code."""
    name = safe_name(stem(path)) if _is_media(path) else f"input-{digest(path.name)[:6]}"
    return Case(name, input=str(path), file=path, named_by_file=_is_media(path), error=error)


def with_content(case: Case, contents: Contents) -> Case:
    """`case` with the codes of what its files hold, or with the error that reading them gave."""
    if case.error or case.content:
        return case
    try:
        if isinstance(series := case.image, Series):
            content = digest(contents.of(series.files, ordered=False), series.acquisition, bool(series.fault))
        else:
            content = contents.of([Path(str(case.image))])
        return replace(case, content=content, label_content=contents.of([case.label]) if case.label else "")
    except OSError as error:
        return replace(case, error=f"{error.filename or case.input}: {error.strerror}")


def without_patients_names(cases: Sequence[Case], patients: Sequence[tuple[Path, Origin]]) -> list[Case]:
    """A case whose file is named after a patient of the nearest DICOM gets a code for a name."""
    under: dict[Path, dict[str, Origin]] = defaultdict(dict)
    for folder, origin in patients:
        for above in (folder.absolute(), *folder.absolute().parents):
            under[above][origin.alias] = origin

    def renamed(case: Case) -> Case:
        nearest = next((under[above] for above in Path(case.input).absolute().parents if above in under), {})
        if len(nearest) > _MOST_NEIGHBOURS or not any(
            origin.is_given_away_by(case.name) for origin in nearest.values()
        ):
            return case
        return replace(case, name=f"case-{digest(case.name)[:8]}", named_by_file=False)

    return [renamed(case) if case.named_by_file and under else case for case in cases]


def voxels_of(case: Case) -> int:
    """From the headers. A frame counts for nothing, and so does a damaged scan, which will fail on its own."""
    if case.zipped:
        return case.zipped.voxels
    if isinstance(case.image, Series):
        return len(case.image.frames) * case.image.shape_xy[0] * case.image.shape_xy[1]
    with suppress(InputError):
        if case.image and not case.error and is_volume(case.image):
            return count_voxels(case.image)
    return 0


def _is_media(path: Path) -> bool:
    return is_volume(path) or path.suffix.lower() in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


def unreadable(path: Path) -> str | None:
    """Opening a pipe would wait for ever, so this is asked before any file is opened."""
    if not os.path.exists(path):
        return "is a link to nothing; mend or remove it" if os.path.islink(path) else "no such file or folder"
    if not os.access(path, os.R_OK) or os.path.isdir(path):
        return "may not be read; ask its owner for access"
    return None if os.path.isfile(path) else "is a pipe or a device, not a file; save its content as a file"


def dicom_cases(index: DicomIndex) -> Iterator[Case]:
    scans_of = Counter(series.origin.alias for series in index.series)
    for series in sorted(index.series, key=lambda series: (series.uid, series.acquisition)):
        name = series.origin.alias
        if scans_of[name] > 1:
            name += f"-series{safe_name(series.number or '0')}" + f"-pass{series.acquisition}" * bool(
                series.acquisition
            )
        yield Case(
            name,
            series,
            "scan",
            input=str(series),
            file=series.files[0].parent,
            part=(series.key,),
            study_date=series.origin.study_date,
            series_description=series.description,
            named_by_file=False,
        )
    for recording in index.recordings:
        yield Case(
            recording.origin.alias,
            recording.path,
            "frame",
            recording.is_video,
            input=str(recording.path),
            file=recording.path,
            study_date=recording.origin.study_date,
            series_description=recording.description,
            named_by_file=False,
        )
    for path, cause in index.damaged.items():
        yield replace(failed(path, cause), name=f"damaged-{digest(path.name)[:6]}")
