"""`lesionseg compare`: train and evaluate a study's variants on the same cases, and report them side by side."""

from __future__ import annotations

import gc
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from data_prep.folds import make_folds
from lesionseg.bundles import find_bundle, kind_of
from lesionseg.studies import check_settings, folder_name, read_study
from lesionseg.trials import Trial
from monai_ext.datalist import SPLITS, read_split
from monai_ext.errors import InputError, cause_of, whole_number
from monai_ext.evaluation.comparison import Outcome
from monai_ext.evaluation.comparison_report import write_comparison
from monai_ext.files import read_json, unique_names, write_json

log = logging.getLogger(__name__)
STUDY_FORMAT = 1
_MACHINE = ("device", "precision", "workers")


def compare(
    bundle: str | Path,
    study: str | Path,
    dataset_dir: Path,
    output: Path,
    seeds: Sequence[int] = (0,),
    folds: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Returns the rows of `output/results.csv`. What an earlier call has finished there is not done again.

    Args:
        folds: cross-validate by patient; by default the data set's own split is used.
        settings: overrides of `train.json` for every variant. A variant's own come first.

    Raises:
        InputError: before any training if the study cannot start; if a variant fails, after the others have run.
    """
    root, given = find_bundle(bundle), dict(settings or {})
    check_settings("--set", given)
    plan = read_study(study, root)
    common = plan.settings | given
    machine = {key: common.pop(key) for key in _MACHINE if key in common}
    seeds = [whole_number("a seed", seed, least=0) for seed in dict.fromkeys(seeds)]
    if folds is None:
        parts = {"": {split: read_split(dataset_dir, split, required=split != "validation") for split in SPLITS}}
    else:
        parts = {f"-fold{n}of{folds}": splits for n, splits in enumerate(make_folds(dataset_dir, folds), 1)}

    def trials_of(name: str, seed: int) -> list[Trial]:
        home, own = output / folder_name(name), common | plan.variants[name] | {"seed": seed}
        return [Trial(home / f"seed{seed}{part}", root, dataset_dir, parts[part], own, machine) for part in parts]

    trials = {name: [trials_of(name, seed) for seed in seeds] for name in plan.variants}
    costs = {name: _checked_cost(name, by_seed) for name, by_seed in trials.items()}
    _claim(output, {"format": STUDY_FORMAT, "kind": kind_of(root), "folds": folds})
    outcomes, failed = {}, {}
    for name in sorted(trials, key=lambda name: name != plan.reference):  # Without it there is nothing to report.
        try:
            outcomes[name] = _outcome(trials[name], costs[name])
        except Exception as error:
            failed[name] = cause_of(error)
            if name == plan.reference:
                raise InputError(f"{name}: {failed[name]}") from None
            log.warning("%s failed: %s", name, failed[name])
    rows = write_comparison(
        output,
        {name: outcomes[name] for name in trials if name in outcomes},
        plan.reference,
        title=f"{read_json(root / 'configs' / 'metadata.json')['name']}: {plan.name}",
        description=plan.description,
        settings=common | ({"folds": folds} if folds else {}),
        failed=failed,
        scans=kind_of(root) == "scan",
    )
    for name, cause in failed.items():
        raise InputError(f"{name}: {cause} ({len(failed)} of {len(trials)} variants failed; see {output}/report.html)")
    return rows


def _checked_cost(name: str, by_seed: list[list[Trial]]) -> dict[str, Any]:
    for trials in by_seed:
        for trial in trials:
            trial.check()
    try:
        return by_seed[0][0].cost()
    except Exception as error:
        raise InputError(f"{name}: {cause_of(error)}") from None


def _claim(output: Path, identity: dict[str, Any]) -> None:
    if (record := output / "study.json").exists():
        if (earlier := read_json(record)) != identity:
            folds = f"--folds {earlier['folds']}" if earlier["folds"] else "no --folds"
            raise InputError(f"{output}: holds a study of {earlier['kind']}s with {folds}; choose another folder")
    elif any((output / name).exists() for name in ("results.csv", "report.html", "plot.png")):
        raise InputError(f"{output}: holds files that a study would overwrite; choose another folder")
    write_json(record, identity)


def _outcome(by_seed: list[list[Trial]], cost: dict[str, Any]) -> Outcome:
    seeds, previews = [], dict[str, Path]()
    for trials in by_seed:
        tested = []
        for trial in trials:
            log.info("== %s", trial.folder)
            tested += [(trial.folder / "evaluation", name, scores) for name, scores in trial.run()]
            gc.collect()  # A workflow is full of cycles, which hold its network.
        names = unique_names(name for _, name, _ in tested)  # Two folds may each have a case of one name.
        seeds.append({name: scores for name, (_, _, scores) in zip(names, tested, strict=True)})
        previews = previews or {
            name: at / own / "preview.png" for name, (at, own, _) in zip(names, tested, strict=True)
        }
    seconds = fmean(trial.training_seconds() for trials in by_seed for trial in trials)
    return Outcome(seeds, previews, cost | {"training_seconds": seconds})
