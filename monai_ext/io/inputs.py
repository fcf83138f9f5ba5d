"""From the paths that a user gives to cases. What cannot be used becomes a case with an `error`."""

from __future__ import annotations

import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from monai_ext.case import Case
from monai_ext.datalist import DATALIST, Entry, read_split
from monai_ext.errors import InputError, reading, scrub
from monai_ext.files import digest, safe_name, stamp, stem, walk
from monai_ext.io.dicom_index import DicomIndex, Series, index_dicom
from monai_ext.io.images import is_image
from monai_ext.io.video import is_video
from monai_ext.io.volumes import is_volume

#: In each folder of results, what it was made from.
RECORD = "result.json"
MAX_ZIP_BYTES = 8 * 2**30
MAX_ZIP_FILES = 50_000
_WANTED = {"scan": "CT scans (DICOM, NIfTI, NRRD or MHA)", "frame": "colonoscopy images or videos"}


class Inputs:
    """The cases under `paths`. Zips stay unpacked in a private temporary folder for as long as this object lives.

    Args:
        split: which list to take from a folder that is a prepared data set.
        skip: a folder to leave out: the one that results go to.
        datalist: a datalist file or a list of files, which takes the place of searching `paths`.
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
        self._unpacked: list[tempfile.TemporaryDirectory] = []
        self.cases: list[Case] = []
        self._beside_dicom: set[str] = set()
        loose: dict[Path, Path] = {}
        for path in self.paths:
            try:
                if datalist is not None or (path / DATALIST).is_file():
                    self.cases += map(identify, read_split(path, split, labelled=False, datalist=datalist))
                elif path.is_file() and path.suffix.lower() != ".zip":
                    loose.setdefault(path.resolve(), path)
                else:
                    self.cases += self._search(path)
            except InputError as error:
                self.cases.append(_failed(path, str(error)))
        self.cases += self._sort(list(loose.values()), strict=True)
        self.cases = list({case.identity: case for case in self.cases}.values())
        # A folder or file may be named after a patient whom only another input's headers name.
        private = frozenset[str]().union(*(case.private for case in self.cases))
        for number, case in enumerate(self.cases):
            name = scrub(case.name, private)
            self.cases[number] = replace(case, private=private, name=name if name == case.name else safe_name(name))

    def kinds(self) -> list[str]:
        """What the user seems to want outlined. Beside DICOM, pictures are a viewer's icons and thumbnails."""
        return sorted({case.kind for case in self.cases if case.kind and case.input not in self._beside_dicom})

    def of_kind(self, kind: str) -> list[Case]:
        """The cases for one bundle, and those that failed before their kind was known."""
        cases = [case for case in self.cases if case.kind in (kind, None)]
        if not cases:
            where = scrub(", ".join(map(str, self.paths)), self.cases[0].private if self.cases else ())
            raise InputError(f"{where}: holds no {_WANTED[kind]}; check the path and the bundle")
        if len(self.cases) == 1 and cases[0].error and not any(cases[0].shown_as):
            raise InputError(scrub(cases[0].error, cases[0].private))
        return cases

    def close(self) -> None:
        for folder in self._unpacked:
            folder.cleanup()

    def _search(self, path: Path) -> list[Case]:
        files = walk(path, None if self._skip and path.resolve() == self._skip.resolve() else self._skip)
        results = {file.parent for file in files if file.name == RECORD and file.with_name("preview.png").exists()}
        cases = self._sort([file for file in files if file.parent not in results])
        for archive in (file for file in files if file.suffix.lower() == ".zip"):
            try:
                cases += self._unpack(archive)
            except InputError as error:
                cases.append(_failed(archive, str(error)))
        if not cases:
            raise InputError(f"{path}: holds no {' and no '.join(_WANTED.values())}; check the path")
        return cases

    def _unpack(self, archive: Path) -> list[Case]:
        with reading(archive, "a zip"), zipfile.ZipFile(archive) as opened:
            listing = opened.infolist()
            if len(listing) > MAX_ZIP_FILES or sum(member.file_size for member in listing) > MAX_ZIP_BYTES:
                limit = f"{MAX_ZIP_BYTES >> 30} GB or {MAX_ZIP_FILES:,} files"
                raise InputError(f"{archive}: unpacks to more than the limit of {limit}; unpack it and give the folder")
            self._unpacked.append(folder := tempfile.TemporaryDirectory(prefix="lesionseg-"))
            opened.extractall(folder.name)  # Drops `..` and leading slashes, and makes no links.
        return [
            replace(
                case,
                shown_as=(folder.name, str(archive)),
                stamp=stamp([archive]),
                identity=digest(
                    str(archive.resolve()),
                    case.input.replace(folder.name, ""),
                    _part(case.image) if isinstance(case.image, Series) else None,
                ),
            )
            for case in self._sort(walk(Path(folder.name)))
        ]

    def _sort(self, files: list[Path], strict: bool = False) -> list[Case]:
        """With `strict` the user named each file, so one that is nothing we read is an error and not a stray."""
        known = [file for file in files if is_volume(file) or is_image(file) or is_video(file)]
        others = sorted(set(files) - set(known))
        index = index_dicom(others)
        cases = list(_dicom_cases(index))
        if strict:
            used = {file for series in index.series for file in series.files} | index.damaged.keys()
            cases += [
                _failed(file, f"{file}: is not a CT image, a volume, a picture or a video")
                for file in others
                if file not in used
            ]
        if index.series and not strict:
            self._beside_dicom |= {str(file) for file in known if not is_volume(file)}
        return cases + [identify(Case(safe_name(stem(file)), file)) for file in known]


def identify(case: Case) -> Case:
    """Add what `Inputs` says of a case whose image or video is one file."""
    path = Path(str(case.image))
    return replace(
        case,
        kind="scan" if is_volume(path) else "frame",
        is_video=is_video(path),
        input=str(path),
        identity=digest(str(path.resolve())),
        stamp=stamp([path, *filter(None, [case.label])]),
    )


def _part(series: Series) -> str:
    """What tells it from the other series in its folder."""
    return series.key


def _dicom_cases(index: DicomIndex) -> Iterator[Case]:
    scans_of, private = Counter(series.origin.alias for series in index.series), frozenset(index.private)
    for series in sorted(index.series, key=lambda series: series.uid):
        alias = series.origin.alias
        yield Case(
            f"{alias}-series{safe_name(series.number or '0')}" if scans_of[alias] > 1 else alias,
            series,
            "scan",
            input=str(series),
            identity=digest(str(series.files[0].parent.resolve()), _part(series)),
            stamp=digest(stamp(series.files), series.fault),
            private=private,
        )
    for path, cause in index.damaged.items():
        yield replace(_failed(path, cause), name=f"damaged-{digest(path.name)[:6]}", private=private)


def _failed(path: Path, error: str) -> Case:
    return Case(safe_name(stem(path.resolve())), input=str(path), identity=digest(str(path.resolve())), error=error)
