"""Turn a labelled collection into a data set for training."""

from __future__ import annotations

import argparse
from collections import Counter
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=["lung", "ct", "polyp"], help="ct: a lesion outside the lungs")
    parser.add_argument("source", type=Path, metavar="SRC", help="the collection's folder")
    parser.add_argument("output", type=Path, nargs="?", metavar="OUT", help="default: data/KIND")
    parser.add_argument("--roi", metavar="NAME", help="the structure to take (default: GTV-1), or a label's value")
    parser.add_argument("--seed", type=int, default=0, help="of the split (default: 0)")


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output or Path("data", arguments.kind)
    if arguments.kind != "polyp":
        from data_prep.lung import prepare_lung

        prepared = prepare_lung(arguments.source, output, arguments.roi, arguments.seed)
    else:
        from data_prep.polyp import prepare_polyp

        prepared = prepare_polyp(arguments.source, output, arguments.seed)
    counts = Counter(row["split"] for row in prepared.used)
    print(
        f"{output / 'datalist.json'}: {counts['training']} training, {counts['validation']} validation and "
        f"{counts['test']} test cases; {len(prepared.rows) - len(prepared.used)} skipped. See {output / 'report.csv'}"
    )
