"""`lesionseg segment`: sort the inputs by kind and run each kind's bundle on them."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from lesionseg.bundles import SHIPPED, find_bundle, find_runs, kind_of, workflow
from monai_ext.datalist import Case
from monai_ext.errors import CasesFailed, InputError, cause_of

log = logging.getLogger(__name__)


def segment(
    inputs: str | Path | Sequence[str | Path],
    output: str | Path,
    bundle: str | Path | Sequence[str | Path] | None = None,
    formats: str | Sequence[str] = "nifti",
    device: str = "auto",
    precision: str = "auto",
) -> list[dict[str, Any]]:
    """Outline the lesions in files, folders and zips, and write masks, tables and a report under `output`.

    Args:
        bundle: a run's folder or a shipped bundle's name. By default each input gets the shipped bundle of its kind.
            Several, or a study's folder of one variant, are averaged.
        formats: for DICOM scans, `seg` and `rtstruct` besides `nifti`.
        precision: `fp32` for exact arithmetic; by default the fastest that the hardware has.

    Returns:
        A row a case: its name under `case`, which is also its folder's, and its `lesions`.

    Raises:
        CasesFailed: after finishing the other cases; its `rows` are what would have been returned.
        InputError: if nothing could be started.
    """
    from monai_ext.inference.results import write_tables
    from monai_ext.io.inputs import Inputs

    output = Path(output).expanduser()
    chosen = [] if bundle is None else find_runs(bundle)
    settings = {"output_dir": output, "device": device, "precision": precision, "results#tables": False}
    settings["formats"] = formats if isinstance(formats, str) else ",".join(formats)
    rows = []
    with closing(Inputs(inputs, skip=output)) as found:
        kinds = [kind_of(chosen[0])] if chosen else found.kinds() or ["frame"]
        if others := sum(case.get("kind", kinds[0]) not in kinds for case in found.cases):
            log.warning("%d inputs of another kind are passed over; to outline them, give them on their own", others)
        for kind in kinds:
            # Cases that failed before their kind was known go with the first bundle.
            cases = [case for case in found.of_kind(kind) if kind == kinds[0] or "kind" in case]
            rows += _run(chosen or [find_bundle(SHIPPED[kind])], cases, settings)
    rows.sort(key=lambda row: row["case"])
    write_tables(output, rows)
    if any("error" in row for row in rows):
        raise CasesFailed(rows)
    return rows


def _run(bundles: list[Path], cases: list[Case], settings: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        # An iterator, because a config looks inside lists and would evaluate a file name that starts with `$`.
        run = workflow(bundles[0], "inference.json", cases=iter(cases), **settings)
        if others := [workflow(other, "inference.json", cases=iter(()), **settings) for other in bundles[1:]]:
            _average(run, others)
        run.run()
    except Exception as error:
        line = cause_of(error)
        if not isinstance(error.__cause__, CasesFailed):
            raise InputError(line) from None
    return run.evaluator.rows


def _average(run: Any, others: list[Any]) -> None:
    from monai_ext.inference.ensemble import Averaged

    part = run.parser.get_parsed_content
    part("results").others = [other.parser.get_parsed_content("results") for other in others]
    engine = run.evaluator  # Made after that, since it asks the results which cases are done.
    engine.postprocess = Averaged(engine.postprocess, [other.evaluator for other in others], part("threshold"))
