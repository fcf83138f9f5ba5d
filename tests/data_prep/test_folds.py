from hypothesis import given
from hypothesis import strategies as st

from data_prep.folds import make_folds
from monai_ext.files import write_json
from tests.support import refusal


def write_datalist(folder, patients):
    """A case for each number in `patients`, and one of a named test set."""
    datalist = {"training": [], "validation": [], "test": [{"image": "other", "label": "other", "set": "elsewhere"}]}
    for number, patient in enumerate(patients):
        entry = {"image": str(number), "label": str(number), "patient": f"P{patient}"}
        datalist[("training", "validation", "test")[patient % 3]].append(entry)
    for name in ("other", *map(str, range(len(patients)))):
        (folder / name).touch()
    write_json(folder / "datalist.json", datalist)


@given(st.lists(st.integers(0, 20), max_size=30), st.integers(2, 5))
def test_each_patient_is_tested_once_and_never_on_two_sides(tmp_path_factory, more, count):
    write_datalist(folder := tmp_path_factory.mktemp("folds"), patients := [*range(5), *more])
    folds = make_folds(folder, count)
    assert sorted(int(case.name) for fold in folds for case in fold["test"]) == list(range(len(patients)))
    for fold in folds:
        sides = [{case.patient for case in cases} for cases in fold.values()]
        assert all(sides) and sum(map(len, sides)) == len(set(patients))


def test_too_many_or_too_few_folds_are_refused(tmp_path):
    write_datalist(tmp_path, [0, 0, 1])
    assert "has 2 patients, too few for 3 folds" in refusal(make_folds, tmp_path, 3)
    assert "--folds must be a whole number of at least 2" in refusal(make_folds, tmp_path, 1)
