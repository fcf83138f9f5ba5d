"""On a GPU, from generated data and with no downloads. `make gpu` runs these."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import lesionseg
from data_prep.phantoms import colon_phantom
from lesionseg.bundles import find_bundle, workflow
from monai_ext.inference import Hardware
from monai_ext.io.images import write_image
from monai_ext.io.label_images import read_mask
from monai_ext.io.label_volumes import read_label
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


def small(bundle, precision="fp32", **settings):
    """Hardware, a network without dropout, a copy that is never replayed, and a way to draw batches."""
    settings |= {"dropout": 0.0, "width": 64, "transformer": None, "depth": 1} if bundle == "cpcatnet" else {}
    part = workflow(find_bundle(bundle), "train.json", precision=precision, **settings).parser.get_parsed_content
    torch.manual_seed(0)
    network = part("network")
    eager = copy.deepcopy(network)
    eager.replayable = False
    channels = 1 if bundle == "cpcatnet" else 3
    return part("hardware"), network, eager, lambda size: torch.randn(4, channels, size, size, device="cuda")


def near(values, reference, within):
    values, reference = (torch.cat([part.flatten().float() for part in parts]) for parts in (values, reference))
    return (values - reference).norm() <= within * reference.norm()


@pytest.mark.parametrize(
    ("bundle", "settings"),
    [
        ("cpcatnet", {}),
        ("sdaformer", {}),
        ("sdaformer", {"preset": "dino"}),
        ("sdaformer", {"encoder": "convnext_atto"}),
    ],
)
def test_replayed_steps_give_the_eager_gradients_and_statistics(bundle, settings):
    hardware, network, eager, draw = small(bundle, **settings)
    for step in range(5):
        batches = [draw(64), draw(96)]
        for side in (network, eager):
            side.zero_grad()
            if step == 4:  # Two passes before one backward, which a recording cannot hold.
                sum(hardware.forward(side, batch).sigmoid().mean() for batch in batches).backward()
            else:  # Gradients of two shapes, added up.
                for batch in batches:
                    hardware.forward(side, batch).sigmoid().mean().backward()
        assert near(*([p.grad for p in side.parameters() if p.grad is not None] for side in (network, eager)), 1e-2)
        assert near(network.buffers(), eager.buffers(), 1e-4)
        with torch.no_grad():
            for parameter in (*network.parameters(), *eager.parameters()):
                parameter *= 0.97
    assert len(hardware._graphs[network].recordings) == 2


@pytest.mark.parametrize("bundle", ["cpcatnet", "sdaformer"])
def test_threads_that_share_a_recording_get_their_own_logits(bundle):
    hardware, network, eager, draw = small(bundle)
    batches = [draw(64) for _ in range(24)]
    predict = torch.no_grad()(lambda side, batch: hardware.forward(side.eval(), batch).cpu())
    with ThreadPoolExecutor(6) as pool:
        replayed = list(pool.map(predict, [network] * 24, batches))
    expected = [predict(eager, batch) for batch in batches]
    spread = (expected[0] - expected[1]).norm()
    assert all((ours - theirs).norm() < 0.01 * spread for ours, theirs in zip(replayed, expected, strict=True))
    assert len(hardware._graphs[network].recordings) == 1


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_gives_the_exact_paths_logits(precision):
    hardware, network, _, draw = small("cpcatnet", precision, preset="lite")
    images = draw(96)
    with torch.no_grad():
        mixed, exact = hardware.forward(network, images), Hardware(precision="fp32").forward(network, images)
    assert (mixed - exact).std() < 0.2 * exact.std()
