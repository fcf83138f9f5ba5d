"""Endoscopy saved as DICOM: a still, a run of frames, or an MPEG stream in a wrapper."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import parse_basic_offsets, parse_fragments

from monai_ext.io.dicom_pixels import read_dataset, shown_frames

_USUAL_FRAME_MS = 40
#: A tag, a value representation and a length come before the encapsulated data; a tag and a length before each item.
_ELEMENT_HEADER, _ITEM_HEADER = 12, 8


def wrapped_stream(file: BinaryIO) -> BinaryIO | None:
    """The MPEG stream in a DICOM `file`, as a file that is read from it on demand; None if it holds frames."""
    header = dcmread(file, stop_before_pixels=True, force=True)
    if header.file_meta.get("TransferSyntaxUID") not in uid.MPEGTransferSyntaxes:
        return None
    file.seek(_ELEMENT_HEADER, 1)
    parse_basic_offsets(file)
    spans = []
    for offset in parse_fragments(file)[1]:
        file.seek(offset + 4)
        spans.append((offset + _ITEM_HEADER, int.from_bytes(file.read(4), "little")))
    return io.BufferedReader(_Joined(file, spans))


def timed_frames(path: Path) -> Iterator[tuple[float, np.ndarray]]:
    """Each frame's time in seconds and its RGB pixels, from a file that holds its frames one by one."""
    dataset = read_dataset(path)
    yield from zip(_times(dataset), shown_frames(path, dataset), strict=False)


def _times(dataset: Dataset) -> Iterator[float]:
    rate = dataset.get("CineRate") or dataset.get("RecommendedDisplayFrameRate")
    usual_ms = float(dataset.get("FrameTime") or (1000 / rate if rate else _USUAL_FRAME_MS))
    listed_ms = np.atleast_1d(dataset.get("FrameTimeVector") or 0).astype(float)[1:].tolist()
    steps_ms = (
        step if step > 0 else _USUAL_FRAME_MS for step in itertools.chain(listed_ms, itertools.repeat(usual_ms))
    )
    return (total / 1000 for total in itertools.accumulate(steps_ms, initial=0.0))


class _Joined(io.RawIOBase):
    """Stretches of a file, each an offset and a length, read as if they were one file."""

    def __init__(self, file: BinaryIO, spans: list[tuple[int, int]]) -> None:
        self._file, self._spans, self._position = file, spans, 0
        self._starts = np.cumsum([0, *(length for _, length in spans)])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(offset + (0, self._position, int(self._starts[-1]))[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (span := int(np.searchsorted(self._starts, self._position, "right")) - 1) >= len(self._spans):
            return 0
        (offset, length), done = self._spans[span], self._position - int(self._starts[span])
        self._file.seek(offset + done)
        data = self._file.read(min(len(buffer), length - done))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
