"""Which cases a round uses, when its weights are served, and how a model finds its rounds."""

import os
import shutil
from unittest.mock import patch

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from lesionseg.bundles import find_bundle
from lesionseg.label.app import FILES
from lesionseg.label.round_data import SIDES, prepare_round
from lesionseg.label.round_folders import find_folder
from lesionseg.label.rounds import Rounds
from lesionseg.label.server import opened
from lesionseg.label.studies import Studies
from monai_ext.files import write_json
from monai_ext.io.images import write_image
from monai_ext.io.label_images import read_mask
from tests.lesionseg.label.drawn import frame
from tests.support import load, refusal

FRAMES = FILES["frame"]


def add(studies, name, seed, label=None):
    write_image(studies / f"{name}.png", frame(seed)[0])
    write_image(studies / "labels" / "final" / f"{name}.png", frame(seed)[1] if label is None else label)


def prepare(studies, number, state=None):
    """The side of each case's file, and the state and the cases left out."""
    folder = studies / "lesionseg" / "rounds" / f"round-{number:04}"
    state, left_out = prepare_round(folder, Studies(studies, FRAMES).labelled(), FRAMES, state or {"splits": {}})
    datalist = load(folder / "datalist.json")
    for entry in (entry for side in SIDES for entry in datalist[side]):
        assert np.array_equal(read_mask(folder / entry["image"]), read_mask(folder / entry["label"]))
    return {entry["image"].rpartition("/")[2]: side for side in SIDES for entry in datalist[side]}, state, left_out


def train(studies, base, epochs=1):
    rounds = Rounds(find_folder(studies, base), base)
    return rounds, rounds.train(Studies(studies, FRAMES).labelled(), FRAMES, epochs)


def changed(run, target, config, **settings):
    shutil.copytree(run, target)
    write_json(target / "configs" / config, load(run / "configs" / config) | settings)
    return target


def test_links_to_files_of_one_name_are_separate_cases_and_the_round_names_only_the_links(studies, tmp_path):
    for seed in range(5):
        add(studies, f"p{seed}", seed)
        (home := tmp_path / f"Mueller_Juergen{seed}").mkdir()
        (studies / f"p{seed}.png").symlink_to((studies / f"p{seed}.png").rename(home / "frame.png"))
    sides, state, _ = prepare(studies, 1)
    assert sorted(sides.values()) == ["training"] * 4 + ["validation"] and state["splits"] == sides
    assert "Mueller" not in "".join(path.read_text() for path in studies.rglob("*.json"))


def test_an_image_keeps_its_side_when_it_is_renamed_copied_or_joined_by_others(studies):
    for seed in range(5):
        add(studies, f"a{seed}", seed)
    first, state, _ = prepare(studies, 1)
    for path in studies.glob("a*.png"):
        path.unlink()
    for seed in range(12):
        add(studies, f"renamed{seed}", seed)
        add(studies, f"copy{seed}", seed)
    second = prepare(studies, 2, state)[0]
    assert all(second[f"renamed{seed}.png"] == first[f"a{seed}.png"] for seed in range(5))
    assert all(second[f"renamed{seed}.png"] == second[f"copy{seed}.png"] for seed in range(12))


def test_a_stored_label_that_was_drawn_on_a_stack_does_not_stop_the_round(studies):
    for seed in range(3):
        add(studies, str(seed), seed)
    (studies / "labels" / "final" / "1.png").unlink()
    sitk.WriteImage(sitk.GetImageFromArray(np.ones((3, 24, 32), np.uint8)), studies / "labels" / "final" / "1.nrrd")
    sides, _, left_out = prepare(studies, 1)
    assert sorted(sides) == ["0.png", "2.png"] and left_out == ["1"]


@pytest.mark.parametrize("kind", FILES)
def test_a_default_round_on_ten_cases_leaves_a_third_of_ten_minutes_for_reading_and_validating(kind):
    """At what a sample costs one core. A batch of frames is filled up to its size, which is 16 at most."""
    samples = FILES[kind].epochs * (FILES[kind].epoch_size or 16)
    assert samples * {"scan": 0.2, "frame": 0.8}[kind] <= 400


@pytest.mark.parametrize(
    ("state", "cause"),
    [({"format": 2}, "upgrade lesionseg"), ({"round": 3}, "no finished round 3"), ({"round": "x"}, "whole number")],
)
def test_a_served_json_that_cannot_be_followed_is_one_line(tmp_path, state, cause):
    write_json(tmp_path / "served.json", state)
    assert cause in refusal(Rounds(tmp_path, find_bundle("sdaformer")).served)


def test_a_tie_keeps_the_old_weights_even_at_nothing_to_nothing(studies, polyp_run, tmp_path):
    blind = changed(polyp_run, tmp_path / "run", "inference.json", threshold=0.9999999)
    for seed in range(2):
        add(studies, f"f{seed}", seed)
    rounds, verdict = train(studies, blind)
    assert (verdict["dice_before"], verdict["dice_after"], verdict["served"]) == (0, 0, False)
    assert rounds.served() == blind and rounds.progress() == {"best_metric": 0, "epoch": 1, "total_epochs": 1}


def test_worse_weights_are_not_served(studies, polyp_run, polyp_data, tmp_path):
    ruinous = changed(polyp_run, tmp_path / "run", "train.json", learning_rate=3.0, fine_tune_rate=0.5)
    cases = load(polyp_data / "datalist.json")["training"][:5]
    labelled = {str(n): (polyp_data / case["image"], polyp_data / case["label"]) for n, case in enumerate(cases)}
    rounds = Rounds(find_folder(studies, ruinous), ruinous)
    verdict = rounds.train(labelled, FRAMES, 1)
    assert verdict["dice_after"] < verdict["dice_before"] and not verdict["served"] and rounds.served() == ruinous


def test_rounds_keep_one_fine_tuning_rate_and_follow_their_model_wherever_it_lies(studies, polyp_run, tmp_path):
    base = changed(polyp_run, tmp_path / "run", "train.json", datalist=str(tmp_path / "its own.json"))
    for seed in range(3):
        add(studies, f"f{seed}", seed)
    rounds, _ = train(studies, base)
    write_json(rounds.folder / "served.json", rounds.state() | {"round": 1})
    moved, studies = base.rename(tmp_path / "elsewhere"), studies.rename(tmp_path / "renamed")
    assert Rounds(find_folder(studies, moved), moved).served().parent.name == "round-0001"
    rounds, _ = train(studies, moved)
    own = load(polyp_run / "configs" / "train.json")
    rates = [load(path)["learning_rate"] for path in rounds.folder.glob("round-*/run/configs/train.json")]
    assert rates == pytest.approx([own["learning_rate"] * own["fine_tune_rate"]] * 2)

    assert find_folder(studies, changed(moved, tmp_path / "other", "inference.json", threshold=0.3)) != rounds.folder
    weights = torch.load(moved / "models" / "model.pt")
    torch.save({name: tensor * 2 for name, tensor in weights.items()}, moved / "models" / "model.pt")
    assert find_folder(studies, moved) != rounds.folder


def test_a_copy_of_a_shipped_bundle_shares_its_rounds(studies, tmp_path):
    copy = shutil.copytree(find_bundle("cpcatnet"), tmp_path / "copy")
    assert find_folder(studies, copy) == studies / "lesionseg" / "cpcatnet"


def test_a_bundle_for_another_lesion_is_served_under_its_own_names(studies, polyp_run, tmp_path):
    third = changed(polyp_run, tmp_path / "third", "inference.json", lesion="ulcer")
    write_json(path := third / "configs" / "metadata.json", load(path) | {"name": "UlcerNet"})
    add(studies, "f", 0)
    with patch.dict(os.environ), opened(studies, third) as app:
        assert app.info()["models"]["ulcernet"]["labels"] == {"ulcer": 1}
        assert app.infer({"image": "f"})["params"]["label_names"] == {"ulcer": 1}
