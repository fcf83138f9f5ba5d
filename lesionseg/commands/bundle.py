"""Print a shipped bundle's folder, for python -m monai.bundle run."""

from __future__ import annotations

import argparse
import shutil
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=["cpcatnet", "sdaformer"])
    parser.add_argument("--copy", type=Path, metavar="DIR", help="copy it to this new folder, to edit it")


def run(arguments: argparse.Namespace) -> None:
    from monai_ext.files import shipped

    folder = shipped(arguments.name)
    print(shutil.copytree(folder, arguments.copy) if arguments.copy else folder)
