"""Studies that release 0.3.0 served. `format1/` has the records that it wrote; images and weights are made here."""

import shutil
from pathlib import Path

import pytest
import torch

import lesionseg
from lesionseg.bundles import find_bundle, workflow
from lesionseg.label.app import FILES
from lesionseg.label.round_folders import find_folder
from lesionseg.label.rounds import Rounds
from lesionseg.label.studies import Studies
from lesionseg.upgrading import upgrade
from monai_ext.files import digest, write_json
from monai_ext.io.images import write_image
from tests.lesionseg.label.drawn import as_slicer_saves, frame
from tests.support import dice, load

STORED = Path(__file__).with_name("format1")


def put_weights(run, seed):
    torch.manual_seed(seed)
    (run / "models").mkdir(exist_ok=True)
    network = workflow(run, "inference.json").parser.get_parsed_content("network_def")
    torch.save(network.state_dict(), run / "models" / "model.pt")


def stored_rounds(root, name=None):
    """`root/studies` with one round, which is served, and `root/run`, which that round started from."""
    studies, base = root / "studies", root / "run"
    folder = shutil.copytree(STORED / "rounds", studies / "lesionseg" / (name or f"run-{digest(str(base))[:6]}"))
    first = folder / "round-0001"
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace("ROOT", root.as_posix()))
    shutil.copy(STORED / "datastore_v2.json", studies)
    (studies / "labels" / "final").mkdir(parents=True)
    for seed in range(4):
        write_image(studies / f"f{seed}.png", frame(seed)[0])
    for seed in range(3):
        as_slicer_saves(studies / "labels" / "final" / f"f{seed}.nii.gz", frame(seed)[1])
        write_image(first / "labels" / f"f{seed}.nii.gz.png", frame(seed)[1])
    put_weights(shutil.copytree(first / "run", base), 0)
    put_weights(first / "run", 1)
    before = dice(lesionseg.load(base)(frame(0)[0]).mask, frame(0)[1])
    write_json(first / "verdict.json", load(first / "verdict.json") | {"dice_before": before})
    write_json(folder / "served.json", load(folder / "served.json") | {"round": 1})
    return studies, base, folder


@pytest.mark.parametrize("name", ["sdaformer", None], ids=["shipped", "run"])
def test_they_go_on_being_served_and_trained(tmp_path, name):
    studies, base, folder = stored_rounds(tmp_path, name)
    base = find_bundle(name or base)
    rounds, earlier = Rounds(find_folder(studies, base), base), load(folder / "served.json")["splits"]
    assert rounds.model().fingerprint == lesionseg.load(folder / "round-0001" / "run").fingerprint
    assert rounds.progress()["epoch"] == 12
    verdict = rounds.train(Studies(studies, FILES["frame"]).labelled(), FILES["frame"], 1)
    assert verdict["round"] == 2 and rounds.state()["splits"] == earlier
    assert load(folder / "round-0002" / "run" / "configs" / "train.json")["learning_rate"] == pytest.approx(0.001)
    assert lesionseg.load(folder / "round-0002" / "run")(frame(3)[0]).mask.shape == (24, 32)


def test_a_run_keeps_them_when_it_is_later_moved_and_upgraded(tmp_path):
    studies, base, folder = stored_rounds(tmp_path)
    assert find_folder(studies, base) == folder
    shutil.rmtree(folder / "round-0001" / "labels")
    upgrade(moved := base.rename(tmp_path / "moved"))
    assert find_folder(studies, moved) == folder


def test_a_project_that_was_moved_before_finds_them_by_the_score_of_its_run(tmp_path, caplog):
    *_, folder = stored_rounds(tmp_path / "old")
    root = (tmp_path / "old").rename(tmp_path / "new")
    folder = root / "studies" / "lesionseg" / folder.name
    verdict = load(path := folder / "round-0001" / "verdict.json")
    write_json(path, verdict | {"dice_before": verdict["dice_before"] + 0.02})
    assert find_folder(root / "studies", root / "run") != folder
    assert f"serve it once from {tmp_path / 'old' / 'run'}" in caplog.text
    write_json(path, verdict)
    assert find_folder(root / "studies", root / "run") == folder


def test_a_copy_of_the_run_finds_them_and_other_weights_do_not(tmp_path):
    studies, base, folder = stored_rounds(tmp_path)
    put_weights(other := shutil.copytree(base, tmp_path / "other"), 2)
    assert find_folder(studies, other) != folder
    assert find_folder(studies, shutil.copytree(base, tmp_path / "copy")) == folder
