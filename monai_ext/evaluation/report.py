"""`report.html`: one file, with its pictures inside and nothing to fetch."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from PIL import Image

from monai_ext.files import atomic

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


def write_report(folder: Path, rows: Sequence[Mapping[str, Any]], means: Sequence[Mapping[str, Any]] = ()) -> None:
    """Failures come first; scored cases follow from worst to best."""
    done = sorted((row for row in rows if "error" not in row), key=lambda row: row.get("scores", {}).get("dice", 0))
    with ThreadPoolExecutor(4) as pool:
        write_page(
            "report.html.jinja",
            folder / "report.html",
            title="lesionseg report",
            done=done,
            failed=[row for row in rows if "error" in row],
            means=means,
            models=list(dict.fromkeys(row["model"] for row in done)),
            pictures=lambda batch: zip(
                batch, pool.map(embedded, (folder / row["case"] / "preview.png" for row in batch)), strict=True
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
