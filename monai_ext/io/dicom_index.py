"""Sorting a heap of files into image series and structure sets, from their headers alone."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.uid import DeflatedExplicitVRLittleEndian, MediaStorageDirectoryStorage

from monai_ext.errors import InputError, reading
from monai_ext.files import digest, safe_name

MAX_FRAMES = 10_000
_ROI_CONTOURS, _PIXEL_DATA, _UNDEFINED_LENGTH = 0x30060039, 0x7FE00010, 0xFFFFFFFF
_SEQUENCE_END = b"\xfe\xff\xdd\xe0\x00\x00\x00\x00"
_IMAGE_MODALITIES = ("CT", "MR", "PT", "NM")

# Both libraries quote a value that breaks the standard when they warn of it, and it may be a patient's name.
warnings.filterwarnings("ignore", module="pydicom|highdicom")
logging.getLogger("pydicom").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Origin:
    """Whose data a file is, and which study it belongs to."""

    patient: str
    study: str
    study_date: str
    frame_of_reference: str
    #: The patient's names and birth date, which must not show in anything we write.
    private: tuple[str, ...] = field(repr=False)

    @property
    def alias(self) -> str:
        """The patient ID if it gives away neither name nor birth date; else a code."""
        if self.patient and not any(secret.casefold() in self.patient.casefold() for secret in self.private):
            return safe_name(self.patient)
        return f"patient-{digest(self.patient or self.study)[:8]}"


@dataclass(frozen=True)
class Frame:
    """One slice: a file, or one frame of a multi-frame file."""

    path: Path
    index: int
    uid: str
    number: int
    position_lps_mm: tuple[float, ...]


@dataclass
class Series:
    """Parallel slices of one size under one series UID. `fault` says why they cannot be read, if that is known."""

    uid: str
    number: str
    modality: str
    origin: Origin
    shape_xy: tuple[int, int]
    #: (3, 2): the step from one column to the next, and from one row to the next.
    steps_lps_mm: np.ndarray
    thickness_mm: float
    frames: list[Frame] = field(default_factory=list)
    fault: str | None = None

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(frame.path for frame in self.frames))

    def __str__(self) -> str:
        return f"{self.frames[0].path.parent} (series {self.number or self.uid})"


@dataclass(frozen=True)
class Structures:
    """An RTSTRUCT or SEG file, and the series that it says it belongs to."""

    path: Path
    uid: str
    modality: str
    origin: Origin
    series_uids: frozenset[str]


@dataclass
class DicomIndex:
    series: list[Series] = field(default_factory=list)
    structures: list[Structures] = field(default_factory=list)
    #: Damaged files that belong to no series found here, with the cause.
    damaged: dict[Path, str] = field(default_factory=dict)
    private: set[str] = field(default_factory=set, repr=False)


def index_dicom(files: Iterable[Path]) -> DicomIndex:
    """Files that are not DICOM are passed over, as are localisers, screenshots, plans and doses."""
    index = DicomIndex()
    by_uid: dict[tuple[str, str], list[Series]] = {}
    damaged: list[tuple[Path, str | None, str]] = []
    for path in files:
        header = None
        try:
            with reading(path, "DICOM"):
                header, whole = _read_header(path)
                if header is not None:
                    _file(path, header, whole, index, by_uid)
        except InputError as error:
            damaged.append((path, header.get("SeriesInstanceUID") if header else None, str(error)))
    for groups in by_uid.values():
        # A lone slice of another size or direction is a reference picture that was filed with the series.
        index.series += [series for series in groups if len(series.frames) > 1] or groups[:1]
    for path, uid, cause in damaged:
        owners = [series for series in index.series if series.uid == uid]
        if not owners and (uid is None or any(series.uid.startswith(uid) for series in index.series)):
            owners = [series for series in index.series if any(file.parent == path.parent for file in series.files)]
        for series in owners:
            series.fault = cause
        if not owners:
            index.damaged[path] = cause
    return index


def frame_attribute(header: Dataset, frame: int, group: str, keyword: str) -> Any:
    """A value that a multi-frame file keeps per frame or shared in `group`, and a classic file at its top level."""
    per_frame = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for groups in (*per_frame, *header.get("SharedFunctionalGroupsSequence", [])):
        if groups.get(group) and keyword in groups.get(group)[0]:
            return groups.get(group)[0].get(keyword)
    return header.get(keyword)


def frame_plane(header: Dataset, frame: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The first pixel's position and the (3, 2) steps between pixels, in LPS mm; None if the file gives none."""
    position = frame_attribute(header, frame, "PlanePositionSequence", "ImagePositionPatient")
    cosines = frame_attribute(header, frame, "PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = frame_attribute(header, frame, "PixelMeasuresSequence", "PixelSpacing")
    if not (position and cosines and spacing):
        return None
    return np.array(position, float), np.array(cosines, float).reshape(2, 3).T * np.array(spacing, float)[::-1]


def _read_header(path: Path) -> tuple[Dataset | None, bool]:
    """The header up to the bulk data (None if the file is not DICOM), and whether the pixels are all there."""
    with path.open("rb") as file:
        start = file.read(132)
        if start[128:] != b"DICM" and not (start[:2] in (b"\x02\x00", b"\x08\x00") and b"1.2.840" in start):
            if len(start) < 132 and path.suffix.lower() == ".dcm":
                raise EOFError("the file is empty")
            return None, False
        lengths = []

        def at_bulk(tag: int, vr: str | None, length: int) -> bool:
            if tag == _PIXEL_DATA:
                lengths.append(length)
            return tag in (_ROI_CONTOURS, _PIXEL_DATA)

        file.seek(0)
        header = read_partial(file, at_bulk, force=True)
        if not lengths or header.file_meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
            return header, bool(lengths)
        # The decoder fills what is missing with zeros, so look for ourselves.
        left = path.stat().st_size - file.tell()
        if lengths[-1] != _UNDEFINED_LENGTH:
            return header, left >= lengths[-1] + (8 if header.original_encoding[0] else 12)
        file.seek(-min(left, 65536), 2)
        return header, _SEQUENCE_END in file.read()


def _file(
    path: Path, header: Dataset, whole: bool, index: DicomIndex, by_uid: dict[tuple[str, str], list[Series]]
) -> None:
    if getattr(header, "file_meta", {}).get("MediaStorageSOPClassUID") == MediaStorageDirectoryStorage:
        return
    modality, origin = header.get("Modality"), _origin(header)
    index.private.update(origin.private)
    if modality is None:
        raise EOFError("the header ends early")
    uid = str(header.get("SOPInstanceUID", path))
    if modality in ("RTSTRUCT", "SEG"):
        if all(uid != known.uid or path.stat().st_size != known.path.stat().st_size for known in index.structures):
            index.structures.append(Structures(path, uid, modality, origin, _referenced_series(header)))
        return
    if modality not in _IMAGE_MODALITIES or "LOCALIZER" in header.get("ImageType", ()):
        return
    if not whole:
        if "Rows" not in header and "Image" not in getattr(header.get("SOPClassUID"), "name", "Image"):
            return  # A report or raw data filed under the scanner's modality.
        raise EOFError("the pixel data ends early")
    if header.get("SamplesPerPixel", 1) != 1:
        return
    series_uid, shape = str(header.get("SeriesInstanceUID") or path.parent), (header.Columns, header.Rows)
    if (frames := int(header.get("NumberOfFrames") or 1)) > MAX_FRAMES:
        raise InputError(f"{path}: {frames:,} frames are past the limit of {MAX_FRAMES:,}; export the chest alone")
    for frame in range(frames):
        if (plane := frame_plane(header, frame)) is None:
            return
        position, steps = plane
        groups = by_uid.setdefault((series_uid, origin.patient), [])
        series = next((s for s in groups if s.shape_xy == shape and np.abs(s.steps_lps_mm - steps).max() < 1e-3), None)
        if series is None:
            thickness = float(frame_attribute(header, frame, "PixelMeasuresSequence", "SliceThickness") or 1)
            series = Series(
                series_uid, str(header.get("SeriesNumber") or ""), modality, origin, shape, steps, thickness
            )
            groups.append(series)
        series.frames.append(Frame(path, frame, uid, int(header.get("InstanceNumber") or 0), tuple(position)))
        if frame and _rescale(header, frame) != _rescale(header, 0):
            series.fault = f"{path}: its frames are rescaled differently; export it as one file a slice"


def _rescale(header: Dataset, frame: int) -> list[Any]:
    return [
        frame_attribute(header, frame, "PixelValueTransformationSequence", f"Rescale{part}")
        for part in ("Slope", "Intercept")
    ]


def _origin(header: Dataset) -> Origin:
    frames = [
        item.get("FrameOfReferenceUID") for item in (header, *header.get("ReferencedFrameOfReferenceSequence", []))
    ]
    # A "name" with digits in it is a study's pseudonym.
    words = [word for word in re.split(r"[\^=\s,]+", str(header.get("PatientName", ""))) if not re.search(r"\d", word)]
    private = [part for word in words for part in re.split(r"[\W_]+", word) if len(part) > 1]
    if born := re.fullmatch(r"(\d\d)(\d\d)(\d\d)(\d\d)", str(header.get("PatientBirthDate", ""))):
        private += [
            born.expand(form) for form in (r"\1\2\3\4", r"\1\2-\3-\4", r"\4\3\1\2", r"\4.\3.\1\2", r"\2\3\4", r"\4\3\2")
        ]
    patient, study, date = (
        str(header.get(key) or "").strip() for key in ("PatientID", "StudyInstanceUID", "StudyDate")
    )
    return Origin(patient, study, date, str(next(filter(None, frames), "")), tuple(private))


def _referenced_series(header: Dataset) -> frozenset[str]:
    items = list(header.get("ReferencedSeriesSequence", []))
    for frame in header.get("ReferencedFrameOfReferenceSequence", []):
        for study in frame.get("RTReferencedStudySequence", []):
            items += study.get("RTReferencedSeriesSequence", [])
    return frozenset(str(item.SeriesInstanceUID) for item in items if "SeriesInstanceUID" in item)
