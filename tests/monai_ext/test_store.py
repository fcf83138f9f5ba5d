import os
import subprocess
import sys
import tempfile

import pytest

from monai_ext import content, store
from monai_ext.content import Contents, content_id, data_files
from monai_ext.errors import InputError
from monai_ext.files import checksum


def test_a_held_lock_refuses_with_the_given_line(tmp_path):
    with store.locked(tmp_path / "lock"), pytest.raises(InputError, match="taken"):
        store.locked(tmp_path / "lock", busy="taken").__enter__()
    with store.locked(tmp_path / "lock", busy="taken"):
        pass


def test_sweep_takes_a_killed_process_s_staging_and_leaves_a_live_one(tmp_path):
    code = "import os, pathlib, sys; from monai_ext.store import staged\n"
    code += "with staged(pathlib.Path(sys.argv[1], 'a')) as s: (s / 'x').touch(); os._exit(9)"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=False)
    assert list(tmp_path.rglob("x"))
    with store.staged(tmp_path / "a", private=True) as live:
        store.sweep(tmp_path)
        assert live.parent.stat().st_mode & 0o777 == 0o700 and not list(tmp_path.rglob("x"))
    assert not list(tmp_path.iterdir())


def test_publish_replaces_our_files_and_keeps_edited_ones(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text("ours")
    written = {name: checksum(tmp_path / name) for name in "abc"}
    (tmp_path / "b").write_text("theirs")
    with store.staged(tmp_path / "a") as staging:
        for name in "ab":
            (staging / name).write_text("new")
        (kept,) = store.publish(staging, tmp_path, written, remove=["c"])
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "new", "b": "new", kept.name: "theirs"}


@pytest.mark.parametrize(("number", "words"), [(28, "disk is full"), (30, "read-only")])
def test_a_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch, number, words):
    def refuse(**_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    with pytest.raises(InputError, match=f"{tmp_path}: .*{words}"):
        store.check_writable(tmp_path)


def test_sources_add_up_privately_and_spare_a_stranger_s_file(tmp_path):
    (tmp_path / "sources.csv").write_text("my,own\n")
    store.write_sources(tmp_path, [{"case": "-a", "input": "x"}])
    path = store.write_sources(tmp_path, [{"case": "b", "input": "y"}])
    assert {case: row["input"] for case, row in store.read_sources(tmp_path).items()} == {"-a": "x", "b": "y"}
    assert path.stat().st_mode & 0o777 == 0o600 and (tmp_path / "sources.csv").read_text() == "my,own\n"


@pytest.mark.parametrize(
    ("suffix", "line"),
    [
        (".mhd", "ElementDataFile = {}1.raw\r\n"),
        (".mhd", "ElementDataFile = LIST 2D\n{}1.raw\n"),
        (".nhdr", "data file: {}%d.raw 1 1 1\n"),
    ],
)
def test_a_header_is_known_with_its_data_whatever_their_names(tmp_path, suffix, line):
    for name in "ab":
        (tmp_path / f"{name}{suffix}").write_text("size 3\n" + line.format(name))
        (tmp_path / f"{name}1.raw").write_text("123")
    first, second = (tmp_path / f"{name}{suffix}" for name in "ab")
    assert data_files(first) == [tmp_path / "a1.raw"] and content_id(first) == content_id(second)
    (tmp_path / "b1.raw").write_text("124")
    assert content_id(first) != content_id(second)


def test_the_cache_saves_a_read_but_sees_a_change_of_equal_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(content, "_SETTLED_NS", -(10**9))
    (file := tmp_path / "a").write_text("1")
    contents, times = Contents(tmp_path / "cache"), file.stat()
    before = contents.of([file])
    contents.save()
    with monkeypatch.context() as patch:
        patch.setattr(content, "checksum", None)
        assert Contents(tmp_path / "cache").of([file]) == before
    while file.stat().st_ctime_ns == times.st_ctime_ns:
        file.write_text("2")
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert Contents(tmp_path / "cache").of([file]) != before
