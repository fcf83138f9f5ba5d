from configparser import ConfigParser as ConfigFile
from pathlib import Path

import pytest
import torch
from monai.bundle import ConfigParser
from packaging.requirements import Requirement

import lesionseg
from lesionseg.bundles import find_bundle, workflow
from monai_ext.settings import references
from tests.support import load, run

BUNDLES = ["cpcatnet", "sdaformer"]


@pytest.mark.parametrize("bundle", BUNDLES)
def test_the_three_workflows_describe_one_model(bundle):
    train, *others = (
        load(find_bundle(bundle) / "configs" / f"{name}.json") for name in ("train", "inference", "evaluate")
    )
    assert train["preset"] == "paper"
    assert others[0]["preset"] == others[1]["preset"]
    of_the_model = {"task", "network_def", "preprocessing", "inferer", "postprocessing"}
    for _ in range(3):
        of_the_model |= references([train[key] for key in of_the_model - {"hardware", "recipe"}])
    assert len(of_the_model) > 15
    assert all(config[key] == train[key] for config in others for key in of_the_model)


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_preset_gives_only_its_differences_and_only_settings_that_training_reads(bundle):
    root = find_bundle(bundle)
    for name, own in load(root / "configs" / "presets.json").items():
        base = workflow(root, "train.json", preset=own.pop("base", "paper")).parser["resolved"].settings
        assert [key for key in own if own[key] == base[key]] == []
        assert workflow(root, "train.json", preset=name).parser["resolved"].settings == base | own | {"preset": name}


@pytest.mark.parametrize("bundle", BUNDLES)
def test_the_metadata_lists_every_package_that_the_code_needs_at_a_version_that_it_takes(bundle):
    setup, metadata = ConfigFile(), load(find_bundle(bundle) / "configs" / "metadata.json")
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    listed = metadata["required_packages_version"] | {"torch": metadata["pytorch_version"]}
    listed |= {name: metadata[f"{name}_version"] for name in ("monai", "numpy")}
    assert listed.pop("lesionseg") == lesionseg.__version__
    needed = [Requirement(line) for line in setup["options"]["install_requires"].strip().splitlines()]
    assert listed.keys() == {package.name for package in needed}
    assert all(listed[package.name] in package.specifier for package in needed)


@pytest.mark.parametrize(("bundle", "data"), [("cpcatnet", "lung_data"), ("sdaformer", "polyp_data")])
@pytest.mark.parametrize("config", ["train.json", "inference.json"])
def test_monai_finds_the_properties_it_requires(request, tmp_path, bundle, data, config):
    settings = {"dataset_dir": request.getfixturevalue(data), "output_dir": tmp_path, "preset": "lite"}
    if config == "inference.json":
        del settings["preset"]
    assert workflow(find_bundle(bundle), config, **settings).check_properties() == []


@pytest.mark.parametrize(
    ("settings", "sizes"), [({}, [[256, 352, 448]]), ({"image_size": 128}, [[96, 128, 160]])], ids=["paper", "smaller"]
)
def test_training_sizes_follow_the_image_size(settings, sizes):
    assert (
        workflow(find_bundle("sdaformer"), "train.json", **settings).parser.get_parsed_content("train#sampler#sizes")
        == sizes
    )


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_bare_parser_loads_the_shipped_weights(bundle):
    parser = ConfigParser()
    parser.read_config(find_bundle(bundle) / "configs" / "inference.json")
    assert (find_bundle(bundle) / "models" / "model.pt").stat().st_size < 50e6
    assert type(parser.get_parsed_content("network")).__name__.lower() == bundle


def test_the_first_weights_follow_the_seed_whoever_asks_for_the_network():
    def first(seed):
        training = workflow(find_bundle("sdaformer"), "train.json", preset="lite", seed=seed)
        return training.parser.get_parsed_content("network").head.state_dict()

    one, again, other = (torch.cat([value.flatten() for value in first(seed).values()]) for seed in (1, 1, 2))
    assert torch.equal(one, again) and not torch.equal(one, other)


def test_the_shipped_lung_metadata_describes_the_input_that_a_run_of_its_preset_takes(lung_data, tmp_path):
    short = {"pretrained": False, "epochs": 1, "epoch_size": 2, "batch_size": 2, "validate#dataset#data": []}
    run("cpcatnet", "train.json", preset="starter", dataset_dir=lung_data, output_dir=tmp_path, **short)
    made, shipped = (load(root / "configs" / "metadata.json") for root in (tmp_path, find_bundle("cpcatnet")))
    assert made["network_data_format"] == shipped["network_data_format"]
    assert made["network_data_format"]["inputs"]["image"]["num_channels"] == 5
