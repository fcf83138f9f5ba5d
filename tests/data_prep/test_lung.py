import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import RTDoseStorage, RTPlanStorage, generate_uid

from data_prep.lung import prepare_lung
from data_prep.splits import assign_splits
from monai_ext.io.dicom_out import ROI_NAME, write_seg
from monai_ext.io.volumes import Volume, read_volume, write_volume
from tests.support import (
    cut_short,
    edit,
    item,
    load,
    only_series,
    refusal,
    save,
    square,
    table,
    write_rtstruct,
    write_series,
)

AIR = np.full((24, 18, 8), -1000)
CONTOURS = [square(3, 12, z) for z in (6, 9, 12)] + [square(6, 8, 9)]
MASK = np.zeros(AIR.shape, bool)
MASK[3:13, 3:13, 2:5] = True
MASK[6:9, 6:9, 3] = False


def patient(folder, rois=None, references=True, mark=0, **tags):
    """`mark` makes the image unlike other patients'."""
    voxels = AIR.copy()
    voxels[0, 0] += mark
    files = write_series(folder / "ct", voxels, **tags)
    return files, write_rtstruct(folder / "rs.dcm", files[0], rois or {"Lung": [], "gtv-1 ": CONTOURS}, references)


def prepared_mask(tmp_path, name="P1", roi=None):
    prepare_lung(tmp_path / "in", tmp_path / "out", roi)
    return read_volume(tmp_path / "out" / "labels" / f"{name}.nii.gz").voxels > 0


def rewritten_references(folder):
    files, _ = patient(folder)
    space, series, study = generate_uid(), generate_uid(), generate_uid()
    for file in files:
        edit(
            file,
            FrameOfReferenceUID=space,
            SeriesInstanceUID=series,
            StudyInstanceUID=study,
            SOPInstanceUID=generate_uid(),
        )


def plan_and_dose(folder):
    patient(folder)
    for modality, kind in (("RTPLAN", RTPlanStorage), ("RTDOSE", RTDoseStorage)):
        save(
            item(Modality=modality, SOPClassUID=kind, SOPInstanceUID=generate_uid(), PatientID="P1"),
            folder / "ct" / modality,
        )


def copied_twice(folder):
    patient(folder / "a")
    shutil.copytree(folder / "a", folder / "b")


def another_series_that_does_not_fit(folder):
    patient(folder, references=False, StudyInstanceUID=(study := generate_uid()))
    write_series(folder / "other", AIR, origin=(0, 0, 1.5), StudyInstanceUID=study)


EXPORTS = {
    "clean": patient,
    "rewritten references": rewritten_references,
    "no references": lambda folder: patient(folder, references=False),
    "plan and dose": plan_and_dose,
    "copied twice": copied_twice,
    "one and two points": lambda folder: patient(folder, {"GTV-1": [*CONTOURS, [(5, 5, 6)], [(1, 1, 7), (9, 9, 7)]]}),
    "repeated contours": lambda folder: patient(folder, {"GTV-1": CONTOURS * 2}),
    "overlapping contours": lambda folder: patient(
        folder,
        {
            "GTV-1": [
                *CONTOURS[1:],
                *([(x, 2.5, 6), (x + 7, 2.5, 6), (x + 7, 12.5, 6), (x, 12.5, 6)] for x in (2.5, 5.5)),
            ]
        },
    ),
    "a slice missing in the tumour": lambda folder: patient(folder)[0][3].unlink(),
    "slices missing beside it": lambda folder: [file.unlink() for file in patient(folder)[0][5:7]],
    "its last slice missing": lambda folder: patient(folder)[0][4].unlink(),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_real_exports_give_the_same_mask(tmp_path, export):
    EXPORTS[export](tmp_path / "in")
    assert np.array_equal(prepared_mask(tmp_path), MASK)
    (row,) = table(tmp_path / "out" / "report.csv")
    assert (row["status"], row["roi"].upper(), row["volume_ml"]) == ("used", "GTV-1", "0.873")


def test_without_references_the_series_that_the_contours_lie_on_is_taken(tmp_path):
    another_series_that_does_not_fit(tmp_path / "in")
    assert np.array_equal(prepared_mask(tmp_path), MASK)
    assert [row["status"] for row in table(tmp_path / "out" / "report.csv")] == ["used", "skipped"]


def test_uneven_slices_keep_contours_at_their_own_height(tmp_path):
    files = write_series(tmp_path / "in", AIR, z=[0, 3, 6, 9, 12, 17, 22, 25])
    write_rtstruct(tmp_path / "in" / "rs", files[0], {"GTV-1": [square(3, 12, 6), square(3, 12, 9)]})
    assert np.flatnonzero(prepared_mask(tmp_path).any(axis=(0, 1))).tolist() == [5, 6, 7, 8, 9, 10]


def test_seg_frames_in_reversed_order(tmp_path):
    write_series(tmp_path / "in", AIR)
    mask = MASK.copy()
    mask[20, 1, 2] = True
    write_seg(path := tmp_path / "in" / "seg.dcm", mask, only_series(tmp_path / "in"))
    seg = pydicom.dcmread(path)
    pixels = pydicom.pixels.pack_bits(seg.pixel_array[::-1])
    edit(path, PixelData=pixels, PerFrameFunctionalGroupsSequence=list(seg.PerFrameFunctionalGroupsSequence)[::-1])
    assert np.array_equal(prepared_mask(tmp_path, roi=ROI_NAME.upper()), mask)


FAULTS = {
    "no ROI is called GTV-1 (found: GTV-2, Heart)": lambda f: patient(f, {"GTV-2": CONTOURS, "Heart": []}),
    "has no contours": lambda f: patient(f, {"GTV-1": []}),
    "do not lie on the CT's slices": lambda f: patient(f, {"GTV-1": [square(3, 12, 7.5)]}),
    "lies outside the scan": lambda f: patient(f, {"GTV-1": [square(3, 12, 300)]}),
    "pixel data ends early": lambda f: cut_short(patient(f)[0][1], 0.9),
    "cannot be read as a structure set": lambda f: cut_short(patient(f)[1], 0.9),
    "no RTSTRUCT or SEG belongs": lambda f: patient(f)[1].unlink(),
    "the CT that it was drawn on is not here": lambda f: shutil.rmtree(patient(f, PatientID="X")[0][0].parent),
    "differently": lambda f: write_rtstruct(f / "second", patient(f)[0][0], {"GTV-1": CONTOURS[:1]}),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_bad_case_is_skipped_with_its_reason_and_without_its_name(tmp_path, reason):
    FAULTS[reason](tmp_path / "in" / "Doe_Jane_19500317")
    patient(tmp_path / "in" / "good", PatientID="P2")
    assert [row["case"] for row in prepare_lung(tmp_path / "in", tmp_path / "out").used] == ["P2"]
    report = (tmp_path / "out" / "report.csv").read_text()
    assert reason in report
    assert not any(secret in report for secret in ("Doe", "Jane", "19500317"))


def test_a_rerun_keeps_finished_cases_corrected_labels_and_the_split(tmp_path):
    for number in range(3):
        patient(tmp_path / "in" / str(number), PatientID=f"P{number}", mark=number)
    before = {row["case"]: row["split"] for row in prepare_lung(tmp_path / "in", tmp_path / "out").used}
    assert sorted(before.values()) == ["test", "training", "validation"]
    (corrected := tmp_path / "out" / "labels" / "P0.nii.gz").write_bytes(b"corrected")
    (tmp_path / "out" / "images" / "P1.nii.gz").unlink()
    for number in range(3, 10):
        patient(tmp_path / "in" / str(number), PatientID=f"P{number}", mark=number)
    after = {row["case"]: row["split"] for row in prepare_lung(tmp_path / "in", tmp_path / "out").used}
    assert after.items() >= before.items()
    assert [len(load(tmp_path / "out" / "datalist.json")[split]) for split in ("training", "validation", "test")] == [
        6,
        1,
        3,
    ]
    assert corrected.read_bytes() == b"corrected"
    assert (tmp_path / "out" / "images" / "P1.nii.gz").exists()


def test_another_collection_does_not_replace_a_data_set(tmp_path):
    patient(tmp_path / "a")
    patient(tmp_path / "b", PatientID="P2")
    prepare_lung(tmp_path / "a", tmp_path / "out")
    assert "which is kept" in refusal(prepare_lung, tmp_path / "b", tmp_path / "out")
    (tmp_path / "b" / "labels").mkdir()
    assert "not ours to overwrite" in refusal(prepare_lung, tmp_path / "a", tmp_path / "b")
    assert prepare_lung(tmp_path / "a", tmp_path).used


def test_a_patients_scans_share_a_split(tmp_path):
    for number in range(8):
        patient(tmp_path / "in" / str(number), PatientID=f"P{number // 2}", mark=number)
    used = prepare_lung(tmp_path / "in", tmp_path / "out").used
    assert len(used) == 8
    assert len({(row["case"][:2], row["split"]) for row in used}) == 4


@given(st.integers(1, 500), st.integers(0, 99))
def test_the_split_is_seven_to_three(count, seed):
    splits = list(assign_splits({str(n) for n in range(count)}, {}, 0.3, seed).values())
    assert abs(splits.count("test") - 0.3 * count) <= 0.5 + 1e-9
    assert "training" in splits
    assert ("validation" in splits) == (count >= 3)


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("imagesTr/c_001.nii.gz", "labelsTr/c_001.nii.gz"),
        ("Dataset001/imagesTr/c_001_0000.nrrd", "Dataset001/labelsTr/c_001.nrrd"),
        ("c_001/image.nii.gz", "c_001/mask.nrrd"),
        ("c_001.nii", "c_001_seg.nii.gz"),
    ],
)
def test_volume_layouts(tmp_path, chest, image, label):
    for name, volume in zip((image, label), chest, strict=True):
        write_volume(tmp_path / "v.nii", volume)
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(sitk.ReadImage(tmp_path / "v.nii"), tmp_path / "in" / name)
    assert np.array_equal(prepared_mask(tmp_path, "c_001"), chest[1].voxels)


def test_a_label_of_several_structures_needs_its_value(tmp_path, chest):
    scan, mask = chest
    write_volume(tmp_path / "in" / "images" / "a.nii", scan)
    write_volume(
        tmp_path / "in" / "labels" / "a.nii",
        Volume(np.where(mask.voxels, 2, scan.voxels < -500).astype(np.uint8), scan.affine),
    )
    assert "values 1, 2" in refusal(prepare_lung, tmp_path / "in", tmp_path / "out")
    assert np.array_equal(prepared_mask(tmp_path, "a", roi="2"), mask.voxels)
