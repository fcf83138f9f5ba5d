"""The engine behind validation, inference and evaluation: one whole case an iteration, with the next under way."""

from __future__ import annotations

import logging
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer

from monai_ext import distributed
from monai_ext.datalist import Case, name_cases
from monai_ext.errors import CasesFailed, cause_of, scrub
from monai_ext.evaluation.metrics import overlap_scores
from monai_ext.inference.hardware import Hardware
from monai_ext.inference.lanes import SPARE_FRAMES, count_lanes, in_lanes
from monai_ext.transforms.base import like, plain

log = logging.getLogger(__name__)


class CaseDataset(torch.utils.data.Dataset):
    """This process's share of the cases, preprocessed. Bad input comes back as `error`, so that the others go on.

    Args:
        plan: sees all the cases first, and gives each its name.
    """

    def __init__(
        self, data: Sequence[Case], transform: Callable[[Case], Case], plan: Callable[..., list[Case]] = name_cases
    ) -> None:
        self.data = distributed.shard(plan(data))
        self.transform = transform

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Case:
        case = self.data[index]
        try:
            return self.transform(case) if _needs_network(case) else case
        except Exception as error:
            return {**case, "error": cause_of(error)}


class CaseEvaluator(SupervisedEvaluator):
    """Each iteration's output is the case with its `pred`, and a `row` to which handlers add what they find.

    After `run`, `rows` holds those of every process in name order. Failed cases raise `CasesFailed` at the end.
    """

    def __init__(
        self,
        hardware: Hardware,
        dataset: CaseDataset,
        network: torch.nn.Module,
        inferer: Inferer,
        postprocessing: Callable[[Case], Case],
        val_handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(
            hardware.device, dataset.data, network, inferer=inferer, val_handlers=val_handlers, decollate=False
        )
        self.add_event_handler(Events.ITERATION_COMPLETED, self._close_case)
        self.hardware, self.dataset = hardware, dataset
        self.postprocess, self.case_handlers = postprocessing, val_handlers
        self.rows: list[dict[str, Any]] = []

    def predict(self, case: Case) -> Case:
        """A preprocessed case, with its mask under `pred`."""
        with self.mode(self.network):
            logits = self.inferer(like(case["image"], plain(case["image"])[None]), self.network)[0]
        return self.postprocess({**case, "pred": logits})

    def segment(self, image: Any) -> Case:
        """The same for a file, or for a volume or frame that is in memory."""
        return self.predict(self.dataset.transform({"image": image}))

    def segment_frames(self, frames: Iterable[tuple[float, Any]]) -> Generator[tuple[float, Case], None, None]:
        """A video's times and frames, in order. For handlers, during `run`."""
        lanes, threads = count_lanes(self.hardware), self.hardware.threads
        return in_lanes(lambda frame: (frame[0], self.segment(frame[1])), frames, lanes, threads, SPARE_FRAMES)

    def _work(self, index: int) -> Case:
        case = self.dataset[index]
        try:
            return self.predict(case) if _needs_network(case) else case
        except Exception as error:
            return {**case, "error": cause_of(error)}

    def _iteration(self, engine: Any, case: Case) -> Case:
        row = {
            "case": case["name"],
            **{key: case[key] for key in ("input", "error") if key in case},
            **case.get("done", {}),
        }
        return {**case, "row": row}

    def _close_case(self, engine: Any) -> None:
        case, row = self.state.output, self.state.output["row"]
        for key in row.keys() & {"input", "error"}:
            row[key] = scrub(row[key].replace(*case.get("shown_as", ("", ""))), case.get("private", ()))
        if "error" in row and len(self.dataset) > 1:
            log.warning("%s failed: %s", row["case"], row["error"])
        elif "done" in case:
            log.info("%s: done earlier", row["case"])
        self.rows.append(row)
        self.state.output = self.state.batch = None  # Or two scans would be in memory while the next is read.

    def run(self, global_epoch: int = 1) -> None:
        self.rows = []
        if self.state.epoch_length:
            lanes = count_lanes(self.hardware, list(filter(_needs_network, self.dataset.data)))
            spare = SPARE_FRAMES * all(case.get("kind") == "frame" for case in self.dataset.data)
            self.data_loader = in_lanes(self._work, range(len(self.dataset)), lanes, self.hardware.threads, spare)
            # The mode is set once for all lanes, so that none can switch the network back under another.
            with self.mode(self.network), closing(self.data_loader):
                super().run(global_epoch)
        self.rows = sorted(distributed.gather(self.rows), key=lambda row: row["case"])
        for handler in self.case_handlers if distributed.rank() == 0 else ():
            if isinstance(handler, CaseHandler):
                handler.finish(self.rows)
        distributed.wait()  # Or the first process to fail would have `torchrun` stop the one that writes the tables.
        if any("error" in row for row in self.rows):
            raise CasesFailed(self.rows)


class CaseHandler:
    """Calls `handle` on each case that has not failed and is not done. Bad input there fails that case alone."""

    def attach(self, engine: CaseEvaluator) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._on_case)

    def _on_case(self, engine: CaseEvaluator) -> None:
        case = engine.state.output
        if "error" not in case["row"] and "done" not in case:
            try:
                self.handle(engine, case)
            except Exception as error:
                case["row"]["error"] = cause_of(error)

    def handle(self, engine: CaseEvaluator, case: Case) -> None:
        raise NotImplementedError

    def finish(self, rows: Sequence[dict[str, Any]]) -> None:
        """Called in the first process with every process's rows."""


class ValidationDice(CaseHandler):
    def handle(self, engine: CaseEvaluator, case: Case) -> None:
        case["row"]["dice"] = overlap_scores(case["pred"].numpy() > 0, case["label"].numpy() > 0)["dice"]


def _needs_network(case: Case) -> bool:
    """A video's frames go through it later, one by one."""
    return not case.keys() & {"error", "done", "video"}
