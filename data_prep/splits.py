"""Which split each case is in. A patient's split is for life, and equal images share one."""

from __future__ import annotations

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence

from data_prep.converting import Work
from data_prep.jobs import Skipped
from data_prep.ledger import Ledger, code_of
from monai_ext.datalist import SPLITS
from monai_ext.files import unique_names

log = logging.getLogger(__name__)
VALIDATION_SHARE = 0.1


def assign_splits(
    patients: set[str], fixed: dict[str, str], test_share: float, seed: int, validation_share: float = VALIDATION_SHARE
) -> dict[str, str]:
    """Each patient's split. Those in `fixed` stay where they are, and the others fill up the shares.

    Args:
        test_share: of all patients.
        validation_share: of those that are not for testing; unless it is 0, at least one if there is one to spare.
    """
    splits = dict(fixed)
    free = sorted(patients - fixed.keys(), key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())

    def fill(split: str, wanted: int) -> None:
        spare = len(free) - ("training" not in splits.values())
        for _ in range(min(wanted - list(splits.values()).count(split), spare)):
            splits[free.pop()] = split

    fill("test", int(test_share * len(patients) + 0.5))
    remaining = len(patients) - list(splits.values()).count("test")
    fill("validation", max(int(validation_share * remaining + 0.5), validation_share > 0))
    return splits | dict.fromkeys(free, "training")


def settle(works: Sequence[Work], ledger: Ledger, test_share: float, seed: int, skipped: list[Skipped]) -> list[Work]:
    """Give each record its split. A case that would join two splits is added to `skipped`; the rest are returned."""
    works = _without(works, _old_conflicts(works, ledger.kind), skipped)
    works = _without(works, _new_conflicts(works), skipped)
    groups = _groups(works)
    keys = unique_names(min(work.job.rank for work in group) for group in groups)
    fixed = {key: home for key, group in zip(keys, groups, strict=True) if (home := _home(group, ledger))}
    given = {work.job.split for work in works}
    shares = 0 if "test" in given else test_share, 0 if "validation" in given else VALIDATION_SHARE
    homes, misfits = assign_splits(set(keys), fixed, shares[0], seed, shares[1]), {}
    for key, group in zip(keys, groups, strict=True):
        reserved = {work.converted.pixels for work in group if work.job.split == homes[key]} - {""}
        by_image = {work.converted.pixels: work.record.split for work in group if work.record.split}
        for work in group:
            if work.record.split:
                continue
            home = (work.converted.pixels and by_image.get(work.converted.pixels)) or homes[key]
            if work.job.split not in (None, home):
                misfits[work] = f"is filed as {work.job.split}, but its patient or its image is in {home}"
            elif work.job.split is None and work.converted.pixels in reserved:
                misfits[work] = f"is a copy of an image that the collection keeps for {home}"
            else:
                work.record.split = home
        _note_exceptions(group)
    works = _without(works, misfits, skipped)
    # Training comes last, so that a patient who was ever trained on gets no further test case.
    for work in sorted(works, key=lambda work: -SPLITS.index(str(work.record.split))):
        ledger.homes |= dict.fromkeys([*_ties(work), work.place], str(work.record.split))
    return works


def patient_names(works: Sequence[Work], every_case: bool) -> dict[Work, str]:
    """The datalist's `patient`: the DICOM alias, or else the name of the patient's first case.

    Args:
        every_case: also for a case that is tied to no other.
    """
    members = [
        part
        for group in _groups(works)
        for split in SPLITS
        if (part := [work for work in group if work.record.split == split]) and (every_case or len(group) > 1)
    ]
    names = unique_names(
        min((work.job.alias for work in part if work.job.alias), default=min(work.record.name for work in part))
        for part in members
    )
    return {work: name for part, name in zip(members, names, strict=True) for work in part}


def _ties(work: Work) -> list[str]:
    """The codes by which it belongs with other cases, the surest first."""
    ties = (("image", work.converted.pixels), ("patient", work.job.patient), ("patient", work.job.alias))
    return [code_of(what, text) for what, text in ties if text]


def _groups(works: Sequence[Work]) -> list[list[Work]]:
    """The works that share a patient or an image, directly or through others."""
    parent: dict[object, object] = {}

    def root(node: object) -> object:
        while (above := parent.setdefault(node, node)) != node:
            parent[node], node = parent[above], above
        return node

    for work in works:
        for tie in _ties(work):
            parent[root(work)] = root(tie)
    groups = defaultdict(list)
    for work in works:
        groups[root(work)].append(work)
    return list(groups.values())


def _home(group: Sequence[Work], ledger: Ledger) -> str | None:
    """Where the group is or was; else where the collection puts it."""
    remembered = [ledger.homes.get(tie) for work in group for tie in _ties(work)]
    for splits in ([work.record.split for work in group], remembered):
        if known := list(filter(None, splits)):
            return min(known, key=SPLITS.index)
    given = [work.job.split or ledger.homes.get(work.place) for work in group]
    return max(filter(None, given), key=SPLITS.index, default=None)


def _old_conflicts(works: Sequence[Work], kind: str) -> dict[Work, str]:
    """Cases of different splits that turn out to be one image or patient. None may move, so the test case wins.

    What release 0.3.0 split by scan, and frames that were split before their video was known, stay as they are.
    """

    def ties(work: Work) -> list[str]:
        return (
            _ties(work) if kind == "scan" and not work.record.inherited else _ties(work)[: bool(work.converted.pixels)]
        )

    settled = sorted((work for work in works if work.record.split), key=lambda w: -SPLITS.index(str(w.record.split)))
    holders: dict[str, Work] = {}
    conflicts = {}
    for work in settled:
        rivals = [holders[tie] for tie in ties(work) if tie in holders]
        if rival := next((rival.record for rival in rivals if rival.record.split != work.record.split), None):
            conflicts[work] = (
                f"was in {work.record.split}, but has the patient or image of {rival.name} in {rival.split}"
            )
        else:
            holders |= dict.fromkeys(ties(work), work)
    return conflicts


def _new_conflicts(works: Sequence[Work]) -> dict[Work, str]:
    """New cases that would tie together cases of different splits."""
    homes: dict[str, str] = {}
    for work in sorted((w for w in works if w.record.split), key=lambda w: -SPLITS.index(str(w.record.split))):
        homes |= dict.fromkeys(_ties(work), str(work.record.split))
    conflicts, waiting = {}, [work for work in works if not work.record.split]
    while reached := [work for work in waiting if any(tie in homes for tie in _ties(work))]:
        for work in reached:
            splits = sorted({homes[tie] for tie in _ties(work) if tie in homes})
            if len(splits) > 1:
                conflicts[work] = f"its patient and its image are in different splits ({' and '.join(splits)})"
            else:
                homes |= dict.fromkeys(_ties(work), splits[0])
        done = set(reached)
        waiting = [work for work in waiting if work not in done]
    return conflicts


def _note_exceptions(group: Sequence[Work]) -> None:
    if len({work.record.split for work in group} - {None}) > 1:
        log.warning(
            "%s and %d more cases of its patient or video were split apart earlier, and stay so; "
            "prepare into a new folder to keep them together",
            group[0].record.name,
            len(group) - 1,
        )
        for work in group:
            work.notes.append("its patient or video is in several splits")
    for work in group:
        if work.job.split and work.record.split not in (None, work.job.split):
            work.notes.append(f"is filed as {work.job.split}, but stays in {work.record.split}, where it was")


def _without(works: Sequence[Work], reasons: dict[Work, str], skipped: list[Skipped]) -> list[Work]:
    skipped += [work.skipped(reason) for work, reason in reasons.items()]
    return [work for work in works if work not in reasons]
