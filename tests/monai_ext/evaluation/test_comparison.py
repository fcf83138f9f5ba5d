import numpy as np
import pytest
import torch
from scipy import stats

from monai_ext.evaluation.comparison import Outcome, compare_on, interval
from monai_ext.evaluation.cost import network_cost
from monai_ext.inference import Hardware
from monai_ext.networks import SDAFormer


def outcome(*seeds):
    return Outcome([{str(case): {"dice": dice} for case, dice in enumerate(seed)} for seed in seeds], {}, {})


def test_the_interval_is_scipys_and_one_case_has_none():
    values = np.random.default_rng(1).beta(4, 1, 60)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert interval(values) == pytest.approx(expected, abs=0.003)
    assert interval(values[:1]) == (None, None)


def test_pairing_shows_a_small_steady_difference_among_very_different_cases():
    dice = np.linspace(0.1, 0.9, 20)
    outcomes = {"full": outcome(dice, dice), "less": outcome(dice - 0.01, dice - 0.03)}
    full, less = compare_on(list(map(str, range(20))), outcomes, "full")
    assert less["dice_low"] < full["dice"] < less["dice_high"]
    assert [less[f"difference{end}"] for end in ("", "_low", "_high")] == pytest.approx([-0.02] * 3)
    assert (full["difference"], less["dice_seed_sd"]) == pytest.approx((0, 0.02 / 2**0.5))


def test_the_cost_of_a_convolution_and_of_the_papers_sdaformer():
    cost = network_cost(torch.nn.Conv2d(3, 4, 1), Hardware("cpu", "fp32"), 3, 10)
    assert (cost["parameters"], cost["gmacs"]) == (16, 3 * 4 * 100 / 1e9)
    assert network_cost(SDAFormer(), Hardware("cpu", "fp32"), 3, 352)["gmacs"] == pytest.approx(10.01, rel=0.12)
