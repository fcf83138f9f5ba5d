"""A run's folder as a bundle: inference, evaluation and `segment`."""

import shutil
import zipfile

import av
import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import lesionseg
from data_prep.phantoms import colon_phantom
from lesionseg.cli import main
from monai_ext.evaluation.score_files import score_files
from monai_ext.inference import Hardware
from monai_ext.io import zips
from monai_ext.io.images import write_image
from monai_ext.io.label_images import read_mask
from monai_ext.io.label_volumes import read_label
from monai_ext.io.video import VideoWriter
from monai_ext.io.volumes import Volume, write_volume
from tests.support import bundle_command, cut_short, dice, load, refusal, run, shell, table, write_series


def write_chest(folder, scan, **tags):
    return write_series(folder, scan.voxels, scan.spacing.tolist(), origin=scan.affine[:3, 3] * (-1, -1, 1), **tags)


def failures(*args, **kwargs):
    with pytest.raises(lesionseg.CasesFailed) as raised:
        lesionseg.segment(*args, **kwargs)
    return raised.value.rows


def test_a_moved_run_evaluates_with_its_own_settings_and_has_learned(lung_run, lung_data, tmp_path):
    moved = shutil.copytree(lung_run, tmp_path / "$moved")
    done = shell(bundle_command("evaluation", moved / "configs" / "evaluate.json"), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    results = tmp_path / "results" / "$moved" / "evaluation"
    scores = load(results / "scores.json")
    assert len(scores["cases"]) == len(table(results / "summary.csv")) == 2
    assert scores["mean"]["dice"] > 0.6
    assert scores["mean"]["slice_dice"] > scores["mean"]["slice_dice_floor"] > 0.5
    name = next(iter(scores["cases"]))
    alone = score_files(results / name / "mask.nii.gz", lung_data / "labels" / f"{name}.nii.gz")
    assert alone["mean"] == pytest.approx(scores["cases"][name])
    assert score_files(results, lung_data)["mean"] == pytest.approx(scores["mean"])


def test_a_run_holds_its_settings_and_no_patient(lung_run):
    assert (
        load(lung_run / "configs" / "inference.json").items()
        >= {"image_size": 64, "width": 64, "preset": "lite"}.items()
    )
    assert load(lung_run / "configs" / "train.json")["epochs"] == 4
    files = {path.relative_to(lung_run).as_posix() for path in lung_run.rglob("*.*") if path.parent.name != "configs"}
    assert files == {"models/model.pt", "docs/README.md", "curves.png", "history.csv", "run.json"}
    assert "fits no other" in refusal(run, lung_run, "inference.json", preset="paper")


def test_evaluation_gives_no_mean_when_a_case_fails(polyp_run, polyp_data, tmp_path):
    data = shutil.copytree(polyp_data, tmp_path / "data")
    run(polyp_run, "evaluate.json", dataset_dir=data, output_dir=tmp_path / "out")
    scores = load(tmp_path / "out" / "scores.json")
    assert scores["mean"]["dice"] > 0.7
    page, worst_first = (
        (tmp_path / "out" / "report.html").read_text(),
        sorted(scores["cases"], key=lambda n: scores["cases"][n]["dice"]),
    )
    assert sorted(worst_first, key=page.index) == worst_first
    cut_short(data / load(data / "datalist.json")["test"][0]["image"])
    assert "1 of 3 cases failed" in refusal(
        run, polyp_run, "evaluate.json", dataset_dir=data, output_dir=tmp_path / "out"
    )
    assert not (tmp_path / "out" / "scores.json").exists()


def test_the_same_anatomy_gives_the_same_mask_however_it_was_saved(lung_run, chest, tmp_path):
    scan, truth = chest
    write_volume(tmp_path / "in" / "plain.nii.gz", scan)
    write_volume(tmp_path / "in" / "turned.nii", Volume(scan.voxels.astype(np.float32), scan.affine).oriented("IRA"))
    write_chest(tmp_path / "in" / "a" / "b", scan)
    prone = scan.oriented("RAS")
    write_series(
        tmp_path / "prone",
        prone.voxels,
        (4, 4, 9),
        origin=prone.affine[:3, 3] * (-1, -1, 1),
        cosines=(-1, 0, 0, 0, -1, 0),
        PatientID="P2",
    )
    shutil.make_archive(tmp_path / "in" / "export", "zip", tmp_path / "prone")
    rows = lesionseg.segment(tmp_path / "in", tmp_path / "out", lung_run, ["seg", "rtstruct"])
    assert [row["case"] for row in rows] == ["P1", "P2", "plain", "turned"]
    masks = [read_label(tmp_path / "out" / row["case"] / "mask.nii.gz", scan).voxels for row in rows]
    assert all(np.array_equal(mask, masks[0]) for mask in masks)
    assert dice(masks[0], truth.voxels) > 0.5
    saved = nib.load(tmp_path / "out" / "turned" / "mask.nii.gz")
    assert (nib.aff2axcodes(saved.affine), np.unique(saved.dataobj).tolist()) == (tuple("IRA"), [0, 1])
    assert [(tmp_path / "out" / row["case"] / "seg.dcm").exists() for row in rows] == [True, True, False, False]
    run(lung_run, "inference.json", dataset_dir=tmp_path / "in", output_dir=tmp_path / "workers", workers=2)
    run(
        lung_run,
        "inference.json",
        output_dir=tmp_path / "listed",
        **{"dataset#data": [{"image": str(tmp_path / "in" / "plain.nii.gz")}]},
    )
    for name in ("workers/P2", "workers/turned", "listed/plain"):
        assert dice(read_label(tmp_path / name / "mask.nii.gz", scan).voxels, masks[0]) > 0.999


def test_a_batch_goes_on_past_failures_and_names_no_patient(lung_run, chest, tmp_path):
    scan, home = chest[0], tmp_path / "in" / "DOE Jane 1950-03-17"
    write_chest(home / "good", scan, PatientID="doe170350")
    write_chest(home / "mr", scan, Modality="MR")
    write_chest(home / "belly", Volume(scan.voxels[..., :1].repeat(5, axis=2), scan.affine), PatientID="P3")
    cut_short(write_chest(home / "cut", scan, PatientID="P4")[3])
    (home / "Jane.zip").write_bytes(b"PK")
    write_image(home / "viewer" / "logo.png", np.zeros((8, 8, 3), np.uint8))
    assert main(["segment", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--bundle", str(lung_run)]) == 1
    rows = table(tmp_path / "out" / "summary.csv")
    assert [row["status"] for row in rows].count("done") == 1
    for cause in ("is MR, not CT", "no lungs found", "pixel data ends early", "cannot be read as a zip"):
        assert sum(cause in row["error"] for row in rows) == 1
    assert [path.name[:8] for path in (tmp_path / "out").iterdir() if path.is_dir()] == ["patient-"]
    written = [
        path.read_text().split("base64")[0]
        for path in (tmp_path / "out").rglob("*")
        if path.suffix in (".csv", ".json", ".html") and path.name != "sources.csv"
    ]
    text = "".join(written).lower()
    assert not any(secret in text for secret in ("doe ", "doe1", "jane", "1950-03-17"))


def test_a_zip_stays_in_its_folder_and_within_the_limit(polyp_run, tmp_path, monkeypatch):
    write_image(tmp_path / "a.png", colon_phantom(50)[0])
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("../../escaped.png", (tmp_path / "a.png").read_bytes())
    (scratch := tmp_path / "deep" / "tmp").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    (row,) = lesionseg.segment(tmp_path / "in.zip", tmp_path / "out", polyp_run)
    assert row["input"] == str(tmp_path / "in.zip" / "escaped.png")
    assert [*tmp_path.rglob("escaped.png"), *scratch.iterdir()] == []
    monkeypatch.setattr(zips, "MAX_ZIP_BYTES", 1000)
    assert "more than the limit" in refusal(lesionseg.segment, tmp_path / "in.zip", tmp_path / "new", polyp_run)


def test_names_stay_text_and_never_collide(polyp_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a/x.png", "b/x.png", "$1 + @x.png", "=2+2 <script>.png", "report.html.png"]
    for seed, name in enumerate(names):
        write_image(tmp_path / name, colon_phantom(50 + seed)[0])
    lesionseg.segment(names[0], "$out", polyp_run)
    rows = lesionseg.segment(names[::-1], "$out", polyp_run)
    assert {row["input"]: row["case"] for row in rows}.items() >= {"a/x.png": "x", "b/x.png": "x-2"}.items()
    for row in rows:
        mask = Image.open(tmp_path / "$out" / row["case"] / "mask.png")
        assert np.unique(mask).tolist() == [0, 255]
        assert dice(np.asarray(mask), colon_phantom(50 + names.index(row["input"]))[1]) > 0.6
    assert "<script" not in (tmp_path / "$out" / "report.html").read_text()
    assert not any(cell.startswith("=") for row in table(tmp_path / "$out" / "summary.csv") for cell in row.values())


def test_a_rerun_skips_what_is_done_and_never_loses_an_edited_mask(polyp_run, tmp_path):
    write_image(tmp_path / "a.png", colon_phantom(50)[0])
    lesionseg.segment(tmp_path, tmp_path / "older results", polyp_run)
    first = lesionseg.segment(tmp_path, tmp_path / "out", polyp_run)
    assert len(first) == 1
    assert lesionseg.segment(tmp_path, tmp_path / "out", polyp_run) == first
    edit = np.roll(colon_phantom(50)[1], 9, axis=0)
    write_image(mask := tmp_path / "out" / "a" / "mask.png", edit)
    assert lesionseg.segment(tmp_path, tmp_path / "out", polyp_run)[0]["totals"]["area_px"] == edit.sum()
    write_image(tmp_path / "a.png", np.zeros((30, 40, 3), np.uint8))
    assert lesionseg.segment(tmp_path, tmp_path / "out", polyp_run)[0]["lesions"] == []
    assert read_mask(mask).shape == (30, 40)
    assert [read_mask(kept).shape for kept in mask.parent.glob("edited-*")] == [edit.shape]


@pytest.mark.parametrize(("bundle", "data"), [("lung_run", "lung_data"), ("polyp_run", "polyp_data")])
def test_cases_worked_on_at_once_get_the_masks_they_get_alone(request, tmp_path, monkeypatch, bundle, data):
    images, rows = request.getfixturevalue(data) / "images", []
    for threads in (1, 3):
        monkeypatch.setattr(Hardware, "threads", threads)
        rows.append(
            lesionseg.segment(images, tmp_path / str(threads), request.getfixturevalue(bundle), precision="fp32")
        )
    for alone, together in zip(*rows, strict=True):
        assert together["lesions"] == [pytest.approx(lesion, rel=0.01) for lesion in alone["lesions"]]


def test_video_gives_an_overlay_and_a_row_a_frame(polyp_run, tmp_path, monkeypatch):
    monkeypatch.setattr(Hardware, "threads", 2)
    with VideoWriter(tmp_path / "clip.mp4") as video:
        for frame in range(6):
            video.write(frame / 10, colon_phantom(50)[0] * (frame > 1))
    cut_short(shutil.copy(tmp_path / "clip.mp4", tmp_path / "cut.mp4"))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile clip.mp4\n")
    clip, *failed = failures(tmp_path, tmp_path / "out", polyp_run)
    assert (clip["frames"], clip["frames_with_polyp"]) == (6, 4)
    frames = table(tmp_path / "out" / "clip" / "frames.csv")
    assert [(row["seconds"], row["polyps"] != "0") for row in frames[1:3]] == [("0.100", False), ("0.200", True)]
    with av.open(tmp_path / "out" / "clip" / "overlay.mp4") as overlay:
        assert [frame.time for frame in overlay.decode(video=0)] == pytest.approx(np.arange(6) / 10)
    assert ["cannot be read as a video" in row["error"] for row in failed] == [True, True]
    assert [path.name for path in (tmp_path / "out").iterdir() if path.is_dir()] == ["clip"]


def test_the_shipped_bundles_are_picked_by_input_and_need_no_network(chest, tmp_path, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *args: pytest.fail("a connection was opened"))
    write_volume(tmp_path / "in" / "scan.nii", chest[0])
    write_image(tmp_path / "in" / "scan.png", np.zeros((60, 80, 3), np.uint8))
    frame, scan = lesionseg.segment(tmp_path / "in", tmp_path / "out")
    assert (frame["kind"], frame["lesions"], scan["kind"]) == ("frame", [], "scan")
    assert "74 labelled patients" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("missing", {}, "no such file or folder"),
        ("empty", {}, "holds no CT scans"),
        ("notes.txt", {}, "is not a CT image"),
        ("a.png", {"bundle": "cpcatnet"}, "holds no CT scans"),
        ("a.png", {"bundle": "nothing"}, "is not a bundle"),
        ("a.png", {"formats": "dicom"}, "no format 'dicom'"),
        ("a.png", {"device": "$1"}, "no device '$1'"),
    ],
)
def test_what_cannot_start_is_one_line(tmp_path, name, options, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("hello")
    write_image(tmp_path / "a.png", np.zeros((8, 8, 3), np.uint8))
    assert cause in refusal(lesionseg.segment, tmp_path / name, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
