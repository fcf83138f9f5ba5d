"""Train and evaluate a study's variants, and report them side by side."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from lesionseg.commands import add_device, import_networks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="cpcatnet, sdaformer or a bundle's folder")
    parser.add_argument("--study", required=True, help="ablation, loss-weight, baselines or your own JSON file")
    parser.add_argument("--dataset_dir", required=True, type=Path, metavar="DIR", help="a prepared data set")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="folder for runs and report")
    parser.add_argument("--preset", help="default: paper")
    parser.add_argument("--epochs", type=int, metavar="N", help="default: the preset's")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], metavar="N", help="a run for each (default: 0)")
    parser.add_argument("--folds", type=int, metavar="K", help="cross-validate by patient")
    parser.add_argument(
        "--set", type=_setting, action="append", default=[], metavar="KEY=VALUE", help="any setting of train.json"
    )
    add_device(parser)


def run(arguments: argparse.Namespace) -> None:
    import_networks()
    from lesionseg.comparing import compare
    from monai_ext.evaluation.summary import as_text

    given = {key: getattr(arguments, key) for key in ("preset", "epochs", "device")}
    settings = {key: value for key, value in given.items() if value not in (None, "auto")}
    rows = compare(
        arguments.bundle,
        arguments.study,
        arguments.dataset_dir,
        arguments.output,
        arguments.seeds,
        arguments.folds,
        settings | dict(arguments.set),
    )
    print(as_text([{key: row[key] for key in ("variant", "dice", "difference")} for row in rows]))
    print(f"report: {arguments.output / 'report.html'}")


def _setting(text: str) -> tuple[str, object]:
    """A value is a literal such as 3, false or [1, 2], or else text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value
