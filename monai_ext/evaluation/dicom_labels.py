"""RTSTRUCT and SEG files as the labels of `lesionseg score`."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_ext.case import Case
from monai_ext.content import Contents
from monai_ext.errors import InputError
from monai_ext.evaluation.mask_folders import complete
from monai_ext.files import stem
from monai_ext.io.dicom_records import DicomIndex, Series
from monai_ext.io.dicom_series import Stack, stack_series
from monai_ext.io.label_choice import Choice
from monai_ext.io.label_classes import LabelClass
from monai_ext.io.sorting import dicom_cases, with_content
from monai_ext.io.structure_links import link_structures
from monai_ext.io.structure_masks import Outlines, classes_of, outline_series
from monai_ext.io.volumes import SWAP_LPS_RAS, Volume
from monai_ext.results.records import read_record


@dataclass(frozen=True)
class DicomLabel:
    """The structure files of one series. Where no CT is given, they are those of one patient, and `case` is None."""

    links: list[Outlines]
    case: Case | None

    @property
    def path(self) -> Path:
        return self.links[0].structures.path

    @property
    def series(self) -> Series | None:
        return self.case.image if self.case and isinstance(self.case.image, Series) else None

    def classes(self) -> list[LabelClass]:
        return classes_of(self.links)

    def mask(self, choice: Choice, negatives: bool, prediction: Volume | None) -> tuple[Volume, list[str]]:
        """On the grid of its series, or else of the `prediction`; with notes."""
        series = self.series
        if series:
            stack = stack_series(series)
        elif prediction:
            stack = stack_of(prediction)
        else:
            raise InputError(f"{self.path}: neither it nor its prediction has a grid; give its CT series with it")
        region, notes = outline_series(self.links, stack, choice, negatives)
        return Volume(region.mask, SWAP_LPS_RAS @ stack.affine_lps), notes


def stack_of(volume: Volume) -> Stack:
    """The axial slices of a volume."""
    upright = volume.oriented("LPS")
    columns, rows, slices = upright.voxels.shape
    return Stack([], np.arange(slices, dtype=float), 1.0, (columns, rows, slices), SWAP_LPS_RAS @ upright.affine)


def find_dicom_labels(index: DicomIndex) -> dict[str, DicomLabel]:
    """By the name that `segment` gives the series. A file that cannot be placed is an error, and never left out."""
    if index.damaged:
        raise InputError(next(iter(index.damaged.values())))
    grouped: dict[str, list[Outlines]] = defaultdict(list)
    if not index.series:
        for structures in index.structures:
            grouped[structures.origin.alias].append(Outlines(structures))
        return {name: DicomLabel(links, None) for name, links in grouped.items()}
    links, faults = link_structures(index)
    if faults:
        raise InputError(next(iter(faults.values())))
    for link in links:
        grouped[link.series.key].append(link)
    cases = [case for case in dicom_cases(index) if isinstance(case.image, Series) and case.image.key in grouped]
    repeats, labels = Counter[str](), {}
    for case in sorted(cases, key=lambda case: (case.name, case.study_date)):
        repeats[case.name] += 1
        name = case.name + f"-{repeats[case.name]}" * (repeats[case.name] > 1)
        labels[name] = DicomLabel(grouped[str(case.part[0])], case)
    return labels


def pair_with_dicom(predictions: dict[str, Path], labels: dict[str, DicomLabel], folder: Path) -> dict[str, Path]:
    """The results of `segment` say which series they are of. Others are named by patient ID, or by a folder."""
    by_content = {record.content: path for path in predictions.values() if (record := read_record(path.parent))}
    by_name = {name.rpartition("/")[2].casefold(): path for name, path in predictions.items()}
    names = {name: _names_of(name, label) for name, label in labels.items()}
    owners = Counter(one for its in names.values() for one in set(its))
    pairs: dict[str, Path | None] = {}
    for name, label in labels.items():
        content = with_content(label.case, Contents()).content if label.case and any(by_content) else None
        named = (by_name[one] for one in names[name] if one in by_name and owners[one] == 1)
        pairs[name] = (content and by_content.get(content)) or next(named, None)
    return complete(pairs, folder)


def _names_of(name: str, label: DicomLabel) -> list[str]:
    series, alias = label.series, label.links[0].structures.origin.alias
    names = [label.case.name if label.case else name]
    if series:
        names += [f"{series.origin.alias}-{series.key[:6]}", series.origin.alias, *series.files[0].parts[-2:-5:-1]]
    return [one.casefold() for one in (*names, alias, stem(label.path), label.path.parent.name)]
