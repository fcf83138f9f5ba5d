"""`lesionseg prepare polyp`: colonoscopy frames with masks, or with the outlines of an annotation tool."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from data_prep.collection import list_collection
from data_prep.dataset import Request, build, opened
from data_prep.drawings import find_drawings, split_of
from data_prep.fingerprints import pixels_code
from data_prep.jobs import Converted, Job, Prepared, Skipped
from data_prep.layout import given_split, public_folders, videos_of
from data_prep.pairs import Pair, find_pairs, unpaired
from data_prep.patterns import pairs_by_pattern
from monai_ext.errors import InputError
from monai_ext.files import digest, safe_name, unique_names
from monai_ext.io.annotations import Drawing
from monai_ext.io.images import is_image, read_image, write_image
from monai_ext.io.label_choice import Choice
from monai_ext.io.label_files import LabelFiles
from monai_ext.io.label_images import fit_mask, read_header
from monai_ext.io.label_legends import Legends

log = logging.getLogger(__name__)
TEST_SHARE = 0.1
#: Whether masks are drawn on the pixels as they are stored, before the EXIF orientation; None if nothing tells.
_Turns = Callable[[], bool | None]


def prepare_polyp(
    source: Path,
    out: Path,
    seed: int | None = None,
    *,
    roi: str | None = None,
    images: str | None = None,
    labels: str | None = None,
) -> Prepared:
    """Make or update the data set `out` from the frames under `source`.

    Args:
        seed: draws the split of new frames and videos.
        roi: the names, patterns, values or colours of the polyp; by default the labels' one class.
        images, labels: patterns for a layout that is not recognised, such as `raw/{case}.jpg`.
    """
    files = list_collection(source, out)
    pictures, unusable = list(filter(is_image, files)), list[Skipped]()
    pairs, left = (
        pairs_by_pattern(source, pictures, images, labels) if images or labels else find_pairs(source, pictures)
    )
    bare = {one.path: one for one in left if not one.is_label}
    drawings = {}
    if bare and not images:
        found = find_drawings(source, files, [*bare, *(pair.image.path for pair in pairs)], unusable)
        drawings = {path: drawing for path, drawing in found.items() if path in bare}
    pairs += [Pair(bare[path], {}) for path in sorted(drawings)]
    if not pairs:
        cause = f" ({unusable[0].reason})" if unusable else ""
        raise InputError(
            f"{source}: no image has a mask of the same name or an annotation{cause}; "
            "use folders such as images/ and masks/, or name yours with --images and --labels"
        )
    unusable += unpaired(source, [one for one in left if one.path not in drawings])
    with opened(out):
        jobs = _jobs(pairs, drawings, source, Legends(files))
        return build(Request(source, out, "frame", TEST_SHARE, roi, seed), jobs, unusable)


def _jobs(pairs: Sequence[Pair], drawings: dict[Path, Drawing], source: Path, legends: Legends) -> list[Job]:
    paths = [(*pair.image.group, pair.image.name) for pair in pairs]
    ranks = unique_names("/".join(map(safe_name, parts)) for parts in paths)
    videos, turns, jobs = videos_of(paths, [pair.image.nested for pair in pairs]), _habit(pairs, drawings), []
    for pair, rank, video in zip(pairs, ranks, videos, strict=True):
        image, drawing = pair.image, drawings.get(pair.image.path)
        split = given_split(image.group)
        test_set = image.group[-1] if split == "test" else None
        folders = [*public_folders(image.group[:-1]), safe_name(test_set)] if test_set else public_folders(image.group)
        label = drawing or LabelFiles(pair.labels, legends)
        jobs.append(
            Job(
                "/".join([*folders, image.shown_name]),
                str(image.path.relative_to(source)),
                [image.path],
                list(pair.labels),
                label.classes if isinstance(label, LabelFiles) else partial(list, label.classes),
                partial(_convert, image.path, label, turns),
                rank,
                label.naming if isinstance(label, LabelFiles) else digest(label.shape, label.classes, label.shapes),
                pair.patient or video,
                split=split or (split_of(drawing) if drawing else None),
                test_set=test_set,
                details={"label": str(drawing.path)} if drawing else {},
            )
        )
    drawn = [job for job in jobs if job.split is None]
    one_video = len(drawn) > 1 and drawn[0].patient and all(job.patient == drawn[0].patient for job in drawn)
    if one_video and not any(job.split == "validation" for job in jobs):
        log.warning("%s: all frames seem to be of one video, so they are split frame by frame", source)
        for job in drawn:
            job.patient = None
    return jobs


def _habit(pairs: Sequence[Pair], drawings: dict[Path, Drawing]) -> _Turns:
    """The masks of frames that are turned by a quarter show by their size how the collection's tool drew."""

    @cache
    def turns() -> bool | None:
        seen = set()
        for pair in pairs:
            shape, orientation = read_header(pair.image.path)
            if orientation > 4 and shape[0] != shape[1]:
                drawing = drawings.get(pair.image.path)
                drawn, its = (drawing.shape, 1) if drawing else read_header(next(iter(pair.labels)))
                seen |= {drawn == shape} if its == 1 and drawn in (shape, shape[::-1]) else set()
        return seen.pop() if len(seen) == 1 else None

    return turns


def _convert(image: Path, label: LabelFiles | Drawing, turns: _Turns, choice: Choice, folder: Path) -> Converted:
    pixels, orientation = read_image(image), read_header(image)[1]
    if isinstance(label, Drawing):
        chosen = choice.among(label.classes, label.path)
        roi, note = choice.describe(chosen), choice.note_on(label.classes)
        drawn = [(label.path, label.mask(chosen), label.upright)]
    else:
        masks, roi, note = label.masks(choice)
        # A mask with an orientation of its own has been turned by it.
        drawn = [(path, mask, orientation != 1 and read_header(path)[1] != 1) for path, _, mask in masks]
    mask = np.zeros(pixels.shape[:2], bool)
    for path, part, upright in drawn:
        mask |= fit_mask(part, path, mask.shape, orientation, (lambda: False) if upright else turns)
    name = "image.jpg" if image.suffix.lower() in (".jpg", ".jpeg") else "image.png"
    if name == "image.jpg":  # As it is: PNG would be ten times the size.
        shutil.copyfile(image, folder / name)
    else:
        write_image(folder / name, pixels)
    write_image(folder / "label.png", mask)
    facts = {"roi": roi, "polyp_share": np.count_nonzero(mask) / mask.size, "note": note}
    return Converted(name, "label.png", pixels_code(pixels), facts)
