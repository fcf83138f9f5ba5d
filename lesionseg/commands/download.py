"""Fetch a public collection, after showing its size and licence."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("collection", choices=["lung1"])
    parser.add_argument("output", type=Path, metavar="DIR")
    parser.add_argument("--patients", type=int, metavar="N", help="only the first N")
    parser.add_argument("--dry-run", action="store_true", help="show the size and the licence, and fetch nothing")


def run(arguments: argparse.Namespace) -> None:
    from data_prep.download import download_lung1

    def agree() -> bool:
        return not arguments.dry_run and (not sys.stdin.isatty() or input("Go on? [Y/n] ").strip().lower()[:1] in "y")

    download_lung1(arguments.output, arguments.patients, agree)
