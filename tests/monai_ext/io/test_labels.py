import nibabel as nib
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image, ImageFilter
from scipy import ndimage

from monai_ext.io.label_choice import Choice
from monai_ext.io.label_grid import place_mask
from monai_ext.io.label_images import read_mask, read_picture_label
from monai_ext.io.label_volumes import read_label, read_volume_label
from monai_ext.io.volumes import Volume, write_volume
from tests.support import dice, refusal

ROWS, COLUMNS = np.ogrid[:120, :160]
POLYP, TOOL = np.hypot(ROWS - 50, COLUMNS - 50) < 30, np.hypot(ROWS - 80, COLUMNS - 125) < 22
RIM = ndimage.binary_dilation(POLYP) & ~POLYP
RED, BLUE = (250, 50, 83), (51, 221, 255)
AFFINE = np.array([[-0.9765625, 0, 0, 200], [0, -0.9765625, 0, 150], [0, 0, 3, -90], [0, 0, 0, 1]])


def painted(*regions, background=0):
    pixels = np.full((*POLYP.shape, 3), background, np.uint8)
    for region, colour in regions:
        pixels[region] = colour
    return Image.fromarray(pixels)


def chosen(labels, roi):
    choice = Choice({number: label.classes for number, label in enumerate(labels)}, roi, "the labels")
    choice.check_found()
    return [label.mask(choice.among(label.classes)) for label in labels]


def saved(folder, *pictures, suffix=".png"):
    for number, picture in enumerate(pictures):
        picture.save(folder / f"{number}{suffix}")
    return [read_picture_label(folder / f"{number}{suffix}") for number in range(len(pictures))]


TWO_CLASSES = {
    "1": painted((POLYP, 1), (RIM, 255)).convert("L"),
    "128": painted((POLYP, 128), (TOOL, 255)),
    "#FA3253": painted((POLYP, RED), (TOOL, BLUE)),
    "250,50,83": painted((POLYP, RED), (TOOL, BLUE)).quantize(),
    "rgb(250, 50, 83)": painted((POLYP, RED), (TOOL, BLUE), background=255),
    "red": painted((POLYP, (128, 0, 0)), (RIM, (224, 224, 192))),
    "307020": painted((POLYP, (48, 112, 32)), (TOOL, (176, 112, 32))),
    "0": painted((POLYP, 0), background=255),
}


@pytest.mark.parametrize("roi", TWO_CLASSES)
def test_several_classes_are_asked_about_and_then_told_apart(tmp_path, roi):
    labels = saved(tmp_path, TWO_CLASSES[roi])
    assert "say which are the lesion" in refusal(chosen, labels, None)
    assert np.array_equal(chosen(labels, roi)[0], POLYP)


@pytest.mark.parametrize("colours", [(255, 128), (RED, BLUE), ((128, 0, 0), (0, 128, 0))])
@pytest.mark.parametrize("form", ["jpeg", "smooth"])
def test_noise_and_soft_edges_are_no_classes(tmp_path, colours, form):
    pictures = [painted((POLYP, colours[0])), painted((POLYP, colours[0]), (TOOL, colours[1]))]
    if form == "smooth":
        pictures = [picture.filter(ImageFilter.GaussianBlur(1)) for picture in pictures]
    one, two = saved(tmp_path, *pictures, suffix=".jpg" if form == "jpeg" else ".png")
    assert dice(chosen([one], None)[0], POLYP) > 0.99
    assert "say which" in refusal(chosen, [one, two], None)
    nothing, tool = chosen([one, two], str(colours[1]))
    assert not nothing.any() and dice(tool, TOOL) > 0.96


def test_values_are_decided_for_the_collection(tmp_path):
    ones, white, twos = saved(tmp_path, *(painted((POLYP, value)) for value in (1, 255, 2)))
    assert all(np.array_equal(mask, POLYP) for mask in chosen([ones, white], None))
    assert "values 1, 2" in refusal(chosen, [ones, twos], None)
    assert [mask.any() for mask in chosen([ones, twos], "2")] == [False, True]
    pictures = painted((POLYP, (253, 231, 36)), background=(68, 1, 84)), painted(background=(68, 1, 84))
    assert [mask.sum() for mask in chosen(saved(tmp_path, *pictures), None)] == [POLYP.sum(), 0]
    painted((POLYP, 0), background=255).save(tmp_path / "most.png")
    assert np.array_equal(read_mask(tmp_path / "most.png"), ~POLYP)


def test_a_frames_dark_margin_in_a_mask_is_no_class_but_the_same_grey_in_the_middle_is(tmp_path):
    margin = np.broadcast_to(COLUMNS < 8, POLYP.shape)
    edge, middle = saved(tmp_path, painted((POLYP, 255), (margin, 11)), painted((POLYP, 255), (TOOL, 11)))
    assert np.array_equal(chosen([edge], None)[0], POLYP)
    assert "values 11, 255" in refusal(chosen, [middle], None)


def save_segments(path, *layers):
    """As Slicer does: numbered from 1 in each layer, and with an axis for the layers if there are several."""
    voxels, lines = np.zeros((len(layers), 160, 120, 2), np.uint8), []
    for layer, segments in enumerate(layers):
        for value, (name, mask) in enumerate(segments.items(), 1):
            voxels[layer][mask.T] = value
            fields = {"Name": name, "Layer": layer, "LabelValue": value}
            lines += [f"Segment{len(lines) // 3}_{key}:={text}" for key, text in fields.items()]
    many = len(layers) > 1
    lines[:0] = [
        "NRRD0004", "type: uchar", f"dimension: {3 + many}", "space: left-posterior-superior",
        f"sizes: {f'{len(layers)} ' * many}160 120 2", f"space directions: {'none ' * many}(1,0,0) (0,1,0) (0,0,3)",
        f"kinds: {'list ' * many}domain domain domain", "encoding: raw", "space origin: (0,0,0)",
    ]  # fmt: skip
    path.write_bytes("\n".join([*lines, "", ""]).encode() + voxels.tobytes("F"))
    return read_volume_label(path)


def test_slicers_segments_are_chosen_by_name(tmp_path):
    files = (
        [{"Tumor": POLYP, "Lung": TOOL}],
        [{"Lung": TOOL, "tumor": POLYP}],
        [{"Lung": TOOL | POLYP}, {"Tumor": POLYP}],
        [{"Lung": TOOL}],
    )
    labels = [save_segments(tmp_path / f"{number}.seg.nrrd", *layers) for number, layers in enumerate(files)]
    masks = [mask[..., 0].T for mask in chosen(labels, "Tumor")]
    assert all(np.array_equal(mask, POLYP) for mask in masks[:3]) and not masks[3].any()
    assert "in one label and" in refusal(chosen, labels, "1")
    labels.append(save_segments(tmp_path / "odd.seg.nrrd", {"Tumour": POLYP}))
    assert "Tumour may be the lesion" in refusal(chosen, labels, "Tumor")


@given(st.tuples(*[st.integers(1, 6)] * 3), st.tuples(*[st.integers(0, 5)] * 3), st.permutations("RAS"), st.booleans())
def test_a_cropped_label_in_any_axis_order_is_put_back(start, cut, axes, rounded):
    mask = np.random.default_rng(0).random((14, 13, 12)) < 0.5
    box = tuple(slice(low, side - high) for low, side, high in zip(start, mask.shape, cut, strict=True))
    expected = np.zeros_like(mask)
    expected[box] = mask[box]
    affine = AFFINE @ nib.affines.from_matvec(np.eye(3), start)
    part = Volume(mask[box], affine.round(2) if rounded else affine).oriented(axes)
    assume(min(part.voxels.shape) > 1)
    assert np.array_equal(place_mask(part, Volume(mask, AFFINE), "a")[0].voxels, expected)


def test_a_rounded_spacing_is_the_same_grid_and_thicker_slices_are_resampled():
    mask = np.zeros((512, 8, 12), bool)
    mask[500:505, 2:4, 4:8] = True
    grid = Volume(mask, AFFINE)
    assert np.array_equal(place_mask(Volume(mask, AFFINE.round(2)), grid, "a")[0].voxels, mask)
    thick = Volume(mask[..., ::2], AFFINE @ np.diag([1, 1, 2, 1]))
    placed, note = place_mask(thick, grid, "a", resample=True)
    assert placed.voxels.sum() == mask.sum() and note == "resampled from 0.977 x 0.977 x 6 mm"
    assert "not on its image's grid" in refusal(place_mask, thick, grid, "a")
    assert "not on its image's grid" in refusal(place_mask, Volume(mask[:9], np.eye(4)), grid, "a", True)


def test_probabilities_are_cut_at_one_half_and_an_image_is_no_label(tmp_path):
    soft = ndimage.gaussian_filter(POLYP.astype(np.float32), 2)[..., None].repeat(2, axis=2)
    for voxels in (soft, np.rint(soft * 255).astype(np.uint8)):
        write_volume(tmp_path / "a.nii", Volume(voxels, AFFINE))
        assert dice(read_label(tmp_path / "a.nii").voxels, soft > 0.5) > 0.999
    write_volume(tmp_path / "a.nii", Volume(soft * 900 - 1000, AFFINE))
    assert "neither classes nor probabilities" in refusal(read_label, tmp_path / "a.nii")
