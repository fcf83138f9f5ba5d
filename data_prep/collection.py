"""The files of a collection, without what lesionseg itself has written into it."""

from __future__ import annotations

import logging
import os
from functools import cache
from pathlib import Path

from data_prep.ledger import RECORDS
from monai_ext.errors import InputError
from monai_ext.files import walk
from monai_ext.io.sorting import RECORD, holds_results

log = logging.getLogger(__name__)
#: Marks the folder in which the annotation server trains, on copies of the labels.
_ROUNDS = "served.json"


def list_collection(source: Path, out: Path) -> list[Path]:
    """Sorted. Broken links and pipes are listed too, so that they can be reported."""
    if source.is_file():
        raise InputError(f"{source}: is a file; give the folder that holds the images and their labels")

    @cache
    def is_ours(folder: Path) -> bool:
        if folder == source:
            return False
        if is_ours(folder.parent):
            return True
        if os.path.lexists(folder / RECORDS):
            log.info("%s: passed over, since it is a prepared data set", folder)
            return True
        return os.path.lexists(folder / _ROUNDS) or (os.path.lexists(folder / RECORD) and holds_results(folder))

    return [path for path in walk(source, skip=out) if not is_ours(path.parent)]
