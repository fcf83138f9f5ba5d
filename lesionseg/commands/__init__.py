"""The subcommands of `lesionseg`, a module each: its docstring is the help, with `add_arguments` and `run`.

Each imports what it needs inside `run`, so that help and usage errors come at once.
"""

from __future__ import annotations

import argparse
import gc
import sys


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def import_networks() -> None:
    """The libraries' many objects never die, so the garbage collector is kept from searching them."""
    if "monai" not in sys.modules:
        gc.disable()
        import monai_ext.inference
        import monai_ext.networks  # noqa: F401

        gc.freeze()
        gc.enable()
