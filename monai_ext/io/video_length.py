"""Whether a video file is as long as its container says. A decoder reads one that was cut short without complaint."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import BinaryIO

_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT, _MATROSKA_CLUSTER = 0x18538067, 0x1F43B675
_PROGRAM_PACKET = re.compile(rb"\x00\x00\x01[\xbb-\xff](..)", re.DOTALL)
_WINDOW = 1 << 17


def is_cut_short(file: BinaryIO, container: str) -> bool:
    """`container` is FFmpeg's name for the format. False where the format cannot tell. The file's position is kept."""
    position = file.tell()
    try:
        check = _CHECKS.get(container.split(",")[0])
        return check is not None and check(file, file.seek(0, 2))
    finally:
        file.seek(position)


def transport_packet(start: bytes) -> tuple[int, int] | None:
    """Where the first sync byte of an MPEG transport stream lies in its `start`, and its packets' length."""
    for length in (188, 192, 204):
        for offset in range(length):
            if start[offset::length][:5] == b"G" * max(3, len(start[offset::length][:5])):
                return offset, length
    return None


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _mp4(file: BinaryIO, size: int) -> bool:
    position = 0
    while len(box := _read(file, position, 16)) >= 8 and box[4:8].isalnum():
        length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
        if length < 8 or position + length > size:
            return length >= 8 and box[4:8] in (b"mdat", b"moof", b"moov")
        position += length
    return False


def _avi(file: BinaryIO, size: int) -> bool:
    position = 0
    while (chunk := _read(file, position, 8))[:4] == b"RIFF":
        if (length := int.from_bytes(chunk[4:], "little")) == 0xFFFFFFFF:  # Written to a pipe.
            return False
        position += 8 + length
    return position > size + 1


def _matroska(file: BinaryIO, size: int) -> bool:
    """A live recording leaves the length of its segment and clusters open, and then their last child must be whole."""
    position = 0
    while (head := _read(file, position, 12)) and head[0] >= 0x10:
        id_bytes = 9 - head[0].bit_length()
        if len(head) <= id_bytes:
            return True
        length_bytes = 9 - head[id_bytes].bit_length()
        open_ended = (1 << 7 * length_bytes) - 1
        length = int.from_bytes(head[id_bytes : id_bytes + length_bytes]) & open_ended
        element, position = int.from_bytes(head[:id_bytes]), position + id_bytes + length_bytes
        if length != open_ended or element not in (_MATROSKA_SEGMENT, _MATROSKA_CLUSTER):
            position += length
            if element == _MATROSKA_SEGMENT:
                break
    return position > size


def _asf(file: BinaryIO, size: int) -> bool:
    properties = _read(file, 0, _WINDOW).partition(_ASF_FILE_PROPERTIES)[2]
    is_broadcast = len(properties) < 73 or properties[72] & 1
    return not is_broadcast and int.from_bytes(properties[24:32], "little") > size


def _transport_stream(file: BinaryIO, size: int) -> bool:
    tail = _read(file, max(size - 2048, 0), 2048)
    if (packet := transport_packet(tail)) is None:
        return False
    last = range(packet[0], len(tail), packet[1])[-1]
    return tail[last : last + 1] == b"G" and len(tail) - last < 188


def _program_stream(file: BinaryIO, size: int) -> bool:
    tail = _read(file, max(size - _WINDOW, 0), _WINDOW)
    position = tail.rfind(b"\0\0\1\xba")
    # Each packet after the last pack header gives its own length.
    while position >= 0 and (packet := _PROGRAM_PACKET.search(tail, position)):
        position = packet.end() + int.from_bytes(packet[1])
    return position > len(tail)


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "mov": _mp4,
    "avi": _avi,
    "matroska": _matroska,
    "asf": _asf,
    "mpegts": _transport_stream,
    "mpeg": _program_stream,
}
