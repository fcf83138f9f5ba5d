import shutil
import sys
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import pytest
from nibabel.affines import apply_affine
from skimage.draw import polygon2mask

from monai_ext.io.dicom_out import ROI_NAME, write_rtstruct, write_seg
from monai_ext.io.dicom_series import stack_series
from monai_ext.io.structures import StructureFile
from tests.support import only_series, shell, write_series

MASK = np.zeros((21, 15, 5), bool)
MASK[2:12, 3:13, 1:3] = True
MASK[4:10, 5:11, 2] = False
MASK[6, 7, 2] = MASK[20, 0, 4] = True


@pytest.fixture(
    params=[(1, 0, 0, 0, 1, 0), (-1, 0, 0, 0, 1, 0), (1, 0, 0, 0, 0.8, -0.6)], ids=["plain", "flip", "tilt"]
)
def source(request, tmp_path):
    """The series, and its files in the order of the grid's slices."""
    write_series(
        tmp_path / "ct",
        np.zeros(MASK.shape),
        (0.7, 0.9, 2.5),
        origin=(-5, 8, 40),
        cosines=request.param,
        PatientIdentityRemoved="YES",
    )
    series = only_series(tmp_path / "ct")
    return series, [pydicom.dcmread(frames[0].path) for frames in stack_series(series).slices]


def places(mask, affine):
    return in_order(apply_affine(affine, np.argwhere(mask)))


def places_in(seg):
    """Where each pixel of a SEG lies, by its frames' own positions."""
    found = []
    for number, pixels in enumerate(seg.pixel_array.reshape(-1, seg.Rows, seg.Columns), 1):
        to_patient = hd.spatial.PixelToReferenceTransformer.for_image(seg, frame_number=number)
        found.append(to_patient(np.argwhere(pixels.T)))
    return in_order(np.concatenate(found))


def in_order(points):
    return points[np.lexsort(points.round(2).T)]


def errors_in(path):
    report = shell([shutil.which("dciodvfy", path=Path(sys.executable).parent), path])
    return [line for line in report.stderr.splitlines() if line.startswith("Error")]


@pytest.mark.parametrize("mask", [MASK, np.zeros_like(MASK)], ids=["holes and islands", "empty"])
def test_seg_is_valid_and_equals_the_mask(tmp_path, source, mask):
    series, slices = source
    write_seg(tmp_path / "seg.dcm", mask, series)
    seg = hd.seg.segread(tmp_path / "seg.dcm")
    uids = [ct.SOPInstanceUID for ct in slices]
    assert np.allclose(places_in(seg), places(mask, stack_series(series).affine_lps), atol=1e-3)
    if (seg.Columns, seg.Rows) == mask.shape[:2]:
        by_slice = seg.get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True)
        assert np.array_equal(by_slice[..., 0].T, mask)
    assert (seg.StudyInstanceUID, seg.SegmentSequence[0].SegmentAlgorithmType) == (
        slices[0].StudyInstanceUID,
        "AUTOMATIC",
    )
    assert errors_in(tmp_path / "seg.dcm") == []


@pytest.mark.parametrize("mask", [MASK, np.zeros_like(MASK)], ids=["holes and islands", "empty"])
def test_rtstruct_is_valid_and_another_reader_gets_the_mask(tmp_path, source, mask):
    series, slices = source
    write_rtstruct(tmp_path / "rs.dcm", mask, series)
    rtstruct, read = pydicom.dcmread(tmp_path / "rs.dcm"), np.zeros_like(mask)
    for contour in rtstruct.ROIContourSequence[0].get("ContourSequence", []):
        z = [ct.SOPInstanceUID for ct in slices].index(contour.ContourImageSequence[0].ReferencedSOPInstanceUID)
        to_pixels = hd.spatial.ReferenceToPixelTransformer.for_image(slices[z], round_output=False)
        read[:, :, z] ^= polygon2mask(
            mask.shape[:2], to_pixels(np.reshape(contour.ContourData, (-1, 3)).astype(float))[:, :2]
        )
    assert np.array_equal(read, mask)
    assert rtstruct.StructureSetROISequence[0].ROIGenerationAlgorithm == "AUTOMATIC"
    assert errors_in(tmp_path / "rs.dcm") == []


@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
def test_what_is_written_can_be_prepared_again(tmp_path, source, write):
    write(tmp_path / "out.dcm", MASK, source[0])
    assert np.array_equal(StructureFile(tmp_path / "out.dcm", ROI_NAME).place(stack_series(source[0])).mask, MASK)
