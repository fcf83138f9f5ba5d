"""Nothing in a results folder is lost or stale, whatever the user does between calls."""

import os
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
from PIL import Image

from monai_ext.case import Case
from monai_ext.evaluation.report import write_report
from monai_ext.files import checksum, unique_names
from monai_ext.io.images import write_image
from monai_ext.io.volumes import Volume, read_volume, write_volume
from monai_ext.results.placing import place_cases
from tests.stub_model import Brightest, draw, evaluate, segment, spot
from tests.support import load, table, write_series


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def mask(home):
    return np.asarray(Image.open(home / "mask.png")) > 0


def column(path, key):
    return {row["case"]: row[key] for row in table(path)}


def write_chest(folder, scan, **tags):
    return write_series(folder, scan.voxels, scan.spacing.tolist(), origin=scan.affine[:3, 3] * (-1, -1, 1), **tags)


def test_the_tables_describe_the_folder_and_sources_say_which_input_is_which(tmp_path, out, caplog):
    first, second = draw(tmp_path / "a" / "img.png", 1), draw(tmp_path / "b" / "img.png", 2)
    segment(first, out)
    with caplog.at_level("INFO"):
        assert segment(second, out)["img-2"]["input"] == str(second)
    assert "[1/1] img-2: 1 polyp found" in caplog.text
    assert column(out / "sources.csv", "input") == {"img": str(first), "img-2": str(second)}
    assert column(out / "lesions.csv", "x") == {"img": "1", "img-2": "2"}
    assert list(column(out / "summary.csv", "status").values()) == ["done", "done"]
    assert (out / "report.html").read_text().count("<article") == 2
    assert (out / "sources.csv").stat().st_mode & 0o077 == 0


def test_doubtful_findings_have_a_table_of_their_own(tmp_path, out):
    pixels = np.array(Image.open(draw(tmp_path / "a.png", 0)))
    pixels[10:12, 15:20] = 150
    write_image(tmp_path / "a.png", pixels)
    segment(tmp_path / "a.png", out, formats="probability")
    assert [(row["x"], row["area_px"]) for row in table(out / "doubtful.csv")] == [("15", "10")]
    assert [(row["lesions"], row["doubtful"]) for row in table(out / "summary.csv")] == [("1", "1")]
    assert "<th>Doubtful</th>" in (out / "report.html").read_text() and (out / "a" / "probability.png").exists()


def test_files_that_we_did_not_write_are_never_touched(tmp_path):
    theirs = {name: f"my {name}" for name in ("summary.csv", "scores.json", "report.html", "sources.csv", "a/notes")}
    (tmp_path / "a").mkdir()
    for name, text in theirs.items():
        (tmp_path / name).write_text(text)
    draw(tmp_path / "a.png", 1)
    for _ in range(2):
        assert list(segment(tmp_path, tmp_path)) == ["a-2"]
    assert {name: (tmp_path / name).read_text() for name in theirs} == theirs
    assert column(tmp_path / "summary-2.csv", "status") == {"a-2": "done"}
    (tmp_path / "lesions.csv").write_text("with my notes")
    segment(tmp_path, tmp_path)
    assert [file.read_text() for file in tmp_path.glob("edited-*")] == ["with my notes"]


def test_two_calls_at_once_get_a_folder_each(tmp_path, out):
    both_have_planned = threading.Barrier(2, timeout=60)
    inputs = [draw(tmp_path / str(seed) / "ct.png", seed) for seed in (0, 1)]
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(segment_alone, path, out, both_have_planned) for path in inputs]
        names = [call.result() for call in calls]
    assert sorted(names) == sorted(column(out / "summary.csv", "status")) == ["ct", "ct-2"]
    assert all(np.array_equal(mask(out / name), spot(seed)) for seed, name in enumerate(names))


def segment_alone(path, out, barrier):
    (name,) = evaluate([path], out, Brightest(hook=lambda _: barrier.wait()))
    return name


def test_a_renamed_project_keeps_its_cases(tmp_path):
    for seed in (0, 1):
        draw(tmp_path / "old" / "in" / f"c{seed}.png", seed)
    segment(tmp_path / "old" / "in", tmp_path / "old" / "out")
    new, model = (tmp_path / "old").rename(tmp_path / "new"), Brightest()
    draw(new / "in" / "c1.png", 7)
    assert (list(segment(new / "in", new / "out", model)), model.calls) == (["c0", "c1"], 1)
    assert np.array_equal(mask(new / "out" / "c1"), spot(7))


def test_an_edited_mask_follows_its_file_through_a_swap_and_a_renaming(tmp_path, out):
    a, b = draw(tmp_path / "in" / "a.png", 1), draw(tmp_path / "in" / "b.png", 2)
    segment(a.parent, out)
    write_image(out / "a" / "mask.png", spot(50))
    spare = a.rename(tmp_path / "spare")
    b.rename(a), spare.rename(b)
    segment(a.parent, out)
    assert np.array_equal(mask(out / "a"), spot(2)) and np.array_equal(mask(out / "b"), spot(50))
    segment(b.rename(b.with_stem("z")), out)
    assert column(out / "summary.csv", "status") == {"a": "done", "z": "edited"}


def test_files_swapped_in_a_zip_are_not_taken_for_done(tmp_path, out):
    for seeds in ((1, 2), (2, 1)):
        with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
            for name, seed in zip("ab", seeds, strict=True):
                archive.writestr(f"{name}.bmp", draw(tmp_path / "x.bmp", seed).read_bytes())
        os.utime(tmp_path / "in.zip", (0, 0))
        segment(tmp_path / "in.zip", out)
        assert all(np.array_equal(mask(out / name), spot(seed)) for name, seed in zip("ab", seeds, strict=True))


def test_a_changed_raw_file_beside_its_header_is_outlined_again(chest, tmp_path, out):
    header = "ObjectType = Image\nNDims = 3\nDimSize = 100 80 28\nElementSpacing = 4 4 9\nElementType = MET_SHORT\n"
    (tmp_path / "ct.mhd").write_text(header + "ElementDataFile = ct.raw\n")
    voxels, volumes = chest[0].oriented("LPS").voxels.astype("<i2"), []
    for value in (0, 3000):
        voxels[50, 40, 14] = value
        (tmp_path / "ct.raw").write_bytes(voxels.tobytes("F"))
        (row,) = segment(list(tmp_path.glob("ct.*")), out, Brightest("scan", 2500)).values()
        volumes.append(row["totals"]["volume_ml"])
    assert volumes == pytest.approx([0, 0.144])


def test_formats_add_up_and_are_made_from_an_edited_mask(chest, tmp_path, out):
    write_chest(tmp_path / "in", chest[0], SeriesDescription="Thorax")
    model, home = Brightest("scan", 2500), out / "P1"
    segment(tmp_path / "in", out, model, formats="rtstruct")
    before = checksum(home / "rtstruct.dcm")
    segment(tmp_path / "in", out, model, formats="seg")
    assert checksum(home / "rtstruct.dcm") == before and (home / "seg.dcm").exists()
    edited = read_volume(home / "mask.nii.gz")
    edited.voxels[10:15, 10:12, 5] = 1
    write_volume(home / "mask.nii.gz", Volume(edited.voxels, edited.affine))
    saved = checksum(home / "mask.nii.gz")
    for model in (Brightest("scan", 2500), Brightest("scan", 2600)):
        assert segment(tmp_path / "in", out, model)["P1"]["edited"]
        assert checksum(home / "mask.nii.gz") == saved and pydicom.dcmread(home / "seg.dcm").pixel_array.sum() == 10
    assert "edited" in pydicom.dcmread(home / "seg.dcm").SegmentSequence[0].SegmentLabel
    assert len(pydicom.dcmread(home / "rtstruct.dcm").ROIContourSequence[0].ContourSequence) == 1
    assert [(row["status"], row["volume_ml"]) for row in table(out / "summary.csv")] == [("edited", "1.44")]
    assert [(row["study_date"], row["series_description"]) for row in table(out / "sources.csv")] == [
        ("20200101", "Thorax")
    ]


def test_an_edited_mask_is_flagged_by_any_call_refused_if_it_does_not_fit_and_kept_if_its_image_changes(tmp_path, out):
    a, b = draw(tmp_path / "a.png", 1), draw(tmp_path / "b.png", 2)
    segment([a, b], out)
    write_image(out / "a" / "mask.png", np.ones((4, 4), bool))
    segment(b, out)
    assert (table(out / "summary.csv")[0]["status"], list(column(out / "lesions.csv", "x"))) == ("edited", ["b"])
    assert "its edited mask is 4 x 4" in segment(a, out)["a"]["error"]
    segment(draw(a, 3), out)
    assert np.array_equal(mask(out / "a"), spot(3))
    assert [Image.open(kept).size for kept in (out / "a").glob("edited-*")] == [(4, 4)]


def labelled(folder, seeds):
    for seed in seeds:
        write_image(folder / "labels" / f"c{seed}.png", spot(seed))
    return [
        {"image": draw(folder / f"c{seed}.png", seed), "label": folder / "labels" / f"c{seed}.png"} for seed in seeds
    ]


def test_means_are_of_one_model_s_own_masks_on_the_evaluated_cases_alone(tmp_path, out):
    evaluate(labelled(tmp_path, [1, 2]), out, Brightest(above=255))
    evaluate(cases := labelled(tmp_path, [3, 4]), out)
    write_image(out / "c3" / "mask.png", spot(99))
    evaluate(cases, out)
    segment(draw(tmp_path / "other.png", 5), out)
    assert {name: scores["dice"] for name, scores in load(out / "scores.json")["cases"].items()} == {"c3": 1, "c4": 1}
    assert column(out / "summary.csv", "dice") == {"c1": "", "c2": "", "c3": "1", "c4": "1", "other": ""}
    write_image(cases[1]["label"], spot(98))
    assert evaluate(cases, out)["c4"]["scores"]["dice"] == 0 and load(out / "scores.json")["mean"]["dice"] == 0.5
    segment(cases[1]["image"], out, Brightest(above=255))
    assert not (out / "scores.json").exists() and not (out / "means.csv").exists()


def test_thousands_of_cases_are_named_quickly_and_their_report_stays_small(tmp_path):
    cases = [Case("frame", file=tmp_path / f"{number}" / "frame.png", content=str(number)) for number in range(4000)]
    began = time.process_time()
    names = place_cases(tmp_path, cases, {}, ())
    assert names == unique_names(["frame"] * 4000) and time.process_time() - began < 2
    row = segment(draw(tmp_path / "a.png", 1), tmp_path / "out")["a"]
    write_report(tmp_path / "report.html", tmp_path / "out", [row] * 2000)
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<img"), page.count('href="./a/preview.png"')) == (100, 1900) and len(page) < 500_000
