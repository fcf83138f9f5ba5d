"""Video, one frame in memory at a time."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.errors import InputError, reading
from monai_ext.io.images import check_size

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts")
_TICK = Fraction(1, 90_000)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_frames(path: Path) -> Iterator[tuple[float, np.ndarray]]:
    """Each frame's time in seconds from the first, and its upright (rows, columns, 3) RGB pixels."""
    import av

    # A playlist under a video's name could otherwise make the decoder open other files or hosts.
    options = {"protocol_whitelist": "none", "format_whitelist": "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf"}
    with reading(path, "a video"), path.open("rb") as file, av.open(file, "r", container_options=options) as container:
        stream = container.streams.video[0]
        check_size(path, stream.codec_context.width, stream.codec_context.height)
        period, first, seconds, count = 1 / float(stream.guessed_rate or 25), None, -1.0, 0
        for frame in container.decode(stream):
            at = count * period if frame.time is None else frame.time
            first = at if first is None else first
            seconds = max(at - first, seconds + period / 10, 0)
            count += 1
            yield seconds, np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))
        promised = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else 0
        if not count or (count < stream.frames - 2 and seconds + 3 * period < promised):
            raise InputError(f"{path}: ends after {count} of {stream.frames} frames; copy the whole file again")


class VideoWriter:
    """H.264 in MP4, which browsers play. Use it in a `with` block."""

    def __init__(self, path: Path) -> None:
        import av

        self._container = av.open(str(path), "w")
        self._stream: Any = None

    def __enter__(self) -> VideoWriter:
        return self

    def write(self, seconds: float, pixels: np.ndarray) -> None:
        import av

        pixels = np.pad(pixels, [(0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)])  # H.264 wants even sides.
        if self._stream is None:
            self._stream = self._container.add_stream("libx264", options={"preset": "veryfast"})
            self._stream.height, self._stream.width = pixels.shape[:2]
            self._stream.codec_context.time_base = _TICK
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts, frame.time_base = round(seconds / _TICK), _TICK
        self._container.mux(self._stream.encode(frame))

    def __exit__(self, *error: object) -> None:
        if self._stream is not None:
            self._container.mux(self._stream.encode())
        self._container.close()
