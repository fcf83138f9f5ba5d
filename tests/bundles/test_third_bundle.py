"""A bundle for another organ, made of configs alone."""

import os
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import ndimage

import lesionseg
from lesionseg.cli import main
from lesionseg.label.server import opened
from monai_ext.files import write_json
from monai_ext.io.volumes import Volume, read_volume, write_volume
from tests.support import TINY_LUNG, dice, load, run


def belly(seed):
    """A body without lungs, whose liver has a dark cyst."""
    random, (x, y, z) = np.random.default_rng(seed), np.indices((80, 64, 14)) * np.reshape([4, 4, 8], (3, 1, 1, 1))
    cyst = (x - random.uniform(90, 130)) ** 2 + (y - random.uniform(105, 145)) ** 2 + (z - 52) ** 2 < 28**2
    hu = np.where(((x - 160) / 150) ** 2 + ((y - 128) / 110) ** 2 < 1, 40.0, -1000)
    hu[((x - 110) / 70) ** 2 + ((y - 125) / 65) ** 2 < 1] = 130
    hu[(x - 160) ** 2 + (y - 200) ** 2 < 18**2], hu[cyst] = 500, -20
    hu = ndimage.gaussian_filter(hu, (0.5, 0.5, 0)) + random.normal(0, 8, hu.shape)
    return [Volume(voxels, np.diag([-4.0, -4, 8, 1])) for voxels in (hu.astype(np.int16), cyst)]


def test_it_is_prepared_trained_segmented_and_served(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(6):
        for folder, volume in zip(("images", "labels"), belly(seed), strict=True):
            write_volume(tmp_path / "in" / folder / f"p{seed}.nii.gz", volume)
    assert main(["bundle", "cpcatnet", "--copy", "cysts"]) == main(["prepare", "ct", "in"]) == 0
    configs = tmp_path / "cysts" / "configs"
    preset = {
        key: value for key, value in TINY_LUNG.items() if key not in ("preset", "pretrained", "device", "precision")
    }
    preset |= {"base": "lite", "lesion": "cyst", "crop_to_lungs": False, "hounsfield": True, "highest_hu": 300}
    preset |= {"epochs": 2, "epoch_size": 320, "learning_rate": 5e-3, "smooth_mm": 0, "augment": False}
    write_json(configs / "presets.json", load(configs / "presets.json") | {"cysts": preset})
    write_json(configs / "metadata.json", load(configs / "metadata.json") | {"name": "CystNet"})
    run("cysts", "train.json", preset="cysts", pretrained=False, dataset_dir="data/ct", output_dir="run")
    scan, cyst = belly(99)
    write_volume(tmp_path / "studies" / "new.nii.gz", scan)
    (row,) = lesionseg.segment("studies", "out", "run")
    mask = read_volume(tmp_path / "out" / row["case"] / "mask.nii.gz").voxels
    assert dice(mask, cyst.voxels) > 0.7
    with patch.dict(os.environ), opened(tmp_path / "studies", tmp_path / "run") as app:
        assert app.info()["models"]["cystnet"]["labels"] == {"cyst": 1}
        assert np.array_equal(read_volume(Path(app.infer({"image": "new"})["file"])).voxels, mask)
