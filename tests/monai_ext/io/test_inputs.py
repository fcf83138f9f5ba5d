import os
import shutil
import signal
import subprocess
import sys
import zipfile
import zlib
from contextlib import closing

import inflate64
import numpy as np
import pydicom
import pytest

from monai_ext.io import zipped, zips
from monai_ext.io.images import write_image
from monai_ext.io.inputs import Inputs
from monai_ext.io.scratch import sweep_scratch
from tests.support import edit, item, refusal, save, write_series

BLANK = np.zeros((4, 4, 2))


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def picture(path):
    write_image(path, np.zeros((4, 4), bool))
    return path


def test_no_series_is_lost_to_another_of_its_name_and_none_is_found_twice(tmp_path):
    for name in ("a", "b"):
        for file in write_series(tmp_path / "new", BLANK):
            (tmp_path / "both").mkdir(exist_ok=True)
            file.rename(tmp_path / "both" / f"{name}{file.name}")
    shutil.copytree(tmp_path / "both", tmp_path / "copy")
    archive = shutil.make_archive(tmp_path / "both", "zip", tmp_path / "both")
    with closing(Inputs([tmp_path / "both", tmp_path / "both", tmp_path / "copy", archive])) as found:
        assert len(found.cases) == 6


def test_pictures_beside_dicom_are_outlined_only_when_asked_for(tmp_path):
    write_series(tmp_path / "ct", BLANK)
    picture(tmp_path / "viewer" / "logo.png")
    assert Inputs(tmp_path).kinds() == ["scan"]
    assert [case.name for case in Inputs(tmp_path).of_kind("frame")] == ["logo"]
    assert Inputs([tmp_path / "ct", tmp_path / "viewer"]).kinds() == ["frame", "scan"]


def test_every_file_is_a_case_a_failure_or_passed_over_aloud(tmp_path, caplog):
    write_series(tmp_path / "ct", BLANK)
    for file in write_series(tmp_path / "unplaced", BLANK, PatientID="P2"):
        edit(file, ImagePositionPatient=None)
    write_series(tmp_path / "mip", BLANK, ImageType=["DERIVED", "SECONDARY", "AXIAL", "MIP"])
    tags = {"Rows": 2, "Columns": 2, "SamplesPerPixel": 3, "BitsAllocated": 8, "PixelData": bytes(12)}
    classes = {"SOPClassUID": pydicom.uid.VLEndoscopicImageStorage, "SOPInstanceUID": "1.2"}
    save(item(Modality="ES", PatientID="P3", **classes, **tags), tmp_path / "Doe.dcm")
    for name in ("notes.txt", "more.7z"):
        (tmp_path / name).write_text("text")
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    with closing(Inputs(tmp_path)) as found:
        assert [(case.name, case.kind) for case in found.of_kind(*found.kinds())] == [("P1", "scan"), ("P3", "frame")]
    lines = {"unplaced": "positions", "mip": "projection", "notes": "not DICOM", "more.7z": "unpack", "empty": "empty"}
    for name, reason in lines.items():
        assert any(f"{tmp_path}/{name}" in line and reason in line.split(": it ")[1] for line in caplog.messages)
    assert "without slice positions" in refusal(Inputs(tmp_path / "unplaced").of_kind, "scan")


def test_a_file_named_after_the_patient_beside_it_gets_a_code(tmp_path):
    write_series(tmp_path / "ct", BLANK, PatientName="Müller^Jürgen", PatientBirthDate="19521128")
    for name in ("Mueller_Juergen", "28-11-1952", "frame7"):
        picture(tmp_path / f"{name}.png")
    assert sorted(case.name[:5] for case in Inputs(tmp_path).cases) == ["P1", "case-", "case-", "frame"]


def test_zips_in_zips_are_read_within_one_limit(tmp_path, temporary, monkeypatch):
    write_series(tmp_path / "ct", BLANK)
    with zipfile.ZipFile(tmp_path / "outer.zip", "w", zipfile.ZIP_DEFLATED) as outer:
        outer.write(shutil.make_archive(tmp_path / "inner", "zip", tmp_path / "ct"), "a/inner.zip")
        outer.writestr("bad.zip", "PK")
        outer.writestr("../../escaped.png", picture(tmp_path / "a.png").read_bytes())
    with closing(Inputs(tmp_path / "outer.zip")) as found:
        inputs = [case.input.removeprefix(f"{tmp_path}/outer.zip/") for case in found.cases]
        assert inputs == ["escaped.png", "a/inner.zip (series 2)", "bad.zip"]
        assert found.cases[2].error.startswith(f"{tmp_path}/outer.zip/bad.zip: cannot be read as a zip")
        with found.cases[1].opened() as case:
            assert [file.is_file() for file in case.image.files] == [True, True]
    assert not [*temporary.iterdir(), *tmp_path.parent.glob("escaped.png")]
    for limit, count in ((4, 2), (2, 1)):
        monkeypatch.setattr(zips, "MAX_ZIP_FILES", limit)
        with closing(Inputs(tmp_path / "outer.zip")) as found:
            assert "more than the limit" in found.cases[count - 1].error


@pytest.mark.parametrize("damaged", [False, True])
def test_windows_large_zips_are_read(tmp_path, damaged):
    content, deflater = np.random.default_rng(0).bytes(50_000) * 2, inflate64.Deflater()
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("a.png", deflater.deflate(content) + deflater.flush())
        member = archive.getinfo("a.png")
        member.compress_type, member.file_size, member.CRC = 9, len(content), zlib.crc32(content) ^ damaged
    with closing(Inputs(tmp_path / "in.zip")) as found:
        if damaged:
            assert "does not match its checksum" in found.cases[0].error
        else:
            with found.cases[0].opened() as case:
                assert case.image.read_bytes() == content


def test_one_zip_is_unpacked_at_a_time_and_a_known_one_only_when_needed(tmp_path, temporary, monkeypatch):
    for number in range(3):
        write_series(tmp_path / str(number) / "Doe_Jane", BLANK, PatientID=f"P{number}")
        (tmp_path / str(number) / "Doe.txt").write_text("text")
        picture(tmp_path / str(number) / "logo.png")
        shutil.make_archive(tmp_path / "in" / str(number), "zip", tmp_path / str(number))
    on_disk, unpack = [], zipped.unpack
    monkeypatch.setattr(zipped, "unpack", lambda *args: on_disk.append([*temporary.rglob("IM*")]) or unpack(*args))
    seen = []
    for _ in range(2):
        with closing(Inputs(tmp_path / "in", skip=tmp_path / "out")) as found:
            seen.append([found.passed_over, *((c.name, c.input, c.part, c.content, c.kind) for c in found.cases)])
    assert on_disk == [[], [], []] and seen[0] == seen[1] and len(seen[0]) == 7
    assert not any(b"Doe" in file.read_bytes() for file in (tmp_path / "out").iterdir())
    with closing(found), found.cases[2].opened() as case:
        assert case.image.origin.patient == case.name == "P1"


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGHUP", "SIGKILL", "power cut"])
def test_unpacked_files_never_stay_behind(temporary, ending):
    code = "import signal, time; from monai_ext.io import scratch\n"
    code += "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"  # Under nohup it would be ignored.
    code += "scratch._WATCHER = ''\n" * (ending != "SIGKILL")
    code += "with scratch.scratch_folder() as folder: (folder / 'IM1').touch(); print(flush=True); time.sleep(60)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        sweep_scratch()
        assert list(temporary.rglob("IM1"))
        os.kill(process.pid, getattr(signal, ending, signal.SIGKILL))
        process.stdout.read()  # It ends when the watcher does.
    if ending == "power cut":
        sweep_scratch()
    assert process.returncode < 0 and not list(temporary.rglob("IM1"))
