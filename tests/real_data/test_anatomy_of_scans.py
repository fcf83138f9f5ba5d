import numpy as np

from monai_ext.files import walk
from monai_ext.io.dicom_index import index_dicom
from monai_ext.io.dicom_series import read_series
from monai_ext.io.volumes import Volume, as_hounsfield, read_volume
from tests.support import refusal


def test_every_real_scan_passes_as_it_is(real_data):
    files = [path for path in walk(real_data / "more" / "lung") if path.parent.name != "labelsTr"]
    names = ("crops", "ibsi", "awkward/feet_first_padded", "awkward/localiser", "awkward/seg/ct-3slice")
    series = index_dicom(file for name in names for file in walk(real_data / "lung" / name)).series
    assert (len(files), len(series)) == (77, 7)
    for source in (*files, *series):
        scan = read_volume(source) if source in files else read_series(source)
        checked = as_hounsfield(Volume(scan.voxels, scan.affine), source)
        assert checked.voxels.shape == scan.voxels.shape


def test_every_whole_scan_is_refused_back_to_front_or_with_a_third_of_its_spacing(real_data):
    files = walk(real_data / "more" / "lung" / "whole" / "imagesTr")
    assert len(files) == 9
    for path in files:
        scan = read_volume(path)
        for change in ([-1, -1, 1, 1], [1, 1, 1 / 3, 1], [1 / 3, 1 / 3, 1 / 3, 1]):
            assert "does not fit the anatomy" in refusal(
                as_hounsfield, Volume(scan.voxels, np.diag(change) @ scan.affine), path
            )
