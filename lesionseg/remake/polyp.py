"""The recipe of SDAFormer's shipped weights."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from data_prep.polyp import prepare_polyp
from lesionseg.loading import load
from lesionseg.remake.calibration import fit_confidence, fit_test_for_endoscopy
from lesionseg.remake.other_pictures import not_endoscopy, unusual_endoscopy
from lesionseg.remake.stages import Entry, Stages, entries
from monai_ext.datalist import as_cases
from monai_ext.files import walk
from monai_ext.inference.weights import save_weights
from monai_ext.io.images import read_image, write_image

#: PolypGen's sequences without a polyp. 04 to 07 are one procedure.
HEALTHY = {
    "training": ("01", "04", "05", "06", "07", "09", "11", "16", "20"),
    "validation": ("03", "14", "22"),
    "test": ("10", "19", "23"),
}


def remake_sdaformer(data: Path, stages: Stages) -> Path:
    """Two stages of the outline alone and their mean, one stage with the presence head, and its calibration."""
    prepared = prepare_polyp(data / "polyp", stages.folder / "data" / "polyp").folder
    polyps = {split: entries(prepared, [split]) for split in ("training", "validation")}
    healthy = {split: _healthy(data, numbers, stages.folder / "data" / "empty") for split, numbers in HEALTHY.items()}
    first = stages.train("first", "dino", polyps)
    mean = stages.average("mean", [first, stages.train("second", "dino_finish", polyps, first)])
    training = polyps["training"] + healthy["training"]
    gated = stages.train("gated", "dino_gate", polyps | {"training": training}, mean)
    other = entries(prepare_polyp(data / "more/polyp/other_hospital", stages.folder / "data" / "other").folder)
    other = [entry | {"set": "other-hospital"} for entry in other]
    model = load("sdaformer", precision="fp32", weights=gated, gate=False)
    frames, scans = [Path(entry["image"]) for entry in training], walk(data / "more/lung/slabs/imagesTr")[::3]
    fit_test_for_endoscopy(model, [*frames[::4], *unusual_endoscopy(frames[1::40])], not_endoscopy(scans, views=6))
    # Every second frame of the other hospital calibrates, and the rest are scored.
    fit_confidence(model, as_cases(polyps["validation"] + other[::2] + healthy["validation"]))
    save_weights(model.network, weights := stages.folder / "model.pt", half=True)
    stages.score("scores", weights, entries(prepared, ["test"]) + other[1::2] + healthy["test"])
    return weights


def _healthy(data: Path, numbers: tuple[str, ...], labels: Path) -> list[Entry]:
    result = []
    for frame in (frame for number in numbers for frame in walk(data / "more/polyp/polyp_free" / f"seq{number}")):
        rows, columns = read_image(frame).shape[:2]
        if not (label := labels / f"{columns}x{rows}.png").exists():
            write_image(label, np.zeros((rows, columns), bool))
        result.append({"image": str(frame), "label": str(label), "set": "healthy"})
    return result
