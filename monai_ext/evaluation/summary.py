"""From cases' scores to means, for all cases and for each test set."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

Scores = dict[str, float]


def cases_by_set(names: Iterable[str]) -> dict[str, list[str]]:
    """A case named `SET/NAME` belongs to that test set."""
    sets: dict[str, list[str]] = {}
    for name in names:
        if "/" in name:
            sets.setdefault(name.rpartition("/")[0], []).append(name)
    return sets


def summarise(cases: Mapping[str, Scores]) -> dict[str, Any]:
    """Every case counts in every mean."""
    return {
        "mean": _mean(list(cases.values())),
        "sets": {name: _mean([cases[case] for case in group]) for name, group in cases_by_set(cases).items()},
        "cases": dict(cases),
    }


def mean_rows(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A table of the means: a row for each test set, then one for all cases."""
    sets = cases_by_set(summary["cases"])
    rows = [{"set": name, "cases": len(sets[name]), **scores} for name, scores in summary["sets"].items()]
    return [*rows, {"set": "all", "cases": len(summary["cases"]), **summary["mean"]}]


def as_text(rows: Sequence[Mapping[str, Any]]) -> str:
    """For a terminal: a line a score, a column a row."""
    cells = [
        [key, *(f"{row[key]:.4f}" if isinstance(row[key], float) else str(row[key]) for row in rows)] for key in rows[0]
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in cells)


def _mean(cases: Sequence[Scores]) -> Scores:
    return {key: fmean(scores[key] for scores in cases) for key in cases[0]}
