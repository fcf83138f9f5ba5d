"""`lesionseg segment`: sort the inputs by kind and run each kind's bundle on them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from lesionseg.bundles import SHIPPED, find_bundle, kind_of, workflow
from monai_ext.errors import CasesFailed, InputError, explain


def segment(
    inputs: str | Path | Sequence[str | Path],
    output: str | Path,
    bundle: str | Path | None = None,
    formats: str | Sequence[str] = "nifti",
    device: str = "auto",
    precision: str = "auto",
) -> list[dict[str, Any]]:
    """Outline the lesions in files, folders and zips, and write masks, tables and a report under `output`.

    Args:
        bundle: a run's folder or a shipped bundle's name. By default each input gets the shipped bundle of its kind.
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
    rows: dict[str, dict[str, Any]] = {}
    chosen = None if bundle is None else find_bundle(bundle)
    with closing(Inputs(inputs, skip=output)) as found:
        if chosen is not None:
            jobs = [(chosen, found.of_kind(kind_of(chosen)))]
        else:
            kinds = sorted({case["kind"] for case in found.cases if "kind" in case}) or ["frame"]
            jobs = [(find_bundle(SHIPPED[kind]), found.of_kind(kind)) for kind in kinds]
            jobs[1:] = [(root, [case for case in cases if "kind" in case]) for root, cases in jobs[1:]]
        for root, cases in jobs:
            settings = {"output_dir": output, "device": device, "precision": precision, "results#tables": False}
            settings["formats"] = formats if isinstance(formats, str) else ",".join(formats)
            # An iterator, because a config looks inside lists and would evaluate a file name that starts with `$`.
            run = workflow(root, "inference.json", cases=iter(cases), **settings)
            try:
                run.run()
            except Exception as error:
                if (line := explain(error)) is None:
                    raise
                if not isinstance(error.__cause__, CasesFailed):
                    raise InputError(line) from None
            rows |= {row["case"] + row["input"]: row for row in run.evaluator.rows}
    done = sorted(rows.values(), key=lambda row: row["case"])
    write_tables(output, done)
    if any("error" in row for row in done):
        raise CasesFailed(done)
    return done
