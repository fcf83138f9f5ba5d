"""How often a polyp model paints a mask where there is no polyp.

    python -m benchmarks.polyp_free data/polyp [--bundle RUN] [--split test] [--every 2]

Each frame of the split gives one seeded crop that stays clear of its polyps, if it has room for one.
"""

from __future__ import annotations

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import lesionseg
from monai_ext.datalist import read_split
from monai_ext.io.images import read_image, write_image
from monai_ext.io.label_images import read_mask
from monai_ext.polyp.augment import polyp_free_window


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset_dir", type=Path)
    parser.add_argument("--bundle", default="sdaformer")
    parser.add_argument("--split", default="test")
    parser.add_argument("--every", type=int, default=1, help="take every Nth frame")
    options = parser.parse_args()
    sets, painted = {}, defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for number, case in enumerate(read_split(options.dataset_dir, options.split)[:: options.every]):
            if window := polyp_free_window(read_mask(case["label"]), np.random.RandomState(number)):
                write_image(Path(folder, "crops", f"{number}.png"), read_image(case["image"])[window])
                sets[str(number)] = case.get("set", options.split)
        for row in lesionseg.segment(Path(folder, "crops"), Path(folder, "out"), options.bundle, precision="fp32"):
            for name in (sets[row["case"]], "all"):
                painted[name].append(bool(row["lesions"]))
    for name, flags in sorted(painted.items()):
        print(f"{name}: {sum(flags)} of {len(flags)} polyp-free crops got a mask ({np.mean(flags):.1%})")


if __name__ == "__main__":
    main()
