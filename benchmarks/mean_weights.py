"""Average the weights of a run with those of a run that was fine-tuned from it, as for the shipped polyp weights.

python -m benchmarks.mean_weights FIRST.pt SECOND.pt OUT.pt
"""

from __future__ import annotations

import argparse
from pathlib import Path

import torch

from monai_ext.files import atomic
from monai_ext.inference.weights import read_tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("first", "second", "out"):
        parser.add_argument(name, type=Path)
    paths = parser.parse_args()
    first, second = read_tensors(paths.first), read_tensors(paths.second)
    mean = {name: ((tensor.float() + second[name].float()) / 2).to(tensor.dtype) for name, tensor in first.items()}
    with atomic(paths.out) as partial, partial.open("wb") as file:
        torch.save(mean, file)


if __name__ == "__main__":
    main()
