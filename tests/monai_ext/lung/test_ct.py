import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai import transforms as stock
from monai.data import MetaTensor
from scipy import ndimage

from data_prep.phantoms import chest_phantom
from lesionseg.bundles import find_bundle, workflow
from monai_ext.io.volumes import Volume, write_volume
from monai_ext.lung import box as lung_box
from monai_ext.lung.cleaning import RemoveSmallPartsd, SmoothAlongBodyd
from monai_ext.lung.ct import REPEATS, AxialSlices, CropLungs, Orient, ResampleIsotropic, as_tensor
from monai_ext.transforms.base import with_metadata
from monai_ext.transforms.post import Restored
from tests.support import dice, refusal

AXES = ["".join(axes) for order in itertools.permutations(["LR", "PA", "SI"]) for axes in itertools.product(*order)]


@pytest.fixture(scope="module")
def preprocessing():
    return workflow(find_bundle("cpcatnet"), "train.json", image_size=96).parser.get_parsed_content("preprocessing")


def box_of(voxels, affine):
    return CropLungs().find(as_tensor(Volume(voxels, affine)))


@pytest.mark.parametrize(("shape", "spacing"), [((126, 100, 16), (3.1, 3.1, 3.0)), ((126, 100, 30), (3.1, 3.1, 0.7))])
def test_network_inputs_equal_the_plain_recipes(tmp_path, preprocessing, shape, spacing):
    write_volume(tmp_path / "a.nii", chest_phantom(1, shape, spacing)[0].oriented("RAS"))
    fast = preprocessing({"image": tmp_path / "a.nii"})["image"]
    plain = stock.Orientation("LPS")(stock.LoadImage(ensure_channel_first=True)(tmp_path / "a.nii"))
    plain = stock.SpatialCrop(roi_slices=CropLungs().find(plain))(plain)
    plain = stock.Spacing((1, 1, 1), mode="nearest")(plain).clamp(-1000, 150)
    plain = stock.Resize((96, 96, -1), mode="trilinear")(stock.NormalizeIntensity()(plain))
    assert fast.shape[-1] == min(shape[2], plain.shape[-1])
    same = np.isclose(fast.numpy().repeat(fast.meta[REPEATS], axis=-1), plain.numpy(), atol=2e-3)
    assert same.all()


@given(st.sampled_from(AXES))
def test_any_axis_order_gives_the_same_input_and_the_mask_comes_back(chest, preprocessing, axes):
    steps = stock.Compose(preprocessing.transforms[1:])
    scan, mask = (volume.oriented(axes) for volume in chest)
    data = steps({"image": as_tensor(scan), "target": as_tensor(mask).to(torch.uint8)})
    assert torch.equal(data["image"].as_tensor(), steps({"image": as_tensor(chest[0])})["image"].as_tensor())
    restored = Restored("pred", steps)({"image": data["image"], "pred": data["target"].as_tensor()})["pred"]
    assert dice(restored.numpy()[0] > 0.5, mask.voxels) > 0.99
    assert np.allclose(restored.affine, scan.affine)
    assert restored.applied_operations == []


@given(st.tuples(*[st.floats(0.4, 5)] * 3))
def test_the_affine_stays_true_through_resampling(spacing):
    ramps = np.indices((12, 10, 8)) * np.reshape(spacing, (3, 1, 1, 1))
    for axis, ramp in enumerate(ramps):
        image = ResampleIsotropic()(as_tensor(Volume(ramp, np.diag([*spacing, 1]))))
        where = np.indices(image.shape[1:])[axis] * float(image.affine[axis, axis])
        assert np.abs(image.numpy()[0] - where).max() <= max(spacing[axis], 1) / 2 + 1e-3


def test_monai_can_invert_the_chain(chest, preprocessing):
    steps = stock.Compose(preprocessing.transforms[1:])
    assert steps.inverse(steps({"image": as_tensor(chest[0])}))["image"].shape[1:] == chest[0].voxels.shape


def test_the_box_is_tight_and_ignores_padding_and_a_foam_table(chest):
    scan, mask = chest
    box = box_of(scan.voxels, scan.affine)
    assert mask.voxels[box].sum() == mask.voxels.sum()
    assert scan.voxels[box].size < 0.5 * scan.voxels.size
    padded = scan.voxels.copy()
    padded[:6, :20] = -3024
    padded[8:92, 73:80] = 200
    padded[9:91, 74:79] = -880
    assert box_of(padded, scan.affine) == box


@pytest.mark.parametrize("side", [slice(15, 50), slice(50, 85)])
def test_the_side_of_a_collapsed_lung_stays_in_the_box(chest, side):
    scan = chest[0]
    box, opaque = box_of(scan.voxels, scan.affine), scan.voxels.copy()
    lung = (opaque < -200) & (np.hypot(*((np.indices((100, 80)).T - (49.5, 39.5)) / (38, 25)).T) < 1)[..., None]
    opaque[side][lung[side]] = 30
    found = box_of(opaque, scan.affine)
    assert all(abs(a.start - b.start) <= 1 and abs(a.stop - b.stop) <= 1 for a, b in zip(found, box, strict=True))


def test_a_whole_body_scan_is_cut_to_the_chest(chest):
    scan = chest[0]
    below, above = scan.voxels[..., :1].repeat(70, axis=2), scan.voxels[..., -1:].repeat(30, axis=2)
    below[30:45, 25:38, 30:60] = -1000  # Bowel gas.
    body = np.concatenate([below, scan.voxels, above], axis=2)
    body[48:52, 36:40, 88:120] = body[40:50, 36:40, 88] = -990  # The windpipe, joined to a lung.
    body[44:56, 25:34, 118:124] = -990  # The sinuses.
    z, alone = box_of(body, scan.affine)[2], box_of(scan.voxels, scan.affine)[2]
    assert abs(z.start - 70 - alone.start) <= 1 and abs(z.stop - 70 - alone.stop) <= 1


@pytest.mark.parametrize("inset", [0, 6, 22])
def test_a_cropped_scan_keeps_its_lungs(chest, inset):
    scan = chest[0]
    x, y, z = box_of(scan.voxels, scan.affine)
    cropped = scan.voxels[x.start + inset : x.stop - inset, y, z]
    lungs = (cropped < -700) & (cropped > -900)
    assert lungs[box_of(cropped, scan.affine)].sum() > 0.99 * lungs.sum()


def test_a_scan_without_lungs_is_refused(chest):
    belly = chest[0].voxels[..., :1].repeat(20, axis=2)
    belly[30:42, 25:38, 5:15] = -1000
    assert "no lungs found" in refusal(box_of, belly, chest[0].affine)


def test_cleaning_drops_specks_and_doubts_but_keeps_every_sure_lesion():
    values = torch.zeros(1, 30, 30, 12)
    values[0, 1:9, 1:9, 1:9] = values[0, 20:25, 20:25, 2:7] = 0.99
    kept = values.clone()
    values[0, 15, 15, 5], values[0, 1:9, 20:28, 1:9] = 0.99, 0.6
    data = {"image": MetaTensor(values), "pred": values}
    assert torch.equal(RemoveSmallPartsd("pred", min_ml=0.03, min_peak=0.9)(data)["pred"], kept)
    smoothed = SmoothAlongBodyd("pred", 1.5)(data)["pred"]
    assert smoothed[0, 15, 15].max() < 0.5 < smoothed[0, 4, 4, 1:9].min()


@given(st.tuples(*[st.integers(1, 12)] * 3), st.floats(0, 1), st.integers(0, 99))
def test_the_lung_boxs_morphology_is_scipys(shape, share, seed):
    mask = np.random.RandomState(seed).rand(*shape) < share
    cross = lung_box._eroded(mask, 0) & lung_box._eroded(mask, 1)
    assert np.array_equal(cross, ndimage.binary_erosion(mask, lung_box.IN_PLANE))
    assert np.array_equal(lung_box._opened(mask), ndimage.binary_opening(mask, np.ones((3, 3, 1))))
    between = [(mask.cumsum(axis) > 0) & (mask.cumsum(axis) - mask < mask.sum(axis, keepdims=True)) for axis in (0, 1)]
    assert np.array_equal(lung_box._flanked(mask), between[0] | between[1])


@given(st.sampled_from(AXES), st.sampled_from([0.6, 1.0, 3.0]), st.sets(st.integers(0, 11), max_size=4))
def test_passing_over_empty_slices_changes_nothing(axes, apart_mm, busy):
    """The way back is linear, so adding one to every voxel, which leaves no slice empty, must add the same."""
    scan = Volume(np.zeros((20, 14, 22), np.int16), np.diag([-0.8, -1.3, apart_mm, 1])).oriented(axes)
    steps = [Orient(), CropLungs(), ResampleIsotropic(), AxialSlices(32)]
    image = steps[3](steps[2](steps[1](steps[0](as_tensor(scan)), np.s_[2:17, 1:13, 1:21])))
    values = torch.zeros(image.shape)
    for level in busy:
        values[..., level] = (-1) ** level * torch.rand(32, 32, generator=torch.Generator().manual_seed(level))

    def back(values):
        values = with_metadata(image, values)
        for step in reversed(steps):
            values = step.inverse(values)
        return values.numpy()

    assert np.allclose(back(values), back(values + 1) - back(torch.ones(image.shape)), atol=1e-5)
    assert back(values).any() == bool(busy)
