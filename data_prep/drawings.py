"""Finding the pictures that COCO, LabelMe and CVAT files describe."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from data_prep.jobs import Skipped
from data_prep.layout import given_split
from monai_ext.errors import InputError
from monai_ext.files import digest, safe_name, stem
from monai_ext.io.annotations import Drawing, is_annotation, read_annotations


def find_drawings(
    root: Path, files: Sequence[Path], pictures: Sequence[Path], skipped: list[Skipped]
) -> dict[Path, Drawing]:
    """The drawing of each of the `pictures` that one of the `files` describes. The rest are added to `skipped`."""

    def skip(name: str, path: Path, reason: str) -> None:
        skipped.append(Skipped(name, str(path.relative_to(root)), reason, [path]))

    by_stem, found = defaultdict(list), defaultdict(list)
    for picture in pictures:
        by_stem[stem(picture).casefold()].append(picture)
    for path in (path for path in files if is_annotation(path) and path.is_file()):
        try:
            drawings = read_annotations(path)
        except InputError as error:
            skip(f"damaged-{digest(str(path.relative_to(root)))[:6]}", path, str(error))
            continue
        for drawing in drawings:
            name = stem(Path(drawing.image))
            # LabelMe's file lies beside its picture, and both may have been renamed since.
            candidates = by_stem.get(name.casefold()) or (
                by_stem.get(path.stem.casefold()) if drawing.upright else None
            )
            if len(best := _likeliest(drawing, candidates or [])) == 1:
                found[best[0]].append(drawing)
            else:
                cause = (
                    "several pictures have its name; put the file beside its own" if best else "it is not here; add it"
                )
                skip(safe_name(name), path, f"an annotation file lists this picture, but {cause}")
    for picture, drawings in found.items():
        if len({repr(drawing.shapes) for drawing in drawings}) > 1:
            skip(safe_name(stem(picture)), picture, "several annotation files outline it differently; keep one")
    return {picture: all_[0] for picture, all_ in found.items() if len({repr(one.shapes) for one in all_}) == 1}


def split_of(drawing: Drawing) -> str | None:
    """COCO gives the split in the file's name: `instances_val.json`."""
    if drawing.upright:
        return None
    return given_split(re.split(r"[\W_]+", drawing.path.stem), whole_names=True)


def _likeliest(drawing: Drawing, candidates: Sequence[Path]) -> list[Path]:
    """Those that share most of the listed path, then lie nearest to the file, then share its split."""
    listed = PurePosixPath(drawing.image.casefold()).parts[::-1]

    def score(picture: Path) -> tuple[int, int, bool]:
        ending = _shared(listed, [part.casefold() for part in picture.parts[::-1]])
        folders = _shared(drawing.path.parts, picture.parts)
        return ending, folders, given_split(picture.parts[folders:-1]) == split_of(drawing)

    best = max(map(score, candidates), default=None)
    return [picture for picture in candidates if score(picture) == best]


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many parts two paths begin with alike."""
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
