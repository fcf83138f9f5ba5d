import math
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from monai_ext.networks import SDAFormer
from monai_ext.training import DiceBCELoss, StepSampler, StructureLoss, make_optimizer
from monai_ext.training.optimizer import SCHEDULES


def test_dice_and_bce_are_mixed_as_the_weight_says():
    label = torch.zeros(1, 1, 10, 10)
    label[..., :2, :] = 1
    assert DiceBCELoss(0.6)(torch.zeros_like(label), label) == pytest.approx(0.6 * (1 - 21 / 71) + 0.4 * math.log(2))


def test_the_structure_loss_weights_both_of_its_terms():
    label, logits = torch.zeros(1, 1, 40, 40), torch.randn(1, 1, 40, 40, generator=torch.Generator().manual_seed(0))
    label[..., 5:20, 8:30] = 1
    weight, p = 1 + 5 * (F.avg_pool2d(label, 31, 1, 15) - label).abs(), logits.sigmoid()
    bce = -(weight * (label * p.log() + (1 - label) * (1 - p).log())).sum() / weight.sum()
    iou = 1 - ((weight * p * label).sum() + 1) / ((weight * (p + label - p * label)).sum() + 1)
    assert StructureLoss()(logits, label) == pytest.approx(float(bce + iou), rel=1e-5)


def test_slack_forgives_a_faint_doubt_on_an_empty_image_and_changes_no_other():
    faint, label = torch.full((1, 1, 100, 100), -8.0), torch.zeros(1, 1, 100, 100)
    assert StructureLoss(0.005)(faint, label) < 0.07 < 0.7 < StructureLoss()(faint, label)
    label[..., 50, 50] = 1
    assert StructureLoss(0.005)(faint, label) == StructureLoss()(faint, label)


def test_the_papers_rate_falls_every_ten_epochs_and_never_to_zero():
    assert [SCHEDULES["steps"](epoch, 150) for epoch in (0, 9.9, 10, 55, 90, 149)] == [1, 1, 0.9, 0.5, 0.1, 0.1]


@given(st.integers(1, 30), st.integers(1, 7), st.integers(0, 200))
def test_starting_late_gives_the_tail_of_the_same_stream(items, batch_size, start):
    sampler = StepSampler([1] * items, batch_size, 3, seed=1, sizes=[[8, 16]])
    whole = list(sampler)
    assert {draw.item for batch in whole[: sampler.epoch_length] for draw in batch} == set(range(items))
    sampler.start = start % len(whole)
    assert list(sampler) == whole[sampler.start :]


def test_items_come_up_by_weight_and_a_run_ends_at_the_last_size():
    batches = list(StepSampler([1, 3], 4, 1, seed=0, epoch_size=40, sizes=[[8], [16], [32]]))
    assert Counter((draw.item, draw.size) for batch in batches for draw in batch) == {(0, 32): 10, (1, 32): 30}


def test_encoder_layers_learn_more_slowly_towards_the_input():
    network = SDAFormer("test_vit")
    optimizer = make_optimizer(network, 1.0, encoder_rate=0.1, layer_decay=0.5, frozen_layers=2)
    rates = {parameter: group["lr"] for group in optimizer.param_groups for parameter in group["params"]}
    assert [rates.get(block.mlp.fc1.weight) for block in network.encoder.blocks] == [
        None,
        *(0.1 / 2**n for n in range(4, -1, -1)),
    ]
    assert rates[network.head.heads[0].weight] == 1.0
