"""Score any method's predictions against labels."""

from __future__ import annotations

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", type=Path, metavar="PREDICTIONS")
    parser.add_argument("labels", type=Path, metavar="LABELS")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every case's scores here")
    parser.add_argument(
        "--protocol", default="default", choices=["default", "pranet"], help="pranet: as polyp papers do"
    )


def run(arguments: argparse.Namespace) -> None:
    from monai_ext.evaluation.score_files import score_files
    from monai_ext.evaluation.summary import as_text, mean_rows
    from monai_ext.files import write_json

    summary = score_files(arguments.predictions, arguments.labels, arguments.protocol)
    if arguments.json:
        write_json(arguments.json, summary)
    print(as_text(mean_rows(summary)))
