"""A results folder as release 0.3.0 wrote it opens whole."""

import shutil

import numpy as np
import pytest
from PIL import Image

from monai_ext.files import checksum, digest, write_json
from monai_ext.io.images import write_image
from tests.stub_model import draw, segment, spot
from tests.support import load, table


def write_old_case(home, image, seed):
    write_image(home / "mask.png", spot(seed))
    shutil.copy(image, home / "preview.png")
    lesion = {"area_px": 12, "x": seed, "y": 0, "width": 4, "height": 3, "confidence": 0.9}
    record = {"format": 1, "identity": digest(str(image.resolve())), "recipe": "60972b51", "formats": ["nifti"]}
    record["files"] = {file.name: checksum(file) for file in home.iterdir()}
    write_json(home / "result.json", record | {"row": {"kind": "frame", "model": "SDAFormer", "lesions": [lesion]}})


@pytest.fixture
def project(tmp_path):
    """Two calls have been made, so the tables know only of the second, and its mask has been edited."""
    root = tmp_path / "project"
    for name, folder, seed in (("img", "a", 1), ("img-2", "b", 12)):
        write_old_case(root / "out" / name, draw(root / folder / "img.png", seed), seed)
    write_image(root / "out" / "img-2" / "mask.png", spot(60))
    summary = "case,status,lesions,area_px,confidence,input,note,error\r\nimg-2,done,1,12,0.9,b/img.png,,\r\n"
    (root / "out" / "summary.csv").write_text(summary)
    (root / "out" / "lesions.csv").write_text("case,lesion,area_px\r\nimg-2,1,12\r\n")
    (root / "out" / "report.html").write_text("<!doctype html>\n<title>lesionseg report</title>")
    return root


@pytest.mark.parametrize("moved", [False, True])
def test_its_cases_keep_their_folders_and_their_edited_masks(project, moved):
    project = project.rename(project.with_name("moved")) if moved else project
    out = project / "out"
    assert segment(project / "b", out)["img-2"]["edited"]
    assert np.array_equal(np.asarray(Image.open(out / "img-2" / "mask.png")) > 0, spot(60))
    assert [(row["case"], row["area_px"]) for row in table(out / "summary.csv")] == [("img", "12"), ("img-2", "12")]
    assert list(segment(project / "a", out)) == ["img"] and load(out / "img" / "result.json")["format"] == 2
    assert not [*out.rglob("edited-*"), *out.glob("*-2.*")]


def test_another_image_of_the_name_takes_no_folder_and_the_input_column_moves_to_the_sources(project):
    assert list(segment(draw(project / "c" / "img.png", 300), project / "out")) == ["img-3"]
    assert table(project / "out" / "sources.csv")[0].items() >= {"case": "img-2", "input": "b/img.png"}.items()
    assert "input" not in table(project / "out" / "summary.csv")[0]


def test_a_mask_edited_for_an_earlier_version_of_the_file_is_set_aside(project):
    assert "edited" not in segment(draw(project / "b" / "img.png", 300), project / "out")["img-2"]
    assert len(list(project.glob("out/img-2/edited-*-mask.png"))) == 1
