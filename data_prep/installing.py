"""Moving staged files into the data set and taking old ones out, without touching what a user has corrected."""

from __future__ import annotations

import logging
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from data_prep.converting import STAGED, Work
from data_prep.fingerprints import same_mask
from data_prep.ledger import Ledger, Record
from monai_ext.files import checksum
from monai_ext.store import set_aside

log = logging.getLogger(__name__)
#: Where the label that a source now gives goes, if the data set's own was corrected.
SOURCE_LABELS = "source-labels"


def is_corrected(out: Path, record: Record) -> bool:
    return _is_theirs(out / record.label, record.written["label"])


def source_label(record: Record) -> str:
    """Its path from the data set's folder."""
    return SOURCE_LABELS + record.label.removeprefix("labels")


def plan(work: Work, out: Path) -> None:
    """Put into the record what `install` is to do. Once the ledger is saved, a later call can finish it."""
    record = work.record
    record.place, record.image_id, record.label_id, record.active = work.place, work.image_id, work.label_id, True
    if work.staged:
        record.recipe, record.converted, record.staged = work.recipe, asdict(work.converted), work.staged
        record.label = record.label or f"labels/{record.name}.{work.converted.label.partition('.')[2]}"
        record.changed = []
        for part in ("image", "label"):
            code = checksum(out / STAGED / work.staged / record.converted[part])
            record.changed += [part] * (code not in record.written[part][-1:])
            record.written[part] = [*(old for old in record.written[part] if old != code), code]


def install(out: Path, ledger: Ledger) -> None:
    """Make the folder hold what the ledger says. It can be stopped anywhere and called again."""
    for record in ledger.records:
        if record.staged:
            # Without this file nobody takes a folder that has begun to empty for a finished conversion.
            (out / STAGED / record.staged / "done.json").unlink(missing_ok=True)
            _install_image(out, record)
            _install_label(out, record)
            shutil.rmtree(out / STAGED / record.staged, ignore_errors=True)
            record.staged = None
        elif not record.active:
            _remove(out, record.image, record.written["image"], keep_theirs=False)
            _remove(out, record.label, record.written["label"], keep_theirs=True)
        if (out / source_label(record)).exists() and not (record.active and is_corrected(out, record)):
            _remove(out, source_label(record), record.written["label"], keep_theirs=True)


def clear_staged(out: Path) -> None:
    shutil.rmtree(out / STAGED, ignore_errors=True)


def _install_image(out: Path, record: Record) -> None:
    staged = out / STAGED / str(record.staged) / record.converted["image"]
    path = f"images/{record.name}.{staged.name.partition('.')[2]}"
    if staged.exists():
        ours = record.written["image"]
        unchanged = (out / path).is_file() and ("image" not in record.changed or checksum(out / path) == ours[-1])
        if not unchanged:
            _remove(out, path, ours, keep_theirs=False)
            _move(staged, out / path)
    if record.image not in ("", path):
        _remove(out, record.image, record.written["image"], keep_theirs=False)
    record.image = path


def _install_label(out: Path, record: Record) -> None:
    staged, path = out / STAGED / str(record.staged) / record.converted["label"], out / record.label
    if not staged.exists():
        return
    if not is_corrected(out, record):
        if not path.is_file() or checksum(path) != record.written["label"][-1]:
            _move(staged, path)
    elif same_mask(path, staged):
        record.written["label"].insert(0, checksum(path))
    elif "label" in record.changed:
        _remove(out, source_label(record), record.written["label"], keep_theirs=False)
        _move(staged, out / source_label(record))
        log.warning(
            "%s: the corrected label stays in use; its source now gives another, saved as %s",
            path,
            out / source_label(record),
        )


def _is_theirs(path: Path, ours: list[str]) -> bool:
    return path.is_file() and checksum(path) not in ours


def _move(staged: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(staged, path)


def _remove(out: Path, name: str, ours: list[str], keep_theirs: bool) -> None:
    """Delete a file that we wrote. An edited one stays where it is if `keep_theirs`, and is otherwise renamed."""
    if not name or not (path := out / name).is_file():
        return
    if not _is_theirs(path, ours):
        path.unlink()
    elif not keep_theirs:
        log.warning("%s was edited; it is kept as %s", path, set_aside(path).name)
    with suppress(OSError):
        for folder in Path(name).parents[: -1 if name.startswith(SOURCE_LABELS) else -2]:
            (out / folder).rmdir()
