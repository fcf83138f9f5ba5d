"""The same scan through nnU-Net v2, which runs in its own environment and is given only the lung box."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

import torch

from benchmarks.inputs import Inputs
from benchmarks.lung_scan import ours, shipped_workflow
from benchmarks.timing import Row, in_turn, pair
from monai_ext.files import read_json, write_json
from monai_ext.io.volumes import Volume, write_volume
from monai_ext.lung.ct import CropLungsd, LoadScand, Orientd

DATASET = "Dataset001_Lung"


def against_nnunet(inputs: Inputs, python: Path) -> list[Row]:
    root, keys = inputs.folder / "nnunet", ["image", "target"]
    for number, case in enumerate(inputs.cases):
        boxed = CropLungsd(keys)(Orientd(keys)(LoadScand()({"image": case["image"], "target": case["label"]})))
        image, label, affine = boxed["image"].numpy()[0], boxed["target"].numpy()[0] > 0, boxed["image"].affine.numpy()
        write_volume(root / DATASET / "imagesTr" / f"case{number}_0000.nii.gz", Volume(image, affine))
        write_volume(root / DATASET / "labelsTr" / f"case{number}.nii.gz", Volume(label, affine))
    about = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "tumour": 1}, "file_ending": ".nii.gz"}
    write_json(root / DATASET / "dataset.json", about | {"numTraining": len(inputs.cases)})
    folders = {"nnUNet_raw": root, "nnUNet_preprocessed": root / "plans", "nnUNet_results": root / "results"}
    subprocess.run(
        [python, Path(__file__).with_name("nnunet_side.py"), root / DATASET, str(torch.get_num_threads())],
        env=os.environ | {name: str(folder) for name, folder in folders.items()},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    theirs = read_json(root / DATASET / "timed.json")
    (seconds,) = in_turn([ours(shipped_workflow(), inputs.scan, root / "ours.nii.gz")], repeats=3)
    return [pair("A 3 mm scan, file to mask", "nnU-Net 3d_fullres", seconds, theirs.pop("seconds"), **theirs)]
