"""`report.html`: one file, with its pictures inside and nothing to fetch."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from PIL import Image

from monai_ext.files import atomic

#: More would make the page slow to open.
MOST_PICTURES = 100
#: Column headings and formats. What is not here stays in the CSV files.
COLUMNS = {
    "cases": ("Cases", "d"),
    "dice": ("Dice", ".3f"),
    "iou": ("IoU", ".3f"),
    "sensitivity": ("Sensitivity", ".3f"),
    "precision": ("Precision", ".3f"),
    "pranet_dice": ("Dice, PraNet protocol", ".3f"),
    "hd95_mm": ("HD95 (mm)", ".1f"),
    "surface_dice": ("Surface Dice", ".3f"),
    "volume_error_ml": ("Volume error (mL)", ".1f"),
    "slice_dice": ("Slice mean", ".3f"),
    "slice_dice_floor": ("Slice mean of an empty mask", ".3f"),
    "frames": ("Frames", "d"),
    "frames_with_polyp": ("Frames with a polyp", "d"),
    "volume_ml": ("Volume (mL)", ".2f"),
    "diameter_mm": ("Longest axial diameter (mm)", ".0f"),
    "x_mm": ("Left (mm)", ".0f"),
    "y_mm": ("Back (mm)", ".0f"),
    "z_mm": ("Up (mm)", ".0f"),
    "area_px": ("Area (px)", "d"),
    "x": ("x", "d"),
    "y": ("y", "d"),
    "width": ("Width", "d"),
    "height": ("Height", "d"),
    "confidence": ("Confidence", ".2f"),
    "parameters": ("Parameters", ",d"),
    "gmacs": ("GMACs", ".2f"),
    "forward_ms": ("One image (ms)", ".1f"),
    "training_seconds": ("One training (s)", ",.0f"),
}


def write_report(
    path: Path, folder: Path, rows: Sequence[Mapping[str, Any]], means: Sequence[Mapping[str, Any]] = ()
) -> None:
    """The report of the cases in `folder`. Failures come first; scored cases follow from worst to best.

    Past `MOST_PICTURES` cases, those with findings get the pictures, and the rest a line that links to the preview.
    """
    done = [row for row in rows if "error" not in row]
    if len(done) > MOST_PICTURES:
        done.sort(key=lambda row: (not row.get("lesions"), not row.get("doubtful")))
    done.sort(key=lambda row: row.get("scores", {}).get("dice", math.inf))

    def picture(row: Mapping[str, Any]) -> str | None:
        # A case without `lesions` has a mask that is newer than its preview.
        with suppress(OSError):
            return embedded(folder / row["case"] / "preview.png") if "lesions" in row else None
        return None

    with ThreadPoolExecutor(4) as pool:
        write_page(
            "report.html.jinja",
            path,
            title="lesionseg report",
            done=done,
            shown=zip(done, pool.map(picture, done[:MOST_PICTURES]), strict=False),
            listed=done[MOST_PICTURES:],
            totalled={key for row in done for key in row.get("totals", ())},
            failed=[row for row in rows if "error" in row],
            means=means,
            models=list(dict.fromkeys(row["model"] for row in done)),
            outlined=list(
                dict.fromkeys((row.get("lesion", "lesion"), row["kind"]) for row in done if "lesions" in row)
            ),
        )


def write_page(template: str, path: Path, **content: Any) -> None:
    environment = Environment(loader=PackageLoader("monai_ext", "evaluation"), autoescape=True, trim_blocks=True)
    page = environment.get_template(template).stream(columns=COLUMNS, formatted=format, **content)
    with atomic(path) as partial:
        page.dump(str(partial), "utf-8", "backslashreplace")


def embedded(picture: Path, box: tuple[int, int, int, int] | None = None) -> str:
    """The picture, or that part of it, as an address that holds its own data."""
    with Image.open(picture) as opened:
        opened.crop(box).convert("RGB").save(buffer := io.BytesIO(), "JPEG", quality=80, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
