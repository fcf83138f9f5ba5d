import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from monai_ext.files import walk
from monai_ext.io.dicom_index import index_dicom
from monai_ext.io.dicom_origin import read_origin
from monai_ext.io.dicom_series import read_series
from tests.support import edit, item, only_series, refusal, save, write_series

SERIES = {"SeriesInstanceUID": "1.2.3", "StudyInstanceUID": "1.2.4"}


def ramp(count, start=0):
    """Each slice differs a little from the one before, as anatomy does."""
    return np.broadcast_to(start + 10 * np.arange(count), (6, 4, count))


def alias(patient, name="Müller^Jürgen", born="19521108"):
    header = item(SpecificCharacterSet="ISO_IR 192", PatientID=patient, PatientName=name, PatientBirthDate=born)
    return read_origin(header).alias


@pytest.mark.parametrize(
    "patient",
    [
        *("Mueller_Juergen", "MULLER", "jurgen7", "Mu\u0308ller", "xMÜLLERx", "Muller.J", "19521108", "08-11-1952"),
        *("11/08/1952", "8.11.52", "521108", "081152", "11081952", "8Nov1952", "November 8th, 1952", "8.XI.1952"),
        "1952年11月8日",
    ],
)
def test_an_id_that_gives_the_patient_away_gets_a_code(patient):
    assert alias(patient).startswith("patient-") and alias(patient) != alias(patient + "2")


@pytest.mark.parametrize(
    ("patient", "name"),
    [("Müller1", "MUELLER^J"), ("Yurij", "Юрий"), ("wang3", "王^伟"), ("OBrien", "O'Brien"), ("Soeren", "Søren")],
)
def test_so_does_a_name_in_another_script_or_spelling(patient, name):
    assert alias(patient, name).startswith("patient-")


@pytest.mark.parametrize(
    ("patient", "name", "born"),
    [("LUNG1-001", "LUNG1-001", ""), ("LIDC-0011", "Lee^Ann", "19000101"), ("P81152", "Doe^J", "19521108")],
)
def test_a_harmless_id_stays(patient, name, born):
    assert alias(patient, name, born) == patient


@given(st.floats(0.4, 4), st.integers(2, 5), st.integers(1, 4))
def test_a_spacing_that_some_slices_round_makes_one_series(tmp_path_factory, spacing, decimals, first):
    files = write_series(folder := tmp_path_factory.mktemp("ct"), ramp(5), (round(spacing, 7),) * 2 + (3,))
    for file in files[first:]:
        edit(file, PixelSpacing=[round(spacing, decimals)] * 2)
    scan = read_series(only_series(folder))
    assert np.array_equal(scan.voxels, ramp(5)) and np.allclose(scan.spacing[:2], spacing, atol=1e-6)


@pytest.mark.parametrize("changed", [slice(5, 8), slice(3, 5)])
def test_a_pixel_size_that_really_changes_is_refused(tmp_path, changed):
    for file in write_series(tmp_path, ramp(8))[changed]:
        edit(file, PixelSpacing=[1.2, 1.2])
    assert "pixel size or matrix changes" in refusal(read_series, only_series(tmp_path))


@pytest.mark.parametrize(("count", "start_mm"), [(40, 1.5), (8, 30), (40, 0)], ids=["between", "partial", "equal"])
def test_two_passes_are_two_series_or_without_numbers_refused(tmp_path, count, start_mm):
    files = write_series(tmp_path / "a", ramp(40), AcquisitionNumber=2, **SERIES)
    files += write_series(tmp_path / "b", ramp(count, 200), origin=(0, 0, start_mm), AcquisitionNumber=1, **SERIES)
    first, second = index_dicom(files).series
    assert first.key != second.key and "acquisition 2" in str(second)
    assert np.array_equal(read_series(first).voxels, ramp(count, 200))
    assert np.array_equal(read_series(second).voxels, ramp(40))
    for file in files:
        edit(file, AcquisitionNumber=None)
    assert "; export one" in refusal(read_series, only_series(tmp_path))


@pytest.mark.parametrize("step", [1, 4])
def test_a_scanner_that_numbers_each_step_of_the_table_gives_one_series(tmp_path, step):
    for index, file in enumerate(write_series(tmp_path, ramp(12))):
        edit(file, AcquisitionNumber=20 - index // step)
    assert np.array_equal(read_series(only_series(tmp_path)).voxels, ramp(12))


def test_a_long_gap_is_refused(tmp_path):
    write_series(tmp_path, ramp(6), z=[0, 3, 6, 159, 162, 165])
    assert "150 mm of its slices are missing" in refusal(read_series, only_series(tmp_path))


def test_every_file_of_a_study_is_accounted_for(tmp_path):
    scan = write_series(tmp_path / "scan", ramp(3), SeriesDescription="Chest, for MIP")
    others = {
        "projection": write_series(tmp_path / "a", ramp(3), ImageType=["DERIVED", "SECONDARY", "AXIAL", "MIP"]),
        "MIP": write_series(tmp_path / "b", ramp(3), ImageType=["DERIVED", "PRIMARY"], SeriesDescription="Ax mip 8"),
        "single slice": write_series(tmp_path / "c", ramp(3), z=[5, 5, 5]),
        "localiser": write_series(tmp_path / "d", ramp(1), ImageType=["DERIVED", "SECONDARY", "REF_SURVIEW"]),
        "without slice positions": write_series(tmp_path / "e", ramp(3), PixelSpacing=None),
        "RT Plan": [save(item(Modality="RTPLAN", SOPClassUID=uid.RTPlanStorage, SOPInstanceUID="1"), tmp_path / "f")],
        "not DICOM": [tmp_path / "README"],
    }
    (tmp_path / "README").write_text("Open with any viewer")
    index = index_dicom(walk(tmp_path))
    (series,) = index.series
    assert set(series.files) == set(scan) and not index.damaged
    assert (series.description, series.origin.study_date) == ("Chest, for MIP", "20200101")
    assert all(words in index.passed_over[file] for words, files in others.items() for file in files)


def test_a_slice_without_a_position_fails_its_series(tmp_path):
    edit(write_series(tmp_path, ramp(4))[-1], ImagePositionPatient=None)
    assert "has no position" in refusal(read_series, only_series(tmp_path))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless])
@pytest.mark.parametrize(
    "tags", [{"SpacingBetweenSlices": 0}, {"SpacingBetweenSlices": -3}, {"PhotometricInterpretation": "MONOCHROME1"}]
)
def test_what_only_concerns_a_viewer_changes_nothing(tmp_path, tags, syntax):
    voxels = np.random.default_rng(0).integers(-1024, 2000, (32, 24, 2))
    for file in write_series(tmp_path, voxels, **tags):
        if syntax.is_compressed:
            dataset = pydicom.dcmread(file)
            dataset.compress(syntax)
            dataset.save_as(file)
    assert np.array_equal(read_series(only_series(tmp_path)).voxels, voxels)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda bits: imagecodecs.jpeg8_encode(bits, lossless=True, bitspersample=12)),
        (uid.JPEG2000Lossless, lambda bits: imagecodecs.jpeg2k_encode(bits, codecformat="j2k", bitspersample=12)),
        (uid.ExplicitVRLittleEndian, None),
    ],
)
def test_twelve_signed_bits_keep_their_sign(tmp_path, syntax, encode):
    voxels = np.random.default_rng(0).integers(-1024, 2000, (32, 24, 2))
    for level, file in enumerate(write_series(tmp_path, voxels, BitsStored=12, HighBit=11, RescaleIntercept=0)):
        dataset, bits = pydicom.dcmread(file), (voxels[..., level].T & 0xFFF).astype("<u2", order="C")
        dataset.PixelData = encapsulate([encode(bits)]) if encode else bits.tobytes()
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(file)
    assert np.array_equal(read_series(only_series(tmp_path)).voxels, voxels)


@pytest.mark.parametrize("hu", [0, 3071])
def test_padding_is_air_and_tissue_of_the_same_value_is_not(tmp_path, hu):
    voxels = np.full((9, 9, 2), 40)
    voxels[:2] = voxels[-1] = voxels[4, 4] = hu
    for file in write_series(tmp_path, voxels):
        dataset = pydicom.dcmread(file)
        dataset.add_new("PixelPaddingValue", "SS", hu + 1024)
        dataset.save_as(file)
    voxels[:2] = voxels[-1] = -1024
    assert np.array_equal(read_series(only_series(tmp_path)).voxels, voxels)


@pytest.mark.parametrize("implicit", [True, False])
def test_files_without_a_preamble_are_found(tmp_path, implicit):
    for file in write_series(tmp_path, ramp(3), ImageType=["ORIGINAL", "PRIMARY", *["A_LONG_VALUE"] * 12]):
        dataset = pydicom.Dataset(pydicom.dcmread(file))
        pydicom.dcmwrite(file, dataset, implicit_vr=implicit, little_endian=True)
        assert b"DICM" not in file.read_bytes()
    assert np.array_equal(read_series(only_series(tmp_path)).voxels, ramp(3))


def test_a_compression_that_no_library_reads_is_not_called_damage(tmp_path):
    for file in write_series(tmp_path, ramp(2)):
        dataset = pydicom.dcmread(file)
        dataset.compress(uid.RLELossless)
        dataset.file_meta.TransferSyntaxUID = "1.2.840.10008.1.2.4.110"
        pydicom.dcmwrite(file, dataset, implicit_vr=False, little_endian=True, force_encoding=True)
    line = refusal(read_series, only_series(tmp_path))
    assert "not supported" in line and "damaged" not in line
