"""An epoch of CPCATNet's `lite` preset over one patient, against a stock MONAI dataset of all its 1 mm slices.

Neither side augments, and both have their slices ready: ours on disk, the stock side's in memory.
"""

from __future__ import annotations

import copy
import time
from typing import Any

import torch
from ignite.engine import Events
from monai.data import DataLoader, Dataset
from monai.engines import SupervisedTrainer

from benchmarks.inputs import Inputs
from benchmarks.lung_scan import stock_loading, stock_steps
from benchmarks.timing import Row, pair
from lesionseg.bundles import find_bundle, workflow


def against_stock(inputs: Inputs) -> list[Row]:
    run = _training(inputs, "plain", preset="lite", augment=False, tumour_share=None)
    part, keys = run.parser.get_parsed_content, ["image", "label"]
    network = copy.deepcopy(part("network")).to(memory_format=torch.contiguous_format)
    scan = stock_loading(keys)(inputs.cases[0])
    scan = stock_steps(keys, scan["image"], part)(scan)
    slices = [{key: scan[key].as_tensor()[..., z].clone() for key in keys} for z in range(scan["image"].shape[-1])]
    loader = DataLoader(Dataset(slices), batch_size=part("batch_size"), shuffle=True)
    stock = SupervisedTrainer(
        "cpu", 1, loader, network, torch.optim.Adam(network.parameters()), run.trainer.loss_function, decollate=False
    )
    (ours, waiting), (theirs, _) = _epoch(run.trainer, run.run), _epoch(stock, stock.run)
    shares = {"waiting": waiting}
    for preset in ("lite", "starter"):
        augmented = _training(inputs, preset, preset=preset, epoch_size=64)
        shares[f"waiting_{preset}_augmented"] = _epoch(augmented.trainer, augmented.run)[1]
    samples = {"our_samples": len(part("train#dataset")), "their_samples": len(slices)}
    return [pair("A CPCATNet epoch", "stock MONAI, fp32", ours, theirs, **samples, **shares)]


def _training(inputs: Inputs, name: str, **settings: Any) -> Any:
    folders = {"dataset_dir": inputs.cohort(1), "output_dir": inputs.folder / f"epoch-{name}"}
    return workflow(
        find_bundle("cpcatnet"), "train.json", device="cpu", pretrained=False, epochs=1, **folders, **settings
    )


def _epoch(trainer: Any, start: Any) -> tuple[float, float]:
    """Seconds from the first batch to the last step, and the share of them spent waiting for batches."""
    asked, got, done = list[float](), list[float](), list[float]()
    events = (Events.GET_BATCH_STARTED, Events.GET_BATCH_COMPLETED, Events.ITERATION_COMPLETED)
    for event, times in zip(events, (asked, got, done), strict=True):
        trainer.add_event_handler(event, lambda _, times=times: times.append(time.perf_counter()))
    start()
    seconds = done[-1] - asked[0]
    return seconds, (sum(got) - sum(asked[: len(got)])) / seconds
