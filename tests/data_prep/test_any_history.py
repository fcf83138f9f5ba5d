"""Any mix of adding, copying, renaming, editing, killing and rerunning."""

import csv
import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from data_prep.polyp import prepare_polyp
from monai_ext.io.label_images import read_mask
from tests.data_prep.drawn import add_frame, cases, draw_mask


class Killed(BaseException):
    pass


class History(RuleBasedStateMachine):
    """`files` maps a source's name to its shade and its mask's area; `homes` has each shade's first split."""

    def __init__(self):
        super().__init__()
        self.root, self.numbers = Path(tempfile.mkdtemp()), count(1)
        self.source, self.out = self.root / "in", self.root / "out"
        self.files, self.homes, self.corrections, self.away = {}, {}, {}, []

    def teardown(self):
        shutil.rmtree(self.root)

    def put(self, name, shade, area):
        self.files[name] = shade, area
        add_frame(self.source, name, shade, area)

    def take(self, pick):
        name = sorted(self.files)[pick % len(self.files)]
        for folder in ("images", "masks"):
            (self.source / folder / f"{name}.png").unlink()
        return name, *self.files.pop(name)

    def fresh_name(self):
        return hashlib.sha256(bytes([next(self.numbers)])).hexdigest()[:6]

    @initialize()
    def begin(self):
        for _ in range(4):
            self.add()
        self.run()

    @rule()
    def add(self):
        self.put(self.fresh_name(), next(self.numbers), 30)

    @rule(pick=st.integers(0, 20), change=st.sampled_from(["rename", "copy", "edit", "swap"]))
    def change(self, pick, change):
        name, shade, area = self.take(pick)
        if change == "swap":
            other, *its = self.take(pick + 1)
            self.put(name, *its)
            name = other
        if change == "copy":
            self.put(self.fresh_name(), shade, area)
        self.put(self.fresh_name() if change == "rename" else name, shade, area + (change == "edit"))

    @precondition(lambda self: len(self.files) > 3)
    @rule(pick=st.integers(0, 20))
    def remove(self, pick):
        self.away.append(self.take(pick)[1:])

    @precondition(lambda self: self.away)
    @rule()
    def bring_back(self):
        self.put(self.fresh_name(), *self.away.pop())

    @rule(pick=st.integers(0, 20))
    def correct(self, pick):
        labels = sorted((self.out / "labels").glob("[!.]*"))
        path = labels[pick % len(labels)]
        self.corrections[path.name] = 100 + next(self.numbers) % 90
        draw_mask(path, self.corrections[path.name])

    @rule()
    def copy_the_data_set(self):
        self.out = shutil.copytree(self.out, self.root / f"out{next(self.numbers)}", copy_function=shutil.copy)

    @rule(steps=st.integers(0, 25))
    def kill(self, steps):
        left = iter(range(steps))

        def counted(call):
            def step(*arguments, **options):
                if next(left, None) is None:
                    raise Killed
                return call(*arguments, **options)

            return step

        patches = {name: counted(getattr(os, name)) for name in ("replace", "rename", "unlink", "rmdir")}
        with suppress(Killed), mock.patch.multiple(os, **patches):
            prepare_polyp(self.source, self.out)

    @rule()
    def run(self):
        used = prepare_polyp(self.source, self.out).used
        found = {case.image.stem: (shade, split, case) for shade, split, case in cases(self.out)}
        assert sorted(Path(row["source"]).stem for row in used) == sorted(self.files)
        assert sorted(path.stem for path in (self.out / "images").iterdir()) == sorted(found)
        for row in used:
            (shade, split, case), source = found[row["case"]], self.files[Path(row["source"]).stem]
            assert (shade, self.homes.setdefault(shade, split)) == (source[0], split)
            assert read_mask(case.label).sum() == self.corrections.get(case.label.name, source[1])
        assert {name: read_mask(self.out / "labels" / name).sum() for name in self.corrections} == self.corrections
        with (self.out / "report.csv").open() as file:
            assert [row["case"] for row in csv.DictReader(file)] == [row["case"] for row in used]


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=20, stateful_step_count=20)
