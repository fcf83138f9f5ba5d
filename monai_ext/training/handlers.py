"""Ignite handlers for the trainer. Attach them in this order: `Steps`, `Validation`, `Checkpoint`, `Progress`."""

from __future__ import annotations

import logging
import time
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import IterationEvents
from monai.utils import str2bool

from monai_ext import distributed
from monai_ext.errors import InputError, cause_of, first_line, whole_number
from monai_ext.files import atomic
from monai_ext.inference.engine import CaseEvaluator
from monai_ext.inference.weights import load_weights, read_tensors, save_weights
from monai_ext.training.optimizer import SCHEDULES
from monai_ext.training.run import Run
from monai_ext.training.sampler import StepSampler

log = logging.getLogger(__name__)


class Steps:
    """Sets each step's learning rate and random state from its number, clips gradients and sums the epoch's loss.

    Args:
        schedule: one of `SCHEDULES`.
        clip: the largest norm of a step's gradient, or None.
        fine_tuning: keep the batch norms' statistics, which a handful of cases would otherwise overwrite.
    """

    def __init__(
        self, run: Run, schedule: str, seed: int, clip: float | None = None, fine_tuning: bool = False
    ) -> None:
        self.fine_tuning = fine_tuning
        if schedule not in SCHEDULES:
            raise InputError(f"no schedule {schedule!r}; choose from {', '.join(SCHEDULES)}")
        self.run, self.schedule, self.seed, self.clip = run, SCHEDULES[schedule], seed, clip

    def attach(self, engine: Any) -> None:
        engine.state.loss_sum = 0.0
        engine.add_event_handler(Events.ITERATION_STARTED, self._before)
        if self.fine_tuning:
            engine.add_event_handler(Events.STARTED, _keep_statistics)
        if self.clip:
            engine.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self._clip)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._after)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._close_epoch)

    def _before(self, engine: Any) -> None:
        step = engine.state.iteration - 1
        torch.manual_seed((self.seed << 40) + step * distributed.world_size() + distributed.rank())
        self.share = self.schedule(step / engine.state.epoch_length, engine.state.max_epochs)
        for group in engine.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * self.share

    def _clip(self, engine: Any) -> None:
        if engine.scaler is not None:
            engine.scaler.unscale_(engine.optimizer)
        torch.nn.utils.clip_grad_norm_(engine.network.parameters(), self.clip or 0.0)

    def _after(self, engine: Any) -> None:
        engine.state.loss_sum += engine.state.output["loss"].detach()  # Stays on the device: no wait for a GPU.

    def _close_epoch(self, engine: Any) -> None:
        losses = distributed.gather([float(engine.state.loss_sum) / engine.state.epoch_length])
        engine.state.loss_sum = 0.0
        loss = sum(losses) / len(losses)
        if not loss < float("inf"):
            raise InputError(
                f"the loss is {loss} in epoch {engine.state.epoch}; start again with a lower --learning_rate"
            )
        rate = max(group["lr"] for group in engine.optimizer.param_groups)
        self.run.history.append({"epoch": engine.state.epoch, "loss": loss, "learning_rate": rate})


def _keep_statistics(engine: Any) -> None:
    """By a hook on each batch norm, since the trainer puts the whole network into training mode before every step."""
    for layer in engine.network.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.register_forward_pre_hook(lambda layer, _: setattr(layer, "training", False))


class Validation:
    """Scores the validation cases every `interval` epochs and at the end, and keeps the best weights.

    Args:
        half_weights: store them in 16 bits.
        fine_tuning: score the starting weights too, as epoch 0. They are kept unless a later epoch beats them.
    """

    def __init__(
        self, run: Run, validator: CaseEvaluator, interval: int, half_weights: bool = False, fine_tuning: bool = False
    ) -> None:
        self.run, self.validator, self.interval = run, validator, whole_number("val_interval", interval)
        self.half, self.fine_tuning = str2bool(half_weights), fine_tuning

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.STARTED, self._check_cases)
        engine.add_event_handler(Events.EPOCH_STARTED(once=1), self._score_the_start)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._score_if_due)

    def _check_cases(self) -> None:
        """Now, and not after hours of training."""
        model, errors = self.validator.model, []
        for case in distributed.shard(self.validator.dataset.data):
            try:
                model.task.read_reference(case, model.preprocessing({"image": case.image})["source"])  # type: ignore[attr-defined]
            except Exception as error:
                errors.append(cause_of(error))
        for line in distributed.gather(errors):
            raise InputError(line)

    def _score_the_start(self, engine: Any) -> None:
        if self.fine_tuning and len(self.validator.dataset) and not engine.state.iteration:
            self.run.history.append({"epoch": 0})
            self._score(engine)
            log.info("the starting weights have a validation Dice of %.4f", self.run.history[0]["validation_dice"])

    def _score_if_due(self, engine: Any) -> None:
        if engine.state.epoch % self.interval == 0 or engine.state.epoch == engine.state.max_epochs:
            self._score(engine)

    def _score(self, engine: Any) -> None:
        row = self.run.history[-1]
        distributed.share_buffers(self.validator.network)
        self.validator.run(engine.state.epoch)
        if scores := [case["dice"] for case in self.validator.rows]:
            row["validation_dice"] = sum(scores) / len(scores)
        if self.run.best() is row:
            engine.state.best_metric, engine.state.best_metric_epoch = row.get("validation_dice", -1), row["epoch"]
            if distributed.rank() == 0:
                save_weights(self.validator.network, self.run.weights, self.half)


class Checkpoint:
    """Resumes the run if it has a checkpoint, else gives the network its first weights; saves as training goes.

    Args:
        weights: a `model.pt` to fine-tune. It takes the place of the pretrained weights.
        pretrained: whether to download the network's pretrained weights.
        minutes: the longest time between checkpoints.
    """

    def __init__(
        self,
        run: Run,
        network: Any,
        sampler: StepSampler,
        weights: str | Path | None = None,
        pretrained: bool = True,
        minutes: float = 5,
    ) -> None:
        self.run, self.network, self.sampler = run, network, sampler
        self.weights, self.pretrained, self.seconds = weights, str2bool(pretrained), 60 * minutes

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._save_if_due)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._save_epoch)

    def _start(self, engine: Any) -> None:
        if self.run.checkpoint.exists():
            self._resume(engine)
        elif self.weights is not None:
            load_weights(self.network, self.weights, new_head=True)
        elif self.pretrained and hasattr(self.network, "load_pretrained"):
            try:
                self.network.load_pretrained()
            except Exception as error:
                raise InputError(
                    f"the pretrained weights could not be loaded ({first_line(error)}); connect to huggingface.co or "
                    "fill its cache, or start from random weights with --pretrained false"
                ) from error
        self.saved_at = time.monotonic()

    def _resume(self, engine: Any) -> None:
        saved = read_tensors(self.run.checkpoint)
        self.network.load_state_dict(saved["network"])
        engine.optimizer.load_state_dict(saved["optimizer"])
        self.run.history, engine.state.loss_sum = saved["history"], saved["loss_sum"]
        self.sampler.start = engine.state.iteration = saved["step"]
        engine.state.epoch = saved["step"] // engine.state.epoch_length
        log.info("resuming after step %d of %d", saved["step"], engine.state.max_epochs * engine.state.epoch_length)

    def _save_if_due(self, engine: Any) -> None:
        # An epoch's last step is saved after its validation, or resuming would skip that.
        if engine.state.iteration % engine.state.epoch_length and time.monotonic() - self.saved_at >= self.seconds:
            self._save(engine)

    def _save_epoch(self, engine: Any) -> None:
        if engine.state.epoch < engine.state.max_epochs:
            self._save(engine)

    def _save(self, engine: Any) -> None:
        if distributed.rank() == 0:
            state = {
                "network": self.network.state_dict(),
                "optimizer": engine.optimizer.state_dict(),
                "history": self.run.history,
                "loss_sum": float(engine.state.loss_sum),
                "step": engine.state.iteration,
            }
            with atomic(self.run.checkpoint) as partial:
                torch.save(state, partial)
        self.saved_at = time.monotonic()
