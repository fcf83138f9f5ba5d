"""The model object, as Python callers use it."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import lesionseg
from data_prep.phantoms import colon_phantom
from lesionseg.bundles import find_bundle, workflow
from monai_ext.io.images import write_image
from monai_ext.io.volumes import read_volume, write_volume
from tests.support import TINY_LUNG, dice, refusal, table, write_series

AXES = ["".join(axes) for order in itertools.permutations(["LR", "PA", "SI"]) for axes in itertools.product(*order)]


@pytest.fixture(scope="module")
def lung(lung_run):
    return lesionseg.load(lung_run)


@settings(max_examples=8)
@given(st.sampled_from(AXES), st.sampled_from([np.int16, np.int64, np.float64]))
def test_an_array_in_any_axis_order_is_outlined_in_its_own_and_left_alone(lung, chest, axes, dtype):
    turned = chest[0].oriented(axes)
    voxels = turned.voxels.astype(dtype)
    voxels.flags.writeable = False
    found, expected = lung(voxels, turned.affine), lung(chest[0].voxels, chest[0].affine)
    assert (found.mask.dtype, found.probability.dtype) == (bool, np.float32)
    assert (
        np.array_equal(found.mask, found.probability > 0.5) and dice(found.mask, chest[1].oriented(axes).voxels) > 0.5
    )
    assert found.lesions == [pytest.approx(lesion) for lesion in expected.lesions]
    assert np.array_equal(voxels, turned.voxels)


def test_every_form_of_a_scan_gives_what_segment_writes(lung, lung_run, chest, tmp_path):
    write_volume(path := tmp_path / "scan.nii.gz", scan := chest[0])
    write_series(tmp_path / "dicom", scan.voxels, scan.spacing.tolist(), origin=scan.affine[:3, 3] * (-1, -1, 1))
    lesionseg.segment(path, tmp_path / "out", lung_run, "probability")
    mask, probability = (
        read_volume(tmp_path / "out/scan" / f"{name}.nii.gz").voxels for name in ("mask", "probability")
    )
    volumes = [float(row["volume_ml"]) for row in table(tmp_path / "out" / "lesions.csv")]
    for image in (path, str(path), nib.load(path), sitk.ReadImage(str(path)), tmp_path / "dicom"):
        found = lung(image)
        assert np.array_equal(found.mask, mask) and np.allclose(found.probability, probability, atol=1e-3)
        assert [lesion["volume_ml"] for lesion in found.lesions] == pytest.approx(volumes, rel=1e-4)


def test_every_form_of_a_frame_gives_what_segment_writes(polyp_run, tmp_path):
    write_image(path := tmp_path / "frame.png", pixels := colon_phantom(50)[0])
    lesionseg.segment(path, tmp_path / "out", polyp_run, "probability")
    mask, grey = (np.asarray(Image.open(tmp_path / "out/frame" / f"{name}.png")) for name in ("mask", "probability"))
    model = lesionseg.load(polyp_run)
    for image in (
        path,
        pixels,
        Image.open(path),
        Image.open(path).convert("RGBA"),
        pixels[..., ::-1].copy()[..., ::-1],
    ):
        found = model(image)
        assert found.lesions and np.array_equal(found.mask, mask > 0)
        assert np.abs(found.probability * 255 - grey).max() <= 0.51


@pytest.mark.parametrize("name", ["lung_run", "sdaformer"])
def test_threads_that_share_a_model_get_their_own_results(request, chest, name):
    model = lesionseg.load(request.getfixturevalue(name) if name == "lung_run" else name)
    images = [
        chest[0].oriented(axes) if name == "lung_run" else colon_phantom(n)[0] for n, axes in enumerate(AXES[::16])
    ]
    alone = [model(image).probability for image in images]
    with ThreadPoolExecutor(3) as pool:
        together = [found.probability for found in pool.map(model, images)]
    assert all(np.allclose(*pair, atol=1e-4) for pair in zip(alone, together, strict=True))


def test_bad_input_is_one_line(lung, polyp_run, chest):
    assert "needs its affine" in refusal(lung, chest[0].voxels)
    assert "is 2D" in refusal(lung, chest[0].voxels[0], np.eye(4))
    assert "not the Hounsfield units" in refusal(lung, np.ones((9, 9, 9)), np.eye(4))
    assert "give (rows, columns, 3) uint8" in refusal(lesionseg.load(polyp_run), np.zeros((3, 64, 64), np.float32))
    assert "did you mean --threshold" in refusal(lesionseg.load, polyp_run, treshold=0.3)
    assert "no device mps" in refusal(lesionseg.load, polyp_run, device="mps")
    with pytest.raises(lesionseg.InputError, match="no such file"):
        lung("missing.nii.gz")


def test_a_fingerprint_follows_settings_precision_and_weights_but_not_the_folder(lung, lung_run, tmp_path):
    moved = shutil.copytree(lung_run, tmp_path / "moved")
    assert lesionseg.load(moved, workers=1).fingerprint == lung.fingerprint
    other = lesionseg.load(moved)
    next(other.network.parameters()).data.add_(1)
    spacing = {"preprocessing#transforms#4": {"_target_": "Spacingd", "keys": "image", "pixdim": 3}}
    changes = [{"threshold": 0.4}, {"precision": "fp16"}, {"smooth_mm": 1}, spacing]
    prints = [lung.fingerprint, other.fingerprint, *(lesionseg.load(moved, **change).fingerprint for change in changes)]
    assert len(set(prints)) == len(prints)


def test_a_stock_transforms_settings_tell_slice_caches_apart():
    def key(mm):
        step = {"preprocessing#transforms#4": {"_target_": "Spacingd", "keys": ["image", "target"], "pixdim": mm}}
        parser = workflow(find_bundle("cpcatnet"), "train.json", **TINY_LUNG, **step).parser
        return parser.get_parsed_content("train#dataset#preprocessing_settings")

    assert key(1) == key(1) != key(3)
