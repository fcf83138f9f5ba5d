import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from monai_ext.io.label_volumes import read_label
from monai_ext.io.volumes import Volume, as_hounsfield, read_volume, write_volume
from tests.support import cut_short, refusal


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha"])
def test_formats_agree_on_where_each_voxel_is(tmp_path, chest, name):
    scan = chest[0].oriented("SAR")
    write_volume(tmp_path / "first.nii.gz", scan)
    sitk.WriteImage(sitk.ReadImage(tmp_path / "first.nii.gz"), tmp_path / name)
    read = read_volume(tmp_path / name)
    assert np.array_equal(read.voxels, scan.voxels)
    assert np.allclose(read.affine, scan.affine, atol=1e-4)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
def test_a_truncated_volume_is_refused(tmp_path, chest, name):
    sitk.WriteImage(sitk.GetImageFromArray(chest[0].voxels), tmp_path / name)
    cut_short(tmp_path / name)
    assert "truncated" in refusal(read_volume, tmp_path / name)


@pytest.mark.parametrize(
    ("shape", "cause"), [((4, 4, 4, 2), "is 4D"), ((4, 4), "is 2D"), ((2000,) * 3, "past the limit")]
)
def test_the_header_alone_refuses(tmp_path, shape, cause):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    assert cause in refusal(read_volume, tmp_path / "a.nii")


def test_scaling_metres_and_a_fourth_axis_of_one_are_undone(tmp_path, chest):
    scan = chest[0]
    image = nib.Nifti1Image((scan.voxels + 1024).astype(np.uint16)[..., None], np.diag([1e-3] * 3 + [1]) @ scan.affine)
    image.header.set_xyzt_units("meter")
    image.header.set_slope_inter(1, -1024)
    nib.save(image, tmp_path / "a.nii")
    read = as_hounsfield(read_volume(tmp_path / "a.nii"), "a")
    assert np.array_equal(read.voxels, scan.voxels)
    assert np.allclose(read.affine, scan.affine, atol=1e-3)


@pytest.mark.parametrize("change", [lambda hu: hu + 1024, lambda hu: hu / 500, lambda hu: hu.clip(-160, 240)])
def test_values_that_are_not_hu_are_refused(chest, change):
    assert "not the Hounsfield units" in refusal(as_hounsfield, Volume(change(chest[0].voxels), chest[0].affine), "a")


def test_a_label_may_have_another_axis_order_but_not_another_place(tmp_path, chest):
    scan, mask = chest
    write_volume(tmp_path / "turned.nii", mask.oriented("IRA"))
    assert np.array_equal(read_label(tmp_path / "turned.nii", scan).voxels, mask.voxels)
    write_volume(
        tmp_path / "moved.nii", Volume(mask.voxels, mask.affine @ nib.affines.from_matvec(np.eye(3), [0, 0, 1]))
    )
    write_volume(tmp_path / "small.nii", Volume(mask.voxels[1:], mask.affine))
    for name in ("moved.nii", "small.nii"):
        assert "not on its image's grid" in refusal(read_label, tmp_path / name, scan)


def test_a_compressed_volume_holds_neither_its_name_nor_a_time(tmp_path, chest):
    for name in ("Doe_Jane.nii.gz", "b.nii.gz"):
        write_volume(tmp_path / name, chest[1])
    packed = (tmp_path / "b.nii.gz").read_bytes()
    assert packed == (tmp_path / "Doe_Jane.nii.gz").read_bytes() and packed[4:8] == bytes(4)
