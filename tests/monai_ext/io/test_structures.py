import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import generate_uid

from data_prep.lung import prepare_lung
from monai_ext.evaluation.score_files import score_files
from monai_ext.files import walk
from monai_ext.io.dicom_index import index_dicom
from monai_ext.io.dicom_out import write_seg
from monai_ext.io.dicom_series import read_series, stack_series
from monai_ext.io.structure_links import link_structures
from monai_ext.io.structures import StructureFile
from monai_ext.io.volumes import Volume, write_volume
from tests.support import edit, only_series, refusal, square, write_rtstruct, write_series

AIR = np.full((12, 12, 24), -1000)
BOX = [square(2, 5, z) for z in (6, 9, 12)]


@pytest.fixture(scope="module")
def thin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thin")
    return write_series(folder / "ct", AIR)[0], stack_series(only_series(folder / "ct"))


def slices_of(thin, heights, **options):
    path = write_rtstruct(thin[0].parents[1] / "rs", thin[0], {"GTV": [square(2, 5, z) for z in heights]})
    return np.flatnonzero(StructureFile(path, "GTV").place(thin[1], **options).mask.any(axis=(0, 1)))


@given(st.sampled_from([1, 1.25, 2, 4, 5, 6, 7.5, 9]), st.integers(100, 160), st.integers(4, 6))
def test_contours_of_other_slices_fill_their_thickness(thin, pitch, start, count):
    heights = start / 10 + pitch * np.arange(count)
    found = slices_of(thin, heights)
    assert (np.diff(found) == 1).all() and abs(3 * len(found) - pitch * count) <= 3
    assert abs(3 * found.mean() - heights.mean()) <= 1.6


def test_separate_lesions_stay_separate(thin):
    assert slices_of(thin, [6, 12]).tolist() == [2, 4]
    assert slices_of(thin, [6, 9, 21, 24]).tolist() == [2, 3, 7, 8]
    assert slices_of(thin, [6, 12, 18, 48, 54]).tolist() == [1, 2, 3, 4, 5, 6, 15, 16, 17, 18]
    assert len(slices_of(thin, [12, 18], foreign=True)) == 4


@pytest.mark.parametrize("frames", [1, 2, 4])
def test_a_seg_of_thicker_slices_fills_their_thickness(tmp_path, thin, frames):
    write_series(tmp_path / "thick", AIR[..., :12], (1, 1, 6))
    mask = np.zeros((12, 12, 12), bool)
    mask[2:6, 2:6, 3 : 3 + frames] = True
    write_seg(tmp_path / "seg.dcm", mask, only_series(tmp_path / "thick"))
    region = StructureFile(tmp_path / "seg.dcm", "*").place(thin[1], foreign=True)
    assert (region.mask.sum(), region.notes()) == (2 * mask.sum(), ["drawn on slices of 6 mm"])


def export(folder, **tags):
    files = write_series(folder / "ct", AIR[..., :6], **tags)
    return files, write_rtstruct(folder / "rs.dcm", files[0], {"GTV-1": BOX})


def outcome(folder, structures):
    links, faults = link_structures(index_dicom(walk(folder)))
    found = {link.structures.path: link.guess or "named" for link in links}
    return (found | {one.path: line for one, line in faults.items()})[structures]


@pytest.mark.parametrize("patient", ["", "ANON"])
@pytest.mark.parametrize("other_is_labelled", [True, False])
def test_a_structure_set_never_takes_another_patients_scan(tmp_path, patient, other_is_labelled):
    _, structures = export(tmp_path / "a", PatientID=patient, PatientName="")
    shutil.rmtree(tmp_path / "a" / "ct")
    _, other = export(
        tmp_path / "b",
        PatientID=patient,
        PatientName="",
        StudyDate="20200101" if other_is_labelled or not patient else "20210101",
    )
    if not other_is_labelled:
        other.unlink()
    assert "is not here; add that series" in outcome(tmp_path, structures)


def test_an_anonymised_link_is_a_guess_unless_its_slices_tell(tmp_path):
    files, structures = export(tmp_path, PatientID="")
    assert outcome(tmp_path, structures) == "named"
    for key, clue in (
        ("SeriesInstanceUID", "frame of reference"),
        ("FrameOfReferenceUID", "study"),
        ("StudyInstanceUID", "folder"),
    ):
        value = generate_uid()
        for file in files:
            edit(file, **{key: value})
        assert outcome(tmp_path, structures).endswith(
            f"names another series, which is not here; this CT is a guess by {clue}"
        )


def test_a_series_that_the_file_shows_is_not_its_own_is_not_taken(tmp_path):
    shared = {"StudyInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid()}
    _, structures = export(tmp_path / "first", Modality="PT", **shared)
    _, other = export(tmp_path / "second", **shared)
    assert "drawn on a PT series" in outcome(tmp_path, structures)
    shutil.rmtree(tmp_path / "first" / "ct")
    assert "is not here; add" in outcome(tmp_path, structures)
    other.unlink()
    write_series(tmp_path / "third", AIR[..., :6], **shared)
    assert "is not here; add" in outcome(tmp_path, structures)


def test_rois_are_joined_and_score_takes_them_from_dicom(tmp_path):
    patients = [{"GTVp": BOX, "GTVn": [square(8, 9, 3)], "Cord": BOX}, {"gtv 1": BOX}, {"Cord": BOX}]
    for number, rois in enumerate(patients):
        files = write_series(tmp_path / "in" / f"{number}", AIR[..., :6], PatientID=f"P{number}")
        write_rtstruct(tmp_path / "in" / f"{number}" / "rs.dcm", files[0], rois)
    used = prepare_lung(tmp_path / "in", tmp_path / "out", "GTV*").used
    assert [(row["roi"], row["volume_ml"]) for row in used] == [("GTVn + GTVp", 0.156), ("gtv 1", 0.144), ("", 0)]
    assert score_files(tmp_path / "out" / "labels", tmp_path / "in", roi="GTV*")["mean"]["dice"] == 1
    assert "no ROI is called GTV-1" in refusal(score_files, tmp_path / "out" / "labels", tmp_path / "in")
    scan = read_series(only_series(tmp_path / "in" / "1"))
    write_volume(tmp_path / "all.nii", Volume(scan.voxels < 0, scan.affine).oriented("SRA"))
    for labels in (tmp_path / "in" / "1", tmp_path / "in" / "1" / "rs.dcm"):
        assert score_files(tmp_path / "all.nii", labels, roi="gtv 1")["mean"]["precision"] == pytest.approx(48 / 864)
    assert score_files(tmp_path / "in" / "1" / "rs.dcm", tmp_path / "out/labels/P1.nii.gz")["mean"]["dice"] == 1
