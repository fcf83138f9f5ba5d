"""Deciding, once for a whole collection, which classes of its labels are the lesion."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher

from monai_ext.errors import InputError
from monai_ext.io.label_classes import Label, LabelClass
from monai_ext.io.roi import Term, alike, parse_roi, whole_term

log = logging.getLogger(__name__)
#: What programs write for "yes" in a mask of two values.
_YES = ("1", "255", "65535")
_TARGET_VOLUME = re.compile(r"[gcpi]tv", re.IGNORECASE)
_LESION = re.compile(r"tum[oe]u?r|lesion|nodul|mass|cancer|carcino|neoplas|metasta|pol[yi]p|adenom", re.IGNORECASE)
_MOST_SHOWN = 12


class Choice:
    """Which classes make the mask. Without `roi` the collection must have one class; anything unclear is refused.

    Args:
        found: each label's classes, by the file that messages should name.
        roi: the user's list of names, patterns, values or colours.
        source: what messages call the collection.
        trusting: take a picture's black for its background even if it lies inside a white surround.

    Example:
        >>> choice = Choice({path: label.classes for path, label in labels.items()}, "GTV*", folder)
        >>> masks = [label.mask(choice.among(label.classes)) for label in labels.values()]
    """

    def __init__(
        self, found: Mapping[object, Sequence[LabelClass]], roi: str | None, source: object, trusting: bool = False
    ) -> None:
        self.roi, self._source, self._found = roi, source, found
        self._all = list(dict.fromkeys(one for classes in found.values() for one in classes))
        self._kinds = _kinds(self._all)
        self._backdrops, self._inverted = self._find_backdrops(trusting)
        self._terms = [] if roi is None else self._read_terms(roi)
        # Names cannot choose among the classes of a file that gives none, so such files must agree on one.
        self._takes_unnamed = all(term.only_names and term.text != "*" for term in self._terms)
        if self._takes_unnamed:
            self._check_single([classes for classes in found.values() if not roi or not _has_names(classes)])
        self._check_marks()
        taken = [classes for classes in found.values() if self.picked(classes)]
        self.matches_any = bool(taken)
        self._others = {one.name.casefold() for classes in taken for one in classes if one.name}

    def among(self, classes: Sequence[LabelClass], source: object = None) -> list[LabelClass]:
        """The chosen ones of one label's `classes`; none for a negative case.

        A label without them is refused if it may have the lesion under another name.
        """
        if picked := self.picked(classes):
            return picked
        if doubtful := self.doubtful(classes):
            raise InputError(
                f"{source or self._source}: has no {self.roi}, but {', '.join(doubtful)} may be the lesion; "
                "add that to --roi, or take the case out"
            )
        return []

    def doubtful(self, classes: Sequence[LabelClass]) -> list[str]:
        """The names among `classes` that could be the lesion's under another spelling."""
        return [one.name for one in self._foreground(classes) if one.name and self._may_be_lesion(one.name)]

    def describe(self, chosen: Iterable[LabelClass]) -> str:
        """The `chosen` classes for a report, each by the name that matched."""
        names = (next(filter(None, (term.name_in(one) for term in self._terms)), str(one)) for one in chosen)
        return " + ".join(names)

    def note_on(self, classes: Sequence[LabelClass]) -> str:
        """What a report should say of a label that is a negative, or that was taken although it names no class."""
        if not self.picked(classes):
            others = _listed(map(str, self._foreground(classes)))
            return f"has no {self.roi}, only {others}: a negative" if others else ""
        return (
            "the label names no class; its one was taken"
            if self._terms and self._takes_unnamed and not _has_names(classes)
            else ""
        )

    def check_found(self) -> None:
        """Refuse an `roi` that no label has, since every case would be a negative. Say which terms matched nothing."""
        if self.roi is None or not self._found:
            return
        if not self.matches_any:
            found = _listed(name for one in self._foreground(self._all) for name in (str(one), one.description) if name)
            raise InputError(f"{self._source}: no label has {self.roi} (found: {found or 'none'}); choose with --roi")
        for term in self._terms:
            if len(self._terms) > 1 and not any(term.name_in(one) or term.marks(one) for one in self._all):
                log.warning("--roi: no label has %s", term.text)

    def _read_terms(self, roi: str) -> list[Term]:
        whole = whole_term(roi)
        return [whole] if any(whole.name_in(one) or whole.marks(one) for one in self._all) else parse_roi(roi)

    def picked(self, classes: Sequence[LabelClass]) -> list[LabelClass]:
        """The chosen ones among `classes`, with no doubt raised about a label that has none."""
        if self._takes_unnamed and not (self._terms and _has_names(classes)):
            return self._foreground(classes)
        return [one for one in classes if any(term.name_in(one) or term.marks(one) for term in self._terms)]

    def _foreground(self, classes: Sequence[LabelClass]) -> list[LabelClass]:
        if self._inverted:
            return list(classes)
        return [one for one in classes if not one.background and self._kinds[one] not in self._backdrops]

    def _find_backdrops(self, trusting: bool) -> tuple[set[str], bool]:
        """The colours that lie around the others in most pictures; and whether black is among those others."""
        mixed = [classes for classes in self._found.values() if len(classes) > 1]
        votes = Counter(self._kinds[one] for classes in mixed for one in classes if one.backdrop and not one.background)
        backdrops = {kind for kind, count in votes.items() if count > len(mixed) / 2}
        if backdrops and any(one.background for one in self._all):
            return set(), not trusting
        return backdrops, False

    def _check_single(self, labels: Sequence[Sequence[LabelClass]]) -> None:
        held = [self._foreground(classes) for classes in labels]
        every = [one for classes in held for one in classes]
        named, plain = ({self._kinds[one] for one in every if bool(one.name) == side} for side in (True, False))
        alone = all(len({self._kinds[one] for one in classes}) < 2 for classes in held)
        if alone and len(named) < 2 and (plain <= set(_YES) or (len(plain) == 1 and not min(plain).startswith("-"))):
            return
        counts = Counter(kind for classes in held for kind in {self._kinds[one] for one in classes})
        rarest = min(sorted(counts), key=counts.__getitem__)
        where = next(key for key, classes in self._found.items() if rarest in map(self._kinds.get, classes))
        shown = {self._kinds[one]: one.name or self._kinds[one] for one in every}
        example = "" if len(self._found) == 1 else f" ({shown[rarest]} is in {where})"
        raise InputError(
            f"{self._source}: holds the {'classes' if named else 'values'} "
            f"{_listed(sorted(shown.values(), key=lambda text: (len(text), text)))}{example}; "
            "say which are the lesion with --roi of `lesionseg prepare` or `score`"
        )

    def _check_marks(self) -> None:
        """Programs number and colour classes in the order of their making, so a value may change its meaning."""
        for term in (term for term in self._terms if not term.only_names):
            marked = [one for one in self._all if term.marks(one) and not term.name_in(one)]
            names = {one.name.casefold(): one.name for one in marked if one.name}
            colours = {self._kinds[one] for one in marked if not one.name and one.colour and one.value == term.value}
            if len(meanings := list(names.values()) or sorted(colours if term.value is not None else ())) > 1:
                raise InputError(
                    f"{self._source}: {term.text} is {meanings[0]} in one label and {meanings[1]} in another; "
                    f"give --roi the {'name' if names else 'colour'} instead"
                )

    def _may_be_lesion(self, name: str) -> bool:
        """A name that stands beside the chosen one elsewhere is another thing, but a target volume holds a tumour."""
        if _TARGET_VOLUME.search(name):
            return True
        misspelt = any(SequenceMatcher(None, name.casefold(), t.text.casefold()).ratio() > 0.7 for t in self._terms)
        return name.casefold() not in self._others and (misspelt or _LESION.search(name) is not None)


def lesion_of(label: Label, source: object, roi: str | None = None) -> list[LabelClass]:
    """The chosen classes of a label that is read on its own."""
    return Choice({source: label.classes}, roi, source, trusting=True).among(label.classes)


def _has_names(classes: Iterable[LabelClass]) -> bool:
    return any(one.name for one in classes)


def _kinds(classes: Iterable[LabelClass]) -> dict[LabelClass, str]:
    """A text for each class that those of other files share if they mean the same."""
    kinds: dict[LabelClass, str] = {}
    known: list[LabelClass] = []
    for one in sorted(classes, key=lambda one: one.rough):
        if one.rough and not one.name and (shade := one.shade):
            like = next((other for other in known if other.shade and alike(shade, other.shade, rough=True)), one)
        else:
            like = one
        if like is one and not one.name and not one.background:
            known.append(one)
        kinds[one] = str(like).casefold()
    return kinds


def _listed(texts: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(texts))
    return ", ".join(distinct[:_MOST_SHOWN]) + (
        f" and {len(distinct) - _MOST_SHOWN} more" * (len(distinct) > _MOST_SHOWN)
    )
