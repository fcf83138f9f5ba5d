"""Any mix of adding, copying, renaming, editing, killing and rerunning leaves a results folder right."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from PIL import Image

from monai_ext.files import checksum
from monai_ext.inference import Hardware
from monai_ext.io.images import write_image
from tests.stub_model import Brightest, draw, segment, spot
from tests.support import table

NAMES = st.sampled_from(["a.bmp", "b.bmp", "sub/a.bmp", "a-2.bmp"])


class Killed(BaseException):
    pass


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = self.project = Path(tempfile.mkdtemp())
        #: Each input's seed; the seed of the image that each edit was drawn on; the edited files that must survive.
        self.seeds, self.edits, self.saved, self.count = {}, {}, set(), 0

    def teardown(self):
        shutil.rmtree(self.root)

    def path(self, name):
        (self.project / "in" / "sub").mkdir(parents=True, exist_ok=True)
        return self.project / "in" / name

    def next_seed(self):
        self.count += 1
        return self.count

    @initialize()
    def begin(self):
        self.project = self.root / "project"
        for name in ("a.bmp", "b.bmp"):
            self.add(name)
        self.rerun(200)

    @rule(name=NAMES)
    def add(self, name):
        self.seeds[name] = self.next_seed()
        draw(self.path(name), self.seeds[name])

    @rule(old=NAMES, new=NAMES, move=st.booleans())
    def copy_or_rename(self, old, new, move):
        if old in self.seeds and old != new:
            (shutil.move if move else shutil.copy2)(self.path(old), self.path(new))
            self.seeds[new] = self.seeds.pop(old) if move else self.seeds[old]

    @rule(copy=st.booleans())
    def move_the_project(self, copy):
        target = self.root / f"project{self.next_seed()}"
        self.project = Path((shutil.copytree if copy else shutil.move)(self.project, target))

    @rule(name=NAMES, then_run=st.booleans())
    def edit(self, name, then_run):
        if name in self.seeds:
            file = self.homes(200)[name] / "mask.png"
            self.saved.discard(checksum(file))
            write_image(file, spot(edit := self.next_seed()))
            self.edits[edit] = self.seeds[name]
            self.saved.add(checksum(file))
            if then_run:
                assert self.homes(210)[name] == file.parent and checksum(file) in self.saved

    @rule(steps=st.integers(0, 14), above=st.sampled_from([200, 210]))
    def kill(self, steps, above):
        """Nothing reaches its place but by a renaming, so none is let through after the chosen number."""
        left = [steps]

        def counted(real):
            def step(path, target):
                left[0] -= 1
                if left[0] < 0:
                    raise Killed
                return real(path, target)

            return step

        patched = mock.patch.multiple(Path, rename=counted(Path.rename), replace=counted(Path.replace))
        with patched, suppress(Killed):
            self.run(Brightest(above=above))

    def run(self, model):
        with mock.patch.object(Hardware, "threads", 1):
            return segment(self.project / "in", self.project / "out", model)

    @rule(above=st.sampled_from([200, 210]))
    def rerun(self, above):
        self.homes(above)

    def homes(self, above):
        """Run, check everything, and return each input's folder."""
        out, rows, homes = self.project / "out", self.run(Brightest(above=above)), {}
        areas = {row["case"]: (row["x"], row["y"]) for row in table(out / "lesions.csv")}
        for case, row in rows.items():
            name = Path(row["input"]).relative_to(self.project / "in").as_posix()
            assert "error" not in row and case.startswith(Path(name).stem)
            y, x = np.argwhere(np.asarray(Image.open(out / case / "mask.png")))[0]
            seed, homes[name] = 20 * y + x, out / case
            assert self.edits.get(seed, seed) == self.seeds[name] and row.get("edited", False) == (seed in self.edits)
            assert areas[case] == (str(x), str(y))
        assert homes.keys() == self.seeds.keys()
        assert {row["case"] for row in table(out / "summary.csv")} == {
            file.parent.name for file in out.glob("*/result.json")
        }
        assert {checksum(file) for file in out.rglob("edited-*")} <= self.saved
        again = Brightest(above=above)
        assert self.run(again) == rows and again.calls == 0
        return homes

    @invariant()
    def no_edit_is_lost(self):
        assert self.saved <= {checksum(file) for file in (self.project / "out").glob("*/*mask.png")}


History.TestCase.settings = settings(max_examples=8, stateful_step_count=12)
TestHistory = History.TestCase
