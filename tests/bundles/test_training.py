import shutil
import subprocess
import time

import pytest
import timm
import torch
from ignite.engine import Events

from lesionseg.bundles import find_bundle, workflow
from monai_ext.io.volumes import Volume, read_volume, write_volume
from tests.support import TINY_LUNG, bundle_command, cut_short, load, refusal, run, shell, table

TRAIN = find_bundle("cpcatnet") / "configs" / "train.json"


@pytest.fixture
def settings(lung_data, tmp_path):
    return TINY_LUNG | {"dataset_dir": lung_data, "output_dir": tmp_path / "run"}


@pytest.fixture
def own_data(lung_data, tmp_path, settings):
    settings["dataset_dir"] = shutil.copytree(lung_data, tmp_path / "data", ignore=shutil.ignore_patterns("cache"))
    return settings["dataset_dir"]


def train(**settings):
    return run("cpcatnet", "train.json", **settings)


def stop_at(event, bundle=TRAIN.parents[1], **settings):
    def stop():
        raise KeyboardInterrupt

    made = workflow(bundle, "train.json", checkpoint_minutes=0, **settings)
    made.trainer.add_event_handler(event, stop)
    with pytest.raises(KeyboardInterrupt):
        made.run()


def same_weights(a, b):
    first, second = (torch.load(folder / "models" / "model.pt") for folder in (a, b))
    return all(torch.equal(first[key], second[key]) for key in first)


def test_a_stopped_run_resumes_to_the_same_weights(settings, tmp_path):
    train(**settings | {"output_dir": tmp_path / "whole"})
    for event in (
        Events.ITERATION_COMPLETED(once=1),
        Events.ITERATION_COMPLETED(once=2),
        Events.ITERATION_STARTED(once=3),
    ):
        stop_at(event, **settings)
    assert "has --epochs 2; repeat its command" in refusal(train, **settings | {"epochs": 3})
    train(**settings)
    assert same_weights(tmp_path / "whole", tmp_path / "run")
    assert table(tmp_path / "whole" / "history.csv") == table(tmp_path / "run" / "history.csv")
    assert "finished run, which is kept" in refusal(train, **settings)
    assert not (tmp_path / "run" / "resume").exists()


def test_the_same_command_resumes_after_a_kill_and_a_second_one_keeps_out(settings, tmp_path):
    settings["epochs"] = 6
    command = bundle_command("training", TRAIN, **settings)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "run" / "resume" / "checkpoint.pt").exists():
            time.sleep(0.02)
        message = refusal(train, **settings)
        process.kill()
    assert "another training is running" in message
    assert "resuming after step" in shell(command).stdout
    assert [row["epoch"] for row in table(tmp_path / "run" / "history.csv")] == list("123456")


def test_a_mistyped_override_is_one_line(settings):
    done = shell(bundle_command("training", TRAIN, **settings, epoch=1))
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == "error: --epoch is not a setting of train.json; did you mean --epochs?"
    assert "Traceback" not in done.stderr
    assert not settings["output_dir"].exists()


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ({"dataset_dir": "nowhere"}, "no data set here"),
        ({"preset": "light"}, "no preset 'light'; choose from paper, lite"),
        ({"variant": "UNet"}, "no variant 'UNet'"),
        ({"epochs": 0}, "epochs must be a whole number"),
        ({"image_size": 100}, "multiple of 16"),
        ({"mimic_share": 40}, "mimic_share must be from 0 to 1"),
        ({"context_mm": "8"}, "context_mm must be a list"),
        ({"device": "gpu"}, "no device 'gpu'"),
        ({"train#sampeler": 1}, "did you mean --train#sampler"),
        ({"train#trainer#max_epoch": 1}, "unexpected keyword argument 'max_epoch'"),
        ({"output_dir": find_bundle("cpcatnet")}, "training would overwrite"),
        ({"weights": find_bundle("cpcatnet") / "models" / "model.pt"}, "do not fit"),
    ],
)
def test_bad_settings_are_refused(settings, override, cause):
    assert cause in refusal(train, **settings | override)


def test_a_failed_download_stops_training_and_leaves_the_folder_usable(settings, monkeypatch):
    create = timm.create_model

    def offline(name, pretrained=False, **rest):
        if pretrained:
            raise ConnectionError("no route to host")
        return create(name, **rest)

    monkeypatch.setattr(timm, "create_model", offline)
    assert "could not be loaded (no route to host)" in refusal(train, **settings | {"pretrained": True})
    train(**settings | {"pretrained": "false"})
    assert load(settings["output_dir"] / "run.json")["finished"]


@pytest.mark.parametrize("split", ["training", "validation"])
def test_bad_files_stop_training_before_its_first_step(settings, own_data, split):
    entry = load(own_data / "datalist.json")[split][0]
    label = read_volume(own_data / entry["label"])
    write_volume(own_data / entry["label"], Volume(label.voxels[1:], label.affine))
    assert "not on its image's grid" in refusal(train, **settings)
    cut_short(own_data / entry["image"])
    assert "truncated" in refusal(train, **settings)
    assert not (settings["output_dir"] / "history.csv").exists()


def test_test_patients_are_never_opened_and_each_distinct_slice_is_cached_once(settings, own_data):
    datalist = load(own_data / "datalist.json")
    for entry in datalist["test"]:
        (own_data / entry["image"]).unlink()
    dataset = train(**settings).parser.get_parsed_content("train#dataset")
    assert len(dataset) <= 28 * len(datalist["training"])
    assert sum(path.stat().st_size for path in (own_data / "cache").glob("*.npy")) < 1.01 * len(dataset) * 64 * 64 * 3


def test_fine_tuning_starts_from_the_given_weights(settings, tmp_path):
    train(**settings)
    tuned = settings | {
        "output_dir": tmp_path / "tuned",
        "weights": tmp_path / "run" / "models" / "model.pt",
        "seed": 1,
    }
    train(**tuned, learning_rate=1e-12)
    before, after = (torch.load(tmp_path / name / "models" / "model.pt") for name in ("run", "tuned"))
    assert torch.equal(before["embed.weight"], after["embed.weight"])


def test_sdaformers_paper_preset_shows_each_batch_at_three_scales(polyp_data, tmp_path):
    cases = [{key: str(polyp_data / path) for key, path in load(polyp_data / "datalist.json")["training"][0].items()}]
    settings = {"pretrained": False, "image_size": 128, "epochs": 1, "batch_size": 2, "train#dataset#data": cases}
    trainer = run("sdaformer", "train.json", dataset_dir=polyp_data, output_dir=tmp_path, **settings).trainer
    assert (trainer.state.iteration, trainer.state.output["pred"].shape) == (3, (2, 1, 160, 160))
    assert [(group["lr"], group["weight_decay"]) for group in trainer.optimizer.param_groups] == [(5e-5, 0)]


def test_bf16_trains_on_a_cpu(settings):
    train(**settings | {"precision": "bf16", "epochs": 1, "epoch_size": 2, "batch_size": 2, "image_size": 32})
    assert float(table(settings["output_dir"] / "history.csv")[0]["loss"]) < 1
