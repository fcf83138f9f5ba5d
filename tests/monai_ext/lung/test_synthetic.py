import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_prep.phantoms import chest_phantom
from monai_ext.evaluation.metrics import bounding_box
from monai_ext.lung.augment import RandTissued
from monai_ext.lung.mimics import RandMimicd
from monai_ext.lung.planes import RandResliced, planes_at
from monai_ext.lung.synthetic import RandTumourd

OFFSETS_MM = (0, -24, -8, 8, 24)
SEEDS = st.integers(0, 2**31)


def sample(slices, labels, level):
    """As the slice cache gives it, from (Z, X, Y) tensors 4 mm apart."""
    return {
        "image": planes_at(slices, level + torch.tensor(OFFSETS_MM) / 4),
        "label": labels[level, None],
        "scan": (slices, labels),
        "level": level,
        "offsets_mm": OFFSETS_MM,
        "hu_mean_std": (0, 1),
        "spacing_mm": (2, 2, 4),
    }


@pytest.fixture(scope="module")
def healthy():
    scan, tumour = chest_phantom(3, (200, 160, 60), (2.0, 2.0, 4.0))
    hu = torch.from_numpy(np.where(tumour.voxels, -850, scan.voxels).clip(-1000, 300)).permute(2, 0, 1).half()
    return sample(hu, torch.zeros(hu.shape, dtype=torch.uint8), 30)


def test_synthetic_tumours_are_soft_tissue_in_the_lung_from_small_to_large_and_free_to_attached():
    scan = chest_phantom(3, (200, 160, 1), (2.0, 2.0, 5.0))
    hu = np.where(scan[1].voxels, -850, scan[0].voxels)[..., 0].clip(-1000, 150).astype(np.float32)
    data = {
        "image": torch.from_numpy(hu)[None],
        "label": torch.zeros(1, *hu.shape),
        "hu_mean_std": (0, 1),
        "spacing_mm": (2, 2, 5),
    }
    widths, attached = [], []
    for seed in range(60):
        grown = RandTumourd(1).set_random_state(seed)(data)
        label = grown["label"][0].numpy() > 127
        if label.sum() > 20:
            assert (
                np.median(grown["image"][0].numpy()[label]) > np.median(hu[label]) + 100 or np.median(hu[label]) > -400
            )
            assert (hu[label] < -400).mean() > 0.25
            attached.append((hu[label] > 0).sum() > 5)
        widths.append(2 * max(side.stop - side.start for side in bounding_box(label)))
    assert min(widths) < 16 and max(widths) > 70
    assert 0.2 < np.mean(attached) < 0.9


def test_a_large_tumour_reaches_the_planes_around_the_slice_and_a_small_one_does_not(healthy):
    def changed(diameter_mm, seed):
        grown = RandTumourd(1, diameter_mm).set_random_state(seed)(healthy)
        return ((grown["image"] - healthy["image"]) > 600).sum(dim=(1, 2))

    assert all(changed((60, 70), seed)[2:4].max() > 20 for seed in range(10))
    assert np.median([changed((5, 7), seed)[[1, 4]].max() for seed in range(10)]) == 0


@given(SEEDS)
def test_a_tumour_leaves_the_air_around_the_body_and_its_input_alone(healthy, seed):
    before = healthy["image"].clone()
    grown = RandTumourd(1).set_random_state(seed)(healthy)
    outside = torch.ones_like(before, dtype=bool)
    outside[:, *bounding_box(before[0].numpy() > -400)] = False
    assert torch.equal(grown["image"][outside], before[outside]) and not grown["label"][outside[:1]].any()
    assert torch.equal(healthy["image"], before)


def test_mimics_fill_lung_without_a_label(healthy):
    lung, filled = healthy["image"][0] < -400, []
    for seed in range(30):
        painted = RandMimicd(1).set_random_state(seed)(healthy)
        assert not painted["label"].any() and painted["image"].isfinite().all()
        filled.append(int(((painted["image"][0] - healthy["image"][0])[lung] > 200).sum()))
    assert np.median(filled) > 30 and max(filled) < lung.sum() / 4


@given(SEEDS)
def test_reslicing_cuts_image_and_label_alike_and_keeps_the_planes_in_order(seed):
    heights = torch.arange(60.0).view(-1, 1, 1).expand(-1, 40, 30)
    data = sample(heights.half(), (2 * heights).to(torch.uint8), 30)
    cut = RandResliced(1).set_random_state(seed)(data)
    assert torch.allclose(2 * cut["image"][:1], cut["label"], atol=1e-3)
    assert (cut["image"][[1, 2, 0, 3, 4]].diff(dim=0) > 0).all()
    assert cut["image"][0].std() > 0.1


@given(SEEDS)
def test_another_scanner_leaves_lung_as_lung_and_tissue_as_tissue(healthy, seed):
    before, after = healthy["image"], RandTissued(-1000, 300).set_random_state(seed)(healthy)["image"]
    assert after.min() >= -1000 and after.max() <= 300 and not torch.equal(before, after)
    assert ((before < -400) == (after < -400)).float().mean() > 0.97
