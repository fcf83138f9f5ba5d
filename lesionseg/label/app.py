"""The app that MONAI Label runs, in the server and again in each process that trains or outlines a batch."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.train import TrainTask

from lesionseg.label.case_files import CaseFiles
from lesionseg.label.frame_files import FrameFiles
from lesionseg.label.presegment import Presegment, PresegmentAll
from lesionseg.label.rounds import Rounds
from lesionseg.label.scan_files import ScanFiles
from lesionseg.label.strategies import AtRandom, LeastCertain
from lesionseg.label.studies import Studies
from monai_ext import __version__
from monai_ext.bundle_folder import read_metadata
from monai_ext.errors import show_input_errors_plainly

FILES: dict[str, CaseFiles] = {"scan": ScanFiles(), "frame": FrameFiles()}
#: MONAI Label's processes look in `main.py` for a class that names its own among its bases.
MAIN = '''"""Written by `lesionseg label` at each start."""

import lesionseg.label.app
from monailabel.interfaces.app import MONAILabelApp

lesionseg.label.app.report_plainly()


class App(lesionseg.label.app.LesionApp, MONAILabelApp):
    pass
'''


class LesionApp(MONAILabelApp):
    """One bundle, under its name in lower case.

    Args:
        app_dir: a private folder for this server's temporary files.
        conf: the folders of the `bundle` and its `rounds`, the `device`, and the `kind` and `lesion` of its task.
        rounds: those that `conf` names, if their model is loaded already.
    """

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str], rounds: Rounds | None = None) -> None:
        self.rounds = rounds or Rounds(Path(conf["rounds"]), Path(conf["bundle"]), conf["device"])
        self.files, self.lesion, self.scratch = FILES[conf["kind"]], conf["lesion"], Path(app_dir)
        metadata = read_metadata(self.rounds.base)
        self.model, description = metadata["name"].lower(), metadata["description"]
        self.presegment = Presegment(self.rounds, self.files, self.lesion, description, self.scratch / "masks")
        self.strategies = {"least_certain": LeastCertain(self.presegment), "random": AtRandom()}
        super().__init__(app_dir, studies, conf, "lesionseg", description, __version__)

    def init_datastore(self) -> Studies:
        return Studies(Path(self.studies), self.files)

    def init_infers(self) -> dict[str, Any]:
        return {self.model: self.presegment}

    def init_batch_infer(self) -> PresegmentAll:
        return PresegmentAll()

    def init_trainers(self) -> dict[str, Any]:
        return {self.model: FineTune(self.rounds, self.files)}

    def init_strategies(self) -> dict[str, Any]:
        return self.strategies

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """`image` is a case's name, or the `Path` of an upload. The stock method would open any path that is sent."""
        image, tag = request["image"], request.get("label_tag") or "original"
        path = image if isinstance(image, Path) else self.datastore().path(image)
        file, about = self.presegment(request | {"image": path})
        label = file
        if request.get("save_label"):
            label = self.datastore().save_label(image, file, tag, {"model": self.model, "params": about})
        return {"label": label, "tag": tag, "file": file, "params": about}

    def for_viewer(self, case: str) -> Path:
        return self.files.for_viewer(self.datastore().path(case), self.datastore().case(case), self.scratch / "views")


class FineTune(TrainTask):
    """Trains a new run beside the served one. The stock task would overwrite the weights without comparing them."""

    def __init__(self, rounds: Rounds, files: CaseFiles) -> None:
        super().__init__("Fine-tunes the served weights, and serves the new ones if they do better")
        self.rounds, self.files = rounds, files

    def config(self) -> dict[str, Any]:
        return {"max_epochs": self.files.epochs}

    def stats(self) -> dict[str, Any]:
        return self.rounds.progress()

    def __call__(self, request: dict[str, Any], datastore: Studies) -> dict[str, Any]:
        return self.rounds.train(datastore.labelled(), self.files, request["max_epochs"])


def report_plainly() -> None:
    """Clients are shown the last lines of a task's process, so bad input must end it with one."""
    show_input_errors_plainly()
    for name in ("ignite", "monai.transforms"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
