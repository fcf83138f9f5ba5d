"""How far this CPU's bf16 or shortcuts move a polyp model's masks and scores from those of exact arithmetic.

python -m benchmarks.shortcuts data/polyp [--bundle RUN] [--split test]
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

import lesionseg
from monai_ext.datalist import read_split
from monai_ext.evaluation.metrics import overlap_scores
from monai_ext.io.label_images import read_mask
from monai_ext.polyp.shortcuts import Shortened


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset_dir", type=Path)
    parser.add_argument("--bundle", default="sdaformer")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    exact, short = (lesionseg.load(options.bundle, "cpu", name) for name in ("fp32", "auto"))
    tries, sets = [], defaultdict(list)
    if shortened := isinstance(short.network, Shortened):
        short.network.exact.head.register_forward_hook(lambda *_: tries.append(True))
    print(f"{short.hardware}{', with shortcuts' * shortened}, against fp32")
    for case in read_split(options.dataset_dir, options.split):
        tries.clear()
        masks = [model(case.image).mask for model in (exact, short)]
        label = read_mask(case.labelled_files()[1])
        scores = [overlap_scores(*pair)["dice"] for pair in (masks, (masks[0], label), (masks[1], label))]
        for name in {case.test_set or "all", "all"}:
            sets[name].append(
                (*scores, len(tries) > 1, masks[0].any() > masks[1].any(), masks[0].any() < masks[1].any())
            )
    for name, rows in sorted(sets.items()):
        agreement, exactly, shortly, redone, lost, gained = np.array(rows).T
        print(
            f"{name}: {len(rows)} frames, Dice {exactly.mean():.4f} exact and {shortly.mean():.4f} by default; "
            f"masks agree at {agreement.mean():.4f}, {(agreement < 0.9).sum()} under 0.9, least {agreement.min():.3f}; "
            f"{lost.sum():.0f} became empty and {gained.sum():.0f} ceased to be; {redone.sum():.0f} were done again"
        )


if __name__ == "__main__":
    main()
