"""On a GPU, from generated data and with no downloads. `make gpu` runs these."""

import pytest
import torch

import lesionseg
from data_prep.phantoms import colon_phantom
from monai_ext.io.images import read_mask, write_image
from monai_ext.io.volumes import read_label
from tests.support import TINY_LUNG, dice, load, run, table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("precision", ["auto", "fp16", "fp32"])
def test_weights_trained_on_a_gpu_are_saved_for_a_cpu(lung_data, tmp_path, precision):
    settings = TINY_LUNG | {"device": "auto", "precision": precision}
    trained = run("cpcatnet", "train.json", dataset_dir=lung_data, output_dir=tmp_path, **settings)
    assert next(trained.trainer.network.parameters()).is_cuda
    assert not any(tensor.is_cuda for tensor in torch.load(tmp_path / "models" / "model.pt").values())


@pytest.mark.parametrize(("bundle", "data"), [("cpcatnet", "lung_data"), ("sdaformer", "polyp_data")])
def test_the_paper_presets_learn(request, tmp_path, bundle, data):
    run(
        bundle, "train.json", dataset_dir=request.getfixturevalue(data), output_dir=tmp_path, pretrained=False, epochs=3
    )
    first, _, last = (float(row["loss"]) for row in table(tmp_path / "history.csv"))
    assert last < first and load(tmp_path / "run.json")["finished"]


@pytest.mark.parametrize(("precision", "least"), [("auto", 0.99), ("fp32", 0.999)])
def test_the_shipped_weights_give_the_cpus_masks(lung_data, tmp_path, precision, least):
    write_image(tmp_path / "frame.png", colon_phantom(0)[0])
    inputs = [tmp_path / "frame.png", *(lung_data / "images" / f"case{number}.nii.gz" for number in (0, 1))]
    lesionseg.segment(inputs, tmp_path / "gpu", precision=precision)
    lesionseg.segment(inputs, tmp_path / "cpu", device="cpu", precision="fp32")
    assert dice(*(read_mask(tmp_path / side / "frame" / "mask.png") for side in ("gpu", "cpu"))) >= least
    assert dice(*(read_label(tmp_path / side / "case0" / "mask.nii.gz").voxels for side in ("gpu", "cpu"))) >= least
