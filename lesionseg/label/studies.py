"""The studies folder as MONAI Label's datastore: it checks what arrives, and keeps what that replaces."""

from __future__ import annotations

import filecmp
import itertools
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fastapi import HTTPException
from monailabel.datastore.local import ImageLabelModel, LocalDatastore

from lesionseg.label.case_files import CaseFiles, suffix_of
from lesionseg.label.index import case_of_label, entry, read_index, reconcile, write_index
from monai_ext.errors import InputError
from monai_ext.files import atomic
from monai_ext.store import locked, set_aside

#: In a case's info, the other names under which viewers have uploaded it.
_UPLOADED_AS = "uploaded_as"
_NOT_IN_A_FILE_NAME = re.compile(r'[/\\:*?"<>|\x00-\x1f]|^[. ]')
_LONGEST_NAME_BYTES = 160


class Studies(LocalDatastore):
    """Images at the folder's top level, and their labels in `labels/TAG/`. Processes and threads may share it.

    The stock store answers the questions. It changes nothing, since it would overwrite labels and follow links.
    """

    def __init__(self, folder: Path, files: CaseFiles) -> None:
        self.folder, self.files = folder, files
        for tag in ("final", "original"):
            (folder / "labels" / tag).mkdir(parents=True, exist_ok=True)
        self.refresh()

    def refresh(self) -> None:
        with self._editing():
            pass

    def case(self, name: str) -> str:
        """The case that a client means by `name`."""
        if (case := self._own_name(name) or self._uploaded_as(name)) is None:
            raise HTTPException(404, f"the studies have no image {name!r}; upload it first")
        return case

    def path(self, name: str) -> Path:
        """A case's file. A link is not followed: its name is the case's, and its target's may be a patient's."""
        case = self.case(name)
        return self.folder / (case + self._datastore.objects[case].image.ext)

    def labelled(self) -> dict[str, tuple[Path, Path]]:
        """The image and the final label of each case that has one."""
        return {
            case: (self.path(case), self.folder / "labels" / "final" / (case + known.labels["final"].ext))
            for case, known in sorted(self._datastore.filter_by_tag("final").items())
        }

    def get_image_uri(self, image_id: str) -> str:
        return str(self.path(image_id))

    def datalist(self, full_path: bool = True) -> list[dict[str, Any]]:
        return [{"image": str(image), "label": str(label)} for image, label in self.labelled().values()]

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        """Slicer uploads a case that was opened by hand before it submits a label, and goes on using its own name."""
        upload = Path(image_filename)
        with _refusing(upload, f"the image {image_id!r}"), TemporaryDirectory() as scratch:
            stored = self.files.as_case(upload, Path(scratch))
            if not (suffix := suffix_of(stored.name, self.files.image_suffixes)):
                raise InputError(f"{upload}: must be one of {', '.join(self.files.image_suffixes)}")
            image = self.files.read(stored)
            with self._editing():
                near = [self._own_name(image_id), self._uploaded_as(image_id), *self._named_within(image_id)]
                case = next((case for case in dict.fromkeys(near) if case and self._holds(case, image)), None)
                if case is None and near[0]:
                    raise HTTPException(
                        409,
                        f"the studies have another image called {image_id!r}, which is kept; give yours another name "
                        "(in Slicer, rename the volume and press Upload, then Submit Label again)",
                    )
                if case is None:
                    case = self._free_name(image_id)
                    _copy(stored, self.folder / (case + suffix))
                    self._datastore.objects[case] = ImageLabelModel(image=entry(case, case + suffix, image_info))
                self._remember(image_id, case)
        return case

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        case, label, tag = self.case(image_id), Path(label_filename), checked_tag(label_tag)
        with _refusing(label, f"the label of {case!r}"), TemporaryDirectory() as scratch:
            if not (suffix := suffix_of(label.name, self.files.label_suffixes)):
                raise InputError(f"{label}: must be one of {', '.join(self.files.label_suffixes)}")
            self.files.copy_label(label, self.path(case), self.files.read(self.path(case)), Path(scratch, "label"))
        target = self.folder / "labels" / tag / (case + suffix.lower())
        with self._editing():
            earlier = self._label_files(case, tag)
            for path in earlier:
                if not filecmp.cmp(path, label, shallow=False):
                    self._keep(path, tag)
            _copy(label, target)
            for path in earlier:
                if not path.samefile(target):
                    path.unlink()
            self._datastore.objects[case].labels[tag] = entry(case, target.name, label_info)
        return case

    def remove_label(self, label_id: str, label_tag: str) -> None:
        with self._editing():
            self._remove_label(self.case(label_id), checked_tag(label_tag))

    def remove_image(self, image_id: str) -> None:
        with self._editing():
            case = self.case(image_id)
            for tag in list(self._datastore.objects[case].labels):
                self._remove_label(case, tag)
            self.path(case).unlink()
            del self._datastore.objects[case]

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        with self._editing():
            self._datastore.objects[self.case(image_id)].image.info.update(info)

    def update_label_info(self, label_id: str, label_tag: str, info: dict[str, Any]) -> None:
        with self._editing():
            if (label := self._datastore.label(self.case(label_id), label_tag)) is None:
                raise HTTPException(404, f"{label_id!r} has no label {label_tag!r}")
            label.info.update(info)

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """Hold the folder's lock, with an index that is up to date, and write the index if it changes."""
        with locked(self.folder / ".lock"):
            index = read_index(self.folder)
            stored = index.model_dump()
            reconcile(self.folder, index, self.files)
            self._datastore = index
            yield
            if index.model_dump() != stored:
                write_index(self.folder, index)

    def _own_name(self, name: str) -> str | None:
        """Slicer names a volume after its file, with or without the suffix."""
        cases = self._datastore.objects
        if name in cases:
            return name
        return next((case for case, known in cases.items() if case + known.image.ext == name), None)

    def _uploaded_as(self, name: str) -> str | None:
        cases = self._datastore.objects.items()
        return next((case for case, known in cases if name in known.image.info.get(_UPLOADED_AS, ())), None)

    def _named_within(self, name: str) -> list[str]:
        """The cases whose names begin `name`. Slicer calls a volume that it loads twice `c5_1`."""
        starts = (name[: found.start()] for found in re.finditer(r"[\W_]", name))
        return [start for start in starts if start in self._datastore.objects]

    def _remember(self, name: str, case: str) -> None:
        """Many patients' series share a name such as `2: Thorax`, so it stands for the latest of them."""
        if earlier := self._uploaded_as(name):
            self._datastore.objects[earlier].image.info[_UPLOADED_AS].remove(name)
        if self._own_name(name) is None:
            self._datastore.objects[case].image.info.setdefault(_UPLOADED_AS, []).append(name)

    def _holds(self, case: str, image: Any) -> bool:
        try:
            return self.files.is_same(self.files.read(self.path(case)), image)
        except InputError:
            return False

    def _free_name(self, name: str) -> str:
        """One that no case, file or leftover label has, in any letter case."""
        safe = _NOT_IN_A_FILE_NAME.sub("_", name).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore") or "case"
        names = [path.name for path in (*self.folder.iterdir(), *self.folder.glob("labels/*/*"))]
        stems = [name.removesuffix(suffix_of(name, self.files.label_suffixes)) for name in names]
        taken = {name.casefold() for name in (*self._datastore.objects, *stems)}
        choices = itertools.chain([safe], (f"{safe}-{number}" for number in itertools.count(2)))
        return next(choice for choice in choices if choice.casefold() not in taken)

    def _label_files(self, case: str, tag: str) -> list[Path]:
        paths = (self.folder / "labels" / tag).glob("*")
        cases = self._datastore.objects
        return [path for path in paths if case_of_label(path.name, cases, self.files) == case and path.is_file()]

    def _remove_label(self, case: str, tag: str) -> None:
        for path in self._label_files(case, tag):
            self._keep(path, tag)
            path.unlink()
        self._datastore.objects[case].labels.pop(tag, None)

    def _keep(self, label: Path, tag: str) -> None:
        """Copy a label to `lesionseg/earlier/TAG/`, named after the time when it was saved."""
        _copy(label, kept := self.folder / "lesionseg" / "earlier" / tag / label.name)
        set_aside(kept, time.strftime("%Y%m%d-%H%M%S", time.localtime(label.stat().st_mtime)))


def checked_tag(tag: object) -> str:
    if not isinstance(tag, str) or not tag or _NOT_IN_A_FILE_NAME.search(tag):
        raise InputError(f"the tag {tag!r} cannot be a folder's name; leave out slashes and a leading dot")
    return tag


def _copy(source: Path, target: Path) -> None:
    with atomic(target) as partial:
        shutil.copyfile(source, partial)


@contextmanager
def _refusing(upload: Path, called: str) -> Iterator[None]:
    """A client knows nothing of the temporary file that its upload is in."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{str(error).replace(str(upload), called)}. Nothing was saved") from None
