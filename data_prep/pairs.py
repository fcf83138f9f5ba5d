"""Finding images and their labels in folders, and pairing them by name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from data_prep.jobs import Skipped
from data_prep.layout import public_name
from monai_ext.files import safe_name, stem
from monai_ext.io.label_names import IMAGE_WORDS, LABEL_WORDS, is_companion, without_tag
from monai_ext.io.sorting import unreadable

_FOLDER = re.compile(rf"(?:(.*)[ _-])??(?:({LABEL_WORDS})|{IMAGE_WORDS})(?:[ _-](.*)|(tr|ts|val))?", re.IGNORECASE)
_ENDING = re.compile(rf"(?:(.*?)[ _.-])??(?:({LABEL_WORDS})|{IMAGE_WORDS})", re.IGNORECASE)
_BEGINNING = re.compile(rf"(?:({LABEL_WORDS})|{IMAGE_WORDS})(?:[ _.-]+|(?=\d))(.+)", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    """A file, or the folder of a DICOM series, as its path describes it.

    Attributes:
        group: the folders that lead to it, less the one that says image or label; nnU-Net's Tr and Ts count.
        name: its case's; for a DICOM series, its key.
        foldered: a folder says that it is an image or a label.
        nested: it lies in a folder within that one.
        named_by_folder: its own name says only image or label.
        alias: the patient of a DICOM series; None for a file.
    """

    path: Path
    group: tuple[str, ...]
    name: str
    is_label: bool = False
    foldered: bool = False
    nested: bool = False
    named_by_folder: bool = False
    alias: str | None = None

    @property
    def shown_name(self) -> str:
        return public_name(self.name) if self.named_by_folder else safe_name(self.name)


@dataclass(frozen=True)
class Pair:
    """An image and its label files, each with the name of the class that it holds if its own name gives one.

    Attributes:
        patient: if the user's pattern says.
    """

    image: Entry
    labels: dict[Path, str | None] = field(hash=False)
    patient: str | None = None


def find_pairs(
    root: Path, files: Iterable[Path], series: Sequence[Entry] = (), by_folder: bool = False
) -> tuple[list[Pair], list[Entry]]:
    """The pairs, and what is left over.

    Args:
        series: DICOM series, which label files may belong to. Those without any are not among the leftovers.
        by_folder: also give an image that is alone in its folder the labels that lie there, whatever their names.
    """
    entries = [read_path(root, path) for path in files if not is_companion(path.relative_to(root))]
    pairs, left = _by_key(entries, _key)
    # `volume-0` and `segmentation-0`.
    left = [replace(one, is_label=True) if _begins_as_label(one) else one for one in left]
    more, left = _by_key(left, _key_without_beginning)
    if not by_folder:
        return pairs + more, left
    images = [pair.image for pair in pairs + more] + [one for one in left if not one.is_label] + list(series)
    owners, free = _Owners(root, images), set(left) | set(series)
    labels: dict[Entry, dict[Path, str | None]] = defaultdict(dict)
    for one in (one for one in left if one.is_label):
        if (owner := owners.of(one)) in free:
            labels[owner][one.path] = _class_name(one, owner, root)
    used = {path for found in labels.values() for path in found}
    more += [Pair(_named_after_folder(image), found) for image, found in labels.items()]
    return pairs + more, [one for one in left if one not in labels and one.path not in used]


def unpaired(root: Path, left: Sequence[Entry]) -> list[Skipped]:
    """A report row for each file that has no partner, or several."""
    sides = defaultdict(set)
    for one in left:
        sides[_key(one)].add(one.is_label)
    rows = []
    for one in left:
        reason = "no image has this label's name" if one.is_label else "no label has this image's name"
        reason = "several files share one name; keep one pair" if len(sides[_key(one)]) > 1 else reason
        reason = unreadable(one.path) or reason
        rows.append(Skipped(one.shown_name, str(one.path.relative_to(root)), reason, [one.path]))
    return rows


def read_path(root: Path, path: Path) -> Entry:
    """What the path of a file under `root` says of it."""
    group, is_label, name, foldered, nested = [], False, stem(path), False, False
    for part in without_tag(path.relative_to(root).parts[:-1]):
        if match := _FOLDER.fullmatch(part):
            is_label, foldered, nested = match[2] is not None, True, False
            group += [rest for rest in (match[1], match[3], match[4]) if rest]
            if match[4] and not is_label:
                name = name.removesuffix("_0000")  # nnU-Net's channel number.
        else:
            group.append(part)
            nested = foldered
    by_folder = False
    if match := _ENDING.fullmatch(name):
        # `case_mask.png`, or `case/mask.nii.gz` beside `case/ct.nii.gz`.
        name, by_folder = match[1] or (group.pop() if group else "case"), not match[1]
        is_label = is_label or match[2] is not None
    is_label = is_label or (path.name.lower().endswith(".seg.nrrd") and not foldered)
    return Entry(path, tuple(group), name, is_label, foldered, nested, by_folder)


def _key(entry: Entry) -> Hashable:
    return entry.group, entry.name.casefold()


def _key_without_beginning(entry: Entry) -> Hashable:
    match = _BEGINNING.fullmatch(entry.name)
    return _key(replace(entry, name=match[2]) if match else entry)


def _begins_as_label(entry: Entry) -> bool:
    match = _BEGINNING.fullmatch(entry.name)
    return bool(match and match[1] and not entry.foldered)


def _by_key(entries: Sequence[Entry], key: Callable[[Entry], Hashable]) -> tuple[list[Pair], list[Entry]]:
    found: dict[Hashable, list[Entry]] = defaultdict(list)
    for entry in entries:
        found[key(entry)].append(entry)
    pairs, left = [], []
    for same in found.values():
        if sorted(one.is_label for one in same) == [False, True]:
            image, label = sorted(same, key=lambda one: one.is_label)
            pairs.append(Pair(image, {label.path: None}))
        else:
            left += same
    return pairs, left


class _Owners:
    """Finds the one image that a label without a namesake can belong to."""

    def __init__(self, root: Path, images: Sequence[Entry]) -> None:
        self._root = root
        self._under: dict[Path, list[Entry]] = defaultdict(list)
        self._named: dict[Hashable, list[Entry]] = defaultdict(list)
        for image in images:
            parts = image.path.relative_to(root).parts
            for depth in range(len(parts) + (image.alias is not None)):
                self._under[root.joinpath(*parts[:depth])].append(image)
            keys = {_key(image)} if image.alias is None else {name.casefold() for name in (image.alias, *parts)}
            for key in keys:
                self._named[key].append(image)

    def of(self, label: Entry) -> Entry | None:
        if _key(label) in self._named:  # It has a namesake, and rivals for it.
            return None
        # `labels/case/GTV.nii` for `images/case.nii`; and `labels/P1.nii` for the DICOM series of P1.
        folder = [(label.group[:-1], label.group[-1].casefold())] if label.nested and label.group else []
        for key in (*folder, label.name.casefold(), *(last for _, last in folder)):
            if len(named := self._named.get(key, [])) == 1:
                return named[0]
        nearest = next((folder for folder in label.path.parents if folder in self._under), self._root)
        if len(under := self._under.get(nearest, [])) != 1:
            return None
        # In a folder of images, one that has no label of its name has none.
        image = under[0]
        return image if image.alias is not None or image.path.parent == nearest or image.named_by_folder else None


def _class_name(label: Entry, image: Entry, root: Path) -> str | None:
    """What the label's name says besides that it is one, and besides the name of its case."""
    name = stem(label.path)
    for known in filter(None, (*image.path.relative_to(root).parts, image.name, image.alias)):
        name = re.sub(rf"(?<![^\W_]){re.escape(known)}(?![^\W_])", "", name, flags=re.IGNORECASE)
    return re.sub(rf"(?<![^\W_])(?:{LABEL_WORDS})(?![^\W_])", "", name, flags=re.I).strip(" _.-") or None


def _named_after_folder(image: Entry) -> Entry:
    """A scan that is alone in its case's folder is called as Slicer or a scanner liked, so the folder names it."""
    if image.alias is not None or image.named_by_folder or image.foldered or not image.group:
        return image
    return replace(image, group=image.group[:-1], name=image.group[-1], named_by_folder=True)
