"""Several models' scores on the same cases: means, bootstrap intervals and paired differences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.evaluation.summary import Scores

RESAMPLES = 5000


@dataclass(frozen=True)
class Outcome:
    """One variant's results.

    Attributes:
        seeds: for each seed, every case's scores. All variants have the same cases.
        previews: each case's picture, from the first seed.
        facts: whatever else belongs in its row, such as its cost.
    """

    seeds: Sequence[Mapping[str, Scores]]
    previews: Mapping[str, Path]
    facts: Mapping[str, Any]

    def table(self, cases: Sequence[str], score: str = "dice") -> np.ndarray:
        """(seeds, cases)."""
        return np.array([[scores[case][score] for case in cases] for scores in self.seeds])


def interval(values: np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """The 95 % percentile bootstrap interval of the mean. One case gives none."""
    if len(values) < 2:
        return None, None
    random = np.random.default_rng(0)
    means = [values[random.integers(len(values), size=len(values))].mean() for _ in range(RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def compare_on(cases: Sequence[str], outcomes: Mapping[str, Outcome], reference: str) -> list[dict[str, Any]]:
    """A row a variant. A case's score is its mean over the seeds, so the intervals leave out the seeds' own spread."""
    base, rows = outcomes[reference].table(cases).mean(axis=0), []
    for name, outcome in outcomes.items():
        dice = outcome.table(cases)
        row: dict[str, Any] = {"variant": name, "cases": len(cases), "seeds": len(dice)}
        for key, values in (("dice", dice.mean(axis=0)), ("difference", dice.mean(axis=0) - base)):
            row |= dict(zip((key, f"{key}_low", f"{key}_high"), (float(values.mean()), *interval(values)), strict=True))
        row["dice_seed_sd"] = float(dice.mean(axis=1).std(ddof=1)) if len(dice) > 1 else None
        others = [score for score in outcome.seeds[0][cases[0]] if score != "dice"]
        rows.append(row | {score: float(outcome.table(cases, score).mean()) for score in others} | dict(outcome.facts))
    return rows


def telling_cases(outcomes: Mapping[str, Outcome], reference: str) -> dict[str, str]:
    """Up to six cases to draw, each with the rule that chose it."""
    cases = list(outcomes[reference].previews)
    dice = {name: outcome.table(cases)[0] for name, outcome in outcomes.items()}
    order, chosen = np.argsort(dice[reference], kind="stable"), dict[str, str]()
    for share, place in (
        (0, "worst"),
        (0.25, "lower quartile"),
        (0.5, "median"),
        (0.75, "upper quartile"),
        (1, "best"),
    ):
        chosen.setdefault(cases[order[round(share * (len(cases) - 1))]], f"{place} for {reference}")
    chosen.setdefault(cases[np.ptp(list(dice.values()), axis=0).argmax()], "where the variants differ most")
    return chosen
