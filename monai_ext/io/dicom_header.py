"""Reading a DICOM file's header without its pixels, and the values that classic and multi-frame files both have."""

from __future__ import annotations

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.uid import DeflatedExplicitVRLittleEndian

_ROI_CONTOURS, _PIXEL_DATA, _UNDEFINED_LENGTH = 0x30060039, 0x7FE00010, 0xFFFFFFFF
_SEQUENCE_END = b"\xfe\xff\xdd\xe0\x00\x00\x00\x00"
#: Without a preamble, a file starts with one of these groups, in either byte order.
_FIRST_GROUPS = (b"\x00\x00", b"\x02\x00", b"\x08\x00", b"\x00\x08")

# pydicom quotes a value that breaks the standard when it warns of it, and it may be a patient's name.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").setLevel(logging.CRITICAL)


def is_dicom(path: Path) -> bool:
    """By its first bytes, whatever its name. A file without a preamble soon names its class by a UID of DICOM's."""
    with path.open("rb") as file:
        start = file.read(1024)
    return start[128:132] == b"DICM" or (start[:2] in _FIRST_GROUPS and start[3:4] < b" " and b"1.2.840.10008" in start)


def read_header(path: Path) -> tuple[Dataset | None, bool]:
    """The header up to the bulk data (None if the file is not DICOM), and whether the pixels are all there."""
    if not is_dicom(path):
        if path.suffix.lower() == ".dcm" and path.stat().st_size < 132:
            raise EOFError("the file is empty")
        return None, False
    lengths = []

    def at_bulk(tag: int, vr: str | None, length: int) -> bool:
        if tag == _PIXEL_DATA:
            lengths.append(length)
        return tag in (_ROI_CONTOURS, _PIXEL_DATA)

    with path.open("rb") as file:
        header = read_partial(file, at_bulk, force=True)
        if not lengths or header.file_meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
            return header, bool(lengths)
        left = path.stat().st_size - file.tell()
        if lengths[-1] != _UNDEFINED_LENGTH:
            return header, left >= lengths[-1] + (8 if header.original_encoding[0] else 12)
        file.seek(-min(left, 65536), 2)
        return header, _SEQUENCE_END in file.read()


def frame_attribute(header: Dataset, frame: int, group: str, keyword: str) -> Any:
    """A value that a multi-frame file keeps per frame or shared in `group`, and a classic file at its top level."""
    if 0x52009229 in header or 0x52009230 in header:  # By number, since a classic slice asks this many times.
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
    directions = np.array(cosines, float).reshape(2, 3).T
    # Rounded cosines are not quite of unit length, which must not pass for another pixel size.
    directions /= np.linalg.norm(directions, axis=0).clip(1e-9)
    return np.array(position, float), directions * np.array(spacing, float)[::-1]
