import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import compute_hausdorff_distance, compute_surface_dice
from scipy import ndimage

from monai_ext.case import Prediction
from monai_ext.evaluation.metrics import overlap_scores, pranet_scores, surface_scores, volume_scores
from monai_ext.evaluation.previews import PANEL
from monai_ext.io.volumes import SWAP_LPS_RAS, Volume
from monai_ext.lung.previews import TUMOUR, scan_preview
from monai_ext.lung.task import ScanTask
from monai_ext.polyp.task import FrameTask

LABEL = np.zeros((10, 10), bool)
LABEL[:4] = True
GUESS = np.roll(LABEL, 1, axis=0) | np.roll(LABEL, 2, axis=0)


def test_overlap_by_hand():
    expected = {"dice": 60 / 90, "iou": 0.5, "sensitivity": 0.75, "precision": 0.6, "f2": 150 / 210, "mae": 0.3}
    assert overlap_scores(GUESS, LABEL) == pytest.approx(expected)
    empty = np.zeros_like(LABEL)
    assert [overlap_scores(*pair)["dice"] for pair in ((empty, empty), (empty, LABEL), (LABEL, empty))] == [1, 0, 0]


def test_pranet_stretches_and_counts_the_threshold_of_zero():
    assert pranet_scores(LABEL * 0.2, LABEL)["dice"] == pytest.approx((255 + 80 / 140) / 256)


@given(st.integers(0, 10**6))
def test_surface_scores_equal_monais(seed):
    masks = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 14, 12, 9)), (0, 1.5, 1.5, 1)) > 0
    tensors, spacing = torch.from_numpy(masks)[:, None, None], [0.8, 1.1, 3.0]
    scores = surface_scores(*masks, spacing)
    assert scores["hd95_mm"] == pytest.approx(
        float(compute_hausdorff_distance(*tensors, True, percentile=95, spacing=spacing)), abs=1e-4
    )
    assert scores["surface_dice"] == pytest.approx(float(compute_surface_dice(*tensors, [2.0], True, spacing=spacing)))


def test_a_missed_tumour_scores_worst_while_the_slice_mean_sits_on_its_floor():
    label = np.zeros((10, 20, 20), bool)
    label[2:4, :10, :5] = True
    slices_first = np.array([[0, 2, 0, 0], [0, 0, 2, 0], [2, 0, 0, 0], [0, 0, 0, 1]], float)
    scores = volume_scores(np.zeros_like(label), label, slices_first)
    assert (scores["dice"], scores["surface_dice"], scores["hd95_mm"]) == (0, 0, 60)
    assert scores["volume_error_ml"] == pytest.approx(0.8)
    assert scores["slice_dice"] == scores["slice_dice_floor"] == 0.8


@pytest.mark.parametrize("axes", ["LPS", "IAR"])
def test_a_ball_on_the_patients_left_measures_true_and_shows_on_the_right(axes):
    affine = SWAP_LPS_RAS @ np.diag([1, 1, 2, 1])
    ball = np.linalg.norm(np.indices((80, 60, 30)).T * (1, 1, 2) - (62, 20, 40), axis=-1).T < 10
    ball[3, 3, 3] = True
    mask = Volume(ball, affine).oriented(axes)
    large, speck = Prediction(mask.voxels, mask.voxels * 0.75, mask, ScanTask("tumour")).lesions
    expected = {"volume_ml": 4.19, "diameter_mm": 20, "x_mm": 62, "y_mm": 20, "z_mm": 40, "confidence": 0.75}
    assert large == pytest.approx(expected, rel=0.05)
    assert (speck["volume_ml"], speck["diameter_mm"]) == pytest.approx((0.002, 1))
    drawn = (scan_preview(Volume(mask.voxels * 0, mask.affine), mask.voxels) == TUMOUR).all(axis=2)
    axial, coronal, sagittal = (np.argwhere(panel).mean(axis=0) > PANEL / 2 for panel in np.split(drawn, 3, axis=1))
    assert [axial.tolist(), coronal.tolist(), sagittal.tolist()] == [[False, True], [False, True], [False, False]]


def test_a_polyps_box():
    assert Prediction(GUESS, GUESS * 0.5, None, FrameTask("polyp")).lesions == [
        {"area_px": 50, "x": 0, "y": 1, "width": 10, "height": 5, "confidence": 0.5}
    ]
