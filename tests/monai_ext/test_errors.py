from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_ext.errors import failure_of, without_paths

FOLDERS = st.text("ab (')_.:;-é", max_size=8).map(lambda text: f"Mueller{text}1952")


@given(FOLDERS, FOLDERS, st.booleans(), st.integers(0, 40))
def test_no_piece_of_a_path_is_left_in_a_message(outer, inner, absolute, cut):
    path = Path("/data" if absolute else "", outer, f"{inner}.png")
    for message in (
        f"{path}: is bad; mend it",
        f"{path.parent} (series 2): is bad; mend it",
        f"{path}: is bad; mend it (cannot open {repr(str(path))[:cut]})",
        f"{path}: is bad (no {path.name}); mend it",
    ):
        line = without_paths(message, [path, path.parent])
        assert line.startswith("is bad") and "mend it" in line and "Mueller" not in line and "1952" not in line


@pytest.mark.parametrize(
    ("message", "left"),
    [
        ("scan: the scan is MR, not CT (air -1000); give a CT", "the scan is MR, not CT (air -1000); give a CT"),
        ("/other/Jane Doe/x: does not fit /other/Jane Doe/y; resample it", "does not fit the file; resample it"),
    ],
)
def test_the_cause_stays(message, left):
    assert without_paths(message, ["scan"]) == left


def test_an_unexpected_error_is_one_line_whose_text_stays_out_of_tables():
    assert "ran out of memory" in failure_of(MemoryError(), "a")
    line = failure_of(KeyError("Doe^Jane"), "a.png")
    assert "Jane" in line and without_paths(line, ["a.png"]) == "met an unexpected KeyError; please report it"
