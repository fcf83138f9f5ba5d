"""The data set of one round: the labels as they were, and which cases it validates on."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data_prep.splits import assign_splits
from lesionseg.label.case_files import CaseFiles
from monai_ext.datalist import DATALIST
from monai_ext.errors import InputError
from monai_ext.files import read_json, write_json

log = logging.getLogger(__name__)
VALIDATION_SHARE = 0.2
SIDES = ("training", "validation")


def prepare_round(
    folder: Path, labelled: Mapping[str, tuple[Path, Path]], files: CaseFiles, state: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Copy the labels into `folder`, since the annotator goes on saving, and write its datalist.

    Args:
        labelled: each case's image and label.
        state: of `served.json`. Its `images` and `splits` give the side of each content and each file name so far.

    Returns:
        Those two entries with the new cases added, and the cases that were left out because they cannot be used.
    """
    (folder / "labels").mkdir(parents=True)
    usable: dict[str, tuple[Path, Path, str]] = {}
    for case, (path, label) in labelled.items():
        try:
            content = files.content(path, image := files.read(path))
            usable[case] = path, files.copy_label(label, path, image, folder / "labels" / case), content
        except InputError as error:
            log.warning("%s is left out of this round: %s", case, error)
    if len(contents := {content for *_, content in usable.values()}) < 2:
        raise InputError(f"training needs two saved labels, one of them to validate on; there are {len(contents)}")
    # An image keeps its side under any name, and a name under any edit, so that no served model saw a validation case.
    by_content, by_name, by_target = state.get("images", {}), state["splits"], _sides_by_target(folder.parent)
    kept: dict[str, str] = {}
    for path, _, content in usable.values():
        side = by_content.get(content) or by_name.get(path.name) or by_target.get(str(path.resolve()))
        if side and kept.get(content) != "training":
            kept[content] = side
    sides = assign_splits(contents, kept, test_share=0, seed=0, validation_share=VALIDATION_SHARE)
    datalist: dict[str, list[dict[str, str]]] = {side: [] for side in SIDES}
    for path, label, content in usable.values():
        datalist[sides[content]].append({"image": os.path.relpath(path, folder), "label": f"labels/{label.name}"})
    for side in SIDES:
        if not datalist[side]:
            raise InputError(f"no labelled case is for {side}, and a case never changes sides; label one more")
    write_json(folder / DATALIST, datalist)
    names = {path.name: sides[content] for path, _, content in usable.values()}
    return {"splits": by_name | names, "images": by_content | sides}, sorted(labelled.keys() - usable.keys())


def _sides_by_target(rounds: Path) -> dict[str, str]:
    """Up to release 0.3 a linked case went by its target, whose full path only the rounds' datalists give."""
    datalists = map(read_json, sorted(rounds.glob(f"round-*/{DATALIST}")))
    return {entry["image"]: side for datalist in datalists for side in SIDES for entry in datalist[side]}
