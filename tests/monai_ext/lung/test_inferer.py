import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from timm.models.vision_transformer import Attention

from monai_ext.inference import Hardware
from monai_ext.lung.inferer import AxialInferer
from tests.support import refusal

CPU = Hardware("cpu", "fp32")


def scan(values, apart_mm):
    """Each slice is filled with its value."""
    voxels = torch.as_tensor(values, dtype=torch.float32).expand(1, 1, 4, 3, -1)
    return MetaTensor(voxels, torch.diag(torch.tensor([1, 1, apart_mm, 1.0])))


@given(st.floats(0.5, 6), st.integers(1, 30), st.sampled_from([0, 1, 2]))
def test_the_network_sees_planes_at_the_same_distances_whatever_the_slices(apart_mm, count, channel):
    heights = np.arange(count) * apart_mm
    seen = AxialInferer(CPU, context_mm=[-8, 20])(scan(heights, apart_mm), lambda planes: planes[:, channel, None])
    assert seen.shape == (1, 1, 4, 3, count)
    assert np.allclose(seen[0, 0, 0, 0], (heights + (0, -8, 20)[channel]).clip(0, heights[-1]), atol=1e-2)


@given(st.sampled_from([0.6, 1, 2, 3, 5]), st.lists(st.tuples(st.floats(0, 280), st.floats(6, 20)), max_size=3))
def test_scouting_misses_no_slice_of_a_lesion_as_long_as_its_stride(apart_mm, lesions):
    heights, looked = np.arange(0, 300, apart_mm), []
    logits = np.full(len(heights), -9.0)
    for start, length in lesions:
        logits[(heights >= start) & (heights < start + length + 1e-3)] = 4

    def network(planes):
        looked.append(len(planes))
        return planes

    found = AxialInferer(CPU, scout_mm=6)(scan(logits, apart_mm), network)[0, 0, 0, 0].numpy()
    assert np.array_equal(found > 0, logits > 0)
    assert sum(looked) <= len(heights) * (1 if apart_mm > 3 else 0.7)


def test_only_scouting_empties_the_slices_far_from_a_hint():
    logits = [-5.0] * 5 + [4.0] + [-5.0] * 5
    scouted, whole = (AxialInferer(CPU, scout_mm=mm)(scan(logits, 5), torch.nn.Identity())[0, 0, 0, 0] for mm in (6, 0))
    assert whole.tolist() == logits and scouted[4:7].tolist() == logits[4:7]
    assert scouted.sigmoid().count_nonzero() == 3


def test_context_needs_a_list_and_the_spacing():
    assert "must be a list of distances" in refusal(AxialInferer, CPU, 8)
    with pytest.raises(TypeError, match="slice spacing"):
        AxialInferer(CPU, [8])(torch.zeros(1, 1, 4, 4, 4), torch.nn.Identity())


@pytest.mark.parametrize(
    ("precision", "amx", "fused"), [("bf16", False, False), ("bf16", True, True), ("fp32", False, True)]
)
def test_attention_is_fused_unless_plain_products_are_faster(monkeypatch, precision, amx, fused):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: amx)
    assert Hardware("cpu", precision).place(Attention(64, 1)).fused_attn == fused
