"""Checking a scan's header against the body that it shows. Whatever the picture leaves in doubt passes.

Arrays are HU, with axes that the header says point left, back and up.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

#: The width of a chest, from a child of about four to the widest bore. Lungs differ less between adults than bodies do.
CHEST_WIDTH_MM = (180, 800)
MAX_LUNG_SPAN_MM = 430
#: The lungs' length from base to apex, as a share of the distance across them both.
_LUNG_LENGTH = (0.42, 1.8)
_TISSUE_ABOVE_HU, _BONE_ABOVE_HU = -400, 150
#: Lung holds some tissue. Bowel gas, the sinuses and the room's air are darker than this.
_LUNG_ABOVE_HU = -945
#: A scan is examined at about this many pixels across, and on this many slices.
_PIXELS, _SLICES = 96, 28
_IN_PLANE = np.zeros((3, 3, 3), bool)
_IN_PLANE[1] = ndimage.generate_binary_structure(2, 1)


@dataclass(frozen=True)
class _Section:
    """A slice of a chest. Shares are of the body's area, and lengths in mm.

    Attributes:
        bone_front, bone_back: the share that is the surface of a bone, before and behind the middle.
        cut_x, cut_y: how much of the body's side, and of its front or back, lies on the edge of the image.
    """

    width: float
    depth: float
    lung_span: float
    bone_front: float
    bone_back: float
    cut_x: float
    cut_y: float


def contradiction(hu: np.ndarray, spacing_mm: np.ndarray, check_size: bool = True) -> str | None:
    """What in the picture belies the header, in words that follow "by its header,"; None if nothing does."""
    levels = np.unique(np.linspace(0, hu.shape[2] - 1, _SLICES).round().astype(int))
    slices, pixel_mm = _reduced(hu, levels, spacing_mm)
    bodies = _bodies(slices > _TISSUE_ABOVE_HU)
    sections = [_section(pixels, body, pixel_mm) for pixels, body in zip(slices, bodies, strict=True)]
    chest = [section for section in sections if section]
    usual = _Section(*np.median([list(vars(section).values()) for section in chest], axis=0)) if chest else None
    if usual is None or max(usual.cut_x, usual.cut_y) > 0.75:  # A cut-out, or no chest, or these are not its slices.
        return "the body would lie across the axis from head to foot" if _lies_crosswise(hu) else None
    front, back = np.mean([(section.bone_front, section.bone_back) for section in chest], axis=0)
    if front + back < 0.002:  # Without bones it is no chest.
        return None
    areas, is_thin = bodies.sum(axis=(1, 2)), len(chest) / len(levels) * hu.shape[2] * spacing_mm[2] < 50
    if is_thin and areas[[0, -1]].max() < 0.3 * areas.max():  # Wedges of an oblique slab, padded to a box.
        return None
    if usual.depth > 1.1 * usual.width:
        return "the chest would be deeper than it is wide"
    # On a few slices, the breastbone and a heart full of contrast can outweigh the spine.
    if front > (1.6 if is_thin else 1.15) * back:
        return "the spine would be in front"
    if not check_size:
        return None
    if not CHEST_WIDTH_MM[0] <= usual.width <= CHEST_WIDTH_MM[1] or usual.lung_span > MAX_LUNG_SPAN_MM:
        return f"the chest would be {usual.width:.0f} mm wide"
    if usual.width > 3 * usual.depth:
        return f"the chest would be {usual.width:.0f} mm wide and {usual.depth:.0f} mm deep"
    air = (bodies & (slices < -500)).sum(axis=(1, 2))
    aerated = air > 0.15 * air.max()
    length = aerated.mean() * hu.shape[2] * spacing_mm[2]
    # A slab shows only part of the lungs, and so does a scan in which the body ends before they do.
    whole = not aerated[[0, -1]].any() and areas[[0, -1]].min() > air.max() / 2
    span = max(section.lung_span for section in chest)
    if (whole and length < _LUNG_LENGTH[0] * span) or length > _LUNG_LENGTH[1] * max(span, 0.7 * usual.width):
        return f"the lungs would be {length:.0f} mm long and {span:.0f} mm across"
    return None


def _lies_crosswise(hu: np.ndarray) -> bool:
    """Whether the body leaves through two opposite faces of the volume alone, and those are not its top and bottom."""
    sample = hu[*(slice(None, None, max(side // 48, 1)) for side in hu.shape)]
    tissue = sample > _TISSUE_ABOVE_HU
    covered = []
    for axis in range(3):
        planes = np.moveaxis(tissue, axis, 0)
        # Air that was added to pad the volume is no face of the scan.
        varied = np.flatnonzero(np.ptp(sample, axis=tuple({0, 1, 2} - {axis})))
        covered.append([_spanned(planes[end]) for end in varied[[0, -1]]] if varied.size else [0, 0])
    least, most = np.min(covered, axis=1), np.max(covered, axis=1)
    return any(least[axis] > 0.1 and max(most[2], most[1 - axis]) < 0.5 * least[axis] for axis in (0, 1))


def _spanned(tissue: np.ndarray) -> float:
    """The share of a plane that has tissue on both sides along both axes, or is tissue."""
    across, along = (
        np.logical_or.accumulate(tissue, axis) & np.flip(np.logical_or.accumulate(np.flip(tissue, axis), axis), axis)
        for axis in (0, 1)
    )
    return float((across & along).mean())


def _reduced(hu: np.ndarray, levels: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(slice, x, y), each pixel the mean of two by two voxels where there is room, which calms a sharp kernel."""
    steps = np.maximum(np.rint(np.array(hu.shape[:2]) / _PIXELS), 1).astype(int)
    (step_x, step_y), (count_x, count_y) = steps, hu.shape[:2] // steps
    corners = [(x, y) for x in range(1 + (step_x > 2)) for y in range(1 + (step_y > 2))]
    parts = [hu[x::step_x, y::step_y][:count_x, :count_y].transpose(2, 0, 1)[levels] for x, y in corners]
    return np.asarray(np.mean(parts, axis=0, dtype=np.float32)), spacing_mm[:2] * steps


def _bodies(tissue: np.ndarray) -> np.ndarray:
    """Each slice's largest piece, with what it encloses and without the table's shell, blankets and wires."""
    pockets = ndimage.label(np.pad(~tissue, [(0, 0), (1, 1), (1, 1)], constant_values=True), _IN_PLANE)[0]
    filled = (pockets != pockets[:, :1, :1])[:, 1:-1, 1:-1]
    opened = ndimage.maximum_filter(ndimage.minimum_filter(filled, (1, 5, 5)), (1, 5, 5))
    pieces = ndimage.label(opened, _IN_PLANE)[0]
    largest = [np.bincount(plane[plane > 0], minlength=1).argmax() for plane in pieces]
    return opened & (pieces == np.reshape(largest, (-1, 1, 1)))


def _section(hu: np.ndarray, body: np.ndarray, pixel_mm: np.ndarray) -> _Section | None:
    """None unless the slice shows lungs, about halfway between the body's front and back."""
    lungs, area = body & (hu < -500), np.count_nonzero(body)
    if area < 200 or np.count_nonzero(lungs) < 0.15 * area or np.median(hu[lungs]) < _LUNG_ABOVE_HU:
        return None
    (x, y), (lung_x, lung_y) = np.nonzero(body), np.nonzero(lungs)
    if np.count_nonzero((hu > _TISSUE_ABOVE_HU) & ~body) > 0.4 * area:  # The edge of the image has cut the body up.
        return None
    width, depth, bone = np.ptp(x) + 1, np.ptp(y) + 1, body & (hu > _BONE_ABOVE_HU)
    if abs(lung_y.mean() - y.mean()) > 0.15 * depth or np.count_nonzero(bone) > 0.25 * area:
        return None
    # Blood with contrast is as bright as bone, but it lies in pools with little surface, and near the middle.
    darkest = np.minimum.reduce([np.roll(hu, way, axis) for way in (1, -1) for axis in (0, 1)])
    bone_x, bone_y = np.nonzero(bone & (darkest < hu - 120) & (darkest > _TISSUE_ABOVE_HU))
    weights = 2 * np.hypot((bone_x - x.mean()) / width, (bone_y - y.mean()) / depth)
    return _Section(
        width=width * pixel_mm[0],
        depth=depth * pixel_mm[1],
        lung_span=np.ptp(lung_x) * pixel_mm[0],
        bone_front=weights[bone_y < y.mean()].sum() / area,
        bone_back=weights[bone_y > y.mean()].sum() / area,
        cut_x=max(_reach(body[0]), _reach(body[-1])) / depth,
        cut_y=max(_reach(body[:, 0]), _reach(body[:, -1])) / width,
    )


def _reach(line: np.ndarray) -> int:
    return int(np.ptp(np.flatnonzero(line))) + 1 if line.any() else 0
