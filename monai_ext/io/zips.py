"""Unpacking a zip, and the zips in it, within limits and without leaving the folder."""

from __future__ import annotations

import copy
import shutil
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from monai_ext.errors import InputError, reading
from monai_ext.files import walk
from monai_ext.io.sorting import Sorted, failed, sort_files
from monai_ext.store import disk_fault

MAX_ZIP_BYTES = 8 * 2**30
MAX_ZIP_FILES = 50_000
MAX_ZIP_DEPTH = 4
#: Windows' Explorer packs large zips this way, and Python's `zipfile` cannot unpack them.
_DEFLATE64 = 9
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, _DEFLATE64)
_ENCRYPTED = 1


@dataclass
class _Allowance:
    """What is left of the limits, which a zip shares with the zips in it."""

    size: int = field(default_factory=lambda: MAX_ZIP_BYTES)
    files: int = field(default_factory=lambda: MAX_ZIP_FILES)


def unpack(archive: Path, folder: Path) -> Sorted:
    """Unpack `archive` into `folder` and sort its files. A zip in it becomes a folder of its name."""
    allowance = _Allowance()
    _extract(archive, archive, folder, allowance)
    return _sort(folder, allowance, depth=1)


def member_paths(archive: Path) -> list[Path]:
    """Where `unpack` puts each of the zip's files, from its folder. This reads the zip's listing alone."""
    with reading(archive, "a zip"), zipfile.ZipFile(archive) as opened:
        return list(_places(opened))


def _sort(folder: Path, allowance: _Allowance, depth: int) -> Sorted:
    found = sort_files(walk(folder))
    for inner in found.zips:
        packed = inner.replace(inner.with_name(f".{inner.name}"))
        try:
            if depth == MAX_ZIP_DEPTH:
                raise InputError(f"{inner}: lies {depth} zips deep, which is the limit; unpack it and give the folder")
            _extract(packed, inner, inner, allowance)
            packed.unlink()
            found.add(_sort(inner, allowance, depth + 1))
        except InputError as error:
            found.cases.append(failed(inner, str(error)))
    return found


def _places(opened: zipfile.ZipFile) -> dict[Path, zipfile.ZipInfo]:
    """Without `..`, drives and leading slashes. A second file of one name gets a folder of its own."""
    places: dict[Path, zipfile.ZipInfo] = {}
    for number, member in enumerate(opened.infolist()):
        parts = [part for part in Path(member.filename).parts if part != ".." and not Path(part).anchor]
        if parts and not member.filename.endswith(("/", "\\")):
            place = Path(*parts)
            places[Path(f"repeated-{number}", place) if place in places else place] = member
    return places


def _extract(archive: Path, shown: Path, folder: Path, allowance: _Allowance) -> None:
    with reading(shown, "a zip"), zipfile.ZipFile(archive) as opened:
        places = _places(opened)
        size = sum(member.file_size for member in places.values())
        if size > allowance.size or len(places) > allowance.files:
            limit = f"{MAX_ZIP_BYTES >> 30} GB or {MAX_ZIP_FILES:,} files"
            raise InputError(f"{shown}: unpacks to more than the limit of {limit}; unpack it and give the folder")
        allowance.size, allowance.files = allowance.size - size, allowance.files - len(places)
        if any(member.flag_bits & _ENCRYPTED for member in places.values()):
            raise InputError(f"{shown}: has a password; unpack it and give the folder")
        if any(member.compress_type not in _METHODS for member in places.values()):
            raise InputError(f"{shown}: its compression is not supported; unpack it and give the folder")
        try:
            folder.mkdir(exist_ok=True)
            for place, member in places.items():
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                with (folder / place).open("wb") as target:
                    _copy(opened, member, target)
        except OSError as error:
            if disk_fault(error):
                raise InputError(f"{shown}: the temporary folder has no room for it; set TMPDIR to another") from None
            raise


def _copy(opened: zipfile.ZipFile, member: zipfile.ZipInfo, target: BinaryIO) -> None:
    if member.compress_type != _DEFLATE64:
        with opened.open(member) as source:
            shutil.copyfileobj(source, target, 2**20)
        return
    import inflate64

    # Told that the member is stored, `zipfile` hands over its bytes as they are.
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    inflater, crc = inflate64.Inflater(), 0
    with opened.open(stored) as source:
        # The pieces are small, since one can grow ten thousand times.
        while target.tell() <= member.file_size and (piece := source.read(2**13)):
            target.write(plain := inflater.inflate(piece))
            crc = zlib.crc32(plain, crc)
    if (target.tell(), crc) != (member.file_size, member.CRC):
        raise zipfile.BadZipFile("a file in it does not match its checksum")
