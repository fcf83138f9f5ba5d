"""What we write, as dcmqi (which 3D Slicer imports SEG with), plastimatch, ITK and nibabel read it."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial import cKDTree

from monai_ext.case import Case, Prediction
from monai_ext.io.dicom_out import write_rtstruct, write_seg
from monai_ext.io.dicom_series import read_series, stack_series
from monai_ext.io.keyholes import keyhole_outlines
from monai_ext.io.polygons import fill_outline
from monai_ext.io.volumes import read_volume, write_on_grid, write_volume
from monai_ext.lung.writers import write_scan
from tests.support import edit, only_series, shell, write_series

MASK = np.zeros((21, 15, 9), bool)
MASK[2:14, 3:13, 1:6] = True
MASK[4:10, 5:11, 2] = MASK[11, 7, 2] = MASK[11:13, 10, 2] = False
MASK[6, 7, 2] = MASK[18, 1, 8] = True
SPACING = (0.7, 0.9, 2.5)
ONE_MISSING = np.delete(np.arange(9), 3) * 2.5
SERIES = {
    "plain": {},
    "wide spacing in the header": {"SpacingBetweenSlices": 20},
    "negative spacing in the header": {"SpacingBetweenSlices": -2.5},
    "overlapping, one missing": {"SliceThickness": 5, "z": ONE_MISSING},
    "two spacings": {"z": [0, 2.5, 5, 7.5, 10, 15, 20]},
    "feet first": {"cosines": (-1, 0, 0, 0, 1, 0)},
    "tilted up": {"cosines": (1, 0, 0, 0, 0.96, 0.28)},
    "tilted down": {"cosines": (1, 0, 0, 0, 0.96, -0.28)},
}


def series_in(folder, **settings):
    count = len(settings.get("z", range(9)))
    write_series(folder, np.zeros((21, 15, count)), SPACING, origin=(-5, 8, 40), **settings)
    return only_series(folder)


def run(program, *arguments):
    if not (found := shutil.which(program, path=Path(sys.executable).parent) or shutil.which(program)):
        pytest.skip(f"{program} is not installed")
    assert (done := shell([found, *arguments])).returncode == 0, done.stderr


def grid_of(image):
    return from_matvec(np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin())


def assert_same_lesion(path, mask, affine_lps, within_mm=0.01):
    image = sitk.ReadImage(path)
    read = apply_affine(grid_of(image), np.argwhere(sitk.GetArrayFromImage(image).T))
    assert len(read) == mask.sum()
    assert cKDTree(read).query(apply_affine(affine_lps, np.argwhere(mask)))[0].max() < within_mm
    assert np.prod(image.GetSpacing()) == pytest.approx(abs(np.linalg.det(affine_lps)), rel=1e-4)


@pytest.mark.parametrize("kind", SERIES)
def test_dcmqi_finds_the_seg_where_the_mask_is(tmp_path, kind):
    write_seg(tmp_path / "seg.dcm", MASK, series := series_in(tmp_path / "ct", **SERIES[kind]))
    run("segimage2itkimage", "--inputDICOM", tmp_path / "seg.dcm", "--outputDirectory", tmp_path)
    # It stacks frames square, which moves a tilted one by up to half a pixel.
    assert_same_lesion(tmp_path / "1.nrrd", MASK, stack_series(series).affine_lps, 0.46 if "tilt" in kind else 0.01)
    assert "recommendedDisplayRGBValue" in (tmp_path / "meta.json").read_text()


@pytest.mark.parametrize("kind", ["plain", "feet first", "wide spacing in the header"])
def test_plastimatch_keeps_the_holes_of_an_rtstruct(tmp_path, kind):
    write_rtstruct(tmp_path / "rs.dcm", MASK, series := series_in(tmp_path / "ct", **SERIES[kind]), "cyst")
    write_volume(scan := tmp_path / "ct.nrrd", read_series(series).oriented("LPS"))
    run("plastimatch", "convert", "--input", tmp_path / "rs.dcm", "--fixed", scan, "--output-prefix", tmp_path / "out")
    (read,) = (tmp_path / "out").iterdir()
    assert read.name.startswith("Cyst")
    assert_same_lesion(read, MASK, stack_series(series).affine_lps)


@given(arrays(bool, (12, 14), elements=st.sampled_from([True, True, True, False]), fill=st.nothing()))
def test_each_piece_has_one_outline_and_their_union_is_the_mask(mask):
    fills = [fill_outline(points, mask.shape) for points in keyhole_outlines(mask)]
    assert len(fills) == ndimage.label(mask)[1] and np.array_equal(sum(fills, np.zeros(mask.shape)), mask)


@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
@pytest.mark.parametrize(
    ("characters", "name"),
    [(["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"), (["", "ISO 2022 IR 149"], "Hong=홍^길동")],
)
def test_odd_headers_give_a_valid_file(tmp_path, write, characters, name):
    odd = {"SpecificCharacterSet": characters, "PatientName": name, "PatientSex": "U", "PatientBirthDate": "00000000"}
    for number, file in enumerate(write_series(tmp_path / "ct", np.zeros(MASK.shape), **odd)):
        edit(file, ImageOrientationPatient=[1, 1e-5 * (number % 3), 0, -1e-5 * (number % 3), 1, 0])
    write(path := tmp_path / "out.dcm", MASK, only_series(tmp_path / "ct"))
    written = pydicom.dcmread(path)
    assert (written.PatientName, written.PatientSex, written.PatientBirthDate) == (name, "", "")
    run("dciodvfy", path)


def outline(folder, series, edited=False):
    found = Prediction(MASK, MASK * 1.0, read_series(series), SimpleNamespace(lesion="liver cyst"), edited=edited)
    return write_scan(folder, Case("a", series), found, ["seg", "rtstruct"])


@pytest.mark.parametrize(
    ("edited", "word", "kind"), [(False, "automatic", "AUTOMATIC"), (True, "edited", "SEMIAUTOMATIC")]
)
def test_the_task_names_the_structure_and_an_edit_shows(tmp_path, edited, word, kind):
    assert outline(tmp_path, series_in(tmp_path / "ct"), edited) == []
    (segment,) = pydicom.dcmread(tmp_path / "seg.dcm").SegmentSequence
    (roi,) = pydicom.dcmread(tmp_path / "rtstruct.dcm").StructureSetROISequence
    assert segment.SegmentLabel == roi.ROIName == f"Liver cyst ({word})"
    assert segment.SegmentAlgorithmType == roi.ROIGenerationAlgorithm == kind
    assert segment.SegmentAlgorithmName == "lesionseg liver cyst"


def test_a_format_that_cannot_be_written_leaves_the_mask_and_a_note(tmp_path):
    notes = outline(tmp_path, series_in(tmp_path / "ct", StudyInstanceUID=""))
    assert ["has lost its UIDs" in note and str(tmp_path) not in note for note in notes] == [True, True]
    assert np.array_equal(read_volume(tmp_path / "mask.nii.gz").voxels, MASK)


@pytest.mark.parametrize("kind", ["feet first", "tilted up", "tilted down"])
def test_the_nifti_mask_of_a_series_overlies_it_in_itk_and_is_exact_in_nibabel(tmp_path, kind):
    outline(tmp_path, series := series_in(tmp_path / "ct", **SERIES[kind]))
    scan = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "ct")))
    assert np.allclose(grid_of(sitk.ReadImage(tmp_path / "mask.nii.gz")), grid_of(scan), atol=1e-3)
    assert np.allclose(nib.load(tmp_path / "mask.nii.gz").affine, read_series(series).affine, atol=1e-4)


@pytest.mark.parametrize("shear", [0, 0.8])
@pytest.mark.parametrize(("qform_code", "sform_code"), [(1, 0), (1, 1), (1, 2), (2, 4), (0, 2)])
def test_the_mask_of_a_nifti_scan_overlies_it_whatever_its_forms(tmp_path, qform_code, sform_code, shear):
    image = nib.Nifti1Image(np.zeros(MASK.shape, np.int16), None)
    image.header.set_qform(from_matvec(np.diag([-0.7, -0.9, 2.5]), (1, 2, 3)), qform_code)
    image.header.set_sform(
        from_matvec(np.array([[0.7, 0, 0], [0, -0.9, shear * qform_code], [0, 0, 2.5]]), (40, 50, 60)), sform_code
    )
    image.header["descrip"] = "Jane Doe"
    nib.save(image, scan := tmp_path / "scan.nii")
    for name in ("mask.nii", "mask.nrrd"):
        write_on_grid(tmp_path / name, MASK, read_volume(scan))
        assert np.allclose(grid_of(sitk.ReadImage(tmp_path / name)), grid_of(sitk.ReadImage(scan)), atol=1e-5)
    assert np.array_equal(nib.load(tmp_path / "mask.nii").affine, nib.load(scan).affine)
    assert b"Doe" not in (tmp_path / "mask.nii").read_bytes()
