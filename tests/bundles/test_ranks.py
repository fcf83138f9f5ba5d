"""Two CPU processes, through the real `torchrun`."""

import shutil
import subprocess
import time

import psutil
import pytest

from lesionseg.bundles import find_bundle
from tests.support import TINY_POLYP, bundle_command, cut_short, load, run, shell, table

TWO = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--standalone", "--local-addr=127.0.0.1"]


def test_a_killed_training_resumes_and_validates_as_one_process_does(polyp_data, tmp_path):
    configs = [str(find_bundle("sdaformer") / "configs" / name) for name in ("train.json", "multi_gpu_train.json")]
    settings = TINY_POLYP | {"dataset_dir": polyp_data, "output_dir": tmp_path / "run", "half_weights": False}
    command = bundle_command(
        "training", configs, TWO, **settings | {"epochs": 8, "learning_rate": 1e-2, "frozen_layers": 1}
    )
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "run" / "resume" / "checkpoint.pt").exists():
            time.sleep(0.02)
        psutil.Process(process.pid).children()[0].kill()  # And `torchrun` stops the other.
    done = shell(command)
    assert done.returncode == 0, done.stderr
    assert "resuming after step" in done.stdout
    assert [row["epoch"] for row in table(tmp_path / "run" / "history.csv")] == list("12345678")
    run(tmp_path / "run", "evaluate.json", split="validation", output_dir=tmp_path / "scores", precision="fp32")
    best = load(tmp_path / "run" / "run.json")["best"]["validation_dice"]
    assert 0 < best == pytest.approx(load(tmp_path / "scores" / "scores.json")["mean"]["dice"], abs=1e-4)
    assert load(tmp_path / "run" / "configs" / "train.json")["trained_network"] == "@network"


def test_evaluation_counts_each_of_an_odd_number_of_cases_once(polyp_run, tmp_path):
    done = shell(
        bundle_command("evaluation", polyp_run / "configs" / "evaluate.json", TWO, output_dir=tmp_path / "two")
    )
    assert done.returncode == 0, done.stderr
    run(polyp_run, "evaluate.json", output_dir=tmp_path / "one")
    assert len(table(tmp_path / "two" / "summary.csv")) == 3
    assert load(tmp_path / "two" / "scores.json")["mean"] == pytest.approx(
        load(tmp_path / "one" / "scores.json")["mean"], abs=1e-4
    )


def test_inference_writes_its_tables_although_a_case_fails(polyp_run, polyp_data, tmp_path):
    frames = shutil.copytree(polyp_data / "images", tmp_path / "frames")
    cut_short(frames / "phantom_01.png")
    folders = {"dataset_dir": frames, "output_dir": tmp_path / "out"}
    done = shell(bundle_command("inference", polyp_run / "configs" / "inference.json", TWO, **folders))
    assert done.returncode != 0 and "1 of 26 cases failed" in done.stderr
    assert [row["status"] for row in table(tmp_path / "out" / "summary.csv")] == ["done", "failed", *["done"] * 24]
    assert (tmp_path / "out" / "report.html").read_text().count("<img") == 25
