"""Frames in Slicer, which reads with ITK as these tests do."""

import re
from pathlib import Path

import numpy as np
import pytest
import requests
import SimpleITK as sitk
import tifffile
from PIL import Image

from monai_ext.io.images import read_image, write_image
from tests.lesionseg.label.drawn import SLICER, as_slicer_saves, frame, voxels


def spacing(path):
    return pytest.approx(sitk.ReadImage(path).GetSpacing()[:2], rel=1e-4)


@pytest.mark.parametrize("suffix", [".tiff", ".jpg", ".png"])
def test_a_frames_mask_has_the_spacing_that_itk_gives_the_frame(start, studies, suffix):
    Image.fromarray(frame(0)[0]).save(path := studies / f"f{suffix}", dpi=(72, 72), quality=95)
    client, expected = start(), sitk.ReadImage(path).GetSpacing()
    assert suffix == ".png" or expected[0] == pytest.approx(25.4 / 72)
    assert spacing(client.next_sample("random", {})["path"]) == expected
    for params in (SLICER, {"result_extension": ".nii.gz"}, {}):
        mask = client.infer("sdaformer", "f", dict(params))[0]
        assert spacing(mask) == expected and np.array_equal(voxels(mask).squeeze(), frame(0)[1])


@pytest.mark.parametrize("name", ["turned.jpg", "unknown_to_itk.webp", "grey_tag.tif"])
def test_slicer_is_given_the_frame_as_the_model_sees_it(start, studies, tmp_path, name):
    (exif := Image.Exif())[0x0112] = 3
    if name == "grey_tag.tif":
        tifffile.imwrite(studies / name, frame(0)[0], photometric="minisblack", planarconfig="contig")
    else:
        Image.fromarray(frame(0)[0]).save(studies / name, **({"exif": exif} if name == "turned.jpg" else {}))
    client = start()
    sample = client.next_sample("random", {})
    (download := tmp_path / sample["name"]).write_bytes(
        requests.get(f"{client.url}/datastore/image?image={sample['id']}").content
    )
    for path in (sample["path"], download):
        assert np.array_equal(voxels(path), read_image(studies / name))


def test_numbered_frames_reach_slicer_under_names_that_it_does_not_stack(start, studies):
    for number in (1, 2, 3):
        write_image(studies / f"{number}.png", frame(0)[0])
    client = start()
    samples = [client.next_sample("random", {}) for _ in range(3)]
    assert len({re.sub(r"\d+", "#", sample["name"]) for sample in samples}) == 3
    for sample in samples:
        (alone,) = Path(sample["path"]).parent.iterdir()
        assert alone.read_bytes() == (studies / f"{sample['id']}.png").read_bytes()


def test_a_label_drawn_on_a_stack_is_refused_with_the_way_out(start, studies, tmp_path):
    write_image(studies / "1.png", frame(0)[0])
    sitk.WriteImage(sitk.GetImageFromArray(np.stack([frame(0)[1]] * 2).astype(np.uint8)), tmp_path / "l.nii.gz")
    with pytest.raises(Exception, match=r"400.*stack of 2 pictures.*Single File"):
        start().save_label("1", str(tmp_path / "l.nii.gz"))


@pytest.mark.parametrize("name", ["f", "new"])
def test_a_frame_opened_by_hand_is_uploaded_as_a_volume_and_can_be_run_and_submitted(start, studies, tmp_path, name):
    Image.fromarray(frame(0)[0]).save(opened := (studies if name == "f" else tmp_path) / f"{name}.jpg", dpi=(72, 72))
    client, upload = start(), as_slicer_saves(tmp_path / "tmp.nii.gz", voxels(opened), like=opened)
    mask = client.infer("sdaformer", name, dict(SLICER), session_id=client.create_session(upload)["session_id"])[0]
    assert spacing(mask) == sitk.ReadImage(opened).GetSpacing()
    assert np.array_equal(voxels(mask)[0], frame(0)[1])
    client.upload_image(upload, name)
    client.save_label(name, as_slicer_saves(tmp_path / "l.nii.gz", frame(1)[1], like=opened))
    assert client.info()["datastore"] == {"total": 1, "completed": 1, "label_tags": {"final": 1}}
    assert spacing(client.infer("sdaformer", name, dict(SLICER))[0]) == sitk.ReadImage(opened).GetSpacing()
