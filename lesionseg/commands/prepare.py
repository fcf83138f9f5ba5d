"""Turn a labelled collection into a data set for training."""

from __future__ import annotations

import argparse
from collections import Counter
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=["lung", "ct", "polyp"], help="ct: a lesion outside the lungs")
    parser.add_argument("source", type=Path, metavar="SRC", help="the collection's folder")
    parser.add_argument("output", type=Path, nargs="?", metavar="OUT", help="default: data/KIND")
    parser.add_argument(
        "--roi",
        metavar="LIST",
        help="the lesion's names, patterns, values or colours, such as 'GTV*,Tumor' or 1,2 or '#fa3253' "
        "(default: GTV-1 in DICOM, and else the labels' one class)",
    )
    parser.add_argument("--images", metavar="PATTERN", help="for a layout of your own, such as '{case}/ct.nii.gz'")
    parser.add_argument("--labels", metavar="PATTERN", help="with --images, such as '{case}/{class}.nii.gz'")
    parser.add_argument("--seed", type=int, help="draws the split of new patients (default: 0)")


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output or Path("data", arguments.kind)
    options = {key: getattr(arguments, key) for key in ("roi", "seed", "images", "labels")}
    if arguments.kind == "polyp":
        from data_prep.polyp import prepare_polyp

        prepared = prepare_polyp(arguments.source, output, **options)
    else:
        from data_prep.lung import prepare_lung

        prepared = prepare_lung(arguments.source, output, lungs=arguments.kind == "lung", **options)
    counts = Counter(row["split"] for row in prepared.used)
    print(
        f"{output / 'datalist.json'}: {counts['training']} training, {counts['validation']} validation and "
        f"{counts['test']} test cases; {len(prepared.rows) - len(prepared.used)} skipped. See {output / 'report.csv'}"
    )
