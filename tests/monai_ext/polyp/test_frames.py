import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.transforms import Compose

from data_prep.phantoms import colon_phantom
from monai_ext.polyp.augment import RandPolypCropd, RandPoorViewd
from monai_ext.polyp.cleaning import RemoveFaintPartsd
from monai_ext.polyp.frames import EmptyBlankFramed, LoadFramed, NormalizeFramed, ResizeFramed
from monai_ext.transforms.augment import RandWarpd
from monai_ext.transforms.post import Restored
from tests.support import dice

PIXELS, MASK = colon_phantom(1, (120, 160))
LABEL = torch.from_numpy(MASK * np.uint8(255))[None]
STEPS = Compose([LoadFramed(), ResizeFramed("image", 96), NormalizeFramed("image")])


@given(st.integers(0, 10**6))
def test_augmentation_moves_image_and_label_together(seed):
    augment = Compose([RandPolypCropd(0, 0.7), RandWarpd(0.8, True, 45, (0.7, 1.2), 0.1, "zeros", 0.02)])
    moved = augment.set_random_state(seed)({"image": LABEL.repeat(3, 1, 1), "label": LABEL})
    assert torch.equal(moved["image"][:1], moved["label"])


@given(st.integers(0, 10**6))
def test_polyp_free_crops_are_large_and_hold_no_polyp(seed):
    crop = RandPolypCropd(1, 0).set_random_state(seed)({"image": LABEL, "label": LABEL})["label"]
    assert not crop.any()
    assert crop.shape[1] >= 0.3 * 120 and crop.shape[2] >= 0.3 * 160


def test_a_prediction_comes_back_at_the_frames_own_size():
    data = STEPS({"image": LABEL.permute(1, 2, 0).repeat(1, 1, 3).numpy()})
    assert (
        dice(Restored("pred", STEPS)(data | {"pred": data["image"].as_tensor()[:1]})["pred"][0].numpy() > 0, MASK)
        > 0.98
    )


@pytest.mark.parametrize(("level", "blank"), [(0, True), (16, True), (255, True), (None, False)])
def test_only_a_blank_frame_loses_its_mask(level, blank):
    pixels = PIXELS // 6 if level is None else (np.random.default_rng(0).normal(level, 2, PIXELS.shape)).clip(0, 255)
    pixels[4:8, 10:50] = 128  # A caption.
    data = STEPS({"image": pixels.astype(np.uint8)}) | {"pred": torch.ones(1, 8, 8)}
    assert bool(EmptyBlankFramed("pred")(data)["pred"].any()) != blank


def test_a_poor_view_keeps_the_label_on_the_polyp():
    label = torch.zeros(1, 96, 96)
    label[:, 20:60, 40:80] = 255
    data, moved = {"image": label.expand(3, -1, -1) / 2, "label": label}, 0
    assert RandPoorViewd(0)(data)["image"] is data["image"]
    for seed in range(20):
        seen = RandPoorViewd(1).set_random_state(seed)(data)
        bright, inside = seen["image"].mean(dim=0), seen["label"][0] > 127
        assert bright[inside].mean() > 10 * bright[~inside].mean() and 0 <= bright.min() <= bright.max() <= 255
        moved += not torch.equal(seen["label"], label)
    assert 2 < moved < 15


@pytest.mark.parametrize(
    ("peaks", "settings", "left"),
    [
        ((9, 1, 2), {"min_peak": 0.8}, [True, False, True]),
        ((0.5, 1, -1), {"min_peak": 0.8}, [False, True, False]),
        ((9, 1, 2), {"min_peak": 0}, [True, True, True]),
        ((9, -0.5, 2), {"min_peak": 0.8, "threshold": 0.3}, [True, False, True]),
        ((-1, -1, -1), {"min_peak": 0.8}, [False, False, False]),
    ],
)
def test_faint_crumbs_go_but_never_a_frames_only_finding(peaks, settings, left):
    logits = torch.full((1, 5, 12), -9.0)
    logits[0, 1:3, ::4] = torch.tensor(peaks)
    given, threshold = logits.clone(), settings.get("threshold", 0.5)
    cleaned = RemoveFaintPartsd("pred", **settings)({"pred": given})["pred"]
    assert (cleaned[0, 1, ::4].sigmoid() > threshold).tolist() == left
    assert torch.equal(given, logits) and (cleaned <= logits).all()
