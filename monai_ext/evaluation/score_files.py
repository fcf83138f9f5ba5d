"""`lesionseg score`: any method's predictions against labels, paired by name."""

from __future__ import annotations

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from monai_ext.datalist import DATALIST, read_split
from monai_ext.errors import InputError
from monai_ext.evaluation.metrics import check_protocol, overlap_scores, pranet_scores, volume_scores
from monai_ext.evaluation.summary import Scores, summarise
from monai_ext.files import stem, walk
from monai_ext.io.images import is_image
from monai_ext.io.label_images import read_grey, read_mask
from monai_ext.io.label_volumes import read_label
from monai_ext.io.volumes import is_volume

_LABEL_FOLDER = re.compile(r"masks?|labels?(tr|ts)?|ground[ _-]?truths?|gts?", re.IGNORECASE)


def score_files(predictions: Path, labels: Path, protocol: str = "default") -> dict[str, Any]:
    """Every label needs a prediction. Give two files or two folders; a prepared data set stands for its test labels."""
    check_protocol(protocol)
    if predictions.is_file() and labels.is_file():
        pairs = {stem(labels): (predictions, labels)}
    elif (labels / DATALIST).is_file():
        listed = {case.name: case.labelled_files()[1] for case in read_split(labels, "test")}
        pairs = _pair(_masks(predictions), listed, predictions)
    else:
        pairs = _pair(_masks(predictions), _masks(labels), predictions)
    if len({is_volume(path) for pair in pairs.values() for path in pair}) > 1:
        raise InputError(f"{predictions} and {labels}: mix images and volumes; score one kind at a time")
    with ThreadPoolExecutor(4) as pool:
        scores = pool.map(lambda pair: _score(pair[0], pair[1], protocol), pairs.values())
        return summarise(dict(zip(pairs, scores, strict=True)))


def _masks(root: Path) -> dict[str, Path]:
    """By `SET/NAME`. Where some folders are called masks or labels, the others hold the images and are left out."""
    files = [path for path in walk(root) if (is_image(path) or is_volume(path)) and path.name != "preview.png"]
    base = root if root.is_dir() else root.parent
    files = [path for path in files if any(map(_LABEL_FOLDER.fullmatch, path.relative_to(base).parts[:-1]))] or files
    if not files:
        raise InputError(f"{root}: holds no masks; give a folder of images or volumes")
    found: dict[str, Path] = {}
    for path in files:
        folders = [part for part in path.relative_to(base).parts[:-1] if not _LABEL_FOLDER.fullmatch(part)]
        # `segment` writes NAME/mask.png.
        name = "/".join(folders if stem(path) == "mask" and folders else [*folders, stem(path)])
        if found.setdefault(name, path) != path:
            raise InputError(f"{path} and {found[name].name}: have one name; keep one")
    return found


def _pair(predictions: dict[str, Path], labels: dict[str, Path], folder: Path) -> dict[str, tuple[Path, Path]]:
    by_name = {name.casefold(): path for name, path in predictions.items()}
    ends: dict[str, list[Path]] = defaultdict(list)
    for name, path in by_name.items():
        ends[name.rpartition("/")[2]].append(path)
    pairs, missing = {}, []
    for name, label in labels.items():
        # One side may lack the test set's folder, as long as each prediction serves one label.
        key, end = name.casefold(), name.casefold().rpartition("/")[2]
        nested = [path for other, path in by_name.items() if key.endswith(f"/{other}")] if key not in by_name else []
        matches = [by_name[key]] if key in by_name else nested or (ends[end] if key == end else [])
        if len(matches) == 1:
            pairs[name] = (matches[0], label)
        else:
            missing.append(name)
    if missing or len({prediction for prediction, _ in pairs.values()}) < len(pairs):
        which = f"{len(missing)} of {len(labels)} labels (first: {missing[0]})" if missing else "each test set"
        raise InputError(
            f"{folder}: no single prediction for {which}; add them, since a mean without them would flatter"
        )
    return pairs


def _score(prediction_path: Path, label_path: Path, protocol: str) -> Scores:
    if is_volume(label_path):
        if protocol != "default":
            raise InputError(f"{label_path}: the {protocol} protocol is for 2D images; leave --protocol out")
        label = read_label(label_path)
        return volume_scores(read_label(prediction_path, label).voxels, label.voxels, label.affine)
    soft, mask = read_grey(prediction_path), read_mask(label_path)
    if soft.shape != mask.shape:
        got, wanted = (f"{columns} x {rows}" for rows, columns in (soft.shape, mask.shape))
        raise InputError(f"{prediction_path}: is {got} but its label is {wanted}; save predictions at the label's size")
    return pranet_scores(soft, mask) if protocol == "pranet" else overlap_scores(soft > 127, mask)
