"""`lesionseg score`: any method's predictions against labels, paired by name."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from monai_ext.cores import usable_cores
from monai_ext.datalist import DATALIST, read_split
from monai_ext.errors import InputError
from monai_ext.evaluation.dicom_labels import DicomLabel, find_dicom_labels, pair_with_dicom, stack_of
from monai_ext.evaluation.mask_folders import find_masks, in_label_folders, pair_by_name
from monai_ext.evaluation.metrics import check_protocol, overlap_scores, pranet_scores, volume_scores
from monai_ext.evaluation.summary import Scores, summarise
from monai_ext.files import stem, walk
from monai_ext.io.annotations import Drawing, is_annotation, read_annotations
from monai_ext.io.dicom_index import index_dicom
from monai_ext.io.images import is_image
from monai_ext.io.label_choice import Choice
from monai_ext.io.label_classes import Label
from monai_ext.io.label_files import LabelFiles
from monai_ext.io.label_grid import place_mask
from monai_ext.io.label_images import read_picture_label
from monai_ext.io.label_legends import Legends
from monai_ext.io.label_volumes import as_volume, read_volume_label
from monai_ext.io.sorting import RECORD, unreadable
from monai_ext.io.structure_masks import DEFAULT_ROI
from monai_ext.io.structures import StructureFile
from monai_ext.io.volumes import Volume, is_volume

log = logging.getLogger(__name__)
_Reference = LabelFiles | Drawing | DicomLabel
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def score_files(predictions: Path, labels: Path, protocol: str = "default", roi: str | None = None) -> dict[str, Any]:
    """Every case's scores, and their means. Every label needs a prediction.

    Args:
        predictions: a mask or probability map, a folder of them, or the results of `segment`.
        labels: a file or folder of masks, annotations, RTSTRUCT or SEG. A prepared data set stands for its test labels.
        roi: the names, patterns, values or colours of the lesion, as for `prepare`.
    """
    check_protocol(protocol)
    references = _find_labels(labels, roi)
    pairs = _pair(predictions, references)
    for path in (*pairs.values(), *map(_path_of, references.values())):
        if fault := unreadable(path):
            raise InputError(f"{path}: {fault}")
    kinds = {not is_image(path) for path in pairs.values()} | set(map(_is_scan, references.values()))
    if len(kinds) > 1:
        raise InputError(f"{predictions} and {labels}: mix images and volumes; score one kind at a time")
    if kinds == {True} and protocol != "default":
        raise InputError(f"{labels}: the {protocol} protocol is for 2D images; leave --protocol out")
    choice = _choose(references, roi, labels)
    predicted = _Predictions([path for path in pairs.values() if is_image(path) or is_volume(path)], roi, predictions)

    def score(name: str) -> Scores:
        if kinds == {True}:
            return _score_scan(name, pairs[name], predicted, references[name], choice, negatives=roi is not None)
        return _score_frame(name, pairs[name], predicted, references[name], choice, protocol)

    return summarise(dict(zip(references, _in_threads(score, references), strict=True)))


class _Predictions:
    """Decides once for all `paths` whether they are probability maps, masks, or classes that `roi` chooses from."""

    def __init__(self, paths: list[Path], roi: str | None, source: Path) -> None:
        def read(path: Path) -> Label:
            return (read_volume_label if is_volume(path) else read_picture_label)(path, True).packed(with_levels=True)

        self.labels = dict(zip(paths, _in_threads(read, paths), strict=True))
        # A map that shows next to nothing looks like a mask, until its fellows give it away. JPEG makes all look soft.
        soft = any(label.soft and path.suffix.lower() not in (".jpg", ".jpeg") for path, label in self.labels.items())
        self._maps = {path for path, one in self.labels.items() if one.levels is not None and (soft or one.soft)}
        found: dict[object, Any] = {path: one.classes for path, one in self.labels.items() if path not in self._maps}
        try:
            self._choice = Choice(found, None, source, trusting=True)
        except InputError:
            if roi is None:
                raise
            self._choice = Choice(found, roi, source, trusting=True)
            self._choice.check_found()

    def levels(self, path: Path) -> np.ndarray:
        """The probabilities, from 0 to 255."""
        label = self.labels[path]
        if path in self._maps:
            return np.asarray(label.levels)
        return label.mask(self._choice.picked(label.classes)).view(np.uint8) * np.uint8(255)


def _find_labels(labels: Path, roi: str | None) -> Mapping[str, _Reference]:
    if (labels / DATALIST).is_file():
        listed = {case.name: case.labelled_files()[1] for case in read_split(labels, "test")}
        return {name: LabelFiles({path: None}, Legends([])) for name, path in listed.items()}
    files = walk(labels)
    others = [path for path in files if not (is_image(path) or is_volume(path) or unreadable(path))]
    index = index_dicom(path for path in others if not is_annotation(path))
    has_structures = index.structures or (index.damaged and labels.is_file())
    if has_structures and (not any(map(is_volume, files)) or (roi and index.series)):
        return find_dicom_labels(index)
    if not in_label_folders(labels, files):
        drawings = [one for path in filter(is_annotation, others) for one in _annotations(path)]
        named = {stem(Path(drawing.image)): drawing for drawing in drawings}
        if len(named) < len(drawings):
            raise InputError(f"{labels}: its annotations list several pictures of one name; score one file at a time")
        if named:
            return named
    # The names of the values may lie beside the folder of labels, as in nnU-Net's and CVAT's layouts.
    legends = Legends([*files, *(labels.absolute().parent / name for name in Legends.NAMES)])
    return {name: LabelFiles({path: None}, legends) for name, path in find_masks(labels, files).items()}


def _annotations(path: Path) -> list[Drawing]:
    """A damaged file could be a label that would be left out, unless it is the record of a case's results."""
    return [] if path.name == RECORD else read_annotations(path)


def _pair(predictions: Path, references: Mapping[str, _Reference]) -> dict[str, Path]:
    if predictions.is_file() and len(references) == 1:
        return dict.fromkeys(references, predictions)
    found = find_masks(predictions, walk(predictions))
    if dicom := {name: one for name, one in references.items() if isinstance(one, DicomLabel)}:
        return pair_with_dicom(found, dicom, predictions)
    return pair_by_name(found, references, predictions)


def _choose(references: Mapping[str, _Reference], roi: str | None, source: Path) -> Choice:
    classes = _in_threads(lambda one: one.classes if isinstance(one, Drawing) else one.classes(), references.values())
    is_dicom = any(isinstance(one, DicomLabel) for one in references.values())
    found: dict[object, Any] = dict(zip(map(_path_of, references.values()), classes, strict=True))
    choice = Choice(found, roi or (DEFAULT_ROI if is_dicom else None), source)
    # One label that lacks a value is a healthy case. A name that it lacks is more likely mistyped.
    if roi and (any(classes) if is_dicom else len(references) > 1 or not re.fullmatch(r"[\d,\s]+", roi)):
        choice.check_found()
    return choice


def _score_scan(
    name: str, path: Path, predicted: _Predictions, reference: _Reference, choice: Choice, negatives: bool
) -> Scores:
    prediction = as_volume(predicted.labels[path], predicted.levels(path) > 127) if is_volume(path) else None
    if isinstance(reference, DicomLabel):
        label, notes = reference.mask(choice, negatives, prediction)
    else:
        assert isinstance(reference, LabelFiles)
        masks, _, note = reference.masks(choice)
        label, notes = as_volume(*next(masks)[1:]), [note]
    if prediction is None:
        stack, opened = stack_of(label), StructureFile(path, "*")
        opened.roi = "*" if len(opened.classes) < 2 else choice.roi
        prediction = Volume(opened.place(stack).mask, label.oriented("LPS").affine)
    _tell(name, notes)
    # On the larger grid, since a cropped label would hide what was predicted beyond it.
    if prediction.voxels.size > label.voxels.size:
        label = place_mask(label, prediction, _path_of(reference))[0]
    else:
        prediction = place_mask(prediction, label, path)[0]
    return volume_scores(prediction.voxels, label.voxels, label.affine)


def _score_frame(
    name: str, path: Path, predicted: _Predictions, reference: _Reference, choice: Choice, protocol: str
) -> Scores:
    if isinstance(reference, Drawing):
        mask, note = reference.mask(choice.among(reference.classes, reference.path)), choice.note_on(reference.classes)
    else:
        assert isinstance(reference, LabelFiles)
        masks, _, note = reference.masks(choice)
        mask = next(masks)[2]
    _tell(name, [note])
    if (soft := predicted.levels(path)).shape != mask.shape:
        got, wanted = (f"{columns} x {rows}" for rows, columns in (soft.shape, mask.shape))
        raise InputError(f"{path}: is {got} but its label is {wanted}; save predictions at the label's size")
    return pranet_scores(soft, mask) if protocol == "pranet" else overlap_scores(soft > 127, mask)


def _path_of(reference: _Reference) -> Path:
    return next(iter(reference.files)) if isinstance(reference, LabelFiles) else reference.path


def _is_scan(reference: _Reference) -> bool:
    return isinstance(reference, DicomLabel) or is_volume(_path_of(reference))


def _tell(name: str, notes: list[str]) -> None:
    for note in filter(None, notes):
        log.warning("%s: %s", name, note)


def _in_threads(step: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    pool = ThreadPoolExecutor(min(usable_cores(), 4))
    try:
        return list(pool.map(step, items))
    finally:
        pool.shutdown(cancel_futures=True)
