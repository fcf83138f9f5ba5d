"""`lesionseg segment`: sort the inputs by kind and run each kind's bundle on them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from lesionseg.bundles import SHIPPED, find_runs, kind_of
from lesionseg.loading import load
from monai_ext.errors import CasesFailed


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
        formats: what to write besides the mask: `probability`, and for DICOM scans `seg` and `rtstruct`.
        precision: `fp32` for exact arithmetic; by default the fastest that the hardware has.

    Returns:
        A row for each case of this call: its name under `case`, which is also its folder's, its `input`, its `lesions`
        and its `doubtful` findings. The tables under `output` also hold the cases of earlier calls.

    Raises:
        CasesFailed: after finishing the other cases; its `rows` are what would have been returned.
        InputError: if nothing could be started.
    """
    from monai_ext.inference.engine import CaseDataset, CaseEvaluator
    from monai_ext.io.inputs import Inputs
    from monai_ext.results.folder import Results

    output = Path(output).expanduser()
    chosen = [] if bundle is None else find_runs(bundle)
    results, rows = Results(output, formats), []
    with closing(Inputs(inputs, skip=output)) as found:
        kinds = [kind_of(chosen[0])] if chosen else found.kinds() or ["frame"]
        wanted = found.of_kind(*kinds)
        results.expect(len(wanted))
        for kind in kinds:
            # Cases that failed before their kind was known go with the first model.
            cases = [case for case in wanted if (case.kind or kinds[0]) == kind]
            engine = CaseEvaluator(load(chosen or SHIPPED[kind], device, precision), CaseDataset(cases), results)
            with suppress(CasesFailed):
                engine.run()
            rows += engine.rows
    rows.sort(key=lambda row: row["case"])
    if any("error" in row for row in rows):
        raise CasesFailed(rows)
    return rows
