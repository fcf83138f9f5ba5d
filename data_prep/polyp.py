"""`lesionseg prepare polyp`: folders of colonoscopy frames and masks."""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from data_prep.dataset import Job, Prepared, build
from data_prep.pairs import Pair, find_pairs
from monai_ext.errors import InputError
from monai_ext.files import atomic, safe_name, unique_names, walk
from monai_ext.io.images import is_image, read_image, write_image
from monai_ext.io.label_images import read_mask_for

TEST_SHARE = 0.1


def prepare_polyp(source: Path, out: Path, seed: int = 0) -> Prepared:
    """Folders named as test data become test sets; a collection without any gives a tenth of its images."""
    pairs, unpaired = find_pairs(source, filter(is_image, walk(source, skip=out)))
    if not pairs:
        raise InputError(f"{source}: no image has a mask of the same name; use folders such as images/ and masks/")
    names = unique_names("/".join(map(safe_name, (*pair.group, pair.name))) for pair in pairs)
    jobs = [
        Job(
            name,
            str(pair.image.relative_to(source)),
            [pair.image, pair.label],
            partial(_convert, pair, name, out),
            split="test" if pair.is_test else None,
            test_set=pair.group[-1] if pair.is_test else None,
        )
        for pair, name in zip(pairs, names, strict=True)
    ]
    return build(out, jobs, unpaired, TEST_SHARE, seed)


def _convert(pair: Pair, name: str, out: Path) -> dict[str, Any]:
    pixels = read_image(pair.image)
    mask = read_mask_for(pair.label, pair.image, pixels.shape[:2])
    jpeg = pair.image.suffix.lower() in (".jpg", ".jpeg")
    image, label = f"images/{name}.{'jpg' if jpeg else 'png'}", f"labels/{name}.png"
    if jpeg:  # As it is: PNG would be ten times the size.
        with atomic(out / image) as partial_image:
            shutil.copyfile(pair.image, partial_image)
    else:
        write_image(out / image, pixels)
    write_image(out / label, mask)
    return {"image": image, "label": label, "polyp_share": float(mask.mean())}
