"""Make a model-zoo zip of a run or a shipped bundle."""

from __future__ import annotations

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="a run's folder, cpcatnet or sdaformer")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE.zip")


def run(arguments: argparse.Namespace) -> None:
    from lesionseg.packing import pack

    print(f"{arguments.output}: SHA-256 {pack(arguments.bundle, arguments.output)}")
