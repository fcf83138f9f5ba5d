"""Sorting a heap of files into image series, structure sets and endoscopy, from their headers alone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from monai_ext.errors import InputError, reading
from monai_ext.io.dicom_header import frame_attribute, frame_plane, read_header
from monai_ext.io.dicom_origin import Origin, read_origin
from monai_ext.io.dicom_passes import acquisitions, count_positions
from monai_ext.io.dicom_records import DicomIndex, Frame, Recording, Series, Structures

MAX_FRAMES = 10_000
NOT_DICOM = "is not DICOM, a volume, a picture or a video"
ONE_SLICE = "is a single slice, which has no volume"
_PROJECTION = "is a projection (such as a MIP), in which a lesion looks larger than it is"
_IMAGE_MODALITIES = ("CT", "MR", "PT", "NM")
_ENDOSCOPY = (uid.VLEndoscopicImageStorage, uid.VideoEndoscopicImageStorage)
_LOCALISER_WORDS = re.compile("LOCALIZER|SURVIEW|SCOUT|TOPOGRAM|SCANOGRAM")
_PROJECTION_WORDS = re.compile(r"(?<![A-Z])(MIP|MINIP|MAXIP|M(AX|IN)[_ ]IP|VRT|VOLUME_RENDER|PROJECTION)(?![A-Z])")

#: A series UID and a patient ID.
_SeriesKey = tuple[str, str]


def index_dicom(files: Iterable[Path]) -> DicomIndex:
    """Say what each of `files` is. A series that holds several acquisitions gives a `Series` for each."""
    sorter = _Sorter()
    for path in files:
        sorter.add(path)
    return sorter.finish()


class _Sorter:
    def __init__(self) -> None:
        self.index = DicomIndex()
        #: Each series' slices, by the exact grid that their headers give.
        self._pieces: dict[_SeriesKey, dict[object, Series]] = defaultdict(dict)
        self._unplaced: dict[tuple[_SeriesKey, tuple[int, int]], list[Path]] = defaultdict(list)
        self._damaged: list[tuple[Path, str | None, str]] = []
        self._structure_sizes: set[tuple[str, int]] = set()

    def add(self, path: Path) -> None:
        series_uid = None
        try:
            with reading(path, "DICOM"):
                header, whole = read_header(path)
                series_uid = header.get("SeriesInstanceUID") if header else None
                if reason := NOT_DICOM if header is None else self._file(path, header, whole):
                    self.index.passed_over[path] = reason
        except InputError as error:
            self._damaged.append((path, series_uid, str(error)))

    def finish(self) -> DicomIndex:
        index = self.index
        found = [series for pieces in self._pieces.values() for series in acquisitions(list(pieces.values()))]
        for series in found:
            for path in self._unplaced.get(((series.uid, series.origin.patient), series.shape_xy), []):
                series.fault = f"{path}: has no position, unlike the rest of its series; export the series again"
        # Beside a patient's scan, a lone slice is a reference picture. On its own it is a case, so that it is refused.
        lone = [count_positions(series) == 1 for series in found]
        scanned = {series.origin.patient for series, one in zip(found, lone, strict=True) if not one}
        for series, one in zip(found, lone, strict=True):
            if one and series.origin.patient in scanned:
                index.passed_over |= dict.fromkeys(series.files, ONE_SLICE)
            else:
                index.series.append(series)
        for path in (path for series in index.series for path in series.files):
            index.passed_over.pop(path, None)
        for path, series_uid, cause in self._damaged:
            owners = [series for series in index.series if series.uid == series_uid]
            # The file may end before its series UID, or inside it.
            if not owners and (series_uid is None or any(s.uid.startswith(series_uid) for s in index.series)):
                owners = [s for s in index.series if any(file.parent == path.parent for file in s.files)]
            for series in owners:
                series.fault = cause
            if not owners:
                index.damaged[path] = cause
        return index

    def _file(self, path: Path, header: Dataset, whole: bool) -> str | None:
        """Put it where it belongs, or return why it is passed over."""
        if header.file_meta.get("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
            return "is a DICOMDIR, which only lists other files"
        modality, origin = header.get("Modality"), read_origin(header)
        if modality is None and not whole:
            raise EOFError("the header ends early")
        sop_class, instance = uid.UID(header.get("SOPClassUID") or ""), str(header.get("SOPInstanceUID", path))
        if modality in ("RTSTRUCT", "SEG"):
            if (known := (instance, path.stat().st_size)) in self._structure_sizes:
                return f"is a copy of another {modality} file"
            self._structure_sizes.add(known)
            self.index.structures.append(Structures(path, instance, modality, origin, _referenced_series(header)))
            return None
        endoscopy = modality == "ES" or sop_class in _ENDOSCOPY
        if not (endoscopy or modality in _IMAGE_MODALITIES or sop_class == uid.CTImageStorage):
            return f"is DICOM of another kind ({_kind(sop_class)})"
        if not endoscopy and _LOCALISER_WORDS.search(str(header.get("ImageType", ""))):
            return "is a localiser"
        if not whole:
            if "Rows" not in header and sop_class and "Image" not in sop_class.name:
                return f"holds no image ({_kind(sop_class)})"
            raise EOFError("the pixel data ends early")
        if not endoscopy:
            return self._slices(path, header, origin, instance)
        encoded = header.file_meta.get("TransferSyntaxUID") in uid.MPEGTransferSyntaxes
        is_video = encoded or int(header.get("NumberOfFrames") or 1) > 1
        self.index.recordings.append(Recording(path, instance, origin, is_video, _description(header)))
        return None

    def _slices(self, path: Path, header: Dataset, origin: Origin, instance: str) -> str | None:
        captured = str(header.get("SOPClassUID")).startswith(uid.SecondaryCaptureImageStorage)
        if header.get("SamplesPerPixel", 1) != 1 or (captured and header.get("BitsAllocated") == 8):
            return "is a screenshot"
        if _is_projection(header):
            return _PROJECTION
        if (count := int(header.get("NumberOfFrames") or 1)) > MAX_FRAMES:
            raise InputError(f"{path}: {count:,} frames are past the limit of {MAX_FRAMES:,}; export the chest alone")
        key, shape = (
            (str(header.get("SeriesInstanceUID") or path.parent), origin.patient),
            (header.Columns, header.Rows),
        )
        planes = [plane for frame in range(count) if (plane := frame_plane(header, frame)) is not None]
        if len(planes) < count:
            if captured:
                return "is a screenshot"
            self._unplaced[key, shape].append(path)
            return "is of a series without slice positions, orientation or pixel spacing; export it with them"
        for frame, (position, steps) in enumerate(planes):
            if not (np.isfinite(position).all() and np.isfinite(steps).all()):
                raise ValueError("its position is not a number")
            if (piece := self._pieces[key].get(grid := (shape, steps.tobytes()))) is None:
                thickness = abs(float(frame_attribute(header, frame, "PixelMeasuresSequence", "SliceThickness") or 1))
                number, modality = str(header.get("SeriesNumber") or ""), header.get("Modality") or "CT"
                piece = Series(key[0], number, modality, origin, shape, steps, thickness)
                piece.description, self._pieces[key][grid] = _description(header), piece
            number_in_series, acquisition = int(header.get("InstanceNumber") or 0), _acquisition(header, frame)
            piece.frames.append(Frame(path, frame, instance, number_in_series, tuple(position), acquisition))
        return None


def _kind(sop_class: uid.UID) -> str:
    """The standard's name for it. An unknown UID is not quoted, since it could be any text."""
    return sop_class.name.removesuffix(" Storage") if sop_class.keyword else "a private or unnamed class"


def _description(header: Dataset) -> str:
    return str(header.get("SeriesDescription") or "").strip()


def _is_projection(header: Dataset) -> bool:
    """An original image's description may name the projections that are to be made from it, so it does not count."""
    words = f"{header.get('ImageType', '')} {header.get('VolumeBasedCalculationTechnique', '')}"
    if "ORIGINAL" not in words:
        words += f" {_description(header)}"
    return _PROJECTION_WORDS.search(words.upper()) is not None


def _acquisition(header: Dataset, frame: int) -> tuple[int, int]:
    if "NumberOfFrames" in header:
        number, moment = (
            frame_attribute(header, frame, "FrameContentSequence", keyword)
            for keyword in ("FrameAcquisitionNumber", "TemporalPositionIndex")
        )
        return int(number or header.get("AcquisitionNumber") or 0), int(moment or 0)
    return int(header.get("AcquisitionNumber") or 0), int(header.get("TemporalPositionIdentifier") or 0)


def _referenced_series(header: Dataset) -> frozenset[str]:
    items = list(header.get("ReferencedSeriesSequence", []))
    for frame in header.get("ReferencedFrameOfReferenceSequence", []):
        for study in frame.get("RTReferencedStudySequence", []):
            items += study.get("RTReferencedSeriesSequence", [])
    return frozenset(str(item.SeriesInstanceUID) for item in items if "SeriesInstanceUID" in item)
