"""What every folder that we keep has in common: it is locked, changed in whole steps, and loses nobody's edits."""

from __future__ import annotations

import csv
import errno
import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from monai_ext.errors import InputError
from monai_ext.files import checksum, write_csv

log = logging.getLogger(__name__)
SOURCES = "sources.csv"
SOURCE_COLUMNS = ("case", "input", "study_date", "series_description")
_STAGING = ".lesionseg-staging-"
_LEAST_FREE_BYTES = 2**20


def check_writable(folder: Path, make: bool = True) -> None:
    """Refuse `folder` now if it is read-only or its disk is full. With `make`, it exists afterwards."""
    try:
        if make:
            folder.mkdir(parents=True, exist_ok=True)
        nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
        with tempfile.TemporaryFile(dir=nearest, prefix=".") as probe:
            probe.write(bytes(_LEAST_FREE_BYTES))
    except OSError as error:
        raise InputError(f"{folder}: {disk_fault(error) or f'{error.strerror}; choose another folder'}") from None


def disk_fault(error: BaseException) -> str | None:
    """The cause and the way out, if `error` says that nothing can be written."""
    number = error.errno if isinstance(error, OSError) else None
    if number in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full; free some space or choose another folder"
    if number in (errno.EROFS, errno.EACCES, errno.EPERM):
        return "is read-only; choose a folder that you may write to"
    return None


@contextmanager
def locked(path: Path, busy: str | None = None) -> Iterator[None]:
    """Hold the lock file `path` against other processes and threads. A process that is killed lets go of it.

    Args:
        busy: the message to refuse with if someone else holds it. By default this waits, and says so after a while.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0 if busy else 3)
    except Timeout:
        if busy:
            raise InputError(busy) from None
        log.info("waiting for another call that is working in %s", path.parent)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def staged(target: Path, private: bool = False) -> Iterator[Path]:
    """Yield an empty hidden folder beside `target`. What the block leaves there is deleted, after a kill by `sweep`.

    Args:
        private: let only its owner in.
    """
    folder = target.parent / f"{_STAGING}{secrets.token_hex(8)}"
    lock = folder.with_name(f"{folder.name}.lock")
    try:
        with locked(lock):
            try:
                folder.mkdir(0o700 if private else 0o777)
                (folder / target.name).mkdir()
                yield folder / target.name
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    finally:
        lock.unlink(missing_ok=True)


def sweep(parent: Path) -> None:
    """Delete the folders that `staged` made in `parent` for processes that have since been killed."""
    for folder in parent.glob(f"{_STAGING}{'?' * 16}"):
        lock = folder.with_name(f"{folder.name}.lock")
        with suppress(InputError, OSError):  # It is in use, or another user's.
            with locked(lock, busy="in use"):
                shutil.rmtree(folder, ignore_errors=True)
            lock.unlink()


def in_staging(parent: Path, name: str) -> list[Path]:
    """The folders that `staged(parent / name)` has open, in any process. `sweep` first, or killed ones count too."""
    return sorted(parent.glob(f"{_STAGING}*/{name}"))


def is_edited(path: Path, written: str | None) -> bool:
    """Whether there is a file at `path` other than the one that we wrote, whose `checksum` was `written`."""
    return path.is_file() and checksum(path) != written


def set_aside(path: Path, word: str = "edited") -> Path:
    """Rename a file to `WORD-CODE-NAME` in its folder. The code is of its content, so no version replaces another."""
    return path.replace(path.with_name(f"{word}-{checksum(path)[:6]}-{path.name}"))


def publish(staging: Path, target: Path, written: Mapping[str, str], remove: Iterable[str] = ()) -> list[Path]:
    """Move the files under `staging` into `target`. A file in the way that is not as we wrote it is set aside.

    Args:
        written: the `checksum` of each file that we wrote earlier, by its path from `target` with forward slashes.
        remove: such paths of files that are no longer wanted.

    Returns:
        Where the edited files now are.
    """
    new = {file.relative_to(staging).as_posix() for file in staging.rglob("*") if file.is_file()}
    kept = []
    for name in sorted(new | set(remove)):
        path = target / name
        edited = is_edited(path, written.get(name))
        if edited and (name not in new or is_edited(path, checksum(staging / name))):
            kept.append(set_aside(path))
            log.warning("%s was edited; it is kept as %s", path, kept[-1].name)
        if name in new:
            path.parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(path)
        else:
            path.unlink(missing_ok=True)
    return kept


def read_sources(folder: Path) -> dict[str, dict[str, str]]:
    """The rows of the folder's `sources.csv`, by case."""
    return _sources(folder)[1]


def write_sources(folder: Path, rows: Iterable[Mapping[str, object]], keep: Collection[str] | None = None) -> Path:
    """Add or replace rows of `sources.csv`, the one file that says where cases came from. Only its owner can read it.

    The caller holds the folder's lock.

    Args:
        rows: each has `case` and any of `input`, `study_date` and `series_description`, and may have more columns.
        keep: the cases whose earlier rows stay; by default all.
    """
    path, earlier = _sources(folder)
    merged: dict[str, Mapping[str, object]] = {
        case: row for case, row in earlier.items() if keep is None or case in keep
    }
    merged |= {str(row["case"]): row for row in rows}
    write_csv(path, [merged[case] for case in sorted(merged)], SOURCE_COLUMNS, private=True)
    return path


def _sources(folder: Path) -> tuple[Path, dict[str, dict[str, str]]]:
    """A file of that name which is not ours, or is another user's, is left alone, and ours is `sources-2.csv`."""
    for number in count(1):
        path = folder / (SOURCES if number == 1 else f"sources-{number}.csv")
        if not os.path.lexists(path):
            break
        with suppress(OSError, UnicodeError, csv.Error), path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file, restval="")
            if tuple(reader.fieldnames or ())[: len(SOURCE_COLUMNS)] == SOURCE_COLUMNS:
                # `write_csv` puts an apostrophe before a name such as `-1`, and no case's name has one of its own.
                rows = [{**row, "case": row["case"].removeprefix("'")} for row in reader]
                return path, {row["case"]: row for row in rows}
    return path, {}
