"""Rewrite the configs of a run or pack of an earlier format, and keep the old ones."""

from __future__ import annotations

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a run or of an unzipped pack")


def run(arguments: argparse.Namespace) -> None:
    from lesionseg.upgrading import upgrade

    kept = upgrade(arguments.run)
    print(f"{arguments.run}: " + (f"upgraded; the old configs are in {kept}" if kept else "is up to date"))
