"""Runs and packs that release 0.3.0 writes. It is taken from git's history and run in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import monai.bundle
import numpy as np
import pytest
import torch

import lesionseg
from data_prep.phantoms import colon_phantom
from lesionseg.cli import main
from lesionseg.packing import pack
from monai_ext.files import checksum, write_json
from monai_ext.io.images import write_image
from monai_ext.io.volumes import write_volume
from tests.support import TINY_LUNG, TINY_POLYP, load, refusal, run, table

FORMAT_1 = "7e66823"
UNET = {"_target_": "monai.networks.nets.SegResNet", "spatial_dims": 2, "in_channels": 5, "out_channels": 1}
RUNS = {
    "starter": ("cpcatnet", TINY_LUNG | {"preset": "starter"}),
    "baseline": ("cpcatnet", TINY_LUNG | {"preset": "starter", "epochs": 1, "network_def": UNET}),
    "lite": ("cpcatnet", TINY_LUNG),
    "polyp": ("sdaformer", TINY_POLYP),
}
IN_THE_OLD_RELEASE = """
import shutil, numpy as np
from pathlib import Path
from ignite.engine import Events
from lesionseg.bundles import find_bundle, workflow
from lesionseg.packing import pack

for name, (bundle, settings) in {runs!r}.items():
    training = workflow(find_bundle(bundle), "train.json", dataset_dir=Path(bundle), output_dir=Path(name), **settings)
    training.trainer.add_event_handler(Events.EPOCH_STARTED(once=2), lambda: shutil.copytree(name, "stopped-" + name))
    training.run()
for name in ("cpcatnet", "sdaformer"):
    pack(name, Path(f"packed-{{name}}.zip"))
    shutil.unpack_archive(f"packed-{{name}}.zip")
for name in {finished!r}:
    engine = workflow(Path(name), "inference.json", cases=iter(()), precision="fp32").evaluator
    case = engine.segment(Path("frame.png" if name in ("polyp", "packed-sdaformer") else "scan.nii"))
    np.savez(name, mask=case["pred"].numpy()[0], probability=case["probability"].numpy()[0])
"""
FINISHED = [*RUNS, "packed-cpcatnet", "packed-sdaformer"]


@pytest.fixture(scope="module")
def old(tmp_path_factory, lung_data, polyp_data, chest):
    home, code = tmp_path_factory.mktemp("stored"), tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", FORMAT_1], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("needs a git checkout with its history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    (code / "lesionseg_bundles").symlink_to("bundles")
    for name, data in (("cpcatnet", lung_data), ("sdaformer", polyp_data)):
        shutil.copytree(data, home / name, ignore=shutil.ignore_patterns("cache"))
    write_volume(home / "scan.nii", chest[0])
    write_image(home / "frame.png", colon_phantom(3)[0])
    script = IN_THE_OLD_RELEASE.format(runs=RUNS, finished=FINISHED)
    subprocess.run([sys.executable, "-c", script], cwd=home, env=os.environ | {"PYTHONPATH": str(code)}, check=True)
    return home


def gives_the_old_result(old, name, bundle):
    model = lesionseg.load(bundle, precision="fp32")
    found, before = (
        model(old / {"scan": "scan.nii", "frame": "frame.png"}[model.task.kind]),
        np.load(old / f"{name}.npz"),
    )
    assert before["mask"].any() or not name.startswith("packed")
    return np.array_equal(found.mask, before["mask"]) and np.allclose(
        found.probability, before["probability"], atol=1e-5
    )


@pytest.mark.parametrize("name", FINISHED)
def test_it_gives_the_same_masks_as_it_is_and_once_upgraded_or_packed(old, tmp_path, capsys, name):
    bundle = shutil.copytree(old / name, tmp_path / name)
    assert gives_the_old_result(old, name, bundle)
    pack(bundle, tmp_path / "again.zip")
    assert gives_the_old_result(old, name, tmp_path / "again.zip")
    assert main(["upgrade", str(bundle)]) == main(["upgrade", str(bundle)]) == 0
    assert "is up to date" in capsys.readouterr().out
    assert gives_the_old_result(old, name, bundle)
    for config in ("train.json", "inference.json", "evaluate.json"):
        assert checksum(bundle / "configs" / "format1" / config) == checksum(old / name / "configs" / config)


@pytest.mark.parametrize("name", ["starter", "polyp"])
def test_its_own_configs_evaluate_and_its_weights_fine_tune(old, tmp_path, name):
    run(old / name, "evaluate.json", split="validation", output_dir=tmp_path / "scores")
    best = load(old / name / "run.json")["best"]["validation_dice"]
    assert load(tmp_path / "scores" / "scores.json")["mean"]["dice"] == pytest.approx(best, abs=0.01)
    settings = {"weights": old / name / "models" / "model.pt", "dataset_dir": old / RUNS[name][0], "epochs": 1}
    for number, bundle in enumerate((RUNS[name][0], old / name)):
        run(
            bundle,
            "train.json",
            output_dir=tmp_path / str(number),
            **settings,
            **({"epoch_size": 8} if name != "polyp" else {}),
        )
        assert float(table(tmp_path / str(number) / "history.csv")[0]["validation_dice"]) == pytest.approx(
            best, abs=0.01
        )


@pytest.mark.parametrize(("name", "own_config"), [("starter", False), ("lite", True), ("polyp", False)])
def test_an_unfinished_run_resumes_to_the_weights_that_it_would_have_had(old, tmp_path, name, own_config):
    stopped, (bundle, settings) = shutil.copytree(old / f"stopped-{name}", tmp_path / "run"), RUNS[name]
    if own_config:
        run(stopped, "train.json", output_dir=stopped, precision="fp32")
    else:
        folders = {"dataset_dir": old / bundle, "output_dir": stopped}
        assert "has --epochs 2" in refusal(run, bundle, "train.json", **settings | folders | {"epochs": 3})
        run(bundle, "train.json", **settings | folders)
    resumed, whole = (torch.load(root / "models" / "model.pt") for root in (stopped, old / name))
    assert all(torch.allclose(resumed[key].float(), whole[key].float(), atol=2e-3, rtol=2e-3) for key in whole)
    assert lesionseg.load(stopped).fingerprint


def test_a_tool_that_skips_initialize_is_told_to_upgrade(old, tmp_path):
    bundle = shutil.copytree(old / "starter", tmp_path / "run")
    export = {"filepath": str(tmp_path / "model.ts"), "ckpt_file": str(bundle / "models" / "model.pt")}
    export |= {
        "config_file": str(bundle / "configs" / "inference.json"),
        "meta_file": str(bundle / "configs/metadata.json"),
    }
    assert "run `lesionseg upgrade`" in refusal(monai.bundle.ckpt_export, "network_def", **export)
    main(["upgrade", str(bundle)])
    monai.bundle.ckpt_export("network_def", **export)
    assert (tmp_path / "model.ts").exists()


@pytest.mark.parametrize("marker", ["run.json", "configs/metadata.json"])
def test_a_later_format_is_refused(polyp_run, tmp_path, marker):
    later = shutil.copytree(polyp_run, tmp_path / "run")
    write_json(later / marker, load(later / marker) | {"format": 3})
    assert "is of format 3" in refusal(lesionseg.load, later)
    assert "is of format 3" in refusal(
        monai.bundle.run, config_file=str(later / "configs/evaluate.json"), logging_file=False
    )
