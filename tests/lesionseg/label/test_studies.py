"""The studies folder: which file is which case, and that no label is lost."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from lesionseg.label.app import FILES
from lesionseg.label.studies import Studies
from monai_ext.io.images import write_image
from monai_ext.io.label_images import read_mask
from monai_ext.io.volumes import Volume, read_volume, write_volume
from tests.lesionseg.label.drawn import as_slicer_saves, frame, scan, voxels
from tests.support import refusal


def saved(path, content):
    (write_volume if isinstance(content, Volume) else write_image)(path, content)
    return str(path)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (Volume(np.ones((5, 5, 5), bool), np.eye(4)), "grid"),
        (Volume(scan(0)[1].voxels, np.diag([-7, 8, 30, 1])), "grid"),
        (None, "cannot be read"),
    ],
    ids=["size", "place", "damaged"],
)
def test_a_label_that_does_not_fit_its_scan_is_refused_and_the_good_one_stays(start, studies, tmp_path, bad, cause):
    saved(studies / "c.nii.gz", scan(0)[0])
    client = start("scan")
    client.save_label("c", good := saved(tmp_path / "good.nii.gz", scan(0)[1]))
    label = Path(saved(tmp_path / "bad.nii.gz", bad)).read_bytes() if bad else b"cut"
    answer = requests.put(f"{client.url}/datastore/label?image=c", files={"label": ("l.nii.gz", label)})
    assert answer.status_code == 400 and cause in answer.text and "the label of 'c'" in answer.text
    assert (studies / "labels" / "final" / "c.nii.gz").read_bytes() == Path(good).read_bytes()


def test_a_frames_label_of_the_wrong_size_is_refused(studies, tmp_path):
    saved(studies / "f.png", frame(0)[0])
    store, wrong = Studies(studies, FILES["frame"]), np.ones((8, 8), bool)
    for label in (saved(tmp_path / "l.png", wrong), as_slicer_saves(tmp_path / "l.nrrd", wrong)):
        assert refusal(store.save_label, "f", label, "final", {}).startswith("the label of 'f': is 8 x 8")
    assert not store.labelled()


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([".png", ".nrrd", "remove"])), min_size=1, max_size=6))
def test_the_last_label_is_the_cases_and_every_earlier_one_is_kept(steps):
    with tempfile.TemporaryDirectory() as folder:
        studies, sent = Path(folder, "studies"), set()
        saved(studies / "f.png", frame(0)[0])
        for seed, action in steps:
            store = Studies(studies, FILES["frame"])
            if action == "remove":
                store.remove_label("f", "final")
                assert not Studies(studies, FILES["frame"]).labelled()
                continue
            label = Path((saved if action == ".png" else as_slicer_saves)(Path(folder, f"l{action}"), frame(seed)[1]))
            store.save_label("f", str(label), "final", {})
            sent.add(label.read_bytes())
            (current,) = (studies / "labels" / "final").iterdir()
            assert current == store.labelled()["f"][1] and current.read_bytes() == label.read_bytes()
        kept = (*studies.glob("labels/final/*"), *studies.glob("lesionseg/earlier/final/*"))
        assert {path.read_bytes() for path in kept} == sent


def test_files_that_differ_only_in_their_suffix_are_two_cases_that_keep_their_labels(studies, tmp_path):
    saved(studies / "c5.nrrd", scan(1)[0])
    store = Studies(studies, FILES["scan"])
    store.save_label("c5", saved(tmp_path / "l.nii.gz", scan(1)[1]), "final", {})
    saved(studies / "c5.nii.gz", scan(2)[0])
    store.refresh()
    assert store.get_unlabeled_images() == ["c5.nii.gz"]
    store.save_label("c5.nii.gz", saved(tmp_path / "l.nii.gz", scan(2)[1]), "final", {})
    for index in (None, "{ cut short"):
        if index:
            (studies / "datastore_v2.json").write_text(index)
        pairs = Studies(studies, FILES["scan"]).labelled().values()
        assert len(pairs) == 2
        assert all(
            np.array_equal(read_volume(image).voxels > -500, read_volume(label).voxels) for image, label in pairs
        )


def test_twins_that_are_there_from_the_start_are_two_cases(studies):
    for name in ("c5.nii.gz", "c5.nrrd", "._c5.nrrd"):
        saved(studies / name, scan(0)[0])
    assert Studies(studies, FILES["scan"]).list_images() == ["c5", "c5.nrrd"]


def test_removing_a_linked_case_leaves_its_target_and_keeps_its_label(studies, tmp_path):
    (studies / "a.png").symlink_to(target := Path(saved(tmp_path / "archive" / "frame.png", frame(0)[0])))
    (studies / "dangling.png").symlink_to(tmp_path / "gone.png")
    store = Studies(studies, FILES["frame"])
    store.save_label("a", saved(tmp_path / "l.png", frame(0)[1]), "final", {})
    store.remove_image("a")
    (kept,) = studies.glob("lesionseg/earlier/final/*a.png")
    assert target.exists() and store.list_images() == [] and np.array_equal(read_mask(kept), frame(0)[1])


def test_a_file_put_in_while_the_server_runs_is_a_case(start, studies):
    client = start()
    saved(studies / "late.png", frame(0)[0])
    assert client.next_sample("random", {})["id"] == client.next_sample("random", {})["id"] == "late"


@pytest.mark.parametrize("name", ["c5", "c5.nrrd", "c5_1"])
def test_slicer_uploads_a_reopened_scan_and_its_correction_is_saved(start, studies, tmp_path, name):
    stored = Path(saved(studies / "c5.nrrd", scan(0)[0])).read_bytes()
    client, upload = start("scan"), saved(tmp_path / "tmp.nii.gz", scan(0)[0].oriented("RAS"))
    session = client.create_session(upload)["session_id"]
    assert voxels(client.infer("cpcatnet", name, {}, session_id=session)[0]).sum() == scan(0)[1].voxels.sum()
    assert client.upload_image(upload, name) == {"image": "c5"}
    client.save_label(name, saved(tmp_path / "l.nii.gz", scan(3)[1].oriented("RAS")))
    assert list(client.datastore()["objects"]) == ["c5"] and (studies / "c5.nrrd").read_bytes() == stored
    assert (studies / "labels" / "final" / "c5.nii.gz").read_bytes() == (tmp_path / "l.nii.gz").read_bytes()


def test_another_image_under_a_cases_name_is_refused_with_the_way_out(start, studies, tmp_path):
    stored = Path(saved(studies / "c5.nrrd", scan(0)[0])).read_bytes()
    client = start("scan")
    with pytest.raises(Exception, match=r"409.*rename the volume"):
        client.upload_image(saved(tmp_path / "tmp.nii.gz", scan(1)[0]), "c5")
    assert (studies / "c5.nrrd").read_bytes() == stored and list(client.datastore()["objects"]) == ["c5"]


@pytest.mark.parametrize("name", ["2: Thorax 3/1.5 mm", "../up", "x" * 300], ids=["series", "dots", "long"])
def test_any_name_that_slicer_gives_a_volume_can_be_labelled(start, studies, tmp_path, name):
    client, cases = start("scan"), []
    for seed in (0, 1):  # Two patients' series of one description.
        cases.append(client.upload_image(saved(tmp_path / "tmp.nii.gz", scan(seed)[0]), name)["image"])
        assert client.save_label(name, saved(tmp_path / "l.nii.gz", scan(seed)[1]))["label"] == cases[-1]
    pairs = Studies(studies, FILES["scan"]).labelled()
    assert sorted(pairs) == sorted(cases) and {image.parent for image, _ in pairs.values()} == {studies}
    for image, label in pairs.values():
        assert np.array_equal(read_volume(image).voxels > -500, read_volume(label).voxels)
