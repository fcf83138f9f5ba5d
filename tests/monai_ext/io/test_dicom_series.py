import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage.measure import points_in_poly

from monai_ext.files import walk
from monai_ext.io.dicom_index import index_dicom
from monai_ext.io.dicom_series import read_series
from monai_ext.io.polygons import fill_outline, fill_outlines, trace_outlines
from tests.support import cut_short, only_series, refusal, write_series


def ramp(z):
    """Each slice holds ten times its position, so a misplaced one shows."""
    return np.broadcast_to(10 * np.array(z), (6, 4, len(z)))


@pytest.mark.parametrize(
    ("z", "grid"),
    [
        ([9, 0, 6, 3], [0, 3, 6, 9]),
        ([0, 3, 6, 15, 18], range(0, 19, 3)),
        ([0, 3, 6, 9, 14, 19], range(20)),
        ([0, 3, 3, 6, 9], [0, 3, 6, 9]),
        ([0, 3, 6.7, 9.1, 12.5], np.linspace(0, 12.5, 7)),
    ],
    ids=["shuffled", "missing", "two spacings", "repeated", "irregular"],
)
def test_every_slice_lies_where_its_position_says(tmp_path, z, grid):
    write_series(tmp_path, ramp(z), z=z)
    scan = read_series(only_series(tmp_path))
    assert np.allclose(scan.affine[2, 3] + scan.affine[2, 2] * np.arange(scan.voxels.shape[2]), grid)
    assert np.allclose(scan.voxels[0, 0], 10 * np.array(grid), atol=0.51)


def test_rows_columns_and_a_tilted_gantry(tmp_path):
    voxels = np.arange(72).reshape(6, 4, 3)
    write_series(tmp_path, voxels, (0.5, 2.0, 5.0), origin=(1, 2, 3), cosines=(1, 0, 0, 0, 0.8, -0.6))
    scan = read_series(only_series(tmp_path))
    assert np.array_equal(scan.voxels, voxels)
    assert np.allclose(scan.affine @ [2, 1, 2, 1], [-2, -3.6, 11.8, 1])


def test_two_series_a_localiser_and_strays_in_one_folder_stay_apart(tmp_path):
    write_series(tmp_path / "scout", ramp([0]), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    (tmp_path / "README").write_text("Open with any viewer")
    for value in (1, 2):
        for file in write_series(tmp_path / "new", np.full((6, 4, 3), value)):
            shutil.move(file, tmp_path / f"{file.name}-{value}")
    index = index_dicom(walk(tmp_path))
    assert sorted(np.unique(read_series(series).voxels).tolist() for series in index.series) == [[1], [2]]
    assert not index.damaged


@pytest.mark.parametrize("share", [0.05, 0.12, 0.2, 0.5, 0.995])
def test_a_truncated_slice_fails_its_series(tmp_path, share):
    cut_short(file := write_series(tmp_path, np.zeros((32, 32, 4)))[2], share)
    assert f"{file}: cannot be read" in refusal(read_series, only_series(tmp_path))


def test_phases_and_other_modalities_are_refused(tmp_path):
    write_series(tmp_path / "4d", ramp(range(6)), z=[0, 3, 6] * 2)
    write_series(tmp_path / "pet", ramp(range(3)), Modality="PT")
    assert "is 4D" in refusal(read_series, only_series(tmp_path / "4d"))
    assert "is PET, not CT" in refusal(read_series, only_series(tmp_path / "pet"))


@given(st.integers(0, 10**6))
def test_filling_agrees_with_scikit_image(seed):
    points = np.random.default_rng(seed).uniform(-4, 20, (7, 2)).round(4)
    centres = np.indices((12, 16))[::-1].reshape(2, -1).T
    assert np.array_equal(fill_outline(points, (12, 16)).ravel(), points_in_poly(centres, points))


@given(arrays(bool, (9, 11), fill=st.nothing()))
def test_tracing_then_filling_gives_any_mask_back(mask):
    assert np.array_equal(fill_outlines(trace_outlines(mask), mask.shape), mask)
