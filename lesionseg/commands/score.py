"""Score any method's predictions against labels."""

from __future__ import annotations

import argparse
from pathlib import Path

_SHOWN = ("dice", "iou", "sensitivity", "precision", "hd95_mm", "predicted_ml", "reference_ml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", type=Path, metavar="PREDICTIONS")
    parser.add_argument(
        "labels", type=Path, metavar="LABELS", help="masks, annotations, RTSTRUCT or SEG, or a prepared data set"
    )
    parser.add_argument("--roi", metavar="LIST", help="the lesion's names, patterns, values or colours, as for prepare")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every case's scores here")
    parser.add_argument(
        "--protocol", default="default", choices=["default", "pranet"], help="pranet: as polyp papers do"
    )


def run(arguments: argparse.Namespace) -> None:
    from monai_ext.evaluation.score_files import score_files
    from monai_ext.evaluation.summary import as_text, mean_rows
    from monai_ext.files import write_json

    summary = score_files(arguments.predictions, arguments.labels, arguments.protocol, arguments.roi)
    if arguments.json:
        write_json(arguments.json, summary)
    print(_case_table(summary["cases"]), as_text(mean_rows(summary)), sep="\n\n")


def _case_table(cases: dict[str, dict[str, float]]) -> str:
    """A line a case, with the scores that fit a terminal."""
    keys = [key for key in _SHOWN if key in next(iter(cases.values()))]
    width = max(map(len, ["case", *cases]))
    lines = [["case".ljust(width), *keys]]
    lines += [[name.ljust(width), *(f"{scores[key]:.4f}" for key in keys)] for name, scores in cases.items()]
    return "\n".join(line[0] + "".join(cell.rjust(14) for cell in line[1:]) for line in lines)
