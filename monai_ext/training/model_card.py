"""What a run says about itself: its curves and its model card."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from monai_ext.bundle_folder import read_config
from monai_ext.files import atomic, read_json
from monai_ext.training.run_configs import MACHINE_SETTINGS, PATH_SETTINGS

if TYPE_CHECKING:
    from monai_ext.training.run import Run


def plot_curves(history: Sequence[dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(8, 3))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.16, top=0.9)
    for axes, key, title in zip(
        figure.subplots(1, 2), ("loss", "validation_dice"), ("Training loss", "Validation Dice"), strict=True
    ):
        rows = [row for row in history if key in row]
        axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], marker=".")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    with atomic(path) as partial:
        figure.savefig(partial, dpi=100)


def model_card(run: Run, hardware: str) -> str:
    """Markdown without case names or paths, so that it can be shared with the weights."""
    metadata, best = read_json(run.folder / "configs" / "metadata.json"), run.best()
    training, validation = run.case_counts
    choice = (
        f"the best on {validation} validation cases, with a mean Dice of {best['validation_dice']:.3f}. "
        "That score chose the weights, so it flatters them"
        if "validation_dice" in best
        else "the last, since there were no validation cases"
    )
    # A setting of the user's own may hold anything, so only the bundle's are shown.
    shown = read_config(run.source, "train.json").keys() - {*PATH_SETTINGS, *MACHINE_SETTINGS}
    settings = {key: value for key, value in run.resolved.settings.items() if key in shown}
    parents = [
        f"- {parent['name']} (SHA-256 {parent['sha256'][:12]}). "
        f"Data: {parent['data_source']}. Terms: {parent['terms']}."
        for parent in metadata["parents"]
    ]
    kept = f"those of epoch {best['epoch']}" if best["epoch"] else "the starting ones, which no epoch beat"
    return "\n".join(
        [
            f"# {metadata['name']}: a training run",
            "",
            metadata["description"],
            "",
            "For research and education only. Not a medical device. The training data's terms apply to the weights.",
            "",
            *(["They descend from these weights, whose terms apply too:", "", *parents, ""] if parents else []),
            f"{'Fine-tuned' if parents else 'Trained'} on {training} cases ({hardware}). "
            f"The weights are {kept}: {choice}. For a score to report, run this here:",
            "",
            "    python -m monai.bundle run evaluation --config_file configs/evaluate.json",
            "",
            "![Loss and validation Dice by epoch](../curves.png)",
            "",
            "| Setting | Value |",
            "|---|---|",
            *(f"| `{key}` | `{json.dumps(value, default=str)}` |" for key, value in settings.items()),
            "",
        ]
    )
