import os
from pathlib import Path

import pytest
from hypothesis import settings

from data_prep.lung import prepare_lung
from data_prep.phantoms import chest_phantom, write_colon_phantoms
from data_prep.polyp import prepare_polyp
from monai_ext.io.volumes import write_volume
from tests.support import TINY_LUNG, TINY_POLYP, run

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
SMALL = {"shape": (100, 80, 28), "spacing_mm": (4.0, 4.0, 9.0)}


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LESIONSEG_DATA"):
        pytest.skip("LESIONSEG_DATA does not name the real data")
    return Path(os.environ["LESIONSEG_DATA"])


@pytest.fixture(scope="session")
def chest():
    """A scan and its tumour mask."""
    return chest_phantom(100, **SMALL)


@pytest.fixture(scope="session")
def lung_data(tmp_path_factory):
    root = tmp_path_factory.mktemp("lung")
    for seed in range(8):
        for folder, volume in zip(("images", "labels"), chest_phantom(seed, **SMALL), strict=True):
            write_volume(root / "source" / folder / f"case{seed}.nii.gz", volume)
    return prepare_lung(root / "source", root / "data").folder


@pytest.fixture(scope="session")
def polyp_data(tmp_path_factory):
    root = tmp_path_factory.mktemp("polyp")
    write_colon_phantoms(root / "source", 26)
    return prepare_polyp(root / "source", root / "data").folder


@pytest.fixture(scope="session")
def lung_run(lung_data):
    """Trained long enough to find the phantoms' tumours."""
    settings = TINY_LUNG | {"epochs": 4, "epoch_size": 280, "val_interval": 2, "learning_rate": 5e-3, "smooth_mm": 0}
    run("cpcatnet", "train.json", dataset_dir=lung_data, output_dir=lung_data.with_name("run"), **settings)
    return lung_data.with_name("run")


@pytest.fixture(scope="session")
def polyp_run(polyp_data):
    settings = TINY_POLYP | {"epochs": 20, "val_interval": 10, "learning_rate": 1e-2, "augment": False}
    run("sdaformer", "train.json", dataset_dir=polyp_data, output_dir=polyp_data.with_name("run"), **settings)
    return polyp_data.with_name("run")
