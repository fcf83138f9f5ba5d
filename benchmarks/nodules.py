"""How many solid nodules a lung model finds, once they are put into the clear lung of real scans.

    python -m benchmarks.nodules SCAN [SCAN ...] [--bundle RUN]

Each scan gets three spheres of each size, and is outlined as it is and with its slices averaged in pairs.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

import lesionseg
from monai_ext.io.in_memory import read_scan
from monai_ext.io.volumes import Volume
from monai_ext.lung.box import find_lung_box

DIAMETERS_MM = (8, 10, 14) * 3
_SOLID_HU, _APART_MM = 30, 35


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scans", nargs="+", type=Path, metavar="SCAN")
    parser.add_argument("--bundle", default="cpcatnet")
    options = parser.parse_args()
    model, found = lesionseg.load(options.bundle, precision="fp32"), defaultdict(list)
    for path in options.scans:
        for slices, scan, centres in with_nodules(read_scan(path)[0].oriented("LPS")):
            mask = model(scan).mask
            for diameter, centre in zip(DIAMETERS_MM, centres, strict=True):
                found[slices, diameter].append(mask[tuple(slice(at - 1, at + 2) for at in centre)].any())
    for (slices, diameter), hits in sorted(found.items()):
        print(f"{slices} slices, {diameter} mm: {sum(hits)} of {len(hits)} found")


def with_nodules(scan: Volume) -> Iterator[tuple[str, Volume, np.ndarray]]:
    """The scan with its nodules and their centres' indices, at its own slice thickness and at twice that."""
    random, voxels, centres = np.random.default_rng(0), scan.voxels.astype(np.float32), []
    box = find_lung_box(scan.voxels, scan.spacing, np.zeros(3)) or (slice(0, None),) * 3
    around = ndimage.uniform_filter(voxels[box], (26 / scan.spacing).round().astype(int))
    in_body = (
        np.maximum.accumulate(voxels[box] > -200, axis=1)
        & np.maximum.accumulate(voxels[box][:, ::-1] > -200, axis=1)[:, ::-1]
    )
    places = np.argwhere(in_body & (around > -920) & (around < -760)) + [side.start for side in box]
    for diameter in DIAMETERS_MM:
        centres.append(centre := places[random.integers(len(places))])
        places = places[np.linalg.norm((places - centre) * scan.spacing, axis=1) > _APART_MM]
        reach = np.ceil(diameter / 2 / scan.spacing).astype(int) + 1
        near = tuple(slice(at - half, at + half + 1) for at, half in zip(centre, reach, strict=True))
        # Five samples a voxel along each axis give the partial volume at the edge.
        offsets = (np.indices(5 * (2 * reach + 1)).T - 5 * reach - 2) / 5 + random.uniform(-0.5, 0.5, 3)
        inside = (np.linalg.norm(offsets * scan.spacing, axis=-1) < diameter / 2).T
        share = ndimage.uniform_filter(inside.astype(np.float32), 5)[2::5, 2::5, 2::5]
        voxels[near] += share * (_SOLID_HU - voxels[near])
    yield "own", Volume(voxels, scan.affine), np.array(centres)
    pairs = (voxels[..., :-1:2] + voxels[..., 1::2]) / 2
    yield "doubled", Volume(pairs, scan.affine @ np.diag([1, 1, 2, 1])), np.array(centres) // (1, 1, 2)


if __name__ == "__main__":
    main()
