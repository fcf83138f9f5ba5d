import shutil
from contextlib import closing

import numpy as np

from monai_ext.io.images import write_image
from monai_ext.io.inputs import Inputs
from tests.support import write_series


def test_no_series_is_lost_to_another_of_its_name_and_none_is_found_twice(tmp_path):
    for name in ("a", "b"):
        for file in write_series(tmp_path / "new", np.zeros((4, 4, 2))):
            (tmp_path / "both").mkdir(exist_ok=True)
            file.rename(tmp_path / "both" / f"{name}{file.name}")
    shutil.copytree(tmp_path / "both", tmp_path / "copy")
    archive = shutil.make_archive(tmp_path / "both", "zip", tmp_path / "both")
    with closing(Inputs([tmp_path / "both", tmp_path / "both", tmp_path / "copy", archive])) as found:
        assert len(found.cases) == 6


def test_pictures_beside_dicom_are_outlined_only_when_asked_for(tmp_path):
    write_series(tmp_path / "ct", np.zeros((4, 4, 2)))
    write_image(tmp_path / "viewer" / "logo.png", np.zeros((4, 4), bool))
    assert Inputs(tmp_path).kinds() == ["scan"]
    assert [case.name for case in Inputs(tmp_path).of_kind("frame")] == ["logo"]
    assert Inputs([tmp_path / "ct", tmp_path / "viewer"]).kinds() == ["frame", "scan"]
