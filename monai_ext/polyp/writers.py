"""The files of one frame's or one video's results."""

from __future__ import annotations

import csv
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.case import Case, Prediction
from monai_ext.evaluation.previews import outlined
from monai_ext.io.images import write_image
from monai_ext.io.video import VideoWriter, pixel_aspect
from monai_ext.polyp.field_of_view import find_field_of_view
from monai_ext.polyp.previews import POLYP, frame_preview


def write_frame(folder: Path, found: Prediction, formats: Collection[str]) -> None:
    """Write the mask and, if it is among the `formats`, the probability in 256 grey levels."""
    write_image(folder / "mask.png", found.mask)
    if "probability" in formats:
        write_image(folder / "probability.png", np.rint(found.probability * 255).astype(np.uint8))


def write_video(folder: Path, case: Case, frames: Iterable[tuple[float, Prediction]]) -> dict[str, Any]:
    """`frames.csv` has a row a frame, which describes its largest polyp. The surest frame is the preview."""
    row: dict[str, Any] = {"frames": 0, "frames_with_polyp": 0}
    surest = -1.0
    aspect = pixel_aspect(Path(str(case.image)))
    with VideoWriter(folder / "overlay.mp4", aspect) as overlay, (folder / "frames.csv").open("w", newline="") as file:
        table = csv.DictWriter(
            file, ["frame", "seconds", "polyps", "area_px", "x", "y", "width", "height", "confidence"]
        )
        table.writeheader()
        for seconds, frame in frames:
            polyps = frame.lesions
            largest = {key: round(value, 4) for key, value in polyps[0].items()} if polyps else {}
            table.writerow({"frame": row["frames"], "seconds": f"{seconds:.3f}", "polyps": len(polyps), **largest})
            view = find_field_of_view(frame.image).without_margins(frame.image)  # The margins often name the patient.
            overlay.write(seconds, outlined(view, [(frame.mask, POLYP)]))
            row["frames"] += 1
            row["frames_with_polyp"] += bool(polyps)
            if largest.get("confidence", 0) > surest:
                surest, row["lesions"], shown = largest.get("confidence", 0), polyps, frame
    write_image(folder / "preview.png", frame_preview(shown.image, shown.mask, doubtful=shown.doubtful_mask))
    return row
