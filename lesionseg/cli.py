"""The `lesionseg` command. Each action imports what it needs, so that help and usage errors come at once."""

from __future__ import annotations

import argparse
import contextlib
import gc
import json
import logging
import shutil
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from monai_ext import __version__
from monai_ext.errors import STOPPED, explain


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    logging.basicConfig(format="%(message)s", stream=sys.stdout)
    for name in ("data_prep", "lesionseg", "monai_ext"):
        logging.getLogger(name).setLevel(logging.INFO)
    for name in ("ignite", "monai.transforms", "tifffile", "nibabel"):  # They repeat what we report.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that unpacked patient files are removed.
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

    def command(name: str, action: object, text: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text)
        added.set_defaults(action=action)
        return added

    segment = command("segment", _segment, "outline the lesions in your own files")
    segment.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="DICOM folder or zip, volume, image or video"
    )
    segment.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="folder for the results")
    segment.add_argument(
        "--bundle",
        action="append",
        metavar="NAME_OR_DIR",
        help="a run's folder; repeat it to average several (default: the shipped one that fits)",
    )
    segment.add_argument("--format", default="nifti", help="for DICOM, any of nifti,seg,rtstruct (default: nifti)")
    segment.add_argument("--precision", default="auto", choices=["auto", "fp32", "bf16", "fp16"], help="fp32 is exact")

    download = command("download", _download, "fetch a public collection, after showing its size and licence")
    download.add_argument("collection", choices=["lung1"])
    download.add_argument("output", type=Path, metavar="DIR")
    download.add_argument("--patients", type=int, metavar="N", help="only the first N")
    download.add_argument("--dry-run", action="store_true", help="show the size and the licence, and fetch nothing")

    prepare = command("prepare", _prepare, "turn a labelled collection into a data set for training")
    prepare.add_argument("kind", choices=["lung", "polyp"])
    prepare.add_argument("source", type=Path, metavar="SRC", help="the collection's folder")
    prepare.add_argument("output", type=Path, nargs="?", metavar="OUT", help="default: data/lung or data/polyp")
    prepare.add_argument("--roi", metavar="NAME", help="the structure to take (default: GTV-1), or a label's value")
    prepare.add_argument("--seed", type=int, default=0, help="of the split (default: 0)")

    score = command("score", _score, "score any method's predictions against labels")
    score.add_argument("predictions", type=Path, metavar="PREDICTIONS")
    score.add_argument("labels", type=Path, metavar="LABELS")
    score.add_argument("--json", type=Path, metavar="FILE", help="write every case's scores here")
    score.add_argument(
        "--protocol", default="default", choices=["default", "pranet"], help="pranet: as polyp papers do"
    )

    label = command("label", _label, "serve a folder of scans or frames to annotators through MONAI Label")
    label.add_argument("studies", type=Path, metavar="STUDIES", help="folder of volumes or of images")
    label.add_argument("--port", type=int, default=8000, help="default: 8000")
    label.add_argument("--host", default="127.0.0.1", help="address to listen on (default: this machine only)")
    label.add_argument("--allow-origin", action="append", default=[], metavar="URL", help="a web viewer to let in")
    label.add_argument("--bundle", metavar="NAME_OR_DIR", help="a run's folder (default: the shipped one that fits)")

    compare = command("compare", _compare, "train and evaluate a study's variants, and report them side by side")
    compare.add_argument("bundle", metavar="BUNDLE", help="cpcatnet, sdaformer or a bundle's folder")
    compare.add_argument("--study", required=True, help="ablation, loss-weight, baselines or your own JSON file")
    compare.add_argument("--dataset_dir", required=True, type=Path, metavar="DIR", help="a prepared data set")
    compare.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="folder for runs and report")
    compare.add_argument("--preset", help="default: paper")
    compare.add_argument("--epochs", type=int, metavar="N", help="default: the preset's")
    compare.add_argument("--seeds", type=int, nargs="+", default=[0], metavar="N", help="a run for each (default: 0)")
    compare.add_argument("--folds", type=int, metavar="K", help="cross-validate by patient")
    compare.add_argument(
        "--set", type=_setting, action="append", default=[], metavar="KEY=VALUE", help="any setting of train.json"
    )
    for runner in (segment, label, compare):
        runner.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")

    pack = command("pack", _pack, "make a model-zoo zip of a run or a shipped bundle")
    pack.add_argument("bundle", metavar="BUNDLE", help="a run's folder, cpcatnet or sdaformer")
    pack.add_argument("-o", "--output", required=True, type=Path, metavar="FILE.zip")

    bundle = command("bundle", _bundle, "print a shipped bundle's folder, for python -m monai.bundle run")
    bundle.add_argument("name", choices=["cpcatnet", "sdaformer"])
    bundle.add_argument("--copy", type=Path, metavar="DIR", help="copy it to this new folder, to edit it")
    return parser


def _setting(text: str) -> tuple[str, object]:
    """A value is a literal such as 3, false or [1, 2], or else text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def _import_networks() -> None:
    """The libraries' many objects never die, so the garbage collector is kept from searching them."""
    if "monai" not in sys.modules:
        gc.disable()
        import monai_ext.inference
        import monai_ext.networks  # noqa: F401

        gc.freeze()
        gc.enable()


def _segment(arguments: argparse.Namespace) -> None:
    from lesionseg.segmenting import segment

    _import_networks()
    segment(
        arguments.inputs, arguments.output, arguments.bundle, arguments.format, arguments.device, arguments.precision
    )


def _download(arguments: argparse.Namespace) -> None:
    from data_prep.download import download_lung1

    def agree() -> bool:
        return not arguments.dry_run and (not sys.stdin.isatty() or input("Go on? [Y/n] ").strip().lower()[:1] in "y")

    download_lung1(arguments.output, arguments.patients, agree)


def _prepare(arguments: argparse.Namespace) -> None:
    output = arguments.output or Path("data", arguments.kind)
    if arguments.kind == "lung":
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


def _score(arguments: argparse.Namespace) -> None:
    from monai_ext.evaluation.score_files import score_files
    from monai_ext.evaluation.summary import as_text, mean_rows
    from monai_ext.files import write_json

    summary = score_files(arguments.predictions, arguments.labels, arguments.protocol)
    if arguments.json:
        write_json(arguments.json, summary)
    print(as_text(mean_rows(summary)))


def _compare(arguments: argparse.Namespace) -> None:
    _import_networks()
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


def _label(arguments: argparse.Namespace) -> None:
    _import_networks()
    from lesionseg.label.server import serve

    with contextlib.suppress(KeyboardInterrupt):  # The way to stop it.
        serve(
            arguments.studies,
            arguments.bundle,
            arguments.host,
            arguments.port,
            arguments.device,
            arguments.allow_origin,
        )


def _pack(arguments: argparse.Namespace) -> None:
    from lesionseg.packing import pack

    print(f"{arguments.output}: SHA-256 {pack(arguments.bundle, arguments.output)}")


def _bundle(arguments: argparse.Namespace) -> None:
    from monai_ext.files import shipped

    folder = shipped(arguments.name)
    print(shutil.copytree(folder, arguments.copy) if arguments.copy else folder)
