"""Against the index that idc-index ships. The transfer needs a network, so a stand-in for its program writes files."""

import sys

import pytest

from data_prep.download import idc_client, select_lung1
from lesionseg.cli import main
from monai_ext.files import walk

STAND_IN = """#!{python}
import pathlib, shlex, sys
for line in open(sys.argv[-1]):
    _, source, target = shlex.split(line)
    count, megabytes = {series!r}[source]
    pathlib.Path(target).mkdir(parents=True, exist_ok=True)
    for number in range(count - ({broken!r} in target)):
        with open(f"{{target}}/{{number}}.dcm", "wb") as file:
            file.truncate(int(megabytes * 1e6 / count))
"""


@pytest.fixture
def transfer(tmp_path, monkeypatch):
    rows = select_lung1(idc_client().index, 3)
    series = {row.series_aws_url: (int(row.instanceCount), float(row.series_size_MB)) for row in rows.itertuples()}
    monkeypatch.setattr(idc_client(), "s5cmdPath", str(program := tmp_path / "s5cmd"))

    def break_at(broken):
        program.write_text(STAND_IN.format(python=sys.executable, series=series, broken=broken))
        program.chmod(0o755)

    return break_at


def test_the_selection_is_a_ct_and_an_rtstruct_for_each_of_422_patients():
    series = select_lung1(idc_client().index)
    assert series.groupby("PatientID")["Modality"].agg(tuple).tolist() == [("CT", "RTSTRUCT")] * 422
    first = select_lung1(idc_client().index, 2)
    assert first["PatientID"].tolist() == ["LUNG1-001"] * 2 + ["LUNG1-002"] * 2
    assert first["instanceCount"].tolist()[:2] == [134, 1]


def test_the_size_and_the_licence_come_first(tmp_path, transfer, caplog):
    assert main(["download", "lung1", str(tmp_path / "lung1"), "--dry-run"]) == 0
    assert "CC BY-NC 3.0" in caplog.text and "422 of 422 patients" in caplog.text and "27.5 GB" in caplog.text
    assert not (tmp_path / "lung1").exists()


def test_a_broken_transfer_is_an_error_and_the_same_command_goes_on(tmp_path, transfer, capsys):
    command = ["download", "lung1", str(out := tmp_path / "it's $here"), "--patients", "3"]
    transfer("LUNG1-002/CT")
    assert main(command) == 1
    assert "LUNG1-002: did not arrive whole" in capsys.readouterr().err
    assert [path.name for path in out.iterdir()] == ["LUNG1-001"]
    transfer("LUNG1-001")
    assert main(command) == 0
    assert sorted(path.name for path in out.iterdir()) == ["LUNG1-001", "LUNG1-002", "LUNG1-003"]
    assert len(walk(out / "LUNG1-001")) == 135
