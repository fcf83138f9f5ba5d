import pytest
import torch

import lesionseg
from monai_ext.evaluation.score_files import score_files
from monai_ext.files import walk
from monai_ext.io.images import read_image, write_image
from monai_ext.io.label_images import read_mask
from monai_ext.polyp.int8 import has_int8
from tests.support import dice, needs_bf16

PUBLISHED = {
    "Kvasir": (0.913, 0.863, 0.025),
    "CVC-ClinicDB": (0.923, 0.873, 0.008),
    "CVC-ColonDB": (0.785, 0.710, 0.036),
}


def test_the_pranet_protocol_gives_the_published_table(real_data):
    sets = score_files(real_data / "polyp" / "published_maps", real_data / "polyp" / "TestDataset", "pranet")["sets"]
    for name, expected in PUBLISHED.items():
        assert [sets[name][key] for key in ("dice", "iou", "mae")] == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("name", ["clinicdb_original.tif", "colondb_original.tiff"])
def test_the_owners_tiffs_read_as_colour(real_data, name):
    red, green, blue = read_image(real_data / "polyp" / "awkward" / name).mean(axis=(0, 1))
    assert red > 1.2 * green > 1.2 * blue


def test_the_shipped_weights_outline_real_polyps(real_data, tmp_path):
    kvasir = real_data / "polyp" / "TestDataset" / "Kvasir"
    rows = lesionseg.segment(walk(kvasir / "images")[:8], tmp_path)
    scores = [
        dice(read_mask(tmp_path / row["case"] / "mask.png"), read_mask(kvasir / "masks" / f"{row['case']}.jpg"))
        for row in rows
    ]
    assert sum(scores) / 8 > 0.85


@pytest.mark.skipif(not has_int8(), reason="this CPU has no 8-bit kernels")
@pytest.mark.parametrize("exposure", [1, 0.15])
@pytest.mark.parametrize("bf16", [False, pytest.param(True, marks=needs_bf16)])
def test_the_shortcuts_and_bf16_give_nearly_the_exact_masks(real_data, tmp_path, monkeypatch, exposure, bf16):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bf16)
    frames = walk(real_data / "polyp" / "TrainDataset" / "images")[::120]
    for frame in frames:
        write_image(tmp_path / "frames" / f"{frame.stem}.png", (read_image(frame) * exposure).astype("uint8"))
    for precision in ("auto", "fp32"):
        lesionseg.segment(tmp_path / "frames", tmp_path / precision, device="cpu", precision=precision)
    masks = [map(read_mask, sorted(tmp_path.glob(f"{precision}/*/mask.png"))) for precision in ("auto", "fp32")]
    scores = list(map(dice, *masks))
    assert len(scores) == len(frames) and 0.95 < min(scores) < 1 and sum(scores) / len(scores) > 0.99
