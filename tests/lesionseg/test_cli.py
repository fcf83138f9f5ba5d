import sys

import numpy as np
import pydicom

from lesionseg.cli import main
from monai_ext.io.images import write_image
from tests.support import load, shell, write_series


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


def test_no_library_prints_an_odd_patient_name(chest, tmp_path):
    write_series(
        tmp_path / "ct",
        chest[0].voxels[..., 12:16],
        (4, 4, 9),
        PatientName="Müllerová",
        SpecificCharacterSet="ISO_IR 192",
    )
    done = shell(
        [sys.executable, "-m", "lesionseg", "segment", "ct", "-o", "out", "--format", "seg,rtstruct"], tmp_path
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "llerov" not in done.stdout
    assert [pydicom.dcmread(path).PatientName for path in tmp_path.glob("out/P1/*.dcm")] == ["Müllerová"] * 2
