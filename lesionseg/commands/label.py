"""Serve a folder of scans or frames to annotators through MONAI Label."""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path

from lesionseg.commands import add_device, import_networks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("studies", type=Path, metavar="STUDIES", help="folder of volumes or of images")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="where to listen (default: this machine only); any other lets in all who reach it",
    )
    parser.add_argument("--allow-origin", action="append", default=[], metavar="URL", help="a web viewer to let in")
    parser.add_argument("--allow-anyone", action="store_true", help="let in this machine's other users too")
    parser.add_argument("--bundle", metavar="NAME_OR_DIR", help="a run's folder (default: the shipped one that fits)")
    add_device(parser)


def run(arguments: argparse.Namespace) -> None:
    import_networks()
    from lesionseg.label.server import serve

    with contextlib.suppress(KeyboardInterrupt):  # The way to stop it.
        serve(
            arguments.studies,
            arguments.bundle,
            arguments.host,
            arguments.port,
            arguments.device,
            arguments.allow_origin,
            arguments.allow_anyone,
        )
