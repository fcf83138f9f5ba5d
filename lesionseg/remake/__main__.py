"""Train a shipped bundle's weights again, into OUT/model.pt. The same command goes on after a stop."""

from __future__ import annotations

import argparse
import logging
from pathlib import Path

from lesionseg.remake.lung import remake_cpcatnet
from lesionseg.remake.polyp import remake_sdaformer
from lesionseg.remake.stages import Stages
from monai_ext.errors import show_input_errors_plainly

RECIPES = {"cpcatnet": remake_cpcatnet, "sdaformer": remake_sdaformer}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lesionseg.remake", description=__doc__)
    parser.add_argument("bundle", choices=RECIPES)
    parser.add_argument("data", type=Path, metavar="DATA", help="the collections, laid out as docs/weights.md says")
    parser.add_argument("out", type=Path, metavar="OUT")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    for name in ("lesionseg", "monai_ext"):
        logging.getLogger(name).setLevel(logging.INFO)
    show_input_errors_plainly()
    print(RECIPES[arguments.bundle](arguments.data.resolve(), Stages(arguments.bundle, arguments.out.resolve())))


if __name__ == "__main__":
    main()
