"""Tiny collections whose images can be told apart by one pixel."""

import numpy as np
from PIL import Image

from data_prep.lung import prepare_lung
from monai_ext.datalist import SPLITS, read_split
from monai_ext.io.volumes import Volume, read_volume, write_volume


def draw_mask(path, area):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((np.arange(400).reshape(20, 20) < area).astype(np.uint8) * 255).save(path)


def add_frame(folder, name, shade, area=30, suffix=".png"):
    """`shade` is what the frame is known by in these tests."""
    pixels = np.zeros((20, 20, 3), np.uint8)
    pixels[0, 0], pixels[1, 1] = shade, 255
    (folder / "images").mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(folder / "images" / f"{name}{suffix}")
    draw_mask(folder / "masks" / f"{name}.png", area)


def add_scan(image, label, shade, area=3):
    voxels, mask = np.full((10, 10, 4), -1000, np.int16), np.zeros((10, 10, 4), bool)
    voxels[0, 0], mask[2, :area, 1] = -1000 + shade, True
    write_volume(image, Volume(voxels, np.diag([2.0, 2, 2, 1])))
    write_volume(label, Volume(mask, np.diag([2.0, 2, 2, 1])))


def add_site(folder, first, size=10):
    for number in range(size):
        add_scan(folder / f"images/case{number}.nii.gz", folder / f"labels/case{number}.nii.gz", first + number)


def cases(out):
    """(shade, split, case) for all of the datalist."""
    found = []
    for split in SPLITS:
        for case in read_split(out, split, required=False):
            scan = case.image.name.endswith(".gz")
            shade = (
                read_volume(case.image).voxels[0, 0, 0] + 1000 if scan else Image.open(case.image).getpixel((0, 0))[0]
            )
            found.append((int(shade), split, case))
    return found


def splits(out):
    return {shade: split for shade, split, _ in cases(out)}


def label_of(out, shade):
    return next(case.label for found, _, case in cases(out) if found == shade)


def prepare_ct(source, out, **options):
    return prepare_lung(source, out, lungs=False, **options)
