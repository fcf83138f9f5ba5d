"""The one mask that the RTSTRUCT and SEG files of a series make together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from monai_ext.errors import InputError
from monai_ext.io.dicom_records import Structures
from monai_ext.io.dicom_series import Stack
from monai_ext.io.label_choice import Choice
from monai_ext.io.label_classes import LabelClass
from monai_ext.io.structures import Region, StructureFile

#: The ROI that is taken from DICOM unless the user names another.
DEFAULT_ROI = "GTV-1"


@dataclass(frozen=True)
class Outlines:
    """A structure file. `guess` says how its series was chosen, if the file does not name it."""

    structures: Structures
    guess: str = field(default="", kw_only=True)


def outline_series(
    links: Sequence[Outlines], stack: Stack, choice: Choice, negatives: bool
) -> tuple[Region, list[str]]:
    """The chosen regions of all the `links` of one series, joined; and notes for the report.

    Args:
        negatives: whether a series whose files lack the chosen regions has an empty mask, or is refused.
    """
    found: list[tuple[Outlines, set[str], Region]] = []
    problems, lacking = [], []
    # LUNG1 has each ROI twice; the contours are the original, and the SEG was made from them.
    for link in sorted(links, key=lambda link: link.structures.modality):
        if found and found[0][0].structures.modality != link.structures.modality:
            break
        try:
            opened = StructureFile(link.structures.path)
            if chosen := choice.picked(opened.classes):
                names = {choice.describe([one]) for one in chosen}
                found.append((link, names, opened.place(stack, chosen, foreign=bool(link.guess))))
            else:
                lacking.append(opened)
        except InputError as error:
            problems.append(error)
    if not found and problems:
        raise problems[0]
    if not found:
        note = choice.note_on([one for opened in lacking for one in opened.classes])
        return _negative(lacking, stack, choice, negatives), [note, *(link.guess for link in links if link.guess)]
    mask = found[0][2].mask
    for number, (link, names, region) in enumerate(found[1:], 1):
        for other, other_names, earlier in found[:number]:
            shared = {name.casefold() for name in names} & {name.casefold() for name in other_names}
            if shared and not np.array_equal(region.mask, earlier.mask):
                raise InputError(
                    f"{other.structures.path} and {link.structures.path}: two files outline {min(names)} "
                    "differently; keep one"
                )
        mask = mask | region.mask
    notes = [note for link, _, region in found for note in (link.guess, *region.notes()) if note]
    notes += [f"{len(problems)} more structure files could not be used"] * bool(problems)
    name = " + ".join(sorted({name for _, names, _ in found for name in names}))
    return Region(name, mask, sum(region.outside for *_, region in found)), list(dict.fromkeys(notes))


def classes_of(links: Sequence[Outlines]) -> list[LabelClass]:
    """The regions of those files that can be read. `outline_series` reports the others."""
    classes: list[LabelClass] = []
    for link in links:
        try:
            classes += StructureFile(link.structures.path).classes
        except InputError:
            continue
    return classes


def _negative(files: Sequence[StructureFile], stack: Stack, choice: Choice, negatives: bool) -> Region:
    classes = [one for opened in files for one in opened.classes]
    if not negatives or not classes:
        found = ", ".join(dict.fromkeys(name for one in classes for name in (one.name, one.description) if name))
        raise InputError(
            f"{files[0].path}: no ROI is called {choice.roi} (found: {found or 'none'}); choose one with --roi"
        )
    choice.among(classes, files[0].path)
    return Region("", np.zeros(stack.shape, bool, order="F"), 0)
