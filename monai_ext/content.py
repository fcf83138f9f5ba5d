"""Knowing files by what they hold, since their names, places and times change when users copy and tidy."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from monai_ext.files import checksum, digest, write_text

#: The name of the cache of `Contents` in a folder of results.
CHECKSUMS = ".lesionseg-checksums.json"
_DATA_LINE = re.compile(rb"^(?:ElementDataFile\s*=|data ?file\s*:)[ \t]*(.*?)\s*$", re.IGNORECASE | re.MULTILINE)
_NUMBERED = re.compile(r"(.*%\d*d\S*)\s+(-?\d+)\s+(-?\d+)\s+(-?[1-9]\d*)(?:\s+\d+)?")
_MOST_HEADER_BYTES = 2**20
#: File systems keep times in steps of up to this, so a file that changed more lately could change again unseen.
_SETTLED_NS = 2 * 10**9


class Contents:
    """Gives files a code of what they hold. Threads may share one.

    Args:
        cache: a file that remembers checksums between calls, so that an untouched file is not read again. It holds no
            paths. Any write, copy or move makes a file be read anew, even if its size and time were put back.

    Example:
        >>> contents = Contents(out / ".prepared" / "checksums.json")
        >>> contents.of([Path("ct.mhd"), Path("label.nii.gz")])
        >>> contents.save()
    """

    def __init__(self, cache: Path | None = None) -> None:
        self._cache = cache
        self._known, self._new = self._read(), dict[str, str]()

    def of(self, paths: Iterable[Path], ordered: bool = True) -> str:
        """One code for these files, with the data files that their headers name.

        Args:
            ordered: false for files that say their own order, as the slices of a DICOM series do. Repeats count once.
        """
        codes = [self._with_data(path) for path in paths]
        return digest(*(codes if ordered else sorted(set(codes))))

    def checksum(self, path: Path) -> str:
        """`files.checksum`, remembered."""
        info = path.stat()
        key = digest(str(path.absolute()), info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        if (found := self._known.get(key)) is None:
            settled = time.time_ns() - info.st_ctime_ns > _SETTLED_NS
            found = checksum(path)
            if settled:
                self._known[key] = self._new[key] = found
        return found

    def save(self) -> None:
        if self._cache and self._new:
            with suppress(OSError):  # It only saves time.
                write_text(self._cache, json.dumps(self._read() | self._new))
            self._new = {}

    def _read(self) -> dict[str, str]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self._cache.read_bytes())) if self._cache else {}
        return {}

    def _with_data(self, path: Path) -> str:
        header, data = _detached(path)
        if not data:
            return self.checksum(path)
        # A missing data file is for the reader to report.
        return digest(header, *(file.is_file() and self.checksum(file) for file in data))


def content_id(*paths: Path) -> str:
    """`Contents.of`, for a caller that keeps no cache."""
    return Contents().of(paths)


def data_files(path: Path) -> list[Path]:
    """The files that hold the voxels of a `.mhd`, `.nhdr` or `.hdr` header; none for any other file."""
    return _detached(path)[1]


def _detached(path: Path) -> tuple[bytes, list[Path]]:
    """A header without the names of its data files, which change when they are renamed; and those files."""
    suffix = path.suffix.lower()
    if suffix not in (".mhd", ".nhdr", ".hdr"):
        return b"", []
    with path.open("rb") as file:
        header = file.read(_MOST_HEADER_BYTES)
    if suffix == ".hdr":
        return header, list(filter(Path.is_file, map(path.with_suffix, (".img", ".img.gz", ".IMG"))))
    if not (line := _DATA_LINE.search(header)) or line[1].upper() == b"LOCAL":
        return b"", []
    value, after = line[1].decode(errors="surrogateescape"), header[line.end() :]
    if re.fullmatch(r"LIST(\s+\d+D?)?", value):
        names, after = [name.strip() for name in after.decode(errors="surrogateescape").splitlines()], b""
    elif numbered := _NUMBERED.fullmatch(value):
        first, final, step = map(int, numbered.groups()[1:])
        numbers = range(first, final + (1 if step > 0 else -1), step)[:100_000]
        names = [re.sub(r"%(\d*)d", lambda slot, n=n: format(n, f"{slot[1]}d"), numbered[1]) for n in numbers]  # type: ignore[misc]
    else:
        names = [value]
    return header[: line.start()] + after, [path.parent / name for name in names if name]
