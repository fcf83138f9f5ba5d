import itertools

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from data_prep.phantoms import chest_phantom
from monai_ext.io.in_memory import read_scan
from monai_ext.io.volumes import Volume, read_volume, write_volume
from tests.support import only_series, refusal, write_series

AXES = ["".join(axes) for order in itertools.permutations(["LR", "PA", "SI"]) for axes in itertools.product(*order)]


def lps(*spacing):
    return np.diag([*spacing, 1]) * [-1, -1, 1, 1]


def filled(hu, where, value):
    hu = hu.astype(np.float32)
    hu[where] = value
    return hu


OUTSIDE = np.hypot(*(np.indices((100, 80)).T - (49.5, 39.5)).T) > 52
TRUE = lps(4, 4, 9)
WRONG = {
    "claims RAS": (lambda hu: (hu, np.diag([4, 4, 9, 1])), "spine would be in front"),
    "rows for columns": (lambda hu: (hu.swapaxes(0, 1), TRUE), "deeper than it is wide"),
    "slices first": (lambda hu: (hu.T, lps(9, 4, 4)), "across the axis from head to foot"),
    "no spacing": (lambda hu: (hu, lps(1, 1, 1)), "mm wide"),
    "no slice spacing": (lambda hu: (hu, lps(4, 4, 3)), "mm long"),
    "twice the size": (lambda hu: (hu, lps(8, 8, 18)), "mm wide"),
    "one slice": (lambda hu: (hu[..., 14:15], TRUE), "single slice"),
    "slices far apart": (lambda hu: (hu[..., ::9], lps(4, 4, 81)), "81 mm apart"),
    "a slab of NaN": (lambda hu: (filled(hu, np.s_[..., 12:15], np.nan), TRUE), "NaN"),
    "a hole of NaN": (lambda hu: (filled(hu, np.s_[20:30, 35:45, 12:18], np.nan), TRUE), "NaN"),
    "a slab of zeros": (lambda hu: (filled(hu, np.s_[..., 12:15], 0), TRUE), "3 of the slices within it are blank"),
    "clipped below": (lambda hu: (hu.clip(-600), TRUE), "clipped"),
    "clipped above": (lambda hu: (hu.clip(max=0), TRUE), "clipped"),
    "no intercept, padded": (lambda hu: (filled(hu + 1024, OUTSIDE, -2000), TRUE), "not the Hounsfield units"),
}
RIGHT = {
    "padded with NaN": lambda hu: filled(hu, OUTSIDE, np.nan),
    "a lung window": lambda hu: hu.clip(-1000, 150),
    "a thin slab": lambda hu: hu[..., 12:15],
    "one lung": lambda hu: hu[:50],
    "the front alone": lambda hu: hu[:, :45],
    "a cut-out": lambda hu: hu[20:45, 25:50, 8:20],
    "no lungs": lambda hu: hu[..., :2].repeat(9, axis=2),
    "no air": lambda hu: hu[30:70, 12:30, :3].clip(-120) + np.random.default_rng(0).normal(0, 9, (40, 18, 3)),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_scan_that_would_give_a_wrong_mask_is_refused(chest, fault):
    change, cause = WRONG[fault]
    assert cause in refusal(read_scan, *change(chest[0].voxels))


@pytest.mark.parametrize("form", RIGHT)
def test_what_is_legitimate_passes(chest, form):
    voxels = RIGHT[form](chest[0].voxels)
    assert np.array_equal(read_scan(voxels, TRUE)[0].voxels, np.nan_to_num(voxels, nan=-1024).round())


@given(st.integers(0, 99), st.sampled_from(AXES))
def test_a_true_header_passes_however_the_patient_lies(seed, axes):
    scan = chest_phantom(seed, (66, 54, 20), (6, 6, 12))[0].oriented(axes)
    assert np.array_equal(read_scan(scan)[0].voxels, scan.voxels)


def test_a_scanner_is_believed_about_an_infant(tmp_path, chest):
    write_series(tmp_path, chest[0].voxels, (1.3, 1.3, 3))
    assert np.array_equal(read_scan(only_series(tmp_path))[0].voxels, chest[0].voxels)


def test_a_nifti_without_orientation_is_refused_as_a_scan_but_read_as_a_label(tmp_path, chest):
    image = nib.Nifti1Image(chest[0].voxels, None)
    image.header.set_zooms((4, 4, 9))
    nib.save(image, path := tmp_path / "a.nii")
    assert all("gives no orientation" in refusal(read_scan, scan) for scan in (path, nib.load(path)))
    assert np.array_equal(read_volume(path).voxels, chest[0].voxels)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
@pytest.mark.parametrize("from_end", [5, 3000])
def test_one_changed_byte_in_a_compressed_volume_is_noticed(tmp_path, name, from_end):
    noise = np.random.default_rng(0).integers(0, 256, (20, 20, 20), np.uint8)
    sitk.WriteImage(sitk.GetImageFromArray(noise), path := tmp_path / name, useCompression=True)
    assert np.array_equal(read_volume(path).voxels, noise.T)
    packed = bytearray(path.read_bytes())
    packed[-from_end] ^= 1
    path.write_bytes(packed)
    assert "damaged" in refusal(read_volume, path)


def test_a_compression_that_itk_lacks_is_not_called_damage(tmp_path):
    write_volume(tmp_path / "a.nrrd", Volume(np.ones((4, 4, 4), np.uint8), TRUE))
    voxels, header = nrrd.read(str(tmp_path / "a.nrrd"))
    nrrd.write(str(tmp_path / "b.nrrd"), voxels, header | {"encoding": "bzip2"})
    line = refusal(read_volume, tmp_path / "b.nrrd")
    assert "not supported" in line and "damaged" not in line
