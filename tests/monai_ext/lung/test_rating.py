import numpy as np
import pytest
import torch
from monai.data import MetaTensor

import lesionseg
from benchmarks.nodules import DIAMETERS_MM, with_nodules
from monai_ext.evaluation.lesions import parts
from monai_ext.io.in_memory import read_scan
from monai_ext.lung.cleaning import NoteCutOffd
from monai_ext.lung.rating import RateCandidatesd


def rated(side, peak, around_hu, slices=1):
    """The probabilities of one square finding with a faint rim, in voxels of 1 x 1 x 6 mm."""
    logits, hounsfield = torch.full((1, 60, 60, 9), -9.0), torch.full((1, 60, 60, 9), float(around_hu))
    logits[0, 9 : 11 + side, 9 : 11 + side, 1 : 1 + slices] = 0.2 * peak
    logits[0, 10 : 10 + side, 10 : 10 + side, 1 : 1 + slices] = peak
    data = {"pred": logits, "image": MetaTensor(hounsfield, torch.diag(torch.tensor([1.0, 1, 6, 1])))}
    return RateCandidatesd("pred", even_evidence=5.7, edge_share=0.3)(data)["pred"][0].sigmoid().numpy()


@pytest.mark.parametrize(
    ("side", "peak", "around_hu", "slices", "verdict"),
    [
        (8, 4.5, -850, 1, "kept"),
        (8, 4.5, 40, 1, "doubtful"),
        (8, 2, 40, 1, "dropped"),
        (8, 9, 40, 1, "kept"),
        (40, 4.5, 40, 7, "kept"),
    ],
)
def test_a_faint_finding_stays_if_it_is_free_in_the_lung_or_large(side, peak, around_hu, slices, verdict):
    probability = rated(side, peak, around_hu, slices)
    assert ["dropped", "doubtful", "kept"][np.digitize(probability.max(), [0.2, 0.5])] == verdict
    assert [part.size for part in parts(probability > 0.2)] == [side * side * slices] * (verdict != "dropped")


def test_a_lesion_at_a_cut_side_of_the_box_is_noted():
    probability = torch.zeros(1, 5, 5, 5)
    probability[0, 0, 2, 2] = probability[0, 2, 2, 4] = 1
    data = {"pred": probability, "cut_sides": [(False, True), (True, True), (True, True)]}
    (note,) = NoteCutOffd("pred")(data)["notes"]
    assert "reaches the top of the box" in note


def test_the_shipped_weights_find_14_mm_nodules_on_thick_slices(real_data):
    scan = read_scan(real_data / "lung" / "lung1" / "LUNG1-003")[0].oriented("LPS")
    _, thick, centres = list(with_nodules(scan))[1]
    mask = lesionseg.load("cpcatnet")(thick).mask
    assert mask[*centres[np.array(DIAMETERS_MM) == 14].T].all()


@pytest.mark.parametrize(("gap_hu", "filled"), [(40, True), (-850, False)])
def test_a_slice_that_is_missing_from_a_mass_is_filled_in_unless_it_is_air(gap_hu, filled):
    logits, hounsfield = torch.full((1, 60, 60, 9), -9.0), torch.full((1, 60, 60, 9), 40.0)
    logits[0, 10:40, 10:40, 2:7], logits[0, 12:38, 12:38, 4], hounsfield[..., 4] = 6, -1, gap_hu
    data = {"pred": logits, "image": MetaTensor(hounsfield, torch.diag(torch.tensor([1.0, 1, 3, 1])))}
    mask = RateCandidatesd("pred", even_evidence=5.7, edge_share=0.3)(data)["pred"][0] > 0
    assert mask[25, 25].tolist() == [False, False, True, True, filled, True, True, False, False]
