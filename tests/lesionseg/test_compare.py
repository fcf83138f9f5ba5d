import json
import shutil

import numpy as np
import pytest
import torch

import lesionseg
from lesionseg.bundles import find_bundle, workflow
from lesionseg.cli import main
from lesionseg.comparing import compare
from lesionseg.studies import read_study
from monai_ext.datalist import SPLITS, read_split
from monai_ext.files import checksum, digest, stamp, walk, write_json
from monai_ext.io.label_images import read_mask
from monai_ext.io.label_volumes import read_label
from monai_ext.training import Progress
from tests.support import TINY_LUNG, TINY_POLYP, load, refusal, run, table

ODD = "=$1 <b>@x</b> $\\bad{$"


def write_study(folder, variants, **more):
    write_json(folder / "mine.json", {"variants": variants, **more})
    return folder / "mine.json"


@pytest.mark.parametrize("bundle", ["cpcatnet", "sdaformer"])
@pytest.mark.parametrize("name", ["ablation", "loss-weight", "baselines"])
def test_every_shipped_variant_differs_and_takes_a_training_step(bundle, name):
    root, seen = find_bundle(bundle), set()
    tiny, channels = (TINY_LUNG, 1) if bundle == "cpcatnet" else (TINY_POLYP, 3)
    variants = read_study(name, root).variants
    for own in variants.values():
        part = workflow(root, "train.json", **tiny | own).parser.get_parsed_content
        network, loss = part("network"), part("train#trainer#loss_function")
        logits = network(torch.randn(2, channels, 48, 48))
        assert logits.shape == (2, 1, 48, 48)
        loss(logits, torch.ones_like(logits)).backward()
        seen.add((str(network), getattr(loss, "dice_weight", None)))
    assert len(seen) == len(variants) >= 4


def test_a_study_resumes_and_reports_what_its_runs_scored(polyp_data, tmp_path, monkeypatch):
    net = {"_target_": "monai.networks.nets.SegResNet", "spatial_dims": 2, "in_channels": 3, "out_channels": 1}
    variants = {ODD: {"variant": "M1"}, "full": {}, "other": {"network_def": net}}
    study = write_study(tmp_path, variants, reference="full", settings=TINY_POLYP | {"epochs": 9})
    command = ["compare", "sdaformer", "--study", str(study), "--dataset_dir", str(polyp_data), "--epochs", "2"]
    command += ["-o", str(out := tmp_path / "$out"), "--seeds", "0", "1", "--set", "learning_rate=0.01"]
    command += ["--set", "threshold=0.3", "--set", "augment=false"]
    epochs, show = [], Progress._epoch

    def stop_in_the_second_run(self, engine):
        epochs.append(engine.state.epoch)
        show(self, engine)
        if len(epochs) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "_epoch", stop_in_the_second_run)
    assert (main(command), main(command)) == (130, 0)
    assert epochs == [1, 2] * 6
    less, full, other = rows = table(out / "results.csv")
    assert [row["variant"] for row in rows] == [f"'{ODD}", "full", "other"]
    means = [load(out / "full" / f"seed{seed}" / "evaluation" / "scores.json")["mean"] for seed in (0, 1)]
    assert means[0] != means[1]
    assert all(float(full[key]) == pytest.approx((means[0][key] + means[1][key]) / 2, abs=1e-5) for key in means[0])
    assert float(less["difference"]) == pytest.approx(float(less["dice"]) - float(full["dice"]), abs=1e-5)
    assert float(less["parameters"]) < float(full["parameters"]) and float(other["training_seconds"]) > 0
    assert load(out / "other" / "seed0" / "run" / "configs" / "metadata.json")["name"] == "SegResNet"
    page = (out / "report.html").read_text()
    assert "<b>" not in page and page.count("<figure>") == 3 * 3
    before = stamp(walk(out / "full" / "seed0" / "run"))
    assert main([*command, "--epochs", "3"]) == main([*command, "--folds", "2"]) == 1
    assert main(command) == 0
    assert (len(epochs), stamp(walk(out / "full" / "seed0" / "run"))) == (12, before)
    alone = TINY_POLYP | {"learning_rate": 0.01, "threshold": 0.3, "augment": False, "seed": 1}
    run("sdaformer", "train.json", dataset_dir=polyp_data, output_dir=tmp_path / "alone", **alone)
    assert checksum(tmp_path / "alone/models/model.pt") == checksum(out / "full/seed1/run/models/model.pt")


def test_folds_score_every_patient_and_segment_takes_their_runs(lung_data, tmp_path):
    data = shutil.copytree(lung_data, tmp_path / "data")
    study = write_study(tmp_path, {"full": {}, "wild": {"learning_rate": 1e30, "clip": None}})
    failure = refusal(compare, "cpcatnet", study, data, tmp_path / "out", folds=2, settings=TINY_LUNG)
    assert (
        failure.startswith(("wild: the loss is nan", "wild: the loss is inf")) and "1 of 2 variants failed" in failure
    )
    assert [(row["variant"], row["cases"]) for row in table(tmp_path / "out" / "results.csv")] == [("full", "8")]
    assert list((tmp_path / "out").rglob("*.npy")) == []
    scan = data / "images" / "case0.nii.gz"
    assert "mean of 2 runs" in lesionseg.segment(scan, tmp_path / "masks", tmp_path / "out" / "full")[0]["model"]
    assert "has not finished" in refusal(lesionseg.segment, scan, tmp_path / "masks", tmp_path / "out" / "wild")


@pytest.mark.parametrize("kind", ["lung", "polyp"])
def test_several_runs_give_the_mask_of_their_mean_probability(request, tmp_path, kind):
    own, shipped = request.getfixturevalue(f"{kind}_run"), "cpcatnet" if kind == "lung" else "sdaformer"
    image = walk(request.getfixturevalue(f"{kind}_data") / "images")[0]
    alone = [lesionseg.load(name)(image).probability for name in (own, shipped)]
    expected = (alone[0] + alone[1]) / 2 > 0.5
    assert not any(np.array_equal(expected, one > 0.5) for one in alone)
    command = ["segment", str(image), "-o", str(tmp_path), "--bundle", str(own)]
    assert main(command) == main([*command, "--bundle", shipped]) == 0
    (mask,) = tmp_path.glob("*/mask.*")
    assert np.array_equal(read_label(mask).voxels if kind == "lung" else read_mask(mask), expected)
    assert "cannot be averaged" in refusal(lesionseg.segment, image, tmp_path, ["cpcatnet", "sdaformer"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"variants": {"a": {}, "b": {"epoch": 1}}}', "b: --epoch is not a setting"),
        ('{"variants": {"a": {}, "b": {"variant": "M9"}}}', "no variant 'M9'"),
        ('{"variants": {"a": {}, "b": {"schedule": "cosine"}}}', "b: no schedule 'cosine'"),
        ('{"variants": {"b": {"clip": "tight"}}}', "b: "),
        ('{"variants": {"a": {}, "a": {"epochs": 1}}}', "has 'a' twice"),
        ('{"variants": {"a b": {}, "A/B": {}}}', "has 'a_b' twice"),
        ('{"variants": {"a": {"dataset_dir": "x"}}}', "cannot set dataset_dir"),
        ('{"variants": {"a": {}}, "reference": "b"}', "reference 'b' is not among"),
        ('{"variants": {"a": {}}, "setting": {}}', "no key 'setting'"),
        ('{"variants": {"a": {"speck_peak": "0,8"}}}', 'speck_peak is the text "0,8"'),
        ('{"variants": {"a": {}}, "settings": {"learning_rate": NaN}}', "learning_rate is nan"),
        ('{"variants": ["a"]}', 'needs "variants"'),
        ('{"variants": {"a": {},}}', "cannot be read as JSON"),
        (None, "choose from ablation, baselines, loss-weight"),
    ],
)
def test_a_bad_study_is_refused_before_anything_is_trained(polyp_data, tmp_path, text, cause):
    if text:
        (tmp_path / "mine.json").write_text(text)
    assert cause in refusal(
        compare, "sdaformer", tmp_path / "mine.json", polyp_data, tmp_path / "out", settings=TINY_POLYP
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_study_reads_as_windows_editors_save_it(tmp_path, encoding):
    (tmp_path / "mine.json").write_text(json.dumps({"variants": {"größer": {}}}, ensure_ascii=False), encoding)
    assert read_study(tmp_path / "mine.json", find_bundle("cpcatnet")).reference == "größer"


def test_a_whole_number_may_have_a_point_and_a_description_may_be_null(tmp_path):
    study = read_study(write_study(tmp_path, {"a": {"epochs": 2.0}}, description=None), find_bundle("cpcatnet"))
    assert (repr(study.variants), study.description) == ("{'a': {'epochs': 2}}", "")


def test_a_folder_of_other_results_is_not_overwritten(polyp_data, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "would overwrite" in refusal(compare, "sdaformer", "ablation", polyp_data, tmp_path, settings=TINY_POLYP)


def test_a_study_knows_its_labels_by_content_and_opens_one_that_knew_their_sizes(polyp_data, tmp_path):
    data, out = shutil.copytree(polyp_data, tmp_path / "data"), tmp_path / "out"
    study = write_study(tmp_path, {"a": {}}, settings=TINY_POLYP | {"epochs": 1})
    rows = compare("sdaformer", study, data, out)
    sizes = [
        (split, case.name, case.image.stat().st_size, case.label.stat().st_size)
        for split in SPLITS
        for case in read_split(data, split)
    ]
    trial = load(record := out / "a" / "seed0" / "trial.json")
    write_json(record, {"settings": trial["settings"], "data": digest(sizes), "seconds": trial["seconds"]})
    assert compare("sdaformer", study, data, out)[0]["dice"] == rows[0]["dice"]
    label = read_split(data, "test")[0].label
    label.write_bytes(label.read_bytes()[::-1])
    assert "other cases, labels or folds" in refusal(compare, "sdaformer", study, data, out)
    write_json(out / "study.json", {"format": 2})
    assert "is of format 2" in refusal(compare, "sdaformer", study, data, out)
