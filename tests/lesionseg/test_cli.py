import sys

import numpy as np

from lesionseg.cli import main
from monai_ext.io.images import write_image
from tests.support import load, shell


def test_help_imports_nothing_heavy():
    done = shell([sys.executable, "-X", "importtime", "-m", "lesionseg", "--help"])
    assert "segment" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "torch"))


def test_prepare_writes_where_training_looks_and_score_writes_json(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for folder in ("images", "masks"):
        write_image(tmp_path / "in" / folder / "a.png", np.eye(8, dtype=bool))
    assert main(["prepare", "polyp", "in"]) == 0
    assert load(tmp_path / "data" / "polyp" / "datalist.json")["training"] == [
        {"image": "images/a.png", "label": "labels/a.png"}
    ]
    assert main(["score", "data/polyp/labels", "in", "--json", "s.json"]) == 0
    assert load(tmp_path / "s.json")["cases"]["a"]["dice"] == 1
    assert main(["prepare", "lung", "nowhere"]) == 1
    assert capsys.readouterr().err == "error: nowhere: no such file or folder\n"
