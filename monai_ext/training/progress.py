"""The trainer's handler that shows how far a run has come and how long it will take."""

from __future__ import annotations

import logging
import time
from typing import Any

from ignite.engine import Events
from tqdm import tqdm

from monai_ext import distributed
from monai_ext.files import write_csv
from monai_ext.inference.hardware import Hardware
from monai_ext.training.run import Run
from monai_ext.training.sampler import StepSampler

log = logging.getLogger(__name__)


class Progress:
    """Shows progress and time left, writes the history and the curves each epoch, and closes the run."""

    LOG_SECONDS = 60

    def __init__(self, run: Run, sampler: StepSampler, hardware: Hardware) -> None:
        self.run, self.sampler, self.hardware = run, sampler, hardware

    def attach(self, engine: Any) -> None:
        if distributed.rank() == 0:
            engine.add_event_handler(Events.STARTED, self._start)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._step)
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._epoch)
            engine.add_event_handler(Events.COMPLETED, self._finish)

    def _start(self, engine: Any) -> None:
        state = engine.state
        log.info("training on %s: %d epochs of %d steps", self.hardware, state.max_epochs, state.epoch_length)
        self.began, self.work_before = time.monotonic(), self.sampler.work(state.iteration)
        self.shown_at = -float("inf")
        self.bar = tqdm(
            total=state.max_epochs * state.epoch_length,
            initial=state.iteration,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            leave=False,
            disable=None,
        )

    def _time_left(self, engine: Any) -> str:
        work = self.sampler.work(engine.state.iteration)
        return tqdm.format_interval((time.monotonic() - self.began) * (1 - work) / (work - self.work_before)) + " left"

    def _step(self, engine: Any) -> None:
        self.bar.update()
        if time.monotonic() - self.shown_at < (self.LOG_SECONDS if self.bar.disable else 1):
            return
        self.shown_at, state = time.monotonic(), engine.state
        step = (state.iteration - 1) % state.epoch_length + 1
        line = (
            f"epoch {state.epoch}/{state.max_epochs}, step {step}/{state.epoch_length}, "
            f"loss {float(state.loss_sum) / step:.4f}, {self._time_left(engine)}"
        )
        log.info(line) if self.bar.disable else self.bar.set_description_str(line)

    def _epoch(self, engine: Any) -> None:
        from monai_ext.training.model_card import plot_curves

        row = self.run.history[-1]
        dice = f", validation Dice {row['validation_dice']:.4f}" if "validation_dice" in row else ""
        self.bar.clear()
        log.info(
            f"epoch {row['epoch']}/{engine.state.max_epochs}: loss {row['loss']:.4f}{dice}, {self._time_left(engine)}"
        )
        write_csv(self.run.folder / "history.csv", self.run.history, ("epoch", "loss", "learning_rate"))
        plot_curves(self.run.history, self.run.folder / "curves.png")

    def _finish(self, engine: Any) -> None:
        self.bar.close()
        self.run.finish(str(self.hardware))
        log.info("finished: %s holds the weights of epoch %d", self.run.folder, self.run.best()["epoch"])
