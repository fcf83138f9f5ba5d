import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

import lesionseg
from data_prep.phantoms import chest_phantom
from monai_ext.io.volumes import Volume
from monai_ext.lung.ct import as_tensor
from monai_ext.lung.tilt import Straighten
from tests.support import dice, refusal

SLOPES = st.floats(-0.6, 0.6)


def blob(shape, affine, centre):
    """A smooth ball, fixed in the patient."""
    where = apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    return np.exp(-((where - centre) ** 2).sum(axis=-1) / 128).astype(np.float32)


@given(SLOPES, SLOPES, st.floats(1, 3))
def test_a_tilted_scan_is_cut_square_with_everything_in_its_place_and_comes_back(about_y, about_x, apart_mm):
    affine = from_matvec(np.array([[2, 0, 0], [0, 2, 0], [2 * about_y, 2 * about_x, apart_mm]]), (5, -7, 30))
    shape, centre = (24, 21, 70), apply_affine(affine, (12, 10, 35))
    tilted = as_tensor(Volume(blob(shape, affine, centre), affine))
    straight = Straighten()(tilted)
    axes = straight.affine.numpy()
    assert np.abs(axes[2, :2] * shape[:2]).max() <= apart_mm / 2
    assert np.allclose(straight.numpy()[0], blob(straight.shape[1:], axes, centre), atol=0.02)
    back = Straighten().inverse(straight)
    assert np.allclose(back.numpy(), tilted.numpy(), atol=0.02) and np.allclose(back.affine, affine)


@given(st.tuples(*[st.floats(-30, 30)] * 3))
def test_a_scan_that_is_only_rotated_is_not_resampled(degrees):
    affine = from_matvec(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * (0.8, 0.8, 3))
    scan = as_tensor(Volume(np.arange(600, dtype=np.int16).reshape(10, 10, 6), affine))
    assert torch.equal(Straighten()(scan).as_tensor(), scan.as_tensor())


def test_a_label_keeps_its_range_and_a_tilt_past_the_limit_is_refused():
    label = np.zeros((8, 30, 12), np.uint8)
    label[:, :, 4:8] = 255
    affine = from_matvec(np.array([[1, 0, 0], [0, 1, 0], [0, 0.4, 3]]))
    straight = Straighten()(as_tensor(Volume(label, affine)))
    assert straight.dtype == torch.uint8 and (straight.numpy() > 127).sum() == (label > 127).sum()
    affine[2, 1:3] = 0.9, 1e-6
    assert "so tilted" in refusal(Straighten(), as_tensor(Volume(label, affine)))


def test_the_shipped_weights_outline_a_tilted_scan_as_they_do_the_straight_one():
    scan = chest_phantom(5, (130, 100, 60), (3.0, 3.0, 4.5))[0]
    tilt = np.eye(4)
    tilt[2, 1], tilt[2, 3] = 0.25, -12.5

    def tilted(voxels):
        return ndimage.affine_transform(voxels.astype(np.float32), tilt, mode="nearest")

    model = lesionseg.load("cpcatnet", device="cpu")
    expected = tilted(model(scan).probability) > 0.5
    found = model(tilted(scan.voxels), scan.affine @ tilt)
    assert np.allclose(found.image.affine, scan.affine @ tilt)
    assert expected.sum() > 200 and dice(found.mask, expected) > 0.97
