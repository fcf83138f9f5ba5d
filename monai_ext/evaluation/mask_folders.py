"""Finding the masks in a folder, and pairing predictions with labels by name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from monai_ext.errors import InputError
from monai_ext.files import stem
from monai_ext.io.images import is_image
from monai_ext.io.label_names import IMAGE_WORDS, LABEL_WORDS, is_companion, without_tag
from monai_ext.io.sorting import RECORD
from monai_ext.io.volumes import is_volume

_LABEL = re.compile(rf"(?:{LABEL_WORDS})(?:tr|ts|val)?", re.IGNORECASE)
_ENDING = re.compile(rf"[ _.-](?:{LABEL_WORDS})$", re.IGNORECASE)
#: What `segment` writes beside a mask. Its record may have been left behind by a copy.
_BY_PRODUCTS = re.compile(r"preview|probability|edited-.*mask")


def in_label_folders(root: Path, files: Sequence[Path]) -> list[Path]:
    """The pictures and volumes in folders that are called masks, labels or the like."""
    base = root if root.is_dir() else root.parent
    masks = (path for path in files if is_image(path) or is_volume(path))
    return [path for path in masks if any(map(_LABEL.fullmatch, path.relative_to(base).parts[:-1]))]


def find_masks(root: Path, files: Sequence[Path]) -> dict[str, Path]:
    """The masks among the `files` under `root`, by `SET/NAME`. Images that lie beside them are left out."""
    base = root if root.is_dir() else root.parent
    results = {path.parent for path in files if path.name == RECORD}
    results &= {path.parent for path in files if stem(path) in ("mask", "preview")}
    homes = {path.parent for path in files if _LABEL.fullmatch(stem(path))}
    masks = [
        path
        for path in files
        if (is_image(path) or is_volume(path))
        and path.name != "preview.png"
        and (stem(path) == "mask" or path.parent not in results)
        and not (path.parent in homes and (_BY_PRODUCTS.fullmatch(stem(path)) or _is_image_word(stem(path))))
        and not is_companion(path.relative_to(base))
    ]
    masks = in_label_folders(root, masks) or masks
    labelled = {path.with_name(_ENDING.sub("", stem(path)) or "_") for path in masks if _ENDING.search(stem(path))}
    found: dict[str, Path] = {}
    for path in (path for path in masks if path.with_name(stem(path)) not in labelled):
        folders = [part for part in without_tag(path.relative_to(base).parts[:-1]) if not _LABEL.fullmatch(part)]
        # `segment` writes NAME/mask.png.
        name = "/".join(folders if _LABEL.fullmatch(stem(path)) and folders else [*folders, stem(path)])
        if found.setdefault(name, path) != path:
            raise InputError(f"{path} and {found[name].name}: have one name; keep one")
    if not found:
        raise InputError(f"{root}: holds no masks; give a folder of images or volumes")
    return found


def pair_by_name(predictions: dict[str, Path], names: Iterable[str], folder: Path) -> dict[str, Path]:
    """The prediction for each of the labels' `names`. Refuses if one has none."""
    by_name = {_ENDING.sub("", name).casefold(): path for name, path in predictions.items()}
    by_name |= {name.casefold(): path for name, path in predictions.items()}
    ends: dict[str, set[Path]] = defaultdict(set)
    for name, path in by_name.items():
        ends[name.rpartition("/")[2]].add(path)
    pairs: dict[str, Path | None] = {}
    for name in names:
        key = name.casefold() if name.casefold() in by_name else _ENDING.sub("", name).casefold()
        # One side may lack the test set's folder, as long as each prediction serves one label.
        parts = key.split("/")
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        nested = {by_name[tail] for tail in tails if tail in by_name}
        matches = {by_name[key]} if key in by_name else nested or (ends[key] if len(parts) == 1 else set())
        pairs[name] = min(matches) if len(matches) == 1 else None
    return complete(pairs, folder)


def complete(pairs: dict[str, Path | None], folder: Path) -> dict[str, Path]:
    """`pairs`, provided that each label has a prediction of its own."""
    missing = [name for name, path in pairs.items() if path is None]
    if missing or len(set(pairs.values())) < len(pairs):
        which = f"{len(missing)} of {len(pairs)} labels (first: {missing[0]})" if missing else "each test set"
        raise InputError(
            f"{folder}: no single prediction for {which}; add them, since a mean without them would flatter"
        )
    return {name: path for name, path in pairs.items() if path}


def _is_image_word(name: str) -> bool:
    return re.fullmatch(IMAGE_WORDS, name, re.IGNORECASE) is not None
