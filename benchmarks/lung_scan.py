"""One CT scan from file to mask file: our inference config against the same network behind MONAI's stock parts.

    python -m benchmarks.lung_scan data/lung/images/LUNG1-001.nii.gz [--bundle RUN]

Both sides run in this process, in turn, in fp32, with the same weights, threads and lung box, and without 3D cleaning.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from monai import transforms as stock
from monai.inferers import SliceInferer

from lesionseg.bundles import find_bundle, workflow
from monai_ext.evaluation.metrics import overlap_scores
from monai_ext.io.volumes import Volume, read_label, write_volume
from monai_ext.transforms import CropLungs

Segmenter = Callable[[Path, Path], None]


def ours(parser: Any) -> Segmenter:
    preprocessing, inferer, network, postprocessing = map(
        parser.get_parsed_content, ("preprocessing", "inferer", "network", "postprocessing")
    )
    network.eval()

    def segment(scan: Path, out: Path) -> None:
        case = preprocessing({"image": scan})
        mask = postprocessing(case | {"pred": inferer(case["image"].as_tensor()[None], network)[0]})["pred"]
        write_volume(out, Volume(mask.numpy()[0], case["source"].affine))

    return segment


def with_stock_monai(parser: Any) -> Segmenter:
    network = copy.deepcopy(parser.get_parsed_content("network")).to(memory_format=torch.contiguous_format).eval()
    size, device = parser.get_parsed_content("image_size"), next(network.parameters()).device
    load = stock.Compose(
        [stock.LoadImaged("image", ensure_channel_first=True), stock.Orientationd("image", "LPS", labels=None)]
    )
    inferer = SliceInferer(spatial_dim=2, roi_size=(size, size), sw_batch_size=8)

    def segment(scan: Path, out: Path) -> None:
        data = load({"image": scan})
        steps = stock.Compose(
            [
                stock.SpatialCropd("image", roi_slices=CropLungs().find(data["image"])),
                stock.Spacingd("image", (1, 1, 1), mode="nearest"),
                stock.ScaleIntensityRanged("image", -1000, 150, 0, 1, clip=True),
                # Not NormalizeIntensityd, which Invertd would undo on the probabilities.
                stock.Lambdad("image", lambda image: (image - image.mean()) / image.std(), track_meta=False),
                stock.Resized("image", (size, size, -1), mode="trilinear"),
            ]
        )
        data = steps(data)
        data["pred"] = inferer(data["image"][None].to(device), network)[0].sigmoid()
        # Forward is nearest neighbour, but probabilities go back linearly, as ours do.
        for operation in data["image"].applied_operations:
            if operation["class"] == "SpatialResample":
                operation["extra_info"]["mode"] = "bilinear"
        data = stock.Invertd("pred", stock.Compose([load, steps]), "image", nearest_interp=False)(data)
        stock.SaveImage(output_dtype="uint8", print_log=False)(data["pred"] > 0.5, filename=str(out)[: -len(".nii.gz")])

    return segment


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("scan", type=Path, help="a NIfTI file")
    arguments.add_argument("--bundle", default="cpcatnet")
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    plain = {"precision": "fp32", "smooth_mm": 0, "speck_ml": 0, "speck_peak": 0}
    parser = workflow(find_bundle(options.bundle), "inference.json", **plain).parser
    sides = {"lesionseg": ours(parser), "stock MONAI": with_stock_monai(parser)}
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        outputs = {name: Path(folder, f"{number}.nii.gz") for number, name in enumerate(sides)}
        for _ in range(options.repeats):
            for name, segment in sides.items():
                began = time.perf_counter()
                segment(options.scan, outputs[name])
                seconds[name].append(time.perf_counter() - began)
        agreement = overlap_scores(*(read_label(path).voxels for path in outputs.values()))["dice"]
    fast, slow = map(statistics.median, seconds.values())
    print(f"{parser.get_parsed_content('hardware')}, {torch.get_num_threads()} threads, median of {options.repeats}")
    print(
        f"lesionseg {fast:.2f} s, stock MONAI {slow:.2f} s: {slow / fast:.1f}x; the masks agree at Dice {agreement:.4f}"
    )


if __name__ == "__main__":
    main()
