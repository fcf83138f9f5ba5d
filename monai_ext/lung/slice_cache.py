"""Preprocessed slices on disk, so that memory does not grow with the cohort."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose
from scipy import ndimage
from tqdm import tqdm

from monai_ext import distributed
from monai_ext.case import Case
from monai_ext.files import atomic, checksum, digest, read_json, write_json
from monai_ext.lung.ct import REPEATS, spacing_of
from monai_ext.lung.intensity import HU_MEAN_STD
from monai_ext.lung.planes import planes_at

log = logging.getLogger(__name__)
#: Raise it when the same transforms, with the same settings, come to give other slices.
CACHE_VERSION = 1


@dataclass(frozen=True)
class CachedScan:
    """`path` holds a record a slice: the image in 16-bit floats and the label in 0..255."""

    path: Path
    repeats: list[int]
    has_tumour: list[bool]
    hu_mean_std: list[float]
    spacing_mm: list[float]

    def read(self, level: int, offsets_mm: Sequence[float] = (0.0,)) -> dict[str, Any]:
        """A slice with its planes and label. `scan` has all the slices and labels, and reads only those it is asked."""
        slices, labels = scan = _mapped(self.path)
        return {
            "image": planes_at(slices, level + torch.tensor(offsets_mm) / self.spacing_mm[2]),
            "label": labels[level, None].clone(),
            "scan": scan,
            "level": level,
            "offsets_mm": offsets_mm,
            "hu_mean_std": self.hu_mean_std,
            "spacing_mm": self.spacing_mm,
        }

    def tumour(self) -> tuple[torch.Tensor, np.ndarray]:
        """The box around its largest tumour as (HU and 0..1 label, Z, X, Y), and that box's size in mm."""
        box = _cut_out_tumour(self.path).float()
        box[0].mul_(self.hu_mean_std[1]).add_(self.hu_mean_std[0])
        return box, np.array(box.shape[1:]) * np.roll(self.spacing_mm, 1)


@lru_cache(128)
def _cut_out_tumour(path: Path) -> torch.Tensor:
    slices, labels = _mapped(path)
    parts = ndimage.label(labels.numpy() > 127, np.ones((3, 3, 3)))[0]
    largest = np.bincount(parts[parts > 0]).argmax()
    levels, *sides = ndimage.find_objects(parts)[largest - 1]
    box = (levels, *(slice(max(side.start - 3, 0), side.stop + 3) for side in sides))
    return torch.stack([slices[box], labels[box].half() / 255])


@lru_cache(128)
def _mapped(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    records = np.load(path, mmap_mode="c")
    return torch.from_numpy(records["image"]), torch.from_numpy(records["label"])


def cache_scans(
    cases: Sequence[Case], preprocessing: Compose, settings: str, folder: Path, workers: int
) -> list[CachedScan]:
    """Preprocess the cases that `folder` lacks. An entry is named after its files' content and the `settings`."""
    cache = partial(_cache_scan, preprocessing=preprocessing, settings=settings, folder=folder)
    pool = ThreadPoolExecutor(min(max(workers, 2), 4))
    try:
        share = distributed.shard(cases)
        own = list(tqdm(pool.map(cache, share), "caching slices", len(share), leave=False, disable=None))
    finally:
        pool.shutdown(cancel_futures=True)
    if distributed.world_size() == 1:
        return own
    distributed.wait()
    return list(map(cache, cases))  # The other processes' shares are there now, unless each node has its own disk.


def _cache_scan(case: Case, preprocessing: Compose, settings: str, folder: Path) -> CachedScan:
    files = case.labelled_files()
    path = folder / f"{digest(CACHE_VERSION, *map(checksum, files), settings)}.npy"
    about = path.with_suffix(".json")
    if not (path.exists() and about.exists()):
        done = preprocessing({"image": files[0], "target": files[1]})
        image, label = (done[key].numpy()[0].transpose(2, 0, 1) for key in ("image", "target"))
        records = np.empty(len(image), [("image", np.float16, image.shape[1:]), ("label", np.uint8, image.shape[1:])])
        records["image"], records["label"] = image, label.round()
        if not records["label"].any():
            log.warning("%s: has no tumour inside the lung box; it trains as a scan without one", files[1])
        with atomic(path) as partial_path:
            np.save(partial_path, records)
        meta = done["image"].meta
        write_json(
            about,
            {
                "repeats": meta.get(REPEATS, np.ones(len(image), int)).tolist(),
                "has_tumour": (records["label"] > 127).any(axis=(1, 2)).tolist(),
                "hu_mean_std": meta.get(HU_MEAN_STD, (0, 1)),
                "spacing_mm": spacing_of(done["image"]).tolist(),
            },
        )
    return CachedScan(path, **read_json(about))
