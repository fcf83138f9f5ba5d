"""Outline the lesions in your own files."""

from __future__ import annotations

import argparse
from pathlib import Path

from lesionseg.commands import add_device, import_networks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="DICOM folder or zip, volume, image or video"
    )
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="folder for the results")
    parser.add_argument(
        "--bundle",
        action="append",
        metavar="NAME_OR_DIR",
        help="a run's folder; repeat it to average several (default: the shipped one that fits)",
    )
    parser.add_argument("--format", default="nifti", help="any of nifti,probability and, for DICOM, seg,rtstruct")
    parser.add_argument("--precision", default="auto", choices=["auto", "fp32", "bf16", "fp16"], help="fp32 is exact")
    add_device(parser)


def run(arguments: argparse.Namespace) -> None:
    from lesionseg.segmenting import segment

    import_networks()
    segment(
        arguments.inputs, arguments.output, arguments.bundle, arguments.format, arguments.device, arguments.precision
    )
