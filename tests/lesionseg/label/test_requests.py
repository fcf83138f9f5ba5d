"""What the server does with each request, and what it refuses."""

import json

import numpy as np
import pytest
import requests

from monai_ext.io.images import write_image
from monai_ext.io.label_images import read_mask
from monai_ext.io.volumes import write_volume
from tests.lesionseg.label.drawn import frame, scan, voxels


@pytest.fixture
def client(start, studies):
    write_image(studies / "a.png", frame(0)[0])
    return start()


def infer(client, params, **rest):
    return requests.post(f"{client.url}/infer/sdaformer?image=a", data={"params": json.dumps(params)}, **rest)


def test_the_label_is_named_by_the_models_task(client):
    info = client.info()
    assert info["labels"] == ["spot"] and info["models"]["sdaformer"]["dimension"] == 2


def test_a_complete_miss_is_the_least_certain_and_an_unreadable_case_comes_last(client, studies):
    soft = frame(1)[0]
    soft[2:6, 4:16] = 180
    write_image(studies / "soft.png", soft)
    write_image(studies / "missed.png", frame(2, brightness=10)[0])
    (studies / "cut.png").write_bytes(b"\x89PNG")
    samples = [client.next_sample("least_certain", {}) for _ in range(4)]
    assert [sample["id"] for sample in samples] == ["missed", "soft", "a", "cut"]
    assert [sample["doubt"] for sample in samples[:3]] == [1, 0.5, 0]


def test_batch_inference_needs_no_gpu_and_goes_on_past_a_damaged_case(client, studies):
    write_image(studies / "z.png", frame(1)[0])
    url = f"{client.url}/batch/infer/sdaformer?run_sync=true"
    stock = {"device": "cpu", "multi_gpu": False, "gpus": "all", "logging": "WARNING", "max_workers": 1}
    assert list(requests.post(url, json=stock | {"max_batch_size": 1}).json()) == ["a"]
    (studies / "cut.png").write_bytes(b"\x89PNG")
    assert "(1 of 3 cases failed)" in requests.post(url).json()["detail"]
    assert np.array_equal(read_mask(studies / "labels" / "original" / "z.png"), frame(1)[1])
    # Slicer looks here before it fetches the label.
    assert client.datastore()["objects"]["z"]["labels"]["original"]["info"]["params"]["label_names"] == {"spot": 1}
    assert requests.post(url, json={"label_tag": "final"}).status_code == 400


def test_what_is_not_there_is_named(client, studies):
    for path, known in {
        "infer/other?image=a": "sdaformer",
        "train/other": "sdaformer",
        "batch/infer/other": "sdaformer",
        "activelearning/other": "least_certain",
        "infer/sdaformer?image=other": "no image 'other'",
        "infer/sdaformer": "no image",
        f"infer/sdaformer?image={studies / 'a.png'}": "no image",
        "infer/sdaformer?image=a&session_id=gone": "no session",
    }.items():
        answer = requests.post(f"{client.url}/{path}")
        assert answer.status_code == 404 and known in answer.json()["detail"], path
    assert requests.put(f"{client.url}/datastore/label?image=b", files={"label": ("l.png", b"")}).status_code == 404
    assert (
        requests.put(f"{client.url}/datastore/label?image=a&tag=..", files={"label": ("l.png", b"")}).status_code == 400
    )


def test_prompts_are_refused_and_not_ignored(client):
    point = [[3, 4, 0]]
    prompts = [{"foreground": point}, {"background": point}, {"spot": point}, {"points": point}, {"roi": [1, 5, 1, 5]}]
    answers = [*(infer(client, params) for params in prompts), infer(client, {}, files={"label": ("l.bin", b"0")})]
    assert all(answer.status_code == 400 and "no clicks, boxes or scribbles" in answer.text for answer in answers)
    assert infer(client, {"foreground": [], "background": [], "label": "spot"}).ok


def test_a_parameter_that_is_not_honoured_is_refused(client):
    for params in ({"threshold": 0.3}, {"device": "cuda:7"}, {"result_extension": ".dcm"}, {"image": "b"}):
        answer = infer(client, params)
        assert answer.status_code == 400 and next(iter(params)) in answer.text
    for path, params, name in (
        ("train/sdaformer", {"pretrained": False}, "pretrained"),
        ("train/sdaformer", {"max_epochs": "many"}, "max_epochs"),
        ("train/", {"sdaformer": {"val_split": 0.5}}, "val_split"),
        ("batch/infer/sdaformer", {"labels": ["liver"]}, "labels"),
        ("activelearning/random", {"label_tag": "x"}, "label_tag"),
    ):
        answer = requests.post(f"{client.url}/{path}", json=params)
        assert answer.status_code == 400 and name in answer.text
    for text in ("{", "[]"):
        assert requests.post(f"{client.url}/infer/sdaformer?image=a", data={"params": text}).status_code == 400


def test_training_takes_its_epochs_as_slicer_and_ohif_send_them(client, monkeypatch):
    monkeypatch.setattr("lesionseg.label.rounds.Rounds.train", lambda self, labelled, files, epochs: {"epochs": epochs})
    default = client.info()["trainers"]["sdaformer"]["config"]["max_epochs"]

    def epochs(path, params):
        return int("".join(filter(str.isdigit, requests.post(f"{client.url}/{path}?run_sync=true", json=params).text)))

    assert epochs("train/", {"client_id": "user-xyz"}) == default
    assert epochs("train/", {"sdaformer": {"max_epochs": "7"}}) == epochs("train/sdaformer", {"max_epochs": 7}) == 7


def test_ohif_gets_the_type_and_the_encoding_that_it_asks_for(start, studies, tmp_path):
    write_volume(studies / "c.nii.gz", scan(0)[0])
    params = {
        "result_extension": ".nrrd",
        "result_dtype": "uint16",
        "result_compress": False,
        "restore_label_idx": False,
    }
    answer = requests.post(
        f"{start('scan').url}/infer/cpcatnet?image=c&output=image", data={"params": json.dumps(params)}
    )
    (tmp_path / "mask.nrrd").write_bytes(answer.content)
    mask = voxels(tmp_path / "mask.nrrd")
    assert b"encoding: raw" in answer.content and mask.dtype == np.uint16 and np.array_equal(mask.T, scan(0)[1].voxels)
