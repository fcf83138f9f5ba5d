"""`lesionseg compare`: train and evaluate a study's variants on the same cases, and report them side by side."""

from __future__ import annotations

import gc
import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from data_prep.folds import make_folds
from lesionseg.bundles import find_bundle, kind_of
from lesionseg.studies import Study, checked_settings, folder_name, read_study
from lesionseg.trials import Trial
from monai_ext.content import CHECKSUMS, Contents
from monai_ext.datalist import SPLITS, read_split
from monai_ext.errors import InputError, explain, failure_of, first_line, root_cause, whole_number, without_paths
from monai_ext.evaluation.comparison import Outcome
from monai_ext.evaluation.comparison_report import write_comparison
from monai_ext.files import check_format, read_json, unique_names, write_json
from monai_ext.io.scratch import scratch_folder, sweep_scratch
from monai_ext.store import check_writable, locked

log = logging.getLogger(__name__)
STUDY_FORMAT = 1
_MACHINE = ("device", "precision", "workers")
#: For each variant and each of its seeds, a trial a fold.
Trials = Mapping[str, list[list[Trial]]]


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
    root, given = find_bundle(bundle), checked_settings("--set", settings or {})
    plan, identity = read_study(study, root), {"format": STUDY_FORMAT, "kind": kind_of(root), "folds": folds}
    _check_folder(output, identity)
    common = plan.settings | given
    machine = {key: common.pop(key) for key in _MACHINE if key in common}
    seeds = [whole_number("a seed", seed, least=0) for seed in dict.fromkeys(seeds)]
    if folds is None:
        parts = {"": {split: read_split(dataset_dir, split, required=split != "validation") for split in SPLITS}}
    else:
        parts = {f"-fold{n}of{folds}": splits for n, splits in enumerate(make_folds(dataset_dir, folds), 1)}

    contents = Contents(output / CHECKSUMS)

    def trials_of(name: str, seed: int) -> list[Trial]:
        home, own = output / folder_name(name), common | plan.variants[name] | {"seed": seed}
        return [
            Trial(home / f"seed{seed}{part}", root, dataset_dir, parts[part], own, machine, contents) for part in parts
        ]

    trials = {name: [trials_of(name, seed) for seed in seeds] for name in plan.variants}
    _check_trials(trials)
    costs = _checked_costs(trials)
    with locked(output / ".lesionseg.lock"):
        # Another call may have begun some while this one waited.
        _check_folder(output, identity)
        _check_trials(trials)
        write_json(output / "study.json", identity)
        contents.save()
        settings = {key: _shown(value) for key, value in common.items()} | ({"folds": folds} if folds else {})
        return _run(output, root, plan, trials, costs, settings)


def _run(
    output: Path, root: Path, plan: Study, trials: Trials, costs: Mapping[str, Any], settings: Mapping[str, Any]
) -> list[dict[str, Any]]:
    outcomes, failed = {}, {}
    for name in sorted(trials, key=lambda name: name != plan.reference):  # Without it there is nothing to report.
        try:
            outcomes[name] = _outcome(trials[name], costs[name])
        except Exception as error:
            check_writable(output)
            failed[name] = failure_of(error, "it").removeprefix("it: ")
            if name == plan.reference:
                raise InputError(f"{name}: {failed[name]}") from None
            log.warning("%s failed: %s", name, failed[name])
    paths = [output, trials[plan.reference][0][0].dataset_dir]
    rows = write_comparison(
        output,
        {name: outcomes[name] for name in trials if name in outcomes},
        plan.reference,
        title=f"{read_json(root / 'configs' / 'metadata.json')['name']}: {plan.name}",
        description=plan.description,
        settings=settings,
        failed={name: without_paths(cause, paths) for name, cause in failed.items()},
        scans=kind_of(root) == "scan",
    )
    for name, cause in failed.items():
        raise InputError(f"{name}: {cause} ({len(failed)} of {len(trials)} variants failed; see {output}/report.html)")
    return rows


def _shown(setting: object) -> object:
    """A report names no path."""
    return (
        "(a file)"
        if isinstance(setting, (str, Path)) and os.sep in str(setting) and os.path.lexists(setting)
        else setting
    )


def _check_trials(trials: Trials) -> None:
    for by_seed in trials.values():
        for trial in itertools.chain(*by_seed):
            trial.check()


def _checked_costs(trials: Trials) -> dict[str, dict[str, Any]]:
    """Builds every variant's network, and then takes a training step with each that is still to be trained."""
    costs = {}
    for name, by_seed in trials.items():
        with _naming(name):
            costs[name] = by_seed[0][0].cost()
    sweep_scratch()
    with scratch_folder() as scratch:
        for name, by_seed in trials.items():
            if trial := next((trial for trial in itertools.chain(*by_seed) if not trial.is_trained()), None):
                log.info("checking the settings of %s", name)
                with _naming(name):
                    trial.rehearse(scratch / folder_name(name))
                gc.collect()
    return costs


@contextmanager
def _naming(variant: str) -> Iterator[None]:
    """Before any training, whatever goes wrong comes of the variant's settings."""
    try:
        yield
    except Exception as error:
        cause = explain(error) or f"cannot be trained ({first_line(root_cause(error))}); check its settings"
        raise InputError(f"{variant}: {cause}") from None


def _check_folder(output: Path, identity: dict[str, Any]) -> None:
    if (record := output / "study.json").exists():
        check_format(record, earlier := read_json(record), STUDY_FORMAT)
        if not isinstance(earlier, dict) or earlier.keys() != identity.keys():
            raise InputError(f"{record}: is not the record of a study, which would overwrite it; choose another folder")
        if earlier != identity:
            folds = f"--folds {earlier['folds']}" if earlier["folds"] else "no --folds"
            raise InputError(f"{output}: holds a study of {earlier['kind']}s with {folds}; choose another folder")
    elif any((output / name).exists() for name in ("results.csv", "report.html", "plot.png")):
        raise InputError(f"{output}: holds files that a study would overwrite; choose another folder")
    check_writable(output, make=False)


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
