import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_ext.datalist import read_split
from monai_ext.files import atomic, safe_name, unique_names, walk, write_csv, write_json
from tests.support import refusal, table


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(RuntimeError), atomic(tmp_path / "a.txt") as partial:
        partial.write_text("new")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_csv_text_is_not_a_formula_but_numbers_keep_their_sign(tmp_path):
    write_csv(tmp_path / "t.csv", [{"case": "=cmd()", "x": -1.5}, {"case": 'a,"b"', "y": 2}])
    assert table(tmp_path / "t.csv") == [
        {"case": "'=cmd()", "x": "-1.5", "y": ""},
        {"case": 'a,"b"', "x": "", "y": "2"},
    ]


@given(st.lists(st.sampled_from(["a", "A", "a-2", "b", "../a", "$x", "", ".."]) | st.text()))
def test_names_are_distinct_single_components(texts):
    names = unique_names(map(safe_name, texts))
    assert len({name.casefold() for name in names}) == len(texts)
    assert not any("/" in name or name.startswith((".", "$", "@")) for name in names)


def test_walk_follows_links_once_and_passes_over_litter(tmp_path):
    (tmp_path / "__MACOSX").mkdir()
    for name in ("a", "._a", "__MACOSX/a"):
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert walk(tmp_path) == [tmp_path / "a"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_datalist_saved_on_windows_reads_alike(tmp_path, encoding):
    (tmp_path / "é").mkdir()
    (tmp_path / "é" / "a.nii").touch()
    (tmp_path / "datalist.json").write_text('{"test":\r\n[{"image": "é\\\\a.nii", "label": "./é/a.nii"}]}', encoding)
    (case,) = read_split(tmp_path, "test")
    assert (case.name, case.image, case.label) == ("a", tmp_path / "é/a.nii", tmp_path / "é/a.nii")


@pytest.mark.parametrize(
    ("datalist", "cause"),
    [
        ([], "must be a list"),
        ({"training": []}, "training list is empty"),
        ({"training": [{"image": "a"}]}, 'has no "label"'),
        ({"training": [{"image": "a", "label": "gone"}]}, "not there"),
        ({"training": [{"image": "a", "label": "a"}], "test": ["./a"]}, "in both training and test"),
        ({"training": [{"image": "a", "patient": "P"}], "test": [{"image": "b", "patient": "P"}]}, "P is in both"),
    ],
)
def test_a_bad_datalist_names_its_fault(tmp_path, datalist, cause):
    (tmp_path / "a").touch()
    write_json(tmp_path / "datalist.json", datalist)
    assert cause in refusal(read_split, tmp_path, "training")
