"""Writing files whole or not at all, and keeping users' text inert in names and tables."""

from __future__ import annotations

import csv
import hashlib
import itertools
import json
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from monai_ext.errors import InputError, reading

_PARTIAL = ".partial-"


@contextmanager
def atomic(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a hidden path with the same suffix; it replaces `path` only if the block finishes.

    Args:
        private: let only its owner read the file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{secrets.token_hex(4)}-{path.name}")
    try:
        if private:
            partial.touch(0o600)
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Delete what a killed `atomic` left. The caller must be the only writer in `folder`."""
    for partial in folder.rglob(f"{_PARTIAL}*"):
        partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    with reading(path, "JSON"):
        return json.loads(path.read_bytes())


def check_format(path: Path, record: object, newest: int) -> None:
    """Refuse a stored `record` whose `format` is later than `newest`, the last that this release knows."""
    found = record.get("format", 1) if isinstance(record, dict) else 1
    if isinstance(found, int) and found > newest:
        raise InputError(f"{path}: is of format {found}, and this release reads up to {newest}; upgrade lesionseg")


def write_csv(
    path: Path, rows: Sequence[Mapping[str, object]], columns: Sequence[str] = (), private: bool = False
) -> None:
    """`columns`, then every other key. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.6g}"
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    with (
        atomic(path, private) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in (columns, *rows) for key in row)))
        writer.writeheader()
        writer.writerows({key: cell(value) for key, value in row.items()} for row in rows)


def walk(root: Path, skip: Path | None = None) -> list[Path]:
    """Every file under `root`, sorted, through links; without hidden files, archive litter and the folder `skip`.

    Dangling links, pipes and folders that cannot be listed are among them, so that they can be reported.
    """
    if root.is_file():
        return [root]
    if not root.is_dir():
        raise InputError(f"{root}: no such file or folder")
    seen = {skip.resolve()} if skip else set()
    found: list[Path] = []
    unlisted: list[OSError] = []
    for folder, subfolders, names in os.walk(root, onerror=unlisted.append, followlinks=True):
        real = Path(folder).resolve()
        if real in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name != "__MACOSX")
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(found + [Path(error.filename) for error in unlisted])


def shipped(name: str) -> Path:
    """The folder of a bundle that came with the package."""
    return Path(str(files("lesionseg_bundles"))) / name


def stem(path: Path) -> str:
    """The file's name without its format suffix; `.nii.gz` and Slicer's `.seg.nrrd` count as one."""
    return re.sub(r"(\.nii\.gz|\.seg\.nrrd|\.[^.]+)$", "", path.name, flags=re.IGNORECASE)


def safe_name(text: str) -> str:
    """`text` as one harmless path component."""
    return re.sub(r"[^\w.+=-]+", "_", text).strip(".")[:80] or "case"


def unique_names(names: Iterable[str]) -> list[str]:
    """Number the repeats (`a`, `a-2`), ignoring letter case as some file systems do."""
    names = list(names)
    reserved = {name.casefold() for name in names}
    taken: set[str] = set()
    untried: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
    result = []
    for name in names:
        candidate = name
        while candidate.casefold() in taken or (candidate != name and candidate.casefold() in reserved):
            candidate = f"{name}-{next(untried[name.casefold()])}"
        taken.add(candidate.casefold())
        result.append(candidate)
    return result


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(paths: Iterable[Path]) -> str:
    """A value that changes when any of these files does."""
    return digest(*((path.name, (info := path.stat()).st_size, info.st_mtime_ns) for path in paths))
