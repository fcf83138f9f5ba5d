"""Taking over a results folder of format 1, which recorded neither its inputs' content nor which tables were ours."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from monai_ext.case import Case
from monai_ext.errors import InputError
from monai_ext.files import checksum
from monai_ext.io.in_memory import read_frame, read_scan
from monai_ext.io.video import read_frames

#: How each table begins.
_OPENINGS = {
    "summary.csv": rb"case,status,.*note,error\r?\n",
    "lesions.csv": rb"case,lesion\b",
    "doubtful.csv": rb"case,finding\b",
    "means.csv": rb"set,cases,",
    "scores.json": rb'\{\s+"mean": \{',
    "report.html": rb"(?s:.*)<title>lesionseg report</title>",
}
#: How the previews were drawn: a scan's panel in pixels and its grey levels by HU, and the outlines' colours.
_PANEL, _WINDOW = 400, ([-1000, -200, 250], [0, 110, 255])
_OUTLINES = np.array([(255, 64, 64), (0, 229, 255), (64, 255, 96), (255, 255, 0)])
_STEP = 4


def tables_we_wrote(folder: Path) -> dict[str, list[str]]:
    """The tables that are ours by their look, each with its checksum, or with none if it seems to have been edited."""
    ours = {}
    for name, opening in _OPENINGS.items():
        with suppress(OSError):
            if (folder / name).is_file():
                with (folder / name).open("rb") as file:
                    if re.match(opening, start := file.read(4096)):
                        ours[name] = start
    if b",dice," not in ours.get("summary.csv", b"").partition(b"\n")[0]:
        ours = {name: start for name, start in ours.items() if name not in ("means.csv", "scores.json")}
    if not {"summary.csv", "report.html"} & ours.keys():
        return {}
    # The report was written last.
    written = (folder / "report.html").stat().st_mtime + 60 if "report.html" in ours else float("inf")
    return {name: [checksum(folder / name)] * ((folder / name).stat().st_mtime < written) for name in ours}


def listed_inputs(summary: Path) -> list[dict[str, str]]:
    """Rows for `sources.csv` from the `input` column that `summary.csv` had."""
    with summary.open(newline="", encoding="utf-8", errors="replace") as file:
        rows = [row for row in csv.DictReader(file) if row.get("input")]
    return [{key: row[key].removeprefix("'") for key in ("case", "input")} for row in rows]


def made_from(case: Case, folder: Path, names: Sequence[str]) -> str | None:
    """The first of the cases `names` whose preview shows `case`. That is the only trace of their content."""
    with suppress(InputError, OSError), case.opened() as opened:
        for view in _views(opened):
            for name in names:
                if _shows(folder / name / "preview.png", view, case.kind == "scan"):
                    return name
    return None


def _views(case: Case) -> Iterator[np.ndarray]:
    """Whatever a preview may have shown: the frame, each frame of a video, or each axial slice."""
    if case.is_video:
        yield from (pixels for _, pixels in read_frames(Path(str(case.image))))
    elif case.kind == "frame":
        yield read_frame(case.image)
    else:
        scan = read_scan(case.image)[0].oriented("LPS")
        extent = np.multiply(scan.voxels.shape, scan.spacing)[:2]
        size = tuple(np.maximum(extent * (_PANEL - 4) / extent.max(), 1).astype(int))
        for plane in scan.voxels.T:
            grey = Image.fromarray(np.interp(plane, *_WINDOW).astype(np.uint8))
            panel = Image.new("RGB", (_PANEL, _PANEL))
            panel.paste(grey.resize(size, Image.Resampling.BILINEAR), tuple(_PANEL // 2 - side // 2 for side in size))
            yield np.asarray(panel)


def _shows(preview: Path, view: np.ndarray, first_panel: bool) -> bool:
    if not preview.is_file():
        return False
    with Image.open(preview) as file:
        drawn = file.convert("RGB").crop((0, 0, _PANEL, _PANEL) if first_panel else None)
    seen = np.asarray(Image.fromarray(view).resize(drawn.size, Image.Resampling.BILINEAR))[::_STEP, ::_STEP]
    pixels = np.asarray(drawn)[::_STEP, ::_STEP].astype(int)
    outline = (pixels[..., None, :] == _OUTLINES).all(axis=3).any(axis=2)
    # A scan's panel also has letters on it.
    return bool(((np.abs(pixels - seen).max(axis=2) > 3) & ~outline).mean() < (0.015 if first_panel else 0.002))
