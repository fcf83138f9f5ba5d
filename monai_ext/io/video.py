"""Video, one frame in memory at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.errors import InputError, reading
from monai_ext.io.dicom_header import is_dicom, read_header
from monai_ext.io.dicom_video import timed_frames, wrapped_stream
from monai_ext.io.images import animation_frames, check_dicom_picture, check_size, is_animation, is_image, upright
from monai_ext.io.video_length import is_cut_short, transport_packet

VIDEO_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".vob", ".wmv", ".asf", ".mts", ".m2ts", ".ts",
)  # fmt: skip
_TICK = Fraction(1, 90_000)
#: A playlist under a video's name could otherwise make the decoder open other files or hosts.
_OPTIONS = {"protocol_whitelist": "none", "format_whitelist": "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,h264,hevc"}
#: In a format whose clock may be reset, a longer step between two frames is such a reset, as FFmpeg has it too.
_CLOCK_JUMP_SECONDS = 10
#: The EXIF orientation that swaps the axes or not, and then mirrors left to right or not, and top to bottom or not.
_ORIENTATIONS = np.array([[[1, 4], [2, 3]], [[5, 8], [6, 7]]])


def is_video(path: Path) -> bool:
    """By its suffix; an animated GIF, PNG or WebP is one too. Of DICOM files, `index_dicom` tells."""
    if path.suffix.lower() == ".ts" and path.is_file():  # Viewers come with source and translations of this suffix.
        try:
            with path.open("rb") as file:
                return transport_packet(file.read(2048)) is not None
        except OSError:
            return True
    return path.suffix.lower() in VIDEO_SUFFIXES or is_animation(path)


def read_frames(path: Path) -> Iterator[tuple[float, np.ndarray]]:
    """Each frame's time in seconds from the first, and its upright (rows, columns, 3) RGB pixels.

    Args:
        path: a video, an animated picture, or endoscopy saved as DICOM.
    """
    with reading(path, "a video"), _opened(path) as container:
        if container is None:
            yield from timed_frames(path) if is_dicom(path) else animation_frames(path)
            return
        orientation = None
        for seconds, frame in _decoded(path, container):
            orientation = orientation or _orientation(frame)
            yield seconds, np.ascontiguousarray(upright(frame.to_ndarray(format="rgb24"), orientation))


def pixel_aspect(path: Path) -> Fraction:
    """The width over the height at which a player shows one pixel of the frames of `read_frames`."""
    with reading(path, "a video"), _opened(path) as container:
        if container is None:
            header = read_header(path)[0]
            height, width = (header and header.get("PixelAspectRatio")) or (1, 1)
            return Fraction(int(width) or 1, int(height) or 1)
        swapped = _orientation(next(_decoded(path, container))[1]) > 4
        return Fraction(container.streams.video[0].sample_aspect_ratio or 1) ** (-1 if swapped else 1)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """FFmpeg's container for the file or for the stream that it wraps; None if it is a run of pictures."""
    import av

    with path.open("rb") as file:
        if is_dicom(path):
            check_dicom_picture(path)
            source = wrapped_stream(file)
        else:
            source = None if is_image(path) else file
        if source is None:
            yield None
            return
        with av.open(source, "r", container_options=_OPTIONS) as container:
            if not container.streams.video:
                raise InputError(f"{path}: has no video track that is supported; export it as H.264 in MP4")
            if (codec := container.streams.video[0].codec_context) is None:
                raise InputError(f"{path}: its video codec is not supported; export it as H.264 in MP4")
            check_size(path, codec.width, codec.height)
            if is_cut_short(source, container.format.name):
                raise InputError(f"{path}: is truncated: it ends before its last frame; copy the whole file again")
            yield container


def _decoded(path: Path, container: Any) -> Iterator[tuple[float, Any]]:
    """Each frame with its time from the first. Times always rise, and run on where the file's clock is reset."""
    stream = container.streams.video[0]
    if resets := container.format.name in ("mpeg", "mpegts"):
        # These give no length, and on several threads the H.264 decoder does not mark a frame that ends early.
        stream.codec_context.thread_count = 1
    step, offset, seconds, count = 1 / float(stream.guessed_rate or 25), 0.0, 0.0, 0
    last_packet_is_whole = True
    # AVI stores no times of display, so its frames take the packets' times in turn, however they were reordered.
    stored: deque[float] = deque()
    for packet in container.demux(stream):
        if packet.size:
            last_packet_is_whole = not packet.is_corrupt
            if container.format.name == "avi" and packet.dts is not None:
                stored.append(float(packet.dts * packet.time_base))
        for frame in packet.decode():
            at = stored.popleft() if stored else frame.time
            if count == 0:
                offset = -(at or 0)
            elif at is None:
                seconds += step
            elif (ahead := at + offset - seconds) < -4 * step or (resets and not 0 < ahead < _CLOCK_JUMP_SECONDS):
                seconds += step
                offset = seconds - at
            else:
                seconds += max(ahead, step / 10)
            count += 1
            last_packet_is_whole &= not frame.is_corrupt
            yield seconds, frame
    promised = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else 0
    if not (count and last_packet_is_whole) or (count < stream.frames - 2 and seconds + 3 * step < promised):
        raise InputError(f"{path}: is truncated: it ends after {count} frames; copy the whole file again")


def _orientation(frame: Any) -> int:
    """What the display matrix does, as an EXIF orientation. PyAV's `rotation` takes a mirror for a half turn."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    x_to_x, x_to_y, _, y_to_x, y_to_y = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    swapped = abs(x_to_y) > abs(x_to_x)
    across, down = (y_to_x, x_to_y) if swapped else (x_to_x, y_to_y)
    return int(_ORIENTATIONS[int(swapped), int(across < 0), int(down < 0)])


class VideoWriter:
    """H.264 in MP4, which browsers play. Use it in a `with` block.

    Args:
        pixel_aspect: the width over the height at which a player is to show one pixel.
    """

    def __init__(self, path: Path, pixel_aspect: Fraction = Fraction(1)) -> None:
        import av

        self._container = av.open(str(path), "w")
        self._pixel_aspect = pixel_aspect
        self._stream: Any = None

    def __enter__(self) -> VideoWriter:
        return self

    def write(self, seconds: float, pixels: np.ndarray) -> None:
        import av

        pixels = np.pad(pixels, [(0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)])  # H.264 wants even sides.
        if self._stream is None:
            self._stream = self._container.add_stream("libx264", options={"preset": "veryfast"})
            codec = self._stream.codec_context
            codec.height, codec.width = pixels.shape[:2]
            codec.time_base, codec.sample_aspect_ratio = _TICK, self._pixel_aspect
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts, frame.time_base = round(seconds / _TICK), _TICK
        self._container.mux(self._stream.encode(frame))

    def __exit__(self, *error: object) -> None:
        if self._stream is not None:
            self._container.mux(self._stream.encode())
        self._container.close()
