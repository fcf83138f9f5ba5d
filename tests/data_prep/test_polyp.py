import numpy as np
import pytest
from PIL import Image

from data_prep.polyp import prepare_polyp
from monai_ext.datalist import SPLITS, read_split
from monai_ext.io.images import read_image
from monai_ext.io.label_images import read_mask
from tests.support import load, refusal


def write_pair(root, image, mask, number, size=(20, 16)):
    """The image's grey level says how many mask pixels are set, so a wrong pairing shows."""
    pixels = np.zeros(size, np.uint8)
    pixels.flat[:number] = 255
    for name, array in ((image, np.full((20, 16, 3), number, np.uint8)), (mask, pixels)):
        if name:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(root / name)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("Kvasir-SEG/images/{}.png", "Kvasir-SEG/masks/{}.bmp"),
        ("CVC-ClinicDB/Original/{}.tif", "CVC-ClinicDB/Ground Truth/{}.tif"),
        ("my_frames/{}.PNG", "my_labels/{}_mask.png"),
        ("{}.png", "{}_mask.png"),
        ("images/video1/{}.png", "masks/video1/{}.png"),
    ],
)
def test_layouts_pair_by_name(tmp_path, image, mask):
    for number in (0, 2, 10, 11):
        write_pair(tmp_path / "in", image.format(number), mask.format(number), number)
    prepare_polyp(tmp_path / "in", tmp_path / "out")
    cases = [case for split in SPLITS for case in read_split(tmp_path / "out", split, required=False)]
    assert sorted((read_image(c.image).max(), read_mask(c.label).sum()) for c in cases) == [
        (n, n) for n in (0, 2, 10, 11)
    ]


def test_the_pranet_layout_keeps_its_test_sets(tmp_path):
    for folder, count in (("TrainDataset", 10), ("TestDataset/A", 2), ("TestDataset/B", 2)):
        for number in range(count):
            write_pair(tmp_path / "in" / folder, f"images/{number}.png", f"masks/{number}.png", number)
    prepare_polyp(tmp_path / "in", tmp_path / "out")
    datalist = load(tmp_path / "out" / "datalist.json")
    assert (len(datalist["training"]), len(datalist["validation"])) == (9, 1)
    assert "TrainDataset" in datalist["validation"][0]["image"]
    assert [case.name for case in read_split(tmp_path / "out", "test")] == ["A/0", "A/1", "B/0", "B/1"]


def test_what_does_not_pair_is_named(tmp_path):
    write_pair(tmp_path / "in", "images/good.png", "masks/good.png", 1)
    write_pair(tmp_path / "in", "images/a.png", "masks/b.png", 1)
    write_pair(tmp_path / "in", "images/size.png", "masks/size.png", 1, size=(8, 8))
    reasons = {row["source"]: row["reason"] for row in prepare_polyp(tmp_path / "in", tmp_path / "out").rows}
    assert reasons["images/a.png"] == "no label has this image's name"
    assert reasons["masks/b.png"] == "no image has this label's name"
    assert "is 8 x 8 but its image is 16 x 20" in reasons["images/size.png"]


def test_a_folder_without_pairs_is_refused(tmp_path):
    assert "no image has a mask" in refusal(prepare_polyp, tmp_path, tmp_path / "out")
