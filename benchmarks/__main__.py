"""The figures of docs/performance.md. Run it with nothing else running.

    python -m benchmarks [PART ...] [--nnunet PYTHON] [--json FILE]

It uses the real collections if LESIONSEG_DATA names them, and phantoms otherwise.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

import torch

from benchmarks import commands, epoch, gpu, lung_scan, nnunet, polyp_frames
from benchmarks.inputs import Inputs
from benchmarks.timing import Row, machine
from monai_ext.files import write_json


def main() -> None:
    parts: dict[str, Callable[[Inputs], Iterable[Row]]] = {
        "scan": lung_scan.against_stock,
        "nnunet": lambda inputs: nnunet.against_nnunet(inputs, options.nnunet),
        "epoch": epoch.against_stock,
        "frames": polyp_frames.against_plain_loop,
        "commands": commands.each_command,
        "scale": commands.at_ten_times,
        "gpu": lambda inputs: chain(gpu.against_eager(), polyp_frames.against_plain_loop(inputs, "cuda")),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--nnunet", type=Path, metavar="PYTHON", help="of an environment that has nnunetv2")
    parser.add_argument("--json", type=Path, default=Path("results/bench.json"), metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    lacking = {"nnunet": not options.nnunet and "no --nnunet", "gpu": not torch.cuda.is_available() and "no GPU"}
    real = Path(data) if (data := os.environ.get("LESIONSEG_DATA")) else None
    rows = [machine() | {"data": "real" if real else "phantoms"}]
    _show(rows[0])
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(Path(folder), real)
        for name in options.parts or parts:
            for row in [{"job": name, "not_measured": lacking[name]}] if lacking.get(name) else parts[name](inputs):
                _show(row)
                rows.append(row)
                write_json(options.json, rows)


def _show(row: Row) -> None:
    cells = (f"{key} {round(value, 3) if isinstance(value, float) else value}" for key, value in row.items())
    print(" | ".join(cells).removeprefix("job "), flush=True)


if __name__ == "__main__":
    main()
