import numpy as np
import pytest
import SimpleITK as sitk

import lesionseg
from data_prep.lung import prepare_lung
from monai_ext.files import walk
from monai_ext.io.dicom_index import index_dicom
from monai_ext.io.dicom_out import ROI_NAME, write_rtstruct, write_seg
from monai_ext.io.dicom_series import read_series, stack_series
from monai_ext.io.label_volumes import read_label
from monai_ext.io.structures import StructureFile
from monai_ext.io.volumes import Volume, read_volume
from monai_ext.lung.ct import CropLungs, as_tensor
from tests.support import cut_short, dice, needs_bf16, only_series, refusal

VOLUMES_ML = {"LUNG1-001": 156.3, "LUNG1-002": 359.5, "LUNG1-003": 34.8, "2": 6.5, "3": 11.6, "4": 123.4, "1": 358.7}


@pytest.fixture(scope="module")
def lung(real_data):
    return real_data / "lung"


@pytest.fixture(scope="module")
def prepared(lung, tmp_path_factory):
    """The whole tree, with its awkward files and reference masks, as one collection."""
    return prepare_lung(lung, tmp_path_factory.mktemp("prepared"))


def resampled(path, grid_path):
    """By ITK, so that the comparison does not rest on our own geometry."""
    return sitk.GetArrayFromImage(
        sitk.Resample(sitk.ReadImage(path), sitk.ReadImage(grid_path), interpolator=sitk.sitkNearestNeighbor)
    ).T


def test_volumes_match_the_known_answers(prepared):
    assert {row["case"]: row["volume_ml"] for row in prepared.used} == pytest.approx(VOLUMES_ML, rel=0.01)


@pytest.mark.parametrize(
    ("case", "reference"),
    [*((f"LUNG1-00{n}", f"reference_masks/LUNG1-00{n}/GTV-1.nrrd") for n in (1, 2)), ("1", "ibsi/mask.nii.gz")],
)
def test_masks_match_the_references(lung, prepared, case, reference):
    label = prepared.folder / "labels" / f"{case}.nii.gz"
    assert dice(read_volume(label).voxels, resampled(lung / reference, label)) >= 0.99


def test_a_lung_keeps_its_holes(lung, prepared):
    index = index_dicom(walk(lung / "lung1" / "LUNG1-001"))
    mask = StructureFile(index.structures[0].path, "lung-left").place(stack_series(index.series[0])).mask
    grid = prepared.folder / "labels" / "LUNG1-001.nii.gz"
    assert dice(mask, resampled(lung / "reference_masks" / "LUNG1-001" / "Lung-Left.nrrd", grid)) >= 0.99


@pytest.mark.parametrize("case", VOLUMES_ML)
def test_the_lung_box_keeps_every_tumour_voxel(prepared, case):
    scan, mask = (
        read_volume(prepared.folder / part / f"{case}.nii.gz").oriented("LPS") for part in ("images", "labels")
    )
    kept = mask.voxels[CropLungs().find(as_tensor(scan))]
    assert np.count_nonzero(kept) == np.count_nonzero(mask.voxels)
    assert kept.size < 0.3 * mask.voxels.size or not case.startswith("LUNG1")


def test_every_transfer_syntax_gives_the_same_pixels_and_shows_truncation(lung, tmp_path):
    files = walk(lung / "awkward" / "transfer_syntaxes")
    slices = [read_series(only_series(file)).voxels for file in files]
    assert len(slices) == 9 and (slices[0].min(), slices[0].max()) == (-1024, 1378)
    assert all(np.array_equal(voxels, slices[0]) for voxels in slices)
    for file in files:
        (tmp_path / "cut").write_bytes(file.read_bytes())
        cut_short(tmp_path / "cut", 0.9)
        assert "truncated" in index_dicom([tmp_path / "cut"]).damaged[tmp_path / "cut"]


@pytest.mark.parametrize(
    ("folder", "slices"),
    [
        ("gantry_tilt", 4),
        ("missing_slice", 5),
        ("oblique", 3),
        ("localiser", 6),
        ("enhanced_ct", 2),
        ("feet_first_padded", 16),
    ],
)
def test_awkward_geometry_puts_each_slice_at_its_position_and_can_be_written_back(lung, tmp_path, folder, slices):
    series = only_series(lung / "awkward" / folder)
    scan = read_series(series)
    index = np.array(
        [
            np.linalg.solve(scan.affine, np.array([*frame.position_lps_mm, 1]) * (-1, -1, 1, 1))
            for frame in series.frames
        ]
    )
    assert scan.voxels.shape[2] == slices
    assert np.allclose(index[:, :2], 0, atol=0.01) and np.allclose(index, index.round(), atol=0.01)
    mask = np.zeros(scan.voxels.shape, bool)
    mask[5:20, 10:14, 0] = mask[30, 8, 1] = True
    for write in (write_seg, write_rtstruct):
        write(tmp_path / "out.dcm", mask, series)
        assert np.array_equal(StructureFile(tmp_path / "out.dcm", ROI_NAME).place(stack_series(series)).mask, mask)


@pytest.mark.parametrize("size", ["23x38x3", "24x38x3"])
def test_multi_frame_equals_its_single_frame_twin(lung, size):
    one, many = (read_series(only_series(lung / "awkward" / "seg" / size / form)) for form in ("multiframe", "image"))
    assert np.array_equal(one.voxels, many.voxels) and np.allclose(one.affine, many.affine)


@pytest.mark.parametrize(
    ("seg", "name", "reference", "value"),
    [
        ("liver.dcm", "liver", "liver_seg.nrrd", None),
        ("partial_overlaps.dcm", "ORANGE", "partial_overlaps-2.nrrd", "2"),
    ],
)
def test_seg_matches_its_reference(lung, seg, name, reference, value):
    folder = lung / "awkward" / "seg"
    series = only_series(folder / "ct-3slice")
    mask = StructureFile(folder / seg, name).place(stack_series(series)).mask
    assert np.array_equal(mask, read_label(folder / reference, Volume(mask, read_series(series).affine), value).voxels)


def test_an_roi_without_contours_says_so(lung, tmp_path):
    assert "Areola has no contours" in refusal(prepare_lung, lung / "awkward" / "empty_roi", tmp_path, "areola")


def test_the_shipped_weights_outline_a_patient_they_trained_on_alike_from_dicom_and_nifti(lung, prepared, tmp_path):
    sources = [lung / "lung1" / "LUNG1-003", prepared.folder / "images" / "LUNG1-003.nii.gz"]
    masks = [read_volume(tmp_path / row["case"] / "mask.nii.gz").voxels for row in lesionseg.segment(sources, tmp_path)]
    assert dice(*masks) >= 0.99
    assert dice(masks[0], read_volume(prepared.folder / "labels" / "LUNG1-003.nii.gz").voxels) > 0.6


def test_the_shipped_weights_find_the_one_nodule_of_a_patient_from_another_collection(lung, tmp_path):
    (case,) = lesionseg.segment(lung / "awkward" / "feet_first_padded", tmp_path)
    (nodule,) = case["lesions"]
    assert 20 < nodule["diameter_mm"] < 35 and nodule["x_mm"] > 0


def test_scans_that_are_not_chests_are_refused(lung, tmp_path):
    with pytest.raises(lesionseg.CasesFailed) as raised:
        lesionseg.segment(
            [lung / "awkward" / name for name in ("gantry_tilt", "localiser", "enhanced_ct", "oblique")], tmp_path
        )
    assert ["no lungs" in row["error"] or "Hounsfield" in row["error"] for row in raised.value.rows] == [True] * 4


@needs_bf16
@pytest.mark.parametrize("case", ["LUNG1-001", "LUNG1-002", "LUNG1-003"])
def test_bf16_gives_nearly_the_exact_mask(prepared, tmp_path, case):
    for precision in ("bf16", "fp32"):
        scan = prepared.folder / "images" / f"{case}.nii.gz"
        lesionseg.segment(scan, tmp_path / precision, device="cpu", precision=precision)
    half, exact = (read_volume(path).voxels for path in sorted(tmp_path.glob("*/*/mask.nii.gz")))
    assert exact.any() and dice(half, exact) > 0.99
