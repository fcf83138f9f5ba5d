"""Finding the box around the lungs, from the image alone."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from monai_ext.evaluation.metrics import bounding_box

CELL_MM = 4.0
AIR_BELOW_HU = -400
#: Lung holds some tissue. The room's air, bowel gas and the sinuses are darker than this.
LUNG_ABOVE_HU = -930
#: A field of view this narrow cannot hold a chest: the scan is already cropped.
CROPPED_BELOW_MM = 220
IN_PLANE = np.zeros((3, 3, 3), bool)
IN_PLANE[:, :, 1] = ndimage.generate_binary_structure(2, 1)


def find_lung_box(hu: np.ndarray, spacing: np.ndarray, margin_mm: np.ndarray) -> tuple[slice, ...] | None:
    """The box in `hu` (X, Y, Z; X across the body, Z along it), or None if the scan shows no lung.

    The box is as wide on both sides of the body's midline, so it holds the side of a collapsed or missing lung too.
    """
    coarse, factors = _reduce(hu, spacing)
    cell_mm2 = float(np.prod((spacing * factors)[:2]))
    cropped = (spacing * hu.shape)[:2].max() < CROPPED_BELOW_MM
    air = coarse < AIR_BELOW_HU
    core = _eroded(air, 0) & _eroded(air, 1)
    lung_like = core & (coarse > LUNG_ABOVE_HU)
    # The opening drops the table's shell, blankets and wires.
    body = _flanked(_heaviest(_opened(~air), 1, share=0.3))
    lungs = _heaviest(_air_in_body(air, core, lung_like, body | cropped), lung_like + 0.05, share=0.1)
    areas = lungs.sum(axis=(0, 1)) * cell_mm2
    if not body.any() or ((lungs & lung_like).sum(axis=(0, 1)).max() * cell_mm2 < 500 and areas.max() < 5000):
        return None
    if cropped:
        return tuple(slice(0, side) for side in hu.shape)
    # The windpipe alone is smaller than this, so the box stops at the apex and not at the nose.
    lungs &= _heaviest(areas > 450, areas, share=0.1)
    low, high = np.array([(side.start, side.stop) for side in bounding_box(lungs)], float).T
    if (trunk := np.nonzero(body[:, :, int(low[2]) : int(high[2])])[0]).size:
        across = 2 * trunk.mean() + 1
        low[0], high[0] = min(low[0], across - high[0]), max(high[0], across - low[0])
    starts = np.floor(low * factors - margin_mm / spacing).clip(0).astype(int)
    stops = np.minimum(np.ceil(high * factors + margin_mm / spacing), hu.shape).astype(int)
    return tuple(map(slice, starts.tolist(), stops.tolist()))


def _reduce(hu: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cells of about 4 mm, each the mean of four voxels, which calms a sharp kernel's noise."""
    factors = np.rint(CELL_MM / spacing).clip(1, hu.shape).astype(int)
    (fx, fy, fz), (nx, ny, _) = factors, hu.shape // factors
    samples = [
        hu[x::fx, y::fy, fz // 2 :: fz][:nx, :ny].clip(-1024)
        for x in (fx // 4, 3 * fx // 4)
        for y in (fy // 4, 3 * fy // 4)
    ]
    return np.ascontiguousarray(sum(sample * np.float32(0.25) for sample in samples), np.float32), factors


def _eroded(mask: np.ndarray, axis: int, outside: bool = False) -> np.ndarray:
    """By one cell each way along `axis`. SciPy's takes ten times as long."""
    padded = np.pad(mask.swapaxes(0, axis), [(1, 1), (0, 0), (0, 0)], constant_values=outside)
    return mask & (padded[:-2] & padded[2:]).swapaxes(0, axis)


def _opened(mask: np.ndarray) -> np.ndarray:
    """By a square of three cells, in each slice."""
    return ~_eroded(_eroded(~_eroded(_eroded(mask, 0), 1), 0, outside=True), 1, outside=True)


def _flanked(body: np.ndarray) -> np.ndarray:
    """Where there is body on both sides, across or front to back. Unlike hole filling, this survives a tight view."""

    def between(axis: int) -> np.ndarray:
        at = np.arange(body.shape[axis]).reshape(-1, *[1] * (2 - axis))
        first, from_end = (side.argmax(axis, keepdims=True) for side in (body, np.flip(body, axis)))
        return (at >= first) & (at < len(at) - from_end) & body.any(axis, keepdims=True)

    return between(0) | between(1)


def _air_in_body(air: np.ndarray, core: np.ndarray, lung_like: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Each slice's pockets of air that lie within the body. One that reaches the image's edge must look like lung."""
    pockets, count = ndimage.label(air, IN_PLANE)

    def cells(where: np.ndarray) -> np.ndarray:
        return np.bincount(pockets[where], minlength=count + 1)

    edge = np.ones_like(air)
    edge[1:-1, 1:-1] = False
    keep = (cells(air & body) > 0.5 * cells(air)) & ((cells(edge) == 0) | (cells(lung_like) > 0.4 * cells(core)))
    return keep[pockets]


def _heaviest(mask: np.ndarray, weights: np.ndarray | float, share: float) -> np.ndarray:
    """The connected parts of `mask` that weigh at least `share` of the heaviest."""
    parts, count = ndimage.label(mask)
    totals = np.bincount(parts[mask], np.broadcast_to(weights, mask.shape)[mask], minlength=count + 1)
    return (totals >= share * totals.max())[parts] & mask
