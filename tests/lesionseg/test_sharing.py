import functools
import http.server
import os
import re
import shutil
import sys
import sysconfig
import threading
import zipfile
from pathlib import Path

import monai.bundle
import numpy as np
import onnxruntime
import pytest
import torch

import lesionseg
from data_prep.phantoms import colon_phantom
from lesionseg.bundles import find_bundle, workflow
from lesionseg.packing import pack
from monai_ext.files import checksum, write_json
from monai_ext.io.images import write_image
from monai_ext.io.label_images import read_mask
from monai_ext.io.label_volumes import read_label
from monai_ext.io.volumes import write_volume
from tests.support import TINY_POLYP, bundle_command, load, refusal, shell

ROOT = Path(__file__).parents[2]
#: What the model zoo's schema requires; the schema itself would have to be downloaded.
TENSORS = {
    "additionalProperties": {"required": ["type", "format", "num_channels", "spatial_shape", "dtype", "value_range"]}
}
SCHEMA = {
    "required": [
        "schema", "version", "monai_version", "pytorch_version", "numpy_version", "required_packages_version", "task",
        "description", "authors", "copyright", "network_data_format",
    ],
    "properties": {"network_data_format": {"properties": {"inputs": TENSORS, "outputs": TENSORS}}},
}  # fmt: skip
ZOO_KEYS = (
    "bundle_root", "device", "dataset_dir", "output_dir", "val_interval", "train#trainer#max_epochs",
    "train#dataset#data", "train#handlers", "train#inferer",
    "validate#evaluator", "validate#handlers", "validate#dataset#data",
)  # fmt: skip


@pytest.fixture(params=["cpcatnet", "sdaformer", "polyp_run"])
def bundle(request):
    return request.getfixturevalue(request.param) if request.param.endswith("_run") else find_bundle(request.param)


def eager(bundle):
    """The network with its weights, and a batch of three for it."""
    network = workflow(bundle, "inference.json", device="cpu").parser.get_parsed_content("network").eval()
    image = load(bundle / "configs" / "metadata.json")["network_data_format"]["inputs"]["image"]
    return network.requires_grad_(False), torch.randn(3, image["num_channels"], *image["spatial_shape"])


def test_a_bundle_passes_the_zoos_checks(bundle, tmp_path):
    meta, config = str(bundle / "configs" / "metadata.json"), str(bundle / "configs" / "inference.json")
    write_json(tmp_path / "schema.json", SCHEMA)
    monai.bundle.verify_metadata(meta, str(tmp_path / "schema.json"))
    monai.bundle.verify_net_in_out("network_def", meta, config, device="cpu")
    assert load(Path(meta))["version"] in load(Path(meta))["changelog"]
    parser = workflow(bundle, "train.json").parser
    assert [key for key in ZOO_KEYS if key not in parser] == []


def test_exports_match_the_eager_network_at_any_batch_size(bundle, tmp_path):
    network, images = eager(bundle)
    source = {"net_id": "network_def", "ckpt_file": str(bundle / "models" / "model.pt")}
    source |= {
        "meta_file": str(bundle / "configs" / "metadata.json"),
        "config_file": str(bundle / "configs" / "inference.json"),
    }
    monai.bundle.ckpt_export(filepath=str(tmp_path / "model.ts"), **source)
    axes = {"input_names": ["image"], "output_names": ["pred"], "dynamic_axes": {"image": [0], "pred": [0]}}
    shape = [2, *images.shape[1:]]
    monai.bundle.onnx_export(
        filepath=str(tmp_path / "model.onnx"), use_trace=True, input_shape=shape, converter_kwargs=axes, **source
    )
    expected, session = network(images), onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert torch.allclose(torch.jit.load(tmp_path / "model.ts")(images[:1]), expected[:1], atol=1e-3, rtol=0)
    for size in (1, 3):
        assert np.allclose(session.run(None, {"image": images[:size].numpy()})[0], expected[:size], atol=1e-3, rtol=0)


def test_a_packed_bundle_downloads_and_loads_as_the_same_network(bundle, tmp_path):
    assert (
        pack(bundle, tmp_path / "mine_v1.0.zip")
        == checksum(tmp_path / "mine_v1.0.zip")
        == pack(bundle, tmp_path / "b" / "mine.zip")
    )
    assert (tmp_path / "mine_v1.0.zip.sha256").read_text().split() == [
        checksum(tmp_path / "mine_v1.0.zip"),
        "mine_v1.0.zip",
    ]
    monai.bundle.download(
        "mine", url=(tmp_path / "mine_v1.0.zip").as_uri(), bundle_dir=tmp_path / "zoo", progress=False
    )
    network, images = eager(bundle)
    for kind in ("train", "inference"):
        loaded = monai.bundle.load("mine", bundle_dir=tmp_path / "zoo", workflow_type=kind, device="cpu").eval()
        assert torch.allclose(loaded(images[:1]), network(images[:1]), atol=1e-3)


def test_a_run_travels_over_http_without_its_patients_or_paths(polyp_run, polyp_data, tmp_path):
    run = shutil.copytree(polyp_run, tmp_path / "run")
    write_image(run / "predictions" / "phantom_00.png", colon_phantom(0)[0])
    config = load(run / "configs" / "train.json")
    config["train"]["dataset"]["data"] = [{"image": "phantom_00.png"}]
    config["datalist"] = config["my_list"] = ["phantom_00.png"]
    write_json(run / "configs" / "train.json", config)
    pack(run, tmp_path / "mine.zip")
    with zipfile.ZipFile(tmp_path / "mine.zip") as archive:
        everything = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
    assert b"phantom_00" not in everything and str(polyp_data.parent).encode() not in everything
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        monai.bundle.download("mine", url=f"http://127.0.0.1:{web.server_port}/mine.zip", bundle_dir=tmp_path / "zoo")
        web.shutdown()
    for name, root in (("a", run), ("b", tmp_path / "zoo" / "mine")):
        assert lesionseg.segment(run / "predictions", tmp_path / name, root)[0]["lesions"]
    assert checksum(tmp_path / "a" / "phantom_00" / "mask.png") == checksum(tmp_path / "b" / "phantom_00" / "mask.png")
    write_json(run / "configs" / "train.json", config | {"encoder": "/scratch/cache"})
    assert "names /scratch/cache on this machine" in refusal(pack, run, tmp_path / "mine.zip")


@pytest.mark.parametrize("name", ["cpcatnet", "polyp_run"])
def test_a_pack_runs_from_its_folder_where_lesionseg_is_not_installed(request, chest, tmp_path, monkeypatch, name):
    pack(name if name == "cpcatnet" else request.getfixturevalue(name), tmp_path / "mine.zip")
    shutil.unpack_archive(tmp_path / "mine.zip", tmp_path)
    if name == "cpcatnet":
        write_volume(image := tmp_path / "in" / "case.nii.gz", chest[0])
    else:
        write_image(image := tmp_path / "in" / "case.png", colon_phantom(0)[0])
    # Without `site`, the editable install is not found, and the libraries are reached through the path alone.
    monkeypatch.setenv("PYTHONPATH", sysconfig.get_path("purelib"))
    assert "No module named 'lesionseg'" in shell([sys.executable, "-S", "-c", "import lesionseg"], tmp_path).stderr
    card = (tmp_path / "mine" / "docs" / "README.md").read_text()
    command = re.search(r"python (-m monai.bundle run --config_file configs/inference.json .*)", card)[1]
    done = shell([sys.executable, "-S", *command.replace("INPUTS", "../in").split()], tmp_path / "mine")
    assert done.returncode == 0, done.stderr
    (mask,) = (tmp_path / "mine" / "RESULTS" / "case").glob("mask.*")
    written = read_label(mask).voxels if name == "cpcatnet" else read_mask(mask)
    assert written.any() and np.array_equal(written, lesionseg.load(tmp_path / "mine.zip")(image).mask)
    assert "lesionseg" not in load(tmp_path / "mine" / "configs" / "metadata.json")["required_packages_version"]


def test_installed_from_a_git_url_or_a_wheel_it_works_from_any_folder(polyp_data, tmp_path, monkeypatch):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    done = shell([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{ROOT.as_uri()}"])
    assert done.returncode == 0, done.stderr
    assert shell([*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")]).returncode == 0
    monkeypatch.setitem(os.environ, "PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.chdir(tmp_path)

    def output(*command):
        done = shell(command if command[0] == sys.executable else [sys.executable, "-m", "lesionseg", *command])
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    tracked = shell(
        ["git", "ls-tree", "-r", "--name-only", "HEAD", "bundles", "data_prep", "lesionseg", "monai_ext"], ROOT
    ).stdout.split()
    assert [
        name for name in tracked if not (tmp_path / "site" / name.replace("bundles/", "lesionseg_bundles/", 1)).exists()
    ] == []
    folder = Path(output("bundle", "sdaformer"))
    assert folder.is_relative_to(tmp_path / "site")
    output("prepare", "polyp", polyp_data.with_name("source"))
    output(*bundle_command("training", folder / "configs" / "train.json", **TINY_POLYP))
    output("segment", "data/polyp/images/phantom_00.png", "-o", "out")
    assert all((tmp_path / name).exists() for name in ("runs/sdaformer/models/model.pt", "out/phantom_00/mask.png"))
