"""From the paths that a user gives to cases. Each file is part of a case, a failure, or passed over with a reason."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from monai_ext.case import Case
from monai_ext.datalist import DATALIST, Entry, read_split
from monai_ext.errors import InputError
from monai_ext.files import walk
from monai_ext.io.scratch import sweep_scratch
from monai_ext.io.sorting import Sorted, failed, identify, sort_files, without_patients_names
from monai_ext.io.zipped import ZipLister

log = logging.getLogger(__name__)
_WANTED = {"scan": "CT scans (DICOM, NIfTI, NRRD or MHA)", "frame": "colonoscopy images or videos"}
#: When more files of a folder than this are passed over for one reason, they share a line.
_MOST_LINES = 5


class Inputs:
    """The cases under `paths`. What cannot be used is a case with an `error`.

    Args:
        split: which list to take from a folder that is a prepared data set.
        skip: the folder that results go to. It is not searched, and it remembers what each zip holds.
        datalist: a datalist file or a list of files, which takes the place of searching `paths`.

    Attributes:
        passed_over: the files that are in no case, each with the reason.
    """

    def __init__(
        self,
        paths: Sequence[str | Path] | str | Path,
        split: str = "test",
        skip: str | Path | None = None,
        datalist: str | Path | Sequence[Entry] | None = None,
    ) -> None:
        self.paths = [Path(str(path)).expanduser() for path in (paths if isinstance(paths, (list, tuple)) else [paths])]
        self._skip = None if skip is None else Path(str(skip)).expanduser()
        self._zips = ZipLister(self._skip)
        sweep_scratch()
        try:
            found = self._find(split, datalist)
        except BaseException:
            self.close()
            raise
        self._zips.save()
        distinct = {(os.path.realpath(str(case.file)), case.part): case for case in found.cases}
        self.cases = without_patients_names(list(distinct.values()), found.patients)
        self.passed_over = found.passed_over

    def kinds(self) -> list[str]:
        """What the user seems to want outlined. Beside DICOM, pictures are a viewer's icons and thumbnails."""
        return sorted({case.kind for case in self.cases if case.kind and not case.beside_dicom})

    def of_kind(self, *kinds: str) -> list[Case]:
        """The cases of these kinds, and those that failed before their kind was known. It logs what is passed over."""
        cases = [case for case in self.cases if case.kind in (*kinds, None)]
        others = {
            Path(case.input): f"is not among the {_WANTED[kinds[0]]}; to outline it, give it on its own"
            for case in self.cases
            if case.kind not in (*kinds, None)
        }
        _log_passed_over(self.passed_over | others)
        if not cases:
            where = ", ".join(map(str, self.paths))
            raise InputError(f"{where}: holds no {_WANTED[kinds[0]]}; check the path and the bundle")
        if len(self.cases) == 1 and cases[0].error:
            raise InputError(cases[0].error)
        return cases

    def close(self) -> None:
        """Delete what is unpacked."""
        self._zips.unpacker.close()

    def _find(self, split: str, datalist: str | Path | Sequence[Entry] | None) -> Sorted:
        found, loose = Sorted(), dict[str, Path]()
        for path in self.paths:
            try:
                if datalist is not None or (os.access(path, os.X_OK) and (path / DATALIST).is_file()):
                    found.cases += map(identify, read_split(path, split, labelled=False, datalist=datalist))
                elif os.access(path, os.R_OK) and (path.is_dir() or (path.is_file() and path.suffix.lower() == ".zip")):
                    found.add(self._search(path))
                else:
                    loose.setdefault(os.path.realpath(path), path)
            except InputError as error:
                found.cases.append(failed(path, str(error)))
        found.add(sort_files(list(loose.values()), named=True))
        return found

    def _search(self, path: Path) -> Sorted:
        found = sort_files(walk(path, None if self._skip and path.resolve() == self._skip.resolve() else self._skip))
        for archive in found.zips:
            try:
                found.add(listed := self._zips.list(archive))
                if not (listed.cases or listed.passed_over):
                    found.passed_over[archive] = "is empty"
            except InputError as error:
                found.cases.append(failed(archive, str(error)))
        if not found.cases:
            hint = next((f"{file} {reason}" for file, reason in found.passed_over.items()), "check the path")
            found.cases.append(failed(path, f"{path}: holds no {' and no '.join(_WANTED.values())}; {hint}"))
        return found


def _log_passed_over(reasons: Mapping[Path, str]) -> None:
    groups: dict[tuple[Path, str, str], list[Path]] = defaultdict(list)
    for path, reason in reasons.items():
        # A DICOM file's suffix is often its number.
        groups[path.parent, reason, path.suffix.strip(".0123456789")].append(path)
    for (_, reason, _), paths in groups.items():
        if len(paths) > _MOST_LINES:
            log.warning("passed over %s and %d more in its folder: it %s", paths[0], len(paths) - 1, reason)
        else:
            for path in paths:
                log.warning("passed over %s: it %s", path, reason)
