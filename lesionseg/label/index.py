"""Which file of the studies is which case, kept in MONAI Label's `datastore_v2.json`."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from monailabel.datastore.local import DataModel, ImageLabelModel, LocalDatastoreModel

from lesionseg.label.case_files import CaseFiles, suffix_of
from monai_ext.files import write_text
from monai_ext.store import set_aside

log = logging.getLogger(__name__)
INDEX = "datastore_v2.json"


def read_index(studies: Path) -> LocalDatastoreModel:
    index = LocalDatastoreModel(name="new-dataset", description="New Dataset", images_dir=".")
    if (path := studies / INDEX).exists():
        try:
            index = LocalDatastoreModel.model_validate_json(path.read_bytes())
        except ValueError:
            log.warning("%s is damaged and is made anew; it is kept as %s", path, set_aside(path, "damaged").name)
    index.base_path = str(studies)
    return index


def write_index(studies: Path, index: LocalDatastoreModel) -> None:
    write_text(studies / INDEX, index.model_dump_json(exclude={"base_path"}, indent=2))


def entry(case: str, name: str, info: dict[str, object] | None = None) -> DataModel:
    """The index's entry for the file `name`, which is the case's name and a suffix."""
    return DataModel(ext=name.removeprefix(case), info={**(info or {}), "ts": int(time.time()), "name": name})


def reconcile(studies: Path, index: LocalDatastoreModel, files: CaseFiles) -> None:
    """Make the index list the files that are there now. A case keeps the name that it has.

    A new case is named after its file or link, without the suffix unless another case has that name.
    """
    images = {name for name in _files(studies) if suffix_of(name, files.image_suffixes)}
    labels = {tag.name: _files(tag) for tag in (studies / "labels").glob("[!.]*") if tag.is_dir()}
    cases = {case: known for case, known in index.objects.items() if case + known.image.ext in images}
    taken = {case.casefold() for case in cases}
    labelled = {case for names in labels.values() for name in names for case in _stems(name, files)}
    for name in sorted(images - {case + known.image.ext for case, known in cases.items()}):
        short = name.removesuffix(suffix_of(name, files.image_suffixes))
        case = name if short.casefold() in taken or short in images or name in labelled else short
        cases[case] = ImageLabelModel(image=entry(case, name))
        taken.add(case.casefold())
    for case, known in cases.items():
        known.labels = {tag: label for tag, label in known.labels.items() if case + label.ext in labels.get(tag, ())}
    for tag, names in labels.items():
        unlisted = [
            (owner, name)
            for name in names
            if (owner := case_of_label(name, cases, files)) and tag not in cases[owner].labels
        ]
        for case, name in sorted(unlisted, key=lambda pair: (studies / "labels" / tag / pair[1]).stat().st_mtime):
            cases[case].labels[tag] = entry(case, name)
    index.objects = cases


def case_of_label(name: str, cases: Collection[str], files: CaseFiles) -> str | None:
    return next((case for case in _stems(name, files) if case in cases), None)


def _stems(name: str, files: CaseFiles) -> Iterator[str]:
    for suffixes in (files.label_suffixes, (".seg.nrrd",)):
        if suffix := suffix_of(name, suffixes):
            yield name.removesuffix(suffix)


def _files(folder: Path) -> set[str]:
    with os.scandir(folder) as entries:
        return {item.name for item in entries if not item.name.startswith(".") and os.path.isfile(item)}  # noqa: PTH113
