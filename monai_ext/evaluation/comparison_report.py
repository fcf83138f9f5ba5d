"""A study's `results.csv`, `plot.png` and `report.html`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_ext.evaluation.comparison import Outcome, compare_on, telling_cases
from monai_ext.evaluation.previews import PANEL
from monai_ext.evaluation.report import embedded, write_page
from monai_ext.evaluation.summary import cases_by_set
from monai_ext.files import atomic, write_csv

_PER_SET = ("dice", "dice_low", "dice_high", "difference", "difference_low", "difference_high", "dice_seed_sd")


def write_comparison(
    folder: Path, outcomes: Mapping[str, Outcome], reference: str, **about: Any
) -> list[dict[str, Any]]:
    """Returns the rows of `results.csv`. `about` is the rest of what the page's template shows."""
    tested = list(outcomes[reference].previews)
    groups = {"": tested} | cases_by_set(tested)
    tables = {name: compare_on(cases, outcomes, reference) for name, cases in groups.items()}
    rows = [
        row | {f"{name}/{key}": table[index][key] for name, table in tables.items() if name for key in _PER_SET}
        for index, row in enumerate(tables[""])
    ]
    write_csv(folder / "results.csv", rows)
    _plot(tables[""], reference, folder / "plot.png")
    write_page(
        "comparison.html.jinja",
        folder / "report.html",
        tables=tables,
        outcomes=outcomes,
        reference=reference,
        cases=telling_cases(outcomes, reference),
        plot=embedded(folder / "plot.png"),
        picture=lambda path: embedded(path, (0, 0, PANEL, PANEL) if about["scans"] else None),
        **about,
    )
    return rows


def _plot(rows: Sequence[Mapping[str, Any]], reference: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.2 + 0.35 * len(rows)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    right.axvline(0, color="grey", linewidth=1)
    for axes, key, title in ((left, "dice", "Mean Dice"), (right, "difference", f"Paired difference from {reference}")):
        for place, row in enumerate(rows):
            colour = "black" if row["variant"] == reference else "tab:blue"
            axes.plot([row[f"{key}_low"], row[f"{key}_high"]], [place, place], color=colour)
            axes.plot(row[key], place, "o", color=colour)
        axes.set_title(title, parse_math=False)
        axes.grid(alpha=0.3)
    left.set_yticks(range(len(rows)), [row["variant"] for row in rows], parse_math=False)
    left.set_ylim(len(rows) - 0.5, -0.5)
    with atomic(path) as partial:
        figure.savefig(partial, dpi=110)
