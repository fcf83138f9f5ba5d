"""The `lesionseg` command."""

from __future__ import annotations

import argparse
import logging
import signal
import sys
from collections.abc import Sequence

from lesionseg.commands import bundle, compare, download, label, pack, prepare, score, segment, upgrade
from monai_ext import __version__
from monai_ext.errors import STOPPED, explain

COMMANDS = (segment, download, prepare, score, label, compare, pack, upgrade, bundle)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    logging.basicConfig(format="%(message)s", stream=sys.stdout)
    for name in ("data_prep", "lesionseg", "monai_ext"):
        logging.getLogger(name).setLevel(logging.INFO)
    for name in ("ignite", "monai.transforms", "tifffile", "nibabel"):  # They repeat what we report.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that half-written files are removed.
    try:
        arguments.action(arguments)
    except KeyboardInterrupt:
        print(STOPPED, file=sys.stderr)
        return 130
    except Exception as error:
        if (line := explain(error)) is None:
            raise
        print(f"error: {line}", file=sys.stderr)
        return 1
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lesionseg", description="Outline lung tumours in CT and polyps in colonoscopy."
    )
    parser.add_argument("--version", action="version", version=f"lesionseg {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMANDS:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(action=module.run)
    return parser
