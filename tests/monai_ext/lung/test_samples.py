"""What a cohort's training samples hold."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lesionseg.bundles import find_bundle, workflow
from monai_ext.lung.pasting import RandPastedTumourd
from monai_ext.lung.planes import RandSlabd, RandThickSliced
from monai_ext.training import DiceBCELoss
from tests.support import load


@pytest.fixture(scope="module")
def dataset(lung_data):
    cases = load(lung_data / "datalist.json")["training"][:3]
    cases = [{key: lung_data / case[key] for key in ("image", "label")} for case in cases]
    cases[0]["set"] = "model-labelled"
    settings = {"preset": "cohort", "image_size": 96, "patient_balance": 1, "dataset_dir": lung_data, "datalist": cases}
    return workflow(find_bundle("cpcatnet"), "train.json", **settings).parser.get_parsed_content("train#dataset")


def clear_slice(dataset):
    """The tumour-free slice with the most lung."""
    samples = [dataset._read(item) for item in range(dataset.starts[1])]
    clear = (sample for sample in samples if not sample["label"].any())
    return max(clear, key=lambda sample: ((sample["image"][0] + 850).abs() < 80).sum())


def test_a_models_label_is_never_trained_on_and_real_tumours_are_drawn_alike(dataset):
    weights = np.split(dataset.weights, dataset.starts[1:-1])
    on_tumour = [own[scan.has_tumour].sum() for own, scan in zip(weights, dataset.scans, strict=True)]
    assert on_tumour == pytest.approx([0, 0.21, 0.21]) and weights[0].any()
    assert dataset.donors == dataset.scans[1:]


def test_a_pasted_tumour_is_dense_where_it_is_labelled_and_darkens_no_lung(dataset):
    before, labelled = clear_slice(dataset), 0
    for seed in range(20):
        after = RandPastedTumourd(1).set_random_state(seed)(before)
        assert (after["image"] >= before["image"] - 1)[before["image"] < -400].all()
        if (inside := after["label"][0] > 250).sum() > 10:
            labelled += 1
            assert after["image"][0][inside].median() > -100 > before["image"][0][inside].median()
    assert labelled > 8


@given(st.integers(0, 10**6))
def test_a_slab_keeps_its_slice_and_a_thick_slice_keeps_its_level(seed):
    heights = torch.arange(60.0).view(-1, 1, 1).expand(-1, 4, 4) * 2
    sample = {"scan": (heights, heights * 0), "level": 30, "offsets_mm": (0.0, -40.0, 8.0), "spacing_mm": (1, 1, 2)}
    sample["label"] = heights[:1] * 0
    slab = RandSlabd(1).set_random_state(seed)(sample)
    assert slab["image"][0, 0, 0] == slab["scan"][0][slab["level"], 0, 0] == 60 and slab["image"][1, 0, 0] >= 35
    assert RandThickSliced(1).set_random_state(seed)(sample)["image"][:, 0, 0].tolist() == pytest.approx(
        [60, 20, 68], abs=1e-3
    )


def test_the_slice_mean_makes_a_missed_small_lesion_cost_as_much_as_a_large_one():
    label = torch.zeros(2, 1, 64, 64)
    label[0, :, :50, :50], label[1, :, :5, :5] = 1, 1
    logits = (label * torch.tensor([1, 0]).view(2, 1, 1, 1)) * 40 - 20
    assert DiceBCELoss(1)(logits, label) < 0.01 and DiceBCELoss(1, slice_share=1)(logits, label) == pytest.approx(0.5)
