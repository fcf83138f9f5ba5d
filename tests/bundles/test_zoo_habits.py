"""What people who know the model zoo's bundles type without reading our manual."""

import signal
import subprocess
import time
from functools import partial
from subprocess import PIPE

import monai.bundle
import pytest

from lesionseg.bundles import find_bundle, workflow
from monai_ext.files import checksum, write_json
from tests.support import TINY_POLYP, bundle_command, load, refusal, run, table

CONFIGS = find_bundle("sdaformer") / "configs"


def zoo_run(*names, root=CONFIGS, **settings):
    monai.bundle.run(config_file=[str(root / name) for name in names], logging_file=False, **settings)


def test_ckpt_dir_takes_the_weights_from_training_to_an_overlaid_evaluation(polyp_data, tmp_path):
    listed = load(polyp_data / "datalist.json")
    write_json(tmp_path / "mine.json", {"training": listed["training"][:4], "test": listed["test"][:2]})
    given = {
        "dataset_dir": str(polyp_data),
        "datalist": str(tmp_path / "mine.json"),
        "ckpt_dir": str(tmp_path / "ckpt"),
    }
    zoo_run("train.json", **TINY_POLYP, **given, amp=False)
    assert checksum(tmp_path / "ckpt" / "model.pt") == checksum(tmp_path / "ckpt" / "models" / "model.pt")
    assert "on 4 cases" in load(tmp_path / "ckpt" / "configs" / "metadata.json")["caveat"]
    zoo_run("train.json", "evaluate.json", **given, output_dir=str(tmp_path / "a"), epochs=2)
    zoo_run("train.json", "evaluate.json", root=tmp_path / "ckpt" / "configs", output_dir=str(tmp_path / "b"))
    scores = [load(tmp_path / name / "scores.json") for name in "ab"]
    assert scores[0] == scores[1] and len(scores[0]["cases"]) == 2
    assert "did you mean --epochs?" in refusal(zoo_run, "train.json", "evaluate.json", epoch=2)
    assert "--epochs is not a setting" in refusal(zoo_run, "evaluate.json", epochs=2)


def test_bundle_root_brings_that_bundles_weights_and_network_and_a_datalist_may_be_files(
    polyp_run, polyp_data, tmp_path
):
    files = [str(path) for path in sorted(polyp_data.glob("images/*"))[:2]]
    zoo_run("inference.json", bundle_root=str(polyp_run), datalist=files, output_dir=str(tmp_path / "a"))
    run(polyp_run, "inference.json", datalist=files, output_dir=tmp_path / "b")
    assert table(tmp_path / "a" / "lesions.csv") == table(tmp_path / "b" / "lesions.csv") != []


@pytest.mark.parametrize(
    ("config", "settings", "precision"),
    [
        ("evaluate.json", {}, "fp32"),
        ("evaluate.json", {"amp": True}, "bf16"),
        ("inference.json", {}, "bf16"),
        ("train.json", {"amp": "false"}, "fp32"),
    ],
)
def test_evaluation_is_exact_unless_amp_is_asked_for(monkeypatch, config, settings, precision):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
    monkeypatch.setenv("RANK", "3")  # As a scheduler sets it, without the rest of what torchrun sets.
    made = workflow(CONFIGS.parent, config, device="cpu", **settings)
    assert made.parser.get_parsed_content("hardware").precision == precision


def test_the_paper_preset_on_a_cpu_says_how_long_it_takes_and_stops_within_a_step(lung_data, tmp_path):
    settings = {"dataset_dir": lung_data, "output_dir": tmp_path, "pretrained": False, "device": "cpu", "batch_size": 8}
    command = bundle_command("training", find_bundle("cpcatnet") / "configs" / "train.json", **settings)
    # A shell's background job ignores Ctrl-C, and so would its children.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True, preexec_fn=listen) as process:
        try:
            said = "".join(iter(lambda: "" if "training on" in (line := process.stdout.readline()) else line, ""))
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1].splitlines()[-1].startswith("stopped")
        finally:
            process.kill()
    assert "will take about" in said and "--preset lite" in said
    assert not (tmp_path / "history.csv").exists()
