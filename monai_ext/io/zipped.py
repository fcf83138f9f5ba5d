"""Cases in zips. A zip is unpacked only while it is needed, and not at all if an earlier call has listed it."""

from __future__ import annotations

import json
import secrets
import shutil
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from monai_ext import __version__
from monai_ext.case import Case
from monai_ext.content import CHECKSUMS, Contents
from monai_ext.errors import InputError, explain, reading
from monai_ext.files import digest, safe_name, stamp, stem, write_text
from monai_ext.io.dicom_records import Series
from monai_ext.io.scratch import scratch_folder
from monai_ext.io.sorting import Sorted, voxels_of, with_content, without_patients_names
from monai_ext.io.zips import member_paths, unpack

_LISTINGS = ".lesionseg-zips.json"
_LISTED_FIELDS = ("kind", "is_video", "content", "named_by_file", "beside_dicom")


@dataclass
class _Unpacked:
    folder: Path
    users: int = 0
    found: Sorted | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Unpacker:
    """Keeps on the disk only the zips that are in use, and the last one that was. Threads may share one."""

    def __init__(self) -> None:
        self._lock, self._zips = threading.Lock(), dict[Path, _Unpacked]()
        self._scratch: Path | None = None
        self._exits = ExitStack()
        weakref.finalize(self, self._exits.close)

    def start(self) -> Path:
        """Make the temporary folder. Only the main thread can have signals delete it, so that should call this."""
        with self._lock:
            self._scratch = self._scratch or self._exits.enter_context(scratch_folder())
            return self._scratch

    @contextmanager
    def unpacked(self, archive: Path) -> Iterator[tuple[Path, Sorted]]:
        """Its folder and what is in it. A message from within the block names the zip, not that folder."""
        scratch = self.start()
        with self._lock:
            own = self._zips.setdefault(archive, _Unpacked(scratch / secrets.token_hex(8)))
            own.users += 1
            for idle in [path for path, other in self._zips.items() if not other.users]:
                shutil.rmtree(self._zips.pop(idle).folder, ignore_errors=True)
        try:
            with own.lock:
                own.found = own.found or unpack(archive, own.folder)
            yield own.folder, own.found
        except Exception as error:
            if (line := explain(error)) is None:
                raise
            raise InputError(line.replace(str(own.folder), str(archive))) from None
        finally:
            with self._lock:
                own.users -= 1

    def close(self) -> None:
        """Delete all that is unpacked. It is unpacked again if it is needed."""
        with self._lock:
            self._exits.close()
            self._scratch, self._zips = None, {}


@dataclass(frozen=True)
class Zipped:
    """Case `number` of the zip `archive`, whose `files.stamp` was `stamp` when it was listed."""

    unpacker: Unpacker
    archive: Path
    stamp: str
    number: int
    voxels: int

    @contextmanager
    def image(self) -> Iterator[Path | Series | None]:
        with self.unpacker.unpacked(self.archive) as (_, found):
            if stamp([self.archive]) != self.stamp:
                raise InputError(f"{self.archive}: changed while it was being read; repeat the command")
            yield found.cases[self.number].image


class ZipLister:
    """Lists the cases in zips.

    Args:
        memory: a results folder, where the listings are kept by each zip's checksum. They give files by their number
            in the zip, since their names may be patients'.
    """

    def __init__(self, memory: Path | None) -> None:
        self.unpacker, self._memory = Unpacker(), memory
        self._contents = Contents(memory and memory / CHECKSUMS)
        self._known, self._new = self._read(), dict[str, Any]()

    def list(self, archive: Path) -> Sorted:
        """What `archive` holds, with paths as if it were a folder."""
        self.unpacker.start()
        with reading(archive, "a zip"):
            key = digest(__version__, self._contents.checksum(archive)) if self._memory else ""
        if key in self._known:
            return self._recall(archive, self._known[key])
        with self.unpacker.unpacked(archive) as (folder, found), ThreadPoolExecutor(4) as pool:
            named = without_patients_names(found.cases, found.patients)
            cases = [*pool.map(lambda case: with_content(case, Contents()), named)]
            if key and not found.zips and not any(case.error for case in cases):
                with suppress(KeyError):  # A whole folder of it is passed over, and that has no number.
                    self._new[key] = _listing(archive, folder, cases, found.passed_over)
            return Sorted(
                [self._case(archive, folder, case, number) for number, case in enumerate(cases)],
                passed_over={archive / path.relative_to(folder): why for path, why in found.passed_over.items()},
                patients=[(archive / path.relative_to(folder), origin) for path, origin in found.patients],
            )

    def save(self) -> None:
        if self._memory and self._new:
            self._contents.save()
            with suppress(OSError):  # It only saves time.
                write_text(self._memory / _LISTINGS, json.dumps(self._read() | self._new))

    def _read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self._memory / _LISTINGS).read_bytes())) if self._memory else {}
        return {}

    def _case(self, archive: Path, folder: Path, case: Case, number: int) -> Case:
        case = replace(case, error=case.error and case.error.replace(str(folder), str(archive)))
        return self._in_zip(archive, case, case.input.removeprefix(str(folder)), number, voxels_of(case))

    def _in_zip(self, archive: Path, case: Case, inside: str, number: int, voxels: int) -> Case:
        zipped = Zipped(self.unpacker, archive, stamp([archive]), number, voxels)
        part = (inside, *(case.part or [None]))
        return replace(case, image=None, input=f"{archive}{inside}", file=archive, part=part, zipped=zipped)

    def _recall(self, archive: Path, listing: dict[str, Any]) -> Sorted:
        members, found = member_paths(archive), Sorted()
        for number, entry in enumerate(listing["cases"]):
            member = archive / members[entry["member"]]
            fields = {key: entry[key] for key in _LISTED_FIELDS}
            case = Case(entry["name"] or safe_name(stem(member)), part=tuple(entry["part"]), **fields)
            whole = f"{member.parent}{entry['series']}" if entry["series"] else str(member)
            found.cases.append(self._in_zip(archive, case, whole.removeprefix(str(archive)), number, entry["voxels"]))
        found.passed_over = {archive / members[member]: reason for member, reason in listing["passed_over"]}
        return found


def _listing(archive: Path, folder: Path, cases: list[Case], passed_over: dict[Path, str]) -> dict[str, Any]:
    numbers = {folder / path: number for number, path in enumerate(member_paths(archive))}
    entries = [
        {key: getattr(case, key) for key in _LISTED_FIELDS}
        | {
            "name": "" if case.named_by_file else case.name,
            "member": numbers[case.image.files[0] if isinstance(case.image, Series) else Path(str(case.image))],
            "series": case.input.removeprefix(str(case.file)),
            "part": case.part,
            "voxels": voxels_of(case),
        }
        for case in cases
    ]
    return {"cases": entries, "passed_over": [(numbers[path], reason) for path, reason in passed_over.items()]}
