import json

import pytest

from monai_ext.datalist import read_split
from tests.support import refusal


def write(folder, **lists):
    for name in "ab":
        (folder / name).touch()
    (folder / "datalist.json").write_text(json.dumps(lists))
    return folder


def entry(name, **more):
    return [{"image": name, "label": name, **more}]


@pytest.mark.parametrize(
    "ids", [("A", "a "), ("A", "A\0"), (0, 0), (7, "7"), (7.0, 7), ("M\u00fcller", "Mu\u0308ller")]
)
def test_one_patient_in_two_splits_is_refused_however_it_is_typed(tmp_path, ids):
    write(tmp_path, training=entry("a", patient=ids[0]), test=entry("b", patient=ids[1]))
    assert "is in both training and test" in refusal(read_split, tmp_path, "training")


@pytest.mark.parametrize(("key", "right"), [("val", "validation"), ("Test", "test"), ("train", "training")])
def test_a_list_under_another_name_is_not_passed_over(tmp_path, key, right):
    write(tmp_path, training=entry("a"), **{key: entry("b")})
    assert f'"{key}" is not read; call it "{right}"' in refusal(read_split, tmp_path, "training")


def test_a_patient_under_another_name_is_not_passed_over(tmp_path):
    write(tmp_path, training=entry("a", patient_id=0))
    assert 'call it "patient"' in refusal(read_split, tmp_path, "training")
    assert read_split(write(tmp_path, training=entry("a", patient=0, patient_id=1)), "training")[0].patient == "0"
