"""The words by which collections mark a folder or file as holding images or labels."""

from __future__ import annotations

from pathlib import PurePath

LABEL_WORDS = r"masks?|labels?|ground[ _-]?truths?|gts?|annotations?|seg|segs|segmentations?|segmentationclass(?:png)?"
IMAGE_WORDS = r"images?|imgs?|originals?|frames?|scans?|volumes?|imaging|ct|jpegimages"
#: Beside `SegmentationClass`, CVAT and LabelMe write each object's number and pictures to look at.
_COMPANIONS = ("segmentationobject", "segmentationclassvisualization")


def is_companion(path: PurePath) -> bool:
    """Whether `path` is a by-product of an annotation tool, and not the label that a person settled on."""
    folders = [part.lower() for part in path.parts[:-1]]
    # MONAI Label keeps the model's proposals in `labels/original`, and what was submitted in `labels/final`.
    return folders[-2:] == ["labels", "original"] or any(part.startswith(_COMPANIONS) for part in folders)


def without_tag(folders: tuple[str, ...]) -> tuple[str, ...]:
    """The folders of a label without MONAI Label's `final`."""
    return folders[:-1] if [part.lower() for part in folders[-2:]] == ["labels", "final"] else folders
