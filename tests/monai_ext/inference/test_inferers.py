import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from lesionseg.bundles import find_bundle, workflow
from monai_ext.inference import AxialInferer, Hardware
from tests.support import TINY_LUNG, refusal


@pytest.mark.parametrize(("thickness", "step"), [(3, 5), (0.6, 25), (5, 3), (40, 1)])
def test_a_slices_neighbours_lie_the_same_distance_away_at_any_thickness(thickness, step):
    scan = MetaTensor(torch.arange(60.0).expand(1, 1, 2, 2, 60), torch.diag(torch.tensor([1, 1, thickness, 1])))
    seen = AxialInferer(Hardware("cpu", "fp32"), context_mm=15)(scan, torch.nn.Identity())[0, :, 0, 0]
    assert seen.tolist() == [(np.arange(60) + shift).clip(0, 59).tolist() for shift in (-step, 0, step)]
    assert "context_mm must be" in refusal(AxialInferer(Hardware("cpu"), -1), scan, torch.nn.Identity())


def test_training_sees_the_same_three_slices_as_inference(lung_data):
    settings = TINY_LUNG | {"dataset_dir": lung_data, "context_mm": 15, "augment": False, "seed": 0}
    part = workflow(find_bundle("cpcatnet"), "train.json", **settings).parser.get_parsed_content
    dataset = part("train#dataset")
    image = part("preprocessing")({"image": dataset.data[0]["image"]})["image"]
    seen = part("inferer")(image[None], torch.nn.Identity())[0]
    for z in (0, 7, seen.shape[-1] - 1):
        assert torch.allclose(dataset[z]["image"], seen[..., z], atol=5e-3)
