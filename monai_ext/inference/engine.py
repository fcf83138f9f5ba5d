"""The engine behind validation, inference and evaluation. An iteration outlines a batch of cases, several at once."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from typing import TYPE_CHECKING, Any

import torch
from monai.engines import SupervisedEvaluator

from monai_ext import distributed
from monai_ext.case import Case, Prediction, Row
from monai_ext.datalist import as_cases
from monai_ext.errors import CasesFailed, failure_of
from monai_ext.evaluation.metrics import overlap_scores
from monai_ext.inference.parallel import count_at_once, map_in_threads
from monai_ext.io.video import read_frames

if TYPE_CHECKING:
    from monai_ext.model import Model

log = logging.getLogger(__name__)
#: Only a case's row outlives its turn, so a batch may be far larger than what is in memory at once.
BATCH_SIZE = 256


class CaseDataset(torch.utils.data.Dataset):
    """The cases to outline, from `Case` records or MONAI's `{"image": ..., "label": ...}` entries."""

    def __init__(self, data: Iterable[Case | Mapping[str, Any] | str]) -> None:
        self.data = as_cases(data)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Case:
        return self.data[index]


class Recorder:
    """Where a `CaseEvaluator` sends its predictions. The `record` methods are called from several threads at once."""

    def plan(self, cases: Sequence[Case], model: Model) -> Sequence[Case]:
        """Sees all the cases before any is outlined, and may rename them."""
        return cases

    def earlier(self, case: Case) -> Row | None:
        """The row of a case that needs no outlining, since an earlier call has done it."""
        return None

    def record(self, case: Case, found: Prediction) -> Row:
        raise NotImplementedError

    def record_video(self, case: Case, frames: Iterable[tuple[float, Prediction]]) -> Row:
        raise NotImplementedError

    def report(self, row: Row) -> None:
        """Sees each case's row as soon as it is known, whether the case is done or has failed."""
        if "error" in row:
            log.warning("%s failed: %s", row["case"], row["error"])

    def finish(self, rows: Sequence[Row]) -> None:
        """Called in the first process, with every process's rows."""

    def close(self) -> None:
        """Called last, however the run ends."""


class ValidationDice(Recorder):
    """Keeps each case's Dice and writes nothing."""

    def record(self, case: Case, found: Prediction) -> Row:
        return {"dice": overlap_scores(found.mask, found.task.read_reference(case, found.image))["dice"]}


class CaseEvaluator(SupervisedEvaluator):
    """Has `model` outline each case of `dataset`, and hands the predictions to `recorder`.

    An iteration's output is a row for each case of its batch. After `run`, `rows` holds those of every process in name
    order. A bad case fails alone, and raises `CasesFailed` at the end.
    """

    def __init__(
        self, model: Model, dataset: CaseDataset, recorder: Recorder, val_handlers: Sequence[Any] = ()
    ) -> None:
        super().__init__(model.hardware.device, [], model.network, val_handlers=val_handlers, decollate=False)
        self.model, self.dataset, self.recorder = model, dataset, recorder
        self.rows: list[Row] = []

    def run(self, global_epoch: int = 1) -> None:
        with ExitStack() as afterwards:
            afterwards.callback(self.recorder.close)
            for unpacker in {case.zipped.unpacker for case in self.dataset.data if case.zipped}:
                afterwards.callback(unpacker.close)
                unpacker.start()
            self._run_cases(global_epoch)
        if any("error" in row for row in self.rows):
            raise CasesFailed(self.rows)

    def _run_cases(self, global_epoch: int) -> None:
        cases, self.rows = distributed.shard(self.recorder.plan(self.dataset.data, self.model)), []
        self.data_loader = _batches(cases)
        if self.data_loader:
            self.state.epoch_length = len(self.data_loader)
            with self.mode(self.network):
                super().run(global_epoch)
        self.rows = sorted(distributed.gather(self.rows), key=lambda row: row["case"])
        if distributed.rank() == 0:
            self.recorder.finish(self.rows)
        distributed.wait()  # Or the first process to fail would have `torchrun` stop the one that writes the tables.

    def _iteration(self, engine: Any, batch: list[Case]) -> list[Row]:
        hardware = self.model.hardware
        # A video shares the cores out among its frames.
        at_once = 1 if batch[0].is_video else count_at_once(hardware, batch)
        rows = list(map_in_threads(self._row, batch, at_once, hardware.threads, waiting=len(batch)))
        self.rows += rows
        return rows

    def _row(self, case: Case) -> Row:
        row = {"case": case.name, "input": case.input}
        try:
            row |= {"error": case.error} if case.error else self.recorder.earlier(case) or self._outline(case)
        except Exception as error:
            log.debug("%s failed", case.name, exc_info=True)
            row["error"] = failure_of(error, case.input or case.name)
        self.recorder.report(row)
        return row

    def _outline(self, case: Case) -> Row:
        with case.opened() as opened:
            if not case.is_video:
                return self.recorder.record(opened, self.model(opened.image))
            with closing(self.model.stream(read_frames(opened.image))) as frames:  # type: ignore[arg-type]
                return self.recorder.record_video(opened, frames)


def _batches(cases: Sequence[Case]) -> list[list[Case]]:
    """Videos never share a batch with other cases."""
    groups = (list(group) for _, group in groupby(cases, lambda case: case.is_video))
    return [group[start : start + BATCH_SIZE] for group in groups for start in range(0, len(group), BATCH_SIZE)]
