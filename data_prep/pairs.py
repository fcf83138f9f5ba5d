"""Finding images and their labels in folders, and pairing them by name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_prep.dataset import skipped
from monai_ext.files import stem

_LABEL_WORDS = r"masks?|labels?|ground[ _-]?truths?|gts?|annotations?|seg|segs|segmentations?"
_IMAGE_WORDS = r"images?|imgs?|originals?|frames?|scans?|volumes?|imaging|ct"


@dataclass(frozen=True)
class Pair:
    """`group` is the folders that lead to it, less the one that says image or label; nnU-Net's Tr and Ts count."""

    group: tuple[str, ...]
    name: str
    image: Path
    label: Path

    @property
    def is_test(self) -> bool:
        return any(re.search(r"^ts$|(?<![a-z])test", part, re.IGNORECASE) for part in self.group)


def find_pairs(root: Path, files: Iterable[Path]) -> tuple[list[Pair], list[dict[str, Any]]]:
    """The pairs, and a report row for each file that has no partner or several."""
    found: dict[tuple[tuple[str, ...], str], dict[bool, list[Path]]] = defaultdict(lambda: {False: [], True: []})
    names = {}
    for path in files:
        group, name, is_label = _place(path.relative_to(root))
        found[group, name.casefold()][is_label].append(path)
        if not is_label:
            names[group, name.casefold()] = name
    pairs, unpaired = [], []
    for key, sides in found.items():
        images, labels = sides[False], sides[True]
        if len(images) == len(labels) == 1:
            pairs.append(Pair(key[0], names[key], images[0], labels[0]))
            continue
        reason = "no image has this label's name" if not images else "no label has this image's name"
        if images and labels:
            reason = f"several files share one name: {', '.join(path.name for path in images + labels)}; keep one pair"
        unpaired += [skipped(str(path.relative_to(root)), path.relative_to(root), reason) for path in images + labels]
    return pairs, unpaired


def _place(path: Path) -> tuple[tuple[str, ...], str, bool]:
    group, is_label, name, foldered = [], False, stem(path), False
    for part in path.parts[:-1]:
        if match := re.fullmatch(
            rf"(?:(.*)[ _-])??(?:({_LABEL_WORDS})|{_IMAGE_WORDS})(?:[ _-](.*)|(tr|ts))?", part, re.I
        ):
            is_label, foldered = match[2] is not None, True
            group += [rest for rest in (match[1], match[3], match[4]) if rest]
            if match[4] and not is_label:
                name = name.removesuffix("_0000")  # nnU-Net's channel number.
        else:
            group.append(part)
    if match := re.fullmatch(rf"(?:(.*?)[ _.-])??(?:({_LABEL_WORDS})|{_IMAGE_WORDS})", name, re.I):
        # `case_mask.png`, or `case/mask.nii.gz` beside `case/ct.nii.gz`.
        name = match[1] or (group.pop() if group else "case")
        is_label = is_label or match[2] is not None
    elif path.name.lower().endswith(".seg.nrrd") and not foldered:
        is_label = True
    return tuple(group), name, is_label
