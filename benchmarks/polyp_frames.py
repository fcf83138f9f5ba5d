"""Frames from file to mask file: our inference workflow against a plain fp32 PyTorch loop with the same weights.

Our side also measures the polyps and writes a preview, the tables and the report.
"""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from benchmarks.inputs import Inputs
from benchmarks.timing import Row, in_turn, pair
from lesionseg.bundles import find_bundle, workflow
from monai_ext.evaluation.metrics import overlap_scores
from monai_ext.files import walk
from monai_ext.io.label_images import read_mask
from monai_ext.polyp.frames import IMAGENET_MEAN, IMAGENET_STD


def against_plain_loop(inputs: Inputs, device: str = "cpu", count: int = 48) -> list[Row]:
    return [_compare(inputs, device, count, size) for size in ((384, 288), (1920, 1080))]


def _compare(inputs: Inputs, device: str, count: int, size: tuple[int, int]) -> Row:
    frames, out = inputs.frames(count, size), inputs.folder / f"masks-{device}-{size[0]}"
    run = workflow(find_bundle("sdaformer"), "inference.json", dataset_dir=frames, output_dir=out, device=device)
    exact = workflow(find_bundle("sdaformer"), "inference.json", device="cpu", precision="fp32")
    network = exact.parser.get_parsed_content("network").to(device, memory_format=torch.contiguous_format).eval()
    (plain := out.with_name(f"plain-{out.name}")).mkdir()

    def ours() -> None:
        shutil.rmtree(out, ignore_errors=True)
        run.evaluator.run()

    side = run.parser.get_parsed_content("image_size")
    seconds = in_turn([ours, lambda: _plain_loop(network, side, frames, plain)], repeats=3)
    masks = [np.stack([read_mask(out / mask.stem / "mask.png"), read_mask(mask)]) for mask in walk(plain)]
    agreement = overlap_scores(*np.stack(masks, axis=1))["dice"]
    return pair(
        f"{count} frames of {size[0]} x {size[1]} on {device}", "a plain loop, fp32", *seconds, masks_dice=agreement
    )


@torch.no_grad()
def _plain_loop(network: torch.nn.Module, side: int, frames: Path, out: Path) -> None:
    device = next(network.parameters()).device
    for path in walk(frames):
        image = Image.open(path).convert("RGB")
        pixels = torch.from_numpy(np.array(image.resize((side, side), Image.Resampling.BILINEAR))).permute(2, 0, 1)
        logits = network(((pixels - IMAGENET_MEAN) / IMAGENET_STD)[None].contiguous().to(device))
        mask = F.interpolate(logits, image.size[::-1], mode="bilinear")[0, 0].sigmoid() > 0.5
        Image.fromarray(mask.cpu().numpy().astype(np.uint8) * 255).save(out / f"{path.stem}.png")
