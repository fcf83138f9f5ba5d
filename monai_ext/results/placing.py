"""Which folder each case gets: the one that holds its content, or else its earlier version, or else a new one."""

from __future__ import annotations

import itertools
import logging
import os
import re
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_ext.case import Case
from monai_ext.results.format_1 import made_from
from monai_ext.results.records import places_of

log = logging.getLogger(__name__)
#: A folder's name between its old and its new one. If a kill leaves it so, the next call finds it by its content.
_MOVING = "being-renamed-"


@dataclass(frozen=True)
class Holder:
    """What has a name already: a case's folder, a failure, or a case that another call is working on.

    Attributes:
        file: where its input lay, if that is known.
        has_results: whether it is a folder that nobody is working on.
        is_damaged: whether its record cannot be read, so that its content and places are unknown.
    """

    content: str
    places: Sequence[str]
    file: str = ""
    has_results: bool = False
    is_damaged: bool = False


def place_cases(
    folder: Path, cases: Sequence[Case], holders: Mapping[str, Holder], reserved: Collection[str]
) -> list[str]:
    """A name for each case. The folders of files that were renamed are renamed too, so the caller holds the lock.

    Args:
        reserved: names that no case may have.
    """
    placing = _Placing(folder, cases, holders)
    placing.match_unchanged()
    moves = placing.find_renamed()
    placing.match_changed()
    placing.match_format_1()
    on_the_way = {
        number: (folder / old).rename(folder / f"{_MOVING}{secrets.token_hex(4)}") for number, old in moves.items()
    }
    placing.name_the_rest({*reserved, *(holders.keys() - moves.values())})
    for number, path in on_the_way.items():
        (folder / placing.names[number]).parent.mkdir(exist_ok=True)
        path.rename(folder / placing.names[number])
        log.info("%s: its file was renamed, so it is now %s", moves[number], placing.names[number])
    return [placing.names[number] for number in range(len(cases))]


class _Placing:
    def __init__(self, folder: Path, cases: Sequence[Case], holders: Mapping[str, Holder]) -> None:
        self.folder, self.cases = folder, cases
        self.places = [places_of(case, folder) for case in cases]
        # In the order in which they were numbered: `a`, `a-2`, `a-10`.
        self.free = {name: holders[name] for name in sorted(holders, key=lambda name: (len(name), name))}
        self.names: dict[int, str] = {}
        self.moving: dict[int, str] = {}

    def match_unchanged(self) -> None:
        """The same content in the same place; then under the same name; then, if no file names it, anywhere."""
        same = {name: held for name, held in self.free.items() if held.content and not name.startswith(_MOVING)}
        for side in (0, -1):
            self._take(
                same,
                lambda name, held, side=side: [(held.content, _set_of(name), held.places[side])],
                lambda number, case, side=side: [(case.content, _set_of(case.name), self.places[number][side])],
            )
        self._take(
            same,
            lambda name, held: [(held.content, name), (held.content, _unnumbered(name))],
            lambda _, case: [(case.content, case.name)],
        )
        self._take(same, lambda _, held: [held.content], lambda _, case: [] if case.named_by_file else [case.content])

    def find_renamed(self) -> dict[int, str]:
        """For each case whose content has a folder under the name of a file that no longer holds it, that folder."""
        given = {str(Path(str(case.file)).absolute()) for case in self.cases}

        def is_left(name: str, held: Holder) -> bool:
            return name.startswith(_MOVING) or held.file in given or bool(held.file and not os.path.lexists(held.file))

        left = {name: held for name, held in self.free.items() if held.has_results and is_left(name, held)}
        moves = self._pairs(left, lambda _, held: [held.content], lambda _, case: filter(None, [case.content]))
        # A file that has replaced another takes over that one's folder, unless that one is moving too.
        while True:
            leaving = set(moves.values())
            stay = {place for name, held in self.free.items() if name not in leaving for place in held.places}
            if not (blocked := [number for number in moves if stay.intersection(self.places[number])]):
                break
            for number in blocked:
                del moves[number]
        for name in moves.values():
            del self.free[name]
        self.moving = moves
        return moves

    def match_changed(self) -> None:
        self._take(
            dict(self.free),
            lambda name, held: [(_set_of(name), place) for place in held.places],
            lambda number, case: [(_set_of(case.name), place) for place in self.places[number]],
        )

    def match_format_1(self) -> None:
        """Such a folder's input may have moved, and then only its name and its preview tell whose it is."""
        homes: dict[str, list[str]] = defaultdict(list)
        for name, held in self.free.items():
            if held.has_results and not held.content:
                for key in {name, _unnumbered(name), re.sub(r"-series.*", "", name)}:
                    homes[key].append(name)
        for number, case in self._unplaced():
            named = case.name if case.named_by_file else re.sub(r"-series.*", "", case.name)
            names = [name for name in homes[named] if name in self.free]
            if names and not case.error and (found := made_from(case, self.folder, names)):
                self.names[number] = found
                del self.free[found]

    def name_the_rest(self, taken: Iterable[str]) -> None:
        folded = {name.casefold() for name in taken}
        # Each name's numbers are tried once, however many cases have that name.
        endings: dict[str, Iterator[str]] = defaultdict(
            lambda: itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        )
        for number, case in enumerate(self.cases):
            while number not in self.names:
                name = case.name + next(endings[case.name.casefold()])
                if self._is_its_damaged_folder(name, number) or not (
                    name.casefold() in folded or os.path.lexists(self.folder / name)
                ):
                    self.names[number] = name
                    self.free.pop(name, None)
                    folded.add(name.casefold())

    def _is_its_damaged_folder(self, name: str, number: int) -> bool:
        if not (held := self.free.get(name)) or not held.is_damaged or number in self.moving:
            return False
        return held.file == str(Path(str(self.cases[number].file)).absolute()) or not os.path.lexists(held.file)

    def _unplaced(self) -> list[tuple[int, Case]]:
        return [(n, case) for n, case in enumerate(self.cases) if n not in self.names and n not in self.moving]

    def _pairs(
        self,
        holders: Mapping[str, Holder],
        keys_of_holder: Callable[..., Iterable[Hashable]],
        keys_of_case: Callable[..., Iterable[Hashable]],
    ) -> dict[int, str]:
        """For each case without a name, the first free one of `holders` that shares a key with it."""
        waiting: dict[Hashable, deque[str]] = defaultdict(deque)
        for name in (unpaired := dict.fromkeys(name for name in holders if name in self.free)):
            for key in keys_of_holder(name, holders[name]):
                waiting[key].append(name)
        pairs: dict[int, str] = {}
        for number, case in self._unplaced():
            for key in keys_of_case(number, case):
                while waiting[key] and number not in pairs:
                    if (name := waiting[key].popleft()) in unpaired:
                        pairs[number] = name
                        del unpaired[name]
        return pairs

    def _take(self, holders: Mapping[str, Holder], *keys: Callable[..., Iterable[Hashable]]) -> None:
        for number, name in self._pairs(holders, *keys).items():
            self.names[number] = name
            del self.free[name]


def _unnumbered(name: str) -> str:
    return re.sub(r"-\d+$", "", name)


def _set_of(name: str) -> str:
    return name.rpartition("/")[0]
