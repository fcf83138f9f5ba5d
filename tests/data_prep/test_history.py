"""What a data set keeps while its collection is added to, copied, renamed and edited."""

import errno
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from data_prep import polyp
from data_prep.lung import prepare_lung
from data_prep.polyp import prepare_polyp
from monai_ext.io.label_images import read_mask
from tests.data_prep.drawn import add_frame, add_scan, add_site, cases, draw_mask, label_of, prepare_ct, splits
from tests.support import load, refusal, square, write_rtstruct, write_series

RELEASE_0_3 = "7e66823"


@pytest.fixture
def folders(tmp_path):
    return tmp_path / "in", tmp_path / "out"


def test_a_correction_outlives_copying_and_a_changed_source_is_kept_beside_it(tmp_path, folders, caplog):
    source, out = folders
    for shade in range(4):
        add_frame(source, f"f{shade}", shade)
    prepare_polyp(source, out)
    draw_mask(label_of(out, 1), 77)
    source, out = (shutil.copytree(one, tmp_path / f"{one.name}2", copy_function=shutil.copy) for one in folders)
    prepare_polyp(source, out)
    assert read_mask(label_of(out, 1)).sum() == 77 and not (out / "source-labels").exists()
    draw_mask(source / "masks" / "f1.png", 50)
    draw_mask(source / "masks" / "f2.png", 51)
    row = prepare_polyp(source, out).used[1]
    assert [read_mask(path).sum() for path in (label_of(out, 1), out / "source-labels/f1.png", label_of(out, 2))] == [
        77,
        50,
        51,
    ]
    assert "source-labels/f1.png" in row["note"] and "the corrected label stays" in caplog.text


def test_another_image_under_an_old_name_never_gets_its_correction(tmp_path, folders):
    source, out = folders
    for shade in range(3):
        add_frame(source, f"f{shade}", shade)
        add_frame(tmp_path / "other", f"f{shade}", 100 + shade)
    prepare_polyp(source, out)
    draw_mask(corrected := label_of(out, 1), 77)
    assert "other cases, which is kept" in refusal(prepare_polyp, tmp_path / "other", out)
    add_frame(source, "f1", 50)
    assert "kept but no longer used" in prepare_polyp(source, out).used[1]["note"]
    assert (read_mask(corrected).sum(), read_mask(label_of(out, 50)).sum()) == (77, 30)


def test_splits_outlive_another_site_an_absent_label_and_a_new_seed(folders, caplog):
    source, out = folders
    add_site(source / "siteB", 1)
    prepare_ct(source, out)
    before = splits(out)
    add_site(source / "siteA", 11)
    tested = next(shade for shade, split in before.items() if split == "test")
    label = source / f"siteB/labels/case{tested - 1}.nii.gz"
    label.rename(source.with_name("away"))
    prepare_ct(source, out)
    assert tested not in splits(out) and len(list((out / "images").iterdir())) == 19
    source.with_name("away").rename(label)
    prepare_ct(source, out, seed=5)
    assert splits(out).items() >= before.items() and len(splits(out)) == 20
    assert "--seed 5 draws only new patients" in caplog.text


@pytest.mark.parametrize(
    "layout", ["P{p}/{visit}/{file}", "{visit}/P{p}/{file}", "{name}/{visit}/{file}", "{file}s/P{p}_{visit}"]
)
def test_a_follow_up_joins_its_patient(folders, layout):
    source, out = folders
    for later, visit in enumerate(["baseline", "followup"]):
        for p, name in enumerate(["Ames", "Bose", "Cole", "Diaz", "Egan", "Ford", "Gray"]):
            files = (source / f"{layout.format(p=p, visit=visit, name=name, file=f)}.nii.gz" for f in ("image", "mask"))
            add_scan(*files, 1 + p + 10 * later)
        prepare_ct(source, out)
    found = splits(out)
    assert [found[p] for p in range(1, 8)] == [found[p] for p in range(11, 18)] and len(set(found.values())) == 3


def test_equal_images_share_a_split_and_an_earlier_data_set_is_not_read(folders):
    source, out = folders
    for shade in range(12):
        add_frame(source, f"a{shade}", shade)
        add_frame(source, f"copy{shade}", shade, suffix=".bmp")
    prepare_polyp(source, source / "earlier")
    prepare_polyp(source, out)
    assert len(cases(out)) == 24 and len({(shade, split) for shade, split, _ in cases(out)}) == 12


def test_a_collections_own_splits_are_kept_and_a_copy_of_a_test_image_is_not_trained_on(folders):
    source, out = folders
    for folder, shades in (("train", range(15)), ("val", range(20, 26)), ("test", [30, 14])):
        for number, shade in enumerate(shades):
            add_frame(source / folder, number, shade)
    rows = prepare_polyp(source, out).rows
    expected = (
        dict.fromkeys(range(14), "training") | dict.fromkeys(range(20, 26), "validation") | {30: "test", 14: "test"}
    )
    assert splits(out) == expected and len(cases(out)) == 22
    assert [row["source"] for row in rows if row["status"] == "skipped"] == ["train/images/14.png"]


def test_two_calls_at_once_both_succeed(folders):
    for shade in range(8):
        add_frame(folders[0], f"f{shade}", shade)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: prepare_polyp(*folders).rows, range(2))
    assert first == second and len(splits(folders[1])) == 8


def test_a_link_a_pipe_or_an_unexpected_error_fails_its_own_case_and_a_full_disk_all(folders):
    source, out = folders
    for shade in range(5):
        add_frame(source, f"f{shade}", shade)
    for name, make in (("images/f0.png", os.mkfifo), ("masks/f1.png", lambda path: path.symlink_to("nowhere"))):
        (source / name).unlink()
        make(source / name)
    read = polyp.read_image

    def fail(error):
        return mock.patch.object(
            polyp, "read_image", lambda path: mock.Mock(side_effect=error)() if path.stem == "f2" else read(path)
        )

    with fail(OSError(errno.ENOSPC, "No space left on device")):
        assert "the disk is full" in refusal(prepare_polyp, source, out)
    with fail(MemoryError):
        reasons = {row["case"]: row["reason"] for row in prepare_polyp(source, out).rows}
    assert [word in reasons[f"f{n}"] for n, word in enumerate(["pipe", "link to nothing", "out of memory"])] == [
        True
    ] * 3
    assert sorted(splits(out)) == [3, 4]


def test_only_sources_csv_tells_where_cases_came_from(folders):
    source, out = folders
    for number, folder in enumerate(["Mueller_Juergen", "28-11-1952/Mueller"]):
        files = write_series(
            source / folder, np.full((9, 9, 4), -1000), PatientID=f"P{number}", SeriesDescription="Thorax"
        )
        write_rtstruct(source / folder / "Mueller.dcm", files[0], {"GTV-1": [square(2, 4, 3 + 1.5 * number)]})
    add_scan(source / "Juergen Mueller/ct.nii.gz", source / "Juergen Mueller/mask.nii.gz", 1)
    assert len(prepare_ct(source, out).used) == 2
    texts = {path: path.read_text() for path in out.rglob("*") if path.suffix in (".csv", ".json")}
    for secret in ("Mueller", "28-11-1952", "20200101", "Thorax"):
        assert [path.name for path, text in texts.items() if secret in text] == ["sources.csv"]
    assert not any("Mueller" in path.name for path in out.rglob("*"))
    assert (out / "sources.csv").stat().st_mode & 0o777 == 0o600


def test_an_edited_datalist_is_kept_and_a_later_format_refused(folders):
    source, out = folders
    for shade in range(3):
        add_frame(source, f"f{shade}", shade)
    prepare_polyp(source, out)
    datalist = load(out / "datalist.json")
    datalist["training"][0]["weight"] = 2
    (out / "datalist.json").write_text(text := json.dumps(datalist))
    prepare_polyp(source, out)
    assert load(out / "datalist.json") == datalist and [path.read_text() for path in out.glob("earlier-*")] == [text]
    (out / ".prepared/ledger.json").write_text('{"format": 2}')
    assert "is of format 2" in refusal(prepare_polyp, source, out)


def test_what_release_0_3_prepared_keeps_its_splits_and_corrections(tmp_path):
    packed = subprocess.run(
        ["git", "archive", RELEASE_0_3, "data_prep", "monai_ext"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if packed.returncode:
        pytest.skip("this checkout lacks release 0.3.0")
    with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as archive:
        archive.extractall(tmp_path, filter="data")
    add_site(tmp_path / "scans/siteB", 1, size=6)
    for shade in range(20, 30):
        add_frame(tmp_path / "frames", f"video{shade % 2}_{shade}", shade)
        voxels = np.full((9, 9, 4), -1000)
        voxels[0, 0] += shade
        if shade < 24:
            files = write_series(tmp_path / f"scans/{shade}", voxels, PatientID=f"P{shade}")
            write_rtstruct(tmp_path / f"scans/{shade}/rs", files[0], {"GTV-1": [square(2, 4, 3)]})
    script = "from pathlib import Path as P; from data_prep import lung, polyp; "
    script += "lung.prepare_lung(P('scans'), P('a'), seed=3); polyp.prepare_polyp(P('frames'), P('b'), seed=3)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""}, check=True)
    add_site(tmp_path / "scans/siteA", 11, size=6)
    for prepare, source, out in ((prepare_lung, "scans", tmp_path / "a"), (prepare_polyp, "frames", tmp_path / "b")):
        before, names = splits(out), {case.label for *_, case in cases(out)}
        label_of(out, 21).write_bytes(b"corrected")
        rows = prepare((tmp_path / source).rename(tmp_path / f"moved {source}"), out).used
        assert splits(out).items() >= before.items() and names <= {case.label for *_, case in cases(out)}
        assert label_of(out, 21).read_bytes() == b"corrected"
        assert sum("corrected here" in row["note"] for row in rows) == 1
