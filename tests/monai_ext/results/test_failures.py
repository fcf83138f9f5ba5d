"""What goes wrong is named, stops no more than it must, and leaks no path."""

import errno
import os
import shutil
import tempfile

import pytest

from monai_ext.files import write_json
from tests.stub_model import Brightest, draw, segment
from tests.support import refusal, table


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_whatever_goes_wrong_with_a_case_is_its_failure_alone(tmp_path, out):
    home = tmp_path / "Mueller_Juergen 28-11-1952"
    for seed, name in enumerate(["good", "record", "memory", "bug"]):
        draw(home / f"{name}.png", seed)
    segment(home / "record.png", out)
    (out / "record" / "result.json").write_text("")
    (home / "link.png").symlink_to("nowhere")
    os.mkfifo(home / "Mueller")
    os.mkfifo(home / "pipe.png")
    (home / "Juergen.zip").write_text("PK")
    (home / "cut.png").write_text("x")

    def trouble(image):
        if image.stem in ("memory", "bug"):
            raise MemoryError if image.stem == "memory" else KeyError(str(image))

    rows = segment(home, out, Brightest(hook=trouble))
    assert [name for name, row in rows.items() if "error" not in row] == ["good"] and len(rows) == 9
    segment(draw(tmp_path / "later.png", 9), out)
    errors = {row["case"]: row["error"] for row in table(out / "summary.csv")}
    causes = {
        "link": "link to nothing",
        "pipe": "is a pipe",
        "record": "damaged",
        "memory": "memory",
        "bug": "KeyError",
    }
    assert all(cause in errors[name] for name, cause in causes.items()) and len(errors) == 10
    for file in (file for file in out.rglob("*") if file.is_file() and file.name != "sources.csv"):
        assert not any(word in file.read_bytes() + bytes(file) for word in (b"Mueller", b"Juergen", b"11-1952")), file
    shutil.rmtree(out / "record")
    for name in ("link.png", "Mueller", "pipe.png", "Juergen.zip"):
        (home / name).unlink()
    draw(home / "cut.png", 8)
    segment(home, out)
    assert [row["status"] for row in table(out / "summary.csv")] == ["done"] * 6


def test_a_full_disk_is_named_before_more_work_is_done(tmp_path, out, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill(image):
        monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
        monkeypatch.setattr("monai_ext.results.folder.write_image", refuse)
        monkeypatch.setattr("monai_ext.results.tables.write_csv", refuse)

    inputs, model = [draw(tmp_path / f"{seed}.png", seed) for seed in range(20)], Brightest(hook=fill)
    for _ in range(2):
        assert f"{out}: the disk is full" in refusal(segment, inputs, out, model) and model.calls < 10


@pytest.mark.parametrize("name", ["a/result.json", ".lesionseg.json"])
def test_a_later_format_is_refused(tmp_path, out, name):
    segment(draw(tmp_path / "a.png", 1), out)
    write_json(out / name, {"format": 3})
    assert "is of format 3" in refusal(segment, tmp_path / "a.png", out)
