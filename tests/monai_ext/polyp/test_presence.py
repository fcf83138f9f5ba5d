import numpy as np
import torch
from skimage import data

import lesionseg
from data_prep.phantoms import chest_phantom, colon_phantom
from monai_ext.case import Prediction
from monai_ext.networks import SDAFormer
from monai_ext.networks.presence import PresenceHead
from monai_ext.polyp.task import FrameTask
from monai_ext.training import StructureLoss


def test_an_empty_frame_teaches_the_presence_map_and_not_the_outline():
    logits, label = torch.zeros(2, 2, 64, 64, requires_grad=True), torch.zeros(2, 1, 64, 64)
    label[0, :, 8:24, 8:24] = 1
    StructureLoss()(logits, label).backward()
    assert logits.grad[0, 0].any() and not logits.grad[1, 0].any()
    assert logits.grad[0, 1, 16, 16] < 0 < logits.grad[0, 1, 60, 60] and (logits.grad[1, 1] > 0).all()


def test_the_gate_only_ever_lowers_the_outline_and_survives_scripting():
    network, image = SDAFormer("test_vit", presence=True), torch.randn(2, 3, 48, 80)
    assert network(image).shape == (2, 2, 48, 80)
    network.eval().presence.calibration.copy_(torch.tensor([0.0, 0.0, -3.0]))
    gated = network(image)
    assert torch.allclose(torch.jit.script(network)(image), gated, atol=1e-4)
    network.gate = False
    assert torch.allclose(gated, network(image).clamp(max=-3), atol=1e-5)


def test_training_on_unfamiliar_pictures_makes_them_familiar():
    head, stages = PresenceHead([8, 8, 8, 8]), [torch.rand(5, 8, 4, 4) / 100 + 9] * 4
    head.direction.fill_(-1)
    assert head.eval().cap(stages, stages[0][:, :1]).max() < -20
    head.train()(stages)
    assert head.eval().is_endoscopy(stages).min() > 1


def test_a_narrowly_rejected_finding_is_listed_and_drawn_but_a_lesions_rim_is_not():
    probability = np.zeros((288, 352), np.float32)
    probability[50:90, 50:90], probability[60:80, 60:80], probability[70, 70] = 0.3, 0.7, 0.95
    probability[150:170, 150:180], probability[200:220, 200:220] = 0.4, 0.1
    found = Prediction(probability > 0.5, probability, colon_phantom(0)[0], FrameTask("polyp", doubtful_above=0.2))
    assert [(row["area_px"], round(row["confidence"], 2)) for row in found.lesions + found.doubtful] == [
        (400, 0.95),
        (600, 0.4),
    ]
    assert (found.task.preview(found) == (255, 224, 0)).all(axis=2).sum() > 50


def test_the_shipped_weights_find_no_polyp_in_what_is_not_endoscopy():
    model, scan = lesionseg.load("sdaformer"), chest_phantom(0)[0].voxels[..., 28].T
    for picture in (
        data.chelsea(),
        data.astronaut(),
        data.coffee(),
        ((scan.clip(-1000, 275) + 1000) // 5).astype(np.uint8),
    ):
        found = model(picture)
        assert found.lesions == found.doubtful == []
