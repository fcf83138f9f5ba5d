"""The files of one case. Each function fills `folder` and returns what the tables should say of the case."""

from __future__ import annotations

import csv
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.datalist import Case
from monai_ext.errors import InputError, first_line
from monai_ext.evaluation.lesions import measure_polyps, measure_tumours
from monai_ext.evaluation.previews import POLYP, frame_preview, outlined, scan_preview
from monai_ext.io.dicom_index import Series
from monai_ext.io.dicom_out import write_rtstruct, write_seg
from monai_ext.io.dicom_series import stack_series
from monai_ext.io.images import write_image
from monai_ext.io.video import VideoWriter
from monai_ext.io.volumes import Volume, write_volume

FORMATS = ("nifti", "seg", "rtstruct")
FILES = ("mask.nii.gz", "mask.png", "preview.png", "seg.dcm", "rtstruct.dcm", "overlay.mp4", "frames.csv")


def masks_of(case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The prediction, its probabilities and the reference if there is one, without their channel axis."""
    reference = case["label"].numpy()[0] > 0 if "label" in case else None
    return case["pred"].numpy()[0].view(bool), case["probability"].numpy()[0], reference


def write_scan(folder: Path, case: Case, formats: Collection[str]) -> dict[str, Any]:
    prediction, probability, reference = masks_of(case)
    scan: Volume = case["source"]
    mask = Volume(prediction, scan.affine)
    write_volume(folder / "mask.nii.gz", mask)
    write_image(folder / "preview.png", scan_preview(scan, prediction, reference))
    row: dict[str, Any] = {"lesions": measure_tumours(mask, probability)}
    wanted = sorted(set(formats) - {"nifti"})
    if "series" in case:
        row["note"] = "; ".join(stack_series(case["series"]).notes())
        for name in wanted:
            _write_dicom(folder, name, prediction, case["series"])
    elif wanted:
        row["note"] = f"no {' or '.join(wanted)} was written: the input is not DICOM"
    return row


def _write_dicom(folder: Path, name: str, mask: np.ndarray, series: Series) -> None:
    try:
        {"seg": write_seg, "rtstruct": write_rtstruct}[name](folder / f"{name}.dcm", mask, series)
    except (AttributeError, TypeError, ValueError) as error:  # highdicom's answers to a source that is not valid.
        raise InputError(
            f"{series}: its headers allow no valid {name} ({first_line(error)}); use --format nifti"
        ) from error


def write_frame(folder: Path, case: Case) -> dict[str, Any]:
    prediction, probability, reference = masks_of(case)
    write_image(folder / "mask.png", prediction)
    write_image(folder / "preview.png", frame_preview(case["source"], prediction, reference))
    return {"lesions": measure_polyps(prediction, probability)}


def write_video(folder: Path, frames: Iterable[tuple[float, Case]]) -> dict[str, Any]:
    """`frames.csv` has a row a frame, which describes its largest polyp. The surest frame is the preview."""
    row: dict[str, Any] = {"frames": 0, "frames_with_polyp": 0}
    surest = -1.0
    with VideoWriter(folder / "overlay.mp4") as overlay, (folder / "frames.csv").open("w", newline="") as file:
        table = csv.DictWriter(
            file, ["frame", "seconds", "polyps", "area_px", "x", "y", "width", "height", "confidence"]
        )
        table.writeheader()
        for seconds, frame in frames:
            pixels, (prediction, probability, _) = frame["source"], masks_of(frame)
            polyps = measure_polyps(prediction, probability)
            largest = {key: round(value, 4) for key, value in polyps[0].items()} if polyps else {}
            table.writerow({"frame": row["frames"], "seconds": f"{seconds:.3f}", "polyps": len(polyps), **largest})
            overlay.write(seconds, outlined(pixels, [(prediction, POLYP)]))
            row["frames"] += 1
            row["frames_with_polyp"] += bool(polyps)
            if largest.get("confidence", 0) > surest:
                surest, row["lesions"], shown = largest.get("confidence", 0), polyps, (pixels, prediction)
    write_image(folder / "preview.png", frame_preview(*shown))
    return row
