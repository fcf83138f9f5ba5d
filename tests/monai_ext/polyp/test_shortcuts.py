from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from data_prep.phantoms import colon_phantom
from lesionseg.bundles import find_bundle, workflow
from monai_ext.inference import Hardware
from monai_ext.networks import SDAFormer
from monai_ext.polyp import shortcuts
from monai_ext.polyp.frames import IMAGENET_MEAN, IMAGENET_STD
from monai_ext.polyp.int8 import Int8Linear, has_int8
from monai_ext.polyp.merging import Groups, black_groups, likest_groups
from monai_ext.polyp.shortcuts import Int8Block, Shortened, is_stable, shortened

needs_int8 = pytest.mark.skipif(not has_int8(), reason="this CPU has no 8-bit kernels")


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


def normalised(pixels):
    return (torch.from_numpy(pixels).permute(2, 0, 1).float() - IMAGENET_MEAN) / IMAGENET_STD


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def shipped():
    return (
        workflow(find_bundle("sdaformer"), "inference.json", device="cpu").parser.get_parsed_content("network").eval()
    )


@needs_int8
@given(st.integers(0, 10**6), st.integers(1, 40))
def test_every_row_is_as_exact_whatever_the_size_of_the_others(seed, rows):
    torch.manual_seed(seed)
    linear, gain = nn.Linear(64, 48), torch.randn(48)
    x = (torch.randn(rows, 64) + torch.randn(rows, 1)) * 10 ** (6 * torch.rand(rows, 1) - 3)
    assert max(map(error, Int8Linear(linear, gain)(x.clone()), linear(x) * gain)) < 0.03


@needs_int8
def test_the_largest_products_do_not_saturate_and_flat_rows_are_exact():
    linear, x = nn.Linear(64, 4), torch.ones(3, 64)
    linear.weight.copy_(torch.tensor([[1.0], [-1.0], [0.0], [0.5]]))
    x[0, 0], x[2] = 0, 0
    assert torch.allclose(Int8Linear(linear)(x.clone()), linear(x), rtol=0.01, atol=1e-6)


@given(st.integers(0, 10**6), st.integers(0, 2))
def test_merging_loses_no_token_and_an_update_reaches_each_member(seed, kept):
    torch.manual_seed(seed)
    groups = Groups.singly(tokens := torch.randn(41, 8))
    for count in (12, 8):
        groups = groups.merged(likest_groups(groups.means, count, kept))
    assert len(groups.means) == 21 and groups.sizes.sum() == 41 and torch.equal(groups.means[:kept], tokens[:kept])
    assert torch.allclose(groups.sizes @ groups.means, tokens.sum(dim=0), atol=1e-4)
    assert torch.allclose(replace(groups, means=groups.means + 3).tokens(), tokens + 3, atol=1e-5)


def test_the_likest_tokens_merge_first():
    tokens = torch.tensor([[0.0], [0.0], [10.0], [20.0], [30.0], [10.5], [50.0]])
    assert likest_groups(tokens, 1, kept=1).tolist() == [0, 1, 2, 3, 4, 2, 6]


@needs_int8
def test_a_merged_token_draws_the_attention_of_its_members(shipped):
    torch.manual_seed(0)
    block, tokens, sizes = shipped.encoder.blocks[7], torch.randn(6, 384), torch.tensor([1, 30, 1, 1, 5, 1])
    expected = block(tokens.repeat_interleave(sizes, dim=0)[None])[0][sizes.cumsum(0) - 1] - tokens
    weighed, unweighed = (Int8Block(block)(tokens, each) - tokens for each in (sizes.float(), torch.ones(6)))
    assert error(weighed, expected) < 0.05 < error(unweighed, expected)


@pytest.mark.parametrize("exposure", [1, 0.1])
def test_only_the_black_border_merges_and_not_dark_tissue(exposure):
    pixels = np.full((8 * 14, 9 * 14, 3), (200.0, 120, 90))
    pixels[:, :28], pixels[:, 28:56] = 11, (18, 8, 5)
    pixels[3, 3] = 200  # A caption's edge.
    names = black_groups(normalised(pixels * exposure), 14).view(8, 9)
    assert sorted(names[:, :2].unique(return_counts=True)[1].tolist()) == [1, 4, 11]
    assert names.unique().numel() == 8 * 7 + 3


def test_an_outline_is_stable_unless_a_small_error_could_change_much_of_it():
    logits = torch.full((4, 10, 10), -9.0)  # The first is surely empty.
    logits[1, :5], logits[1, 5, :4] = 9, 0  # Sure, but for some of its edge.
    logits[2, :5], logits[2, 0] = 1, 9  # Mostly faint.
    logits[3, 0, 0] = -1  # Nearly a finding.
    assert [is_stable(frame, 2, 0.9) for frame in logits] == [True, True, False, False]
    assert all(is_stable(frame, 0.5, 0.9) for frame in logits)


@needs_int8
def test_each_try_at_a_frame_in_doubt_is_nearer_and_the_last_is_exact(shipped, monkeypatch):
    image, errors = normalised(colon_phantom(1, (224, 224))[0])[None], []
    for doubts in range(3):
        answers = iter([False] * doubts + [True])
        monkeypatch.setattr(shortcuts, "is_stable", lambda *_, answers=answers: next(answers))
        errors.append(error(Shortened(shipped)(image), shipped(image)))
    assert errors[0] > errors[1] > errors[2] == 0


@needs_int8
@pytest.mark.parametrize("shape", [(322, 322), (100, 150)])
def test_a_frame_comes_out_the_same_in_a_batch_and_the_network_is_left_alone(shipped, shape):
    images = torch.stack([normalised(colon_phantom(seed, shape)[0]) for seed in (1, 2)])
    images[0, :, :40] = normalised(np.zeros((1, 1, 3), np.uint8))
    exact, short = shipped(images), Shortened(shipped)
    assert error(together := short(images), exact) < 0.15
    assert torch.equal(torch.cat([short(image[None]) for image in images]), together)
    assert torch.equal(shipped(images), exact)


@pytest.mark.parametrize(
    ("config", "settings", "taken"),
    [
        ("inference.json", {}, True),
        ("inference.json", {"precision": "fp32"}, False),
        ("inference.json", {"shortcuts": "false"}, False),
        ("evaluate.json", {}, False),
        ("evaluate.json", {"shortcuts": True, "precision": "auto"}, True),
    ],
)
@needs_int8
def test_inference_takes_the_shortcuts_and_evaluation_does_not(monkeypatch, config, settings, taken):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    made = workflow(find_bundle("sdaformer"), config, device="cpu", **settings)
    assert isinstance(made.parser.get_parsed_content("model").network, Shortened) == taken


def test_other_encoders_and_a_cpu_with_bf16_take_none(monkeypatch, shipped):
    assert shortcuts.ENCODER in shipped.encoder.name
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert all(
        shortened(network, Hardware("cpu")) is network for network in (SDAFormer("test_vit"), SDAFormer("test_resnet"))
    )
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    assert shortened(shipped, Hardware("cpu")) is shipped
