"""The recipe of CPCATNet's shipped weights."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.lung import prepare_lung
from lesionseg.loading import load
from lesionseg.remake.stages import Entry, Stages, entries
from monai_ext.evaluation.lesions import parts
from monai_ext.evaluation.summary import as_text, mean_rows, summarise
from monai_ext.files import stem, walk, write_json
from monai_ext.io.volumes import Volume, write_volume
from monai_ext.lung.dataset import MODEL_LABELLED

log = logging.getLogger(__name__)
FOLDS = 3
#: The cleaning under which the first weights label the unlabelled scans: only what they are sure of.
_STRICT: dict[str, Any] = {"smooth_mm": 2.5, "speck_peak": 0.9, "even_evidence": None, "mirror": False}


def remake_cpcatnet(data: Path, stages: Stages) -> Path:
    """A common start, then a short branch for each fold of the whole scans, then the mean of the branches.

    The common start sees none of those scans, so each is scored by a branch that never saw it.
    """
    prepared = [prepare_lung(data / "lung" / name, stages.folder / "data" / name) for name in ("lung1", "crops")]
    few = [entry for collection in prepared for entry in entries(collection.folder)]
    cache: dict[str, Any] = {"cache_dir": stages.folder / "cache"}
    first = stages.train("first", "starter_long", {"training": few}, **cache)
    unlabelled = _model_labelled(data / "more" / "lung" / "unlabelled", first, stages.folder / "data" / "unlabelled")
    common = [*unlabelled, *few, *_pairs(data / "more" / "lung" / "slabs")]
    start = stages.train("common", "cohort", {"training": common}, first, **cache)
    whole, branches, scores = _pairs(data / "more" / "lung" / "whole"), [], dict[str, Any]()
    for fold in range(FOLDS):
        training = common + [entry for entry in whole if entry not in whole[fold::FOLDS]]
        branches.append(stages.train(f"fold{fold}", "cohort_finish", {"training": training}, start, seed=fold, **cache))
    for fold, weights in enumerate(branches):
        scores |= stages.score(f"scores{fold}", weights, whole[fold::FOLDS])["cases"]
    write_json(stages.folder / "scores.json", summary := summarise(scores))
    log.info("the whole scans, each left out in turn:\n%s", as_text(mean_rows(summary)))
    return stages.average("model", branches)


def _pairs(folder: Path) -> list[Entry]:
    return [{"image": str(path), "label": str(folder / "labelsTr" / path.name)} for path in walk(folder / "imagesTr")]


def _model_labelled(folder: Path, weights: Path, labels: Path) -> list[Entry]:
    """Each scan has a tumour somewhere. The model's largest finding is taken for it, so that training keeps away."""
    model, result = load("cpcatnet", precision="fp32", weights=weights, **_STRICT), []
    for image in walk(folder):
        if not (label := labels / f"{stem(image)}.nii.gz").exists():
            found = model(image)
            if not (lesions := parts(found.mask)):
                continue
            largest = np.zeros_like(found.mask)
            largest[lesions[0].box] = lesions[0].inside
            write_volume(label, Volume(largest, found.image.affine))
        result.append({"image": str(image), "label": str(label), "set": MODEL_LABELLED})
    return result
