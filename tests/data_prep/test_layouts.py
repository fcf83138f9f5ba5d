import base64
import io
import json

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from data_prep.layout import patients_of, videos_of
from data_prep.lung import prepare_lung
from data_prep.polyp import prepare_polyp
from monai_ext.io.label_images import read_mask
from monai_ext.io.volumes import SWAP_LPS_RAS, Volume, read_volume, write_volume
from tests.support import refusal, write_series

AFFINE = SWAP_LPS_RAS @ np.diag([1.0, 1, 3, 1])
AIR = np.full((12, 10, 6), -1000, np.int16)
TUMOUR, ORGAN = np.zeros((2, *AIR.shape), bool)
TUMOUR[2:5, 3:6, 1:3] = ORGAN[7:, :, 2:] = True
POLYP = np.zeros((20, 30), bool)
POLYP[4:10, 5:17] = True
CORNERS = [[5, 4], [17, 4], [17, 10], [5, 10]]


def put(root, **files):
    for name, voxels in files.items():
        write_volume(root / name, Volume(voxels, AFFINE))


def only_label(tmp_path, prepare=prepare_lung, **options):
    prepare(tmp_path / "in", tmp_path / "out", **options)
    (path,) = (path for path in (tmp_path / "out" / "labels").rglob("*") if path.is_file())
    return read_mask(path) if path.suffix == ".png" else read_volume(path).voxels > 0


@pytest.mark.parametrize(
    ("image", "label", "other", "options"),
    [
        ("a.nii.gz", "labels/final/a.nii.gz", "labels/original/a.nii.gz", {}),
        ("p1/2 Thorax.nrrd", "p1/Segmentation.seg.nrrd", None, {}),
        ("volume-0.nii", "segmentation-0.nii", None, {}),
        ("img/img0001.nii", "label/label0001.nii", None, {}),
        ("s1/ct.nii.gz", "s1/segmentations/nodules.nii.gz", "s1/segmentations/lung.nii.gz", {"roi": "nod*"}),
        ("p1/image.nii.gz", "p1/mask_GTV-1.nii.gz", "p1/mask_Heart.nii.gz", {"roi": "gtv-1"}),
        ("images/a.nii", "labels/a/GTV.nii", "labels/a/Cord.nii", {"roi": "GTV"}),
        (None, "p1/mask.nii.gz", None, {}),
        (None, "labels/P1.nii.gz", None, {}),
        (None, "p1/drawn.nii", "p1/old.nii", {"images": "{case}/ct", "labels": "{case}/drawn.nii"}),
        ("raw/x_a.nii", "truth/x.nii", "raw/x_b.nii", {"images": "raw/*_a.nii", "labels": "truth/*.nii"}),
        ("x/main.nii", "x/G.nii", "x/H.nii", {"images": "{case}/main.nii", "labels": "{case}/{class}.nii", "roi": "G"}),
    ],
)
def test_scan_layouts(tmp_path, image, label, other, options):
    put(tmp_path / "in", **{name: voxels for name, voxels in ((image, AIR), (label, TUMOUR), (other, ORGAN)) if name})
    if image is None:
        write_series(tmp_path / "in" / "p1" / "ct", AIR)
    assert np.array_equal(only_label(tmp_path, **options), TUMOUR)


def test_a_label_of_another_name_is_not_paired_for_want_of_a_better(tmp_path):
    put(tmp_path / "in", **{"images/a.nii": AIR, "labels/b.nii": TUMOUR})
    assert "no case could be used" in refusal(prepare_lung, tmp_path / "in", tmp_path / "out")


def test_a_healthy_case_is_a_negative_and_a_legend_names_the_values(tmp_path):
    labels = {"labelsTr/sick.nii": ORGAN + np.uint8(2) * TUMOUR, "labelsTr/well.nii": ORGAN}
    put(tmp_path / "in", **labels, **{"imagesTr/sick.nii": AIR, "imagesTr/well.nii": AIR})
    assert "values 1, 2" in refusal(prepare_lung, tmp_path / "in", tmp_path / "out")
    assert "no label has 3" in refusal(prepare_lung, tmp_path / "in", tmp_path / "out", "3")
    (tmp_path / "in" / "dataset.json").write_text('{"labels": {"background": 0, "lung": 1, "cancer": 2}}')
    for roi in ("2", "Cancer"):
        assert [row["volume_ml"] for row in prepare_lung(tmp_path / "in", tmp_path / "out", roi).used] == [0.054, 0]


def test_lung_checks_that_training_can_reach_the_label_and_ct_does_not(tmp_path, chest):
    scan, tumour = chest
    corner = np.zeros_like(tumour.voxels)
    corner[:2, :2, :2] = True
    solid = np.where(scan.voxels < -300, 30, scan.voxels).astype(np.int16)
    solid[:, :12] = solid[:, -12:] = solid[:12] = solid[-12:] = -1000
    for name, image, mask in (
        ("good", scan.voxels, tumour.voxels),
        ("far", scan.voxels, corner),
        ("belly", solid, corner),
    ):
        write_volume(tmp_path / "in" / f"{name}.nii", Volume(image, scan.affine))
        write_volume(tmp_path / "in" / f"{name}_seg.nii", Volume(mask, scan.affine))
    reasons = {row["case"]: row["reason"] for row in prepare_lung(tmp_path / "in", tmp_path / "lung").rows}
    assert not reasons["good"] and "outside the box" in reasons["far"] and "shows no lungs" in reasons["belly"]
    assert "prepare ct" in reasons["far"] and "prepare ct" in reasons["belly"]
    assert len(prepare_lung(tmp_path / "in", tmp_path / "ct", lungs=False).used) == 3
    assert sitk.ReadImage(tmp_path / "ct" / "labels" / "far.nii.gz").GetSize() == scan.voxels.shape


def coco(segmentation):
    return {
        "images": [{"id": 7, "file_name": "a.png", "width": 30, "height": 20}],
        "categories": [{"id": 1, "name": "polyp"}, {"id": 2, "name": "snare"}],
        "annotations": [
            {"image_id": 7, "category_id": 1, "segmentation": segmentation},
            {"image_id": 7, "category_id": 2, "segmentation": [], "bbox": [0, 0, 3, 3]},
        ],
    }


def labelme(**shape):
    tool = {"label": "snare", "shape_type": "circle", "points": [[25, 15], [27, 15]]}
    return {
        "imagePath": "..\\a.png",
        "imageWidth": 30,
        "imageHeight": 20,
        "shapes": [{"label": "Polyp", **shape}, tool],
    }


def cvat(shape):
    tool = '<ellipse label="snare" cx="25" cy="15" rx="2" ry="3"/>'
    return f'<annotations><image name="a.png" width="30" height="20">{shape}{tool}</image></annotations>'


def png_text():
    Image.new("L", (12, 6), 1).save(packed := io.BytesIO(), "PNG")
    return base64.b64encode(packed.getvalue()).decode()


ANNOTATIONS = {
    "polygon.json": coco([np.ravel(CORNERS).tolist()]),
    "runs.json": coco({"size": [20, 30], "counts": [104, *[6, 14] * 11, 6, 270]}),
    "packed runs.json": coco({"size": [20, 30], "counts": "X36>" + "0" * 21 + "P8"}),
    "labelme.json": labelme(points=CORNERS),
    "brush.json": labelme(shape_type="mask", points=[[5, 4], [16, 9]], mask=png_text()),
    "polygon.xml": cvat('<polygon label="polyp" points="5,4;17,4;17,10;5,10"/>'),
    "brush.xml": cvat('<mask label="polyp" rle="0, 72" left="5" top="4" width="12" height="6"/>'),
}


@pytest.mark.parametrize("name", ANNOTATIONS)
def test_annotation_tools(tmp_path, name):
    (tmp_path / "in" / "images").mkdir(parents=True)
    Image.new("RGB", (30, 20), "pink").save(tmp_path / "in" / "images" / "a.png")
    content = ANNOTATIONS[name]
    (tmp_path / "in" / name).write_text(content if isinstance(content, str) else json.dumps(content))
    assert "holds the classes" in refusal(prepare_polyp, tmp_path / "in", tmp_path / "out")
    assert np.array_equal(only_label(tmp_path, prepare_polyp, roi="polyp"), POLYP)


def test_cvats_masks_are_named_by_its_label_map(tmp_path):
    colours = np.where(POLYP[..., None], (250, 50, 83), np.roll(POLYP, 9, 0)[..., None] * (51, 221, 255))
    for folder in ("JPEGImages", "SegmentationClass", "SegmentationObject"):
        (tmp_path / "in" / folder).mkdir(parents=True)
        Image.fromarray(colours.astype(np.uint8)).save(tmp_path / "in" / folder / "a.png")
    (tmp_path / "in" / "labelmap.txt").write_text("# label:color_rgb\nbackground:0,0,0::\npolyp:250,50,83::\n")
    assert np.array_equal(only_label(tmp_path, prepare_polyp, roi="polyp"), POLYP)


@pytest.mark.parametrize("habit", ["stored", "upright", None])
def test_a_half_turn_follows_how_the_collection_drew_its_quarter_turns(tmp_path, habit):
    (source := tmp_path / "in").mkdir()
    frames = {"plain": (1, POLYP), "half": (3, POLYP)}
    frames |= {"quarter": (6, POLYP if habit == "stored" else np.rot90(POLYP, -1))} if habit else {}
    for name, (orientation, mask) in frames.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.new("RGB", (30, 20), "pink").save(source / f"{name}.jpg", exif=exif)
        Image.fromarray(mask).save(source / f"{name}_mask.png")
    reasons = {row["case"]: row["reason"] for row in prepare_polyp(source, tmp_path / "out").rows}
    if habit is None:
        assert "fits either way" in reasons["half"]
    else:
        assert np.array_equal(read_mask(tmp_path / "out/labels/half.png"), np.rot90(POLYP, 2 * (habit == "stored")))


@pytest.mark.parametrize(
    ("form", "groups"),
    [
        ("video{a}_{b:04}", 3), ("seq{a}/{b}", 3), ("case{a}_frame{b}", 3), ("C1_20{a}_{b}", 3), ("{w}_frame_{b}", 3),
        ("{w}/frame{b}", 3), ("{w}_{b}", 3), ("{a}{b}", 0), ("img_{a}{b}", 0), ("site{a}/{b}", 0), ("cju{a}x{b}", 0),
    ],
)  # fmt: skip
def test_videos_are_told_by_their_names(form, groups):
    names = [form.format(a=a, b=b, w=w).split("/") for a, w in enumerate(["left", "mid", "right"]) for b in range(4)]
    videos = videos_of(names, [False] * 12)
    assert len(set(videos) - {None}) == groups and all(videos[n] == videos[n - n % 4] for n in range(12))


@pytest.mark.parametrize(
    ("form", "patients"),
    [
        ("P{a}/scan{b}", 3), ("LUNG1-00{a}/{w}", 3), ("sub-{a}_ses-{b}", 3), ("x{a}/2020-01-0{b}", 3), ("x{a}/{w}", 3),
        ("c{a}_t{b}", 3), ("site{a}/case{b}", 6), ("Task06_Lung/Tr/lung_0{a}{b}", 6), ("scan{a}{b}", 6),
    ],
)  # fmt: skip
def test_patients_are_told_by_their_folders(form, patients):
    cases = [form.format(a=a, b=b, w=w).split("/") for a in range(3) for b, w in enumerate(["early", "late"], 1)]
    assert len(set(patients_of(cases))) == patients
