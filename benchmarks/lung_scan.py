"""One CT scan from file to mask file: our inference config against the same network behind MONAI's stock parts.

Both sides run in this process with the same weights, threads and lung box, and without 3D cleaning.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from monai import transforms as stock
from monai.inferers import SliceInferer

from benchmarks.inputs import Inputs
from benchmarks.timing import Row, in_turn, pair
from lesionseg.bundles import find_bundle, workflow
from monai_ext.evaluation.metrics import overlap_scores
from monai_ext.inference.hardware import Hardware
from monai_ext.io.label_volumes import read_label
from monai_ext.io.volumes import Volume, write_volume
from monai_ext.lung.ct import CropLungs


def against_stock(inputs: Inputs) -> list[Row]:
    """A row for fp32, and one for bf16 if this CPU would choose it."""
    precisions = dict.fromkeys(["fp32", Hardware("cpu").precision])
    runs = {
        name: shipped_workflow(smooth_mm=0, speck_ml=0, speck_peak=0, mirror=False, even_evidence=None, precision=name)
        for name in precisions
    }
    masks = {side: inputs.folder / f"{side}.nii.gz" for side in (*runs, "stock")}
    sides = [ours(run, inputs.scan, masks[name]) for name, run in runs.items()]
    *seconds, theirs = in_turn([*sides, _with_stock_monai(runs["fp32"], inputs.scan, masks["stock"])], repeats=5)
    dice = {
        name: overlap_scores(*(read_label(masks[side]).voxels for side in (name, "stock")))["dice"] for name in runs
    }
    return [
        pair(f"A 3 mm scan, file to mask, {name}", "stock MONAI, fp32", own, theirs, masks_dice=dice[name])
        for name, own in zip(runs, seconds, strict=True)
    ]


def shipped_workflow(**settings: Any) -> Any:
    return workflow(find_bundle("cpcatnet"), "inference.json", device="cpu", **settings)


def ours(run: Any, scan: Path, out: Path) -> Callable[[], None]:
    model = run.parser.get_parsed_content("model")

    def segment() -> None:
        found = model(scan)
        write_volume(out, Volume(found.mask, found.image.affine))

    return segment


def stock_loading(keys: list[str]) -> stock.Compose:
    return stock.Compose(
        [stock.LoadImaged(keys, ensure_channel_first=True), stock.Orientationd(keys, "LPS", labels=None)]
    )


def stock_steps(keys: list[str], image: Any, setting: Callable[[str], Any]) -> stock.Compose:
    """A preset's preprocessing of a loaded `image`. MONAI cannot find lungs, so the box is ours."""
    size, window = setting("image_size"), (-1000, setting("highest_hu"))
    # Not NormalizeIntensityd, which Invertd would undo on the probabilities.
    z_score = stock.Lambdad("image", lambda image: (image - image.mean()) / image.std(), track_meta=False)
    return stock.Compose(
        [
            stock.SpatialCropd(keys, roi_slices=CropLungs().find(image)),
            stock.Spacingd(keys, (1, 1, 1), mode="nearest"),
            stock.ScaleIntensityRanged("image", *window, *window, clip=True),
            *([] if setting("hounsfield") else [z_score]),
            stock.Resized(keys, (size, size, -1), mode="trilinear"),
        ]
    )


def _with_stock_monai(run: Any, scan: Path, out: Path) -> Callable[[], None]:
    network = copy.deepcopy(run.parser.get_parsed_content("network")).to(memory_format=torch.contiguous_format).eval()
    setting = run.parser.get_parsed_content
    size, offsets_mm = setting("image_size"), (0, *setting("context_mm"))
    load, inferer = stock_loading(["image"]), SliceInferer(spatial_dim=2, roi_size=(size, size), sw_batch_size=8)

    @torch.no_grad()
    def segment() -> None:
        data = load({"image": scan})
        data = (steps := stock_steps(["image"], data["image"], setting))(data)
        levels = torch.arange(depth := data["image"].shape[-1])
        planes = torch.cat([data["image"][..., (levels + mm).clamp(0, depth - 1)] for mm in offsets_mm])
        data["pred"] = inferer((setting("normalize") or torch.nn.Identity())(planes)[None], network)[0].sigmoid()
        # Forward is nearest neighbour, but probabilities go back linearly, as ours do.
        for operation in data["image"].applied_operations:
            if operation["class"] == "SpatialResample":
                operation["extra_info"]["mode"] = "bilinear"
        data = stock.Invertd("pred", stock.Compose([load, steps]), "image", nearest_interp=False)(data)
        stock.SaveImage(output_dtype="uint8", print_log=False)(data["pred"] > 0.5, filename=str(out)[: -len(".nii.gz")])

    return segment
