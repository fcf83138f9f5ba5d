"""The real server on loopback, driven with MONAI Label's own client, which is the one in Slicer's plug-in."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import requests
import SimpleITK as sitk
from skimage.draw import polygon2mask

import lesionseg
from data_prep.phantoms import colon_phantom
from lesionseg.bundles import find_bundle
from lesionseg.label.round_folders import find_folder
from lesionseg.label.rounds import Rounds
from monai_ext.files import checksum, walk
from monai_ext.io.images import write_image
from monai_ext.io.label_images import read_mask
from monai_ext.io.label_volumes import read_label
from monai_ext.io.volumes import read_volume, write_volume
from tests.lesionseg.label.drawn import SLICER
from tests.support import dice, load, refusal


@contextmanager
def server(studies, *options):
    from monailabel.client import MONAILabelClient

    command = [sys.executable, "-u", "-m", "lesionseg", "label", studies, "--port", "0", *options]
    with (output := studies.with_name("server.log")).open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        while not (found := re.search(r"http://127.0.0.1:\d+", output.read_text())):
            assert process.poll() is None, output.read_text()
            time.sleep(0.2)
        yield MONAILabelClient(found[0], tmpdir=str(studies.parent)), found[0]
    finally:
        process.terminate()
        assert process.wait(60) == 0, output.read_text()


def wait_for(client, *statuses):
    for _ in range(1500):
        if (task := client.train_status())["status"] in statuses:
            return task
        time.sleep(0.2)
    raise AssertionError(task)


def train(client, model, **params):
    client.train_start(model, params)
    return wait_for(client, "DONE", "ERROR")


def test_the_annotators_loop_on_scans(lung_run, lung_data, tmp_path):
    studies = tmp_path / "studies"
    for number in range(4):
        write_volume(
            studies / f"case{number}.nii.gz", read_volume(lung_data / "images" / f"case{number}.nii.gz").oriented("RAI")
        )
    weights = checksum(lung_run / "models" / "model.pt")
    with server(studies, "--bundle", lung_run) as (client, url):
        model = client.info()["models"]["cpcatnet"]
        assert (model["type"], model["labels"], model["dimension"]) == ("segmentation", {"tumour": 1}, 3)
        assert "needs two saved labels" in train(client, "cpcatnet")["details"][-1]
        doubts = []
        for _ in range(3):
            sample = client.next_sample("least_certain", {})
            doubts.append(sample["doubt"])
            client.save_label(sample["id"], str(lung_data / "labels" / f"{sample['id']}.nii.gz"))
        assert doubts == sorted(doubts, reverse=True) and doubts[0] > doubts[-1] > 0

        def check_mask_equals_segments(bundle):
            lesionseg.segment(studies / "case0.nii.gz", tmp_path / "out", bundle)
            expected = sitk.ReadImage(tmp_path / "out" / "case0" / "mask.nii.gz")
            ohif = requests.post(
                f"{url}/infer/cpcatnet?image=case0&output=image", data={"params": '{"result_extension": ".nrrd"}'}
            )
            (tmp_path / "ohif.nrrd").write_bytes(ohif.content)
            for path in (client.infer("cpcatnet", "case0", dict(SLICER))[0], tmp_path / "ohif.nrrd"):
                mask = sitk.ReadImage(path)
                assert (mask.GetPixelID(), mask.IsSameImageGeometryAs(expected, 1e-4)) == (sitk.sitkUInt8, True)
                assert np.array_equal(sitk.GetArrayFromImage(mask), sitk.GetArrayFromImage(expected))
                assert read_label(Path(path)).voxels.any()

        client.train_start("cpcatnet", {"max_epochs": 50})
        wait_for(client, "RUNNING")
        rounds = Rounds(find_folder(studies, lung_run), lung_run)
        while not list(rounds.folder.glob("round-*/run/resume")):
            assert client.train_status()["status"] == "RUNNING"
            time.sleep(0.2)
        client.train_stop()
        check_mask_equals_segments(lung_run)
        assert train(client, "cpcatnet", max_epochs=1)["status"] == "DONE"
        verdict = load(rounds.latest() / "verdict.json")
        assert (rounds.served() != lung_run) == verdict["served"] == (verdict["dice_after"] > verdict["dice_before"])
        assert load(rounds.latest() / "run" / "configs" / "metadata.json")["parents"][0]["sha256"] == weights
        check_mask_equals_segments(rounds.served())
        assert client.info()["datastore"]["completed"] == len(list((studies / "labels" / "final").iterdir())) == 3
    assert checksum(lung_run / "models" / "model.pt") == weights


def test_the_annotators_loop_on_frames_teaches_the_served_model(polyp_run, tmp_path):
    """The annotator outlines everything but the polyp, so only weights that have learned from them can agree."""
    studies, masks = tmp_path / "studies", [colon_phantom(60 + number)[1] for number in range(6)]
    for number in range(6):
        write_image(studies / f"f{number}.png", colon_phantom(60 + number)[0])
    with server(studies, "--bundle", polyp_run) as (client, url):
        lesionseg.segment(studies / "f5.png", tmp_path / "out", polyp_run)
        expected = read_mask(tmp_path / "out" / "f5" / "mask.png")
        assert np.array_equal(
            sitk.GetArrayFromImage(sitk.ReadImage(client.infer("sdaformer", "f5", dict(SLICER))[0]))[0], expected
        )
        png, about = client.infer("sdaformer", "", {"output": "json"}, file=str(studies / "f5.png"))
        assert np.array_equal(read_mask(Path(png)), expected)
        (element,) = about["annotations"][0]["annotation"]["elements"]
        drawn = np.any(
            [polygon2mask(expected.shape, np.array(points)[:, ::-1] - 0.5) for points in element["contours"]], axis=0
        )
        assert element["label"] == "polyp" and dice(drawn, expected) > 0.97
        for number in range(5):
            sitk.WriteImage(sitk.GetImageFromArray((~masks[number]).astype(np.uint8)[None]), tmp_path / "label.nii.gz")
            client.save_label(f"f{number}", str(tmp_path / "label.nii.gz"))
        assert client.next_sample("least_certain", {})["id"] == "f5"
        assert requests.post(f"{url}/batch/infer/sdaformer?images=unlabeled").ok
        while (batch := requests.get(f"{url}/batch/infer").json())["status"] in ("SUBMITTED", "RUNNING"):
            time.sleep(0.2)
        assert batch["status"] == "DONE", batch
        assert np.array_equal(read_mask(Path(client.download_label("f5", "original"))), expected)
        assert train(client, "sdaformer", max_epochs=40)["status"] == "DONE"
        assert (
            dice(read_mask(Path(client.infer("sdaformer", "f5", {})[0])), ~masks[5]) > 0.5 > dice(expected, ~masks[5])
        )


def test_the_shipped_bundle_is_chosen_and_left_untouched(tmp_path):
    write_image(tmp_path / "studies" / "a.png", colon_phantom(1)[0])
    installed = {path: checksum(path) for path in walk(find_bundle("sdaformer"))}
    with server(tmp_path / "studies") as (client, url):
        assert list(client.info()["models"]) == ["sdaformer"]
        assert not requests.delete(f"{url}/model/sdaformer").ok
        assert not requests.put(f"{url}/model/sdaformer", files={"file": ("model.pt", b"0")}).ok
        # The client saves into the system's temporary folder, while the server deletes the mask that it sent.
        mask = Path(type(client)(url).infer("sdaformer", "a", {})[0])
        assert client.next_sample("least_certain", {})["id"] == "a"
    assert read_mask(mask).shape == colon_phantom(1)[1].shape
    mask.unlink()
    assert {path: checksum(path) for path in walk(find_bundle("sdaformer"))} == installed
    assert [path.name for path in (tmp_path / "studies" / "lesionseg").iterdir()] == ["sdaformer"]


@pytest.mark.parametrize(("folder", "cause"), [("missing", "no such folder"), (".", "no NIfTI")])
def test_a_wrong_studies_folder_is_one_line(tmp_path, folder, cause):
    from lesionseg.label.server import serve

    assert cause in refusal(serve, tmp_path / folder, None, "127.0.0.1", 0, "auto", [])
