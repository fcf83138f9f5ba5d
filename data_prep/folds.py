"""Cross-validation folds of a prepared data set."""

from __future__ import annotations

import hashlib
from pathlib import Path

from data_prep.splits import assign_splits
from monai_ext.case import Case
from monai_ext.datalist import SPLITS, read_split
from monai_ext.errors import InputError, whole_number


def make_folds(dataset_dir: Path, count: int) -> list[dict[str, list[Case]]]:
    """Each fold's splits. Every patient is tested in one fold; a tenth of the others validate.

    Named test sets, such as a published benchmark's, stay out of the folds. A case without a `patient` is its own.
    """
    whole_number("--folds", count, least=2)
    by_patient: dict[str, list[Case]] = {}
    for split in SPLITS:
        for case in read_split(dataset_dir, split, required=False):
            if split != "test" or case.test_set is None:
                by_patient.setdefault(case.patient or f"{split}/{case.name}", []).append(case)
    if len(by_patient) < count:
        raise InputError(f"{dataset_dir}: has {len(by_patient)} patients, too few for {count} folds; ask for fewer")
    order = sorted(by_patient, key=lambda patient: hashlib.sha256(patient.encode()).digest())
    folds = []
    for fold in range(count):
        homes = assign_splits(set(order), dict.fromkeys(order[fold::count], "test"), test_share=0, seed=fold)
        folds.append(
            {
                split: [case for patient, cases in by_patient.items() if homes[patient] == split for case in cases]
                for split in SPLITS
            }
        )
    return folds
