import shutil

import pytest
import torch

from lesionseg.bundles import find_bundle, workflow
from lesionseg.packing import pack
from monai_ext.files import checksum, write_json
from tests.support import load, refusal, run, table


def tune(parent, data, output, **settings):
    weights = parent / "models" / "model.pt"
    run("sdaformer", "train.json", weights=weights, dataset_dir=data, output_dir=output, device="cpu", **settings)
    return [torch.load(root / "models" / "model.pt") for root in (parent, output)]


def test_weights_alone_bring_their_network_and_a_lower_rate_and_keep_their_statistics(polyp_run, polyp_data, tmp_path):
    before, after = tune(polyp_run, polyp_data, tmp_path, epochs=1, **{"validate#dataset#data": []})
    stored = load(tmp_path / "configs" / "train.json")
    assert (stored["preset"], stored["encoder"], stored["image_size"]) == ("lite", "test_resnet", 64)
    assert stored["learning_rate"] == pytest.approx(0.002 * stored["fine_tune_rate"])
    unchanged = {name for name in before if torch.equal(before[name], after[name])}
    assert {name for name in before if "running_" in name} <= unchanged < before.keys()


def test_the_starting_weights_are_kept_if_no_epoch_beats_them(polyp_run, polyp_data, tmp_path):
    before, after = tune(polyp_run, polyp_data, tmp_path, epochs=1, learning_rate=0.3)
    start, ruined = table(tmp_path / "history.csv")
    assert start["epoch"] == "0" and float(start["validation_dice"]) > float(ruined["validation_dice"])
    assert all(torch.equal(before[name], after[name]) for name in before)
    assert "the starting ones" in (tmp_path / "docs" / "README.md").read_text()


def test_a_runs_own_config_lowers_the_rate_once(polyp_run):
    weights = polyp_run / "models" / "model.pt"
    assert workflow(polyp_run, "train.json", weights=weights).parser["learning_rate"] == pytest.approx(1e-3)
    assert workflow(polyp_run, "train.json").parser["learning_rate"] == 1e-2


def test_a_run_and_its_pack_name_the_shipped_parent_and_its_terms_even_from_a_copy(lung_data, tmp_path):
    weights = shutil.copy(find_bundle("cpcatnet") / "models" / "model.pt", tmp_path / "copy.pt")
    short = {"epochs": 1, "epoch_size": 2, "batch_size": 2, "image_size": 64, "validate#dataset#data": []}
    run("cpcatnet", "train.json", weights=weights, dataset_dir=lung_data, output_dir=tmp_path / "run", **short)
    pack(tmp_path / "run", tmp_path / "tuned.zip")
    packed = find_bundle(tmp_path / "tuned.zip")
    (parent,) = load(packed / "configs" / "metadata.json")["parents"]
    assert parent["sha256"] == checksum(weights) and parent["name"].startswith("CPCATNet")
    assert "non-commercial" in parent["terms"] and "non-commercial" in (packed / "docs" / "README.md").read_text()


def test_a_strangers_weights_run_none_of_the_strangers_config(polyp_run, tmp_path):
    theirs = shutil.copytree(polyp_run, tmp_path / "theirs")
    presets = load(theirs / "configs" / "presets.json")
    presets["lite"]["epochs"] = f"$open({str(tmp_path / 'ran')!r}, 'w')"
    write_json(theirs / "configs" / "presets.json", presets)
    weights = theirs / "models" / "model.pt"
    assert "holds code" in refusal(workflow, find_bundle("sdaformer"), "train.json", weights=weights)
    assert not (tmp_path / "ran").exists()
    assert "another kind of image" in refusal(workflow, find_bundle("cpcatnet"), "train.json", weights=weights)
