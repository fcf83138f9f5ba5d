import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from lesionseg.cli import main
from monai_ext.evaluation.score_files import score_files
from monai_ext.io.images import write_image
from monai_ext.io.volumes import Volume, write_volume
from tests.support import refusal

LABEL = np.zeros((10, 10), bool)
LABEL[:4] = True
GUESS = np.roll(LABEL, 1, axis=0) | np.roll(LABEL, 2, axis=0)


def test_score_pairs_by_set_and_name_and_reads_segments_layout(tmp_path):
    for test_set, guess in (("A", LABEL), ("B", GUESS)):
        write_image(tmp_path / "labels" / test_set / "masks" / "1.png", LABEL)
        write_image(tmp_path / "labels" / test_set / "images" / "1.png", GUESS)
        write_image(tmp_path / "out" / test_set / "1" / "mask.png", guess)
        write_image(tmp_path / "out" / test_set / "1" / "preview.png", guess)
    summary = score_files(tmp_path / "out", tmp_path / "labels")
    assert {name: scores["dice"] for name, scores in summary["cases"].items()} == pytest.approx(
        {"A/1": 1, "B/1": 2 / 3}
    )
    assert (summary["mean"]["dice"], summary["sets"]["B"]["iou"]) == pytest.approx((5 / 6, 0.5))


def test_score_takes_volumes(tmp_path, chest):
    write_volume(tmp_path / "labels" / "a.nii.gz", chest[1])
    write_volume(tmp_path / "out" / "a.nii", chest[1].oriented("RAI"))
    assert score_files(tmp_path / "out", tmp_path / "labels")["mean"].items() >= {"dice": 1, "hd95_mm": 0}.items()


def test_score_never_leaves_a_label_out(tmp_path):
    for name in ("labels/a.png", "labels/b.png"):
        write_image(tmp_path / name, LABEL)
    (out := tmp_path / "out").mkdir()
    assert "holds no masks" in refusal(score_files, out, tmp_path / "labels")
    write_image(out / "a.png", LABEL)
    assert "1 of 2 labels (first: b)" in refusal(score_files, out, tmp_path / "labels")
    Image.new("L", (3, 3)).save(out / "b.png")
    assert "is 3 x 3" in refusal(score_files, out, tmp_path / "labels")


def test_score_takes_only_the_masks_of_results_and_prints_each_case(tmp_path, capsys):
    write_image(tmp_path / "labels" / "a.png", np.where(LABEL, 1, GUESS * 2).astype(np.uint8))
    for name in ("mask", "probability", "preview", "edited-1a2b3c-mask"):
        write_image(tmp_path / "out" / "a" / f"{name}.png", LABEL if name == "mask" else GUESS)
    assert "values 1, 2" in refusal(score_files, tmp_path / "out", tmp_path / "labels")
    assert main(["score", str(tmp_path / "out"), str(tmp_path / "labels"), "--roi", "1"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == ["a", "1.0000"]


def test_a_faint_probability_map_is_no_mask(tmp_path):
    label = np.pad(LABEL, 10)
    soft = ndimage.gaussian_filter(label * 255.0, 1).round().astype(np.uint8)
    for name, levels in (("sure", soft), ("faint", label * np.uint8(3))):
        write_image(tmp_path / "labels" / f"{name}.png", label)
        write_image(tmp_path / "out" / f"{name}.png", levels)
    cases = score_files(tmp_path / "out", tmp_path / "labels")["cases"]
    assert cases["faint"]["dice"] == 0 and cases["sure"]["dice"] > 0.9


def test_a_cropped_label_does_not_hide_what_was_predicted_beyond_it(tmp_path):
    prediction = np.zeros((8, 8, 8), np.float32)
    prediction[2:4, 2:4, 2:4], prediction[6:, 6:, 6:], prediction[0] = 0.9, 0.6, 0.4
    write_volume(tmp_path / "p.nii", Volume(prediction, np.eye(4)))
    write_volume(tmp_path / "l.nii", Volume(np.ones((2, 2, 2), bool), np.eye(4) + np.outer([2, 2, 2, 0], [0, 0, 0, 1])))
    assert score_files(tmp_path / "p.nii", tmp_path / "l.nii")["mean"]["precision"] == 0.5
