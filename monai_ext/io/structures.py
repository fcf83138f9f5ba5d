"""A region of an RTSTRUCT or SEG file as a mask on a series' grid. It is placed by its coordinates alone."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement

from monai_ext.errors import InputError, reading
from monai_ext.io.dicom_index import frame_attribute, frame_plane
from monai_ext.io.dicom_series import Stack
from monai_ext.io.polygons import fill_outlines

_CONTOUR_DATA = 0x30060050
#: How far from a slice a contour may lie and still be on it, as a share of the distance between slices.
_ON_SLICE = 0.3


@dataclass(frozen=True)
class Region:
    """`mask` is (X, Y, Z); `outside` counts the contours or frames that lie beyond the first or last slice."""

    name: str
    mask: np.ndarray
    outside: int


class StructureFile:
    """An RTSTRUCT or SEG file, opened for the region that is called `name` in any letter case."""

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        with reading(path, "a structure set"):
            self.dataset = pydicom.dcmread(path, force=True)
            for element in self.dataset.elements():
                if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < 0xFFFFFFFF:
                    raise EOFError("the file ends early")
            self.number, self.name = self._find(name)

    def _find(self, wanted: str) -> tuple[int, str]:
        if self.dataset.Modality == "SEG":
            segments = self.dataset.SegmentSequence
            # LUNG1's SEG files label a segment by its kind, and keep the ROI's name as its description.
            named = [(s.SegmentNumber, s.get(key)) for key in ("SegmentLabel", "SegmentDescription") for s in segments]
        else:
            named = [(roi.ROINumber, roi.get("ROIName")) for roi in self.dataset.get("StructureSetROISequence", [])]
        names = [(int(number), str(name).strip()) for number, name in named if name]
        matches = {number: name for number, name in names if name.casefold() == wanted.strip().casefold()}
        if len(matches) > 1 and self.dataset.Modality == "RTSTRUCT":
            matches = {number: name for number, name in matches.items() if self._contours(number)} or matches
        if len(matches) > 1:
            matches = {number: name for number, name in matches.items() if name == wanted} or matches
        if len(matches) > 1:
            raise InputError(f"{self.path}: {len(matches)} ROIs are called {wanted}; rename all but one")
        if not matches:
            found = ", ".join(dict.fromkeys(name for _, name in names)) or "none"
            raise InputError(f"{self.path}: no ROI is called {wanted} (found: {found}); choose one with --roi")
        return matches.popitem()

    def place(self, stack: Stack) -> Region:
        placer = _Placer(stack, self.path)
        with reading(self.path, "a structure set"):
            planes = self._segment_planes(placer) if self.dataset.Modality == "SEG" else self._contour_planes(placer)
        mask = placer.fill(planes)
        if not mask.any():
            cause = "lies outside the scan" if placer.outside or planes else "has no contours"
            raise InputError(f"{self.path}: the ROI {self.name} {cause}; choose another with --roi")
        return Region(self.name, mask, placer.outside)

    def _contours(self, number: int) -> list[pydicom.Dataset]:
        rois = [roi for roi in self.dataset.get("ROIContourSequence", []) if roi.get("ReferencedROINumber") == number]
        contours = [contour for roi in rois for contour in roi.get("ContourSequence") or []]
        return [contour for contour in contours if "CLOSED" in contour.get("ContourGeometricType", "CLOSED")]

    def _contour_planes(self, placer: _Placer) -> dict[float, np.ndarray]:
        outlines, xor = defaultdict(list), False
        for contour in self._contours(self.number):
            text = getattr(contour.get_item(_CONTOUR_DATA), "value", None)  # Unparsed: pydicom takes ten times as long.
            if not text:
                continue
            points = placer.to_index(np.array(text.strip(b"\0 ").split(b"\\"), float).reshape(-1, 3))
            if len(points) > 2 and (level := placer.level(points[:, 2])) is not None:
                outlines[level].append(points[:, :2])
                xor |= contour.get("ContourGeometricType") == "CLOSEDPLANAR_XOR"
        return {level: fill_outlines(found, placer.shape_yx, xor) for level, found in outlines.items()}

    def _segment_planes(self, placer: _Placer) -> dict[float, np.ndarray]:
        from scipy.ndimage import affine_transform

        seg, planes = self.dataset, dict[float, np.ndarray]()
        label_map = seg.SegmentationType == "LABELMAP"
        # All at once: frame by frame, pydicom misreads one-bit frames that do not end on a byte.
        for frame, pixels in enumerate(seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)):
            if label_map:
                inside = pixels == self.number
            elif frame_attribute(seg, frame, "SegmentIdentificationSequence", "ReferencedSegmentNumber") == self.number:
                inside = pixels > seg.get("MaximumFractionalValue", 1) / 2
            else:
                continue
            if (plane := frame_plane(seg, frame)) is None:
                raise InputError(f"{self.path}: its frames have no positions; export it again")
            position, steps = plane
            corners = placer.to_index(position + np.array([[0, 0], [seg.Columns, 0], [0, seg.Rows]]) @ steps.T)
            if inside.any() and (level := placer.level(corners[:, 2])) is not None:
                origin = corners[0, 1::-1]
                to_frame = np.linalg.inv((corners[:0:-1, 1::-1] - origin).T / inside.shape)
                placed = affine_transform(
                    inside, to_frame, -to_frame @ origin, placer.shape_yx, order=0, mode="grid-constant"
                )
                planes[level] = planes.get(level, False) | placed
        return planes


class _Placer:
    """Puts flat pieces of a region on a stack's slices, without letting one slide onto a slice it was not drawn on."""

    def __init__(self, stack: Stack, source: Path) -> None:
        self.stack, self.source, self.outside = stack, source, 0
        self.shape_yx = stack.shape[1], stack.shape[0]
        self._to_index = np.linalg.inv(stack.affine_lps)

    def to_index(self, points_lps_mm: np.ndarray) -> np.ndarray:
        return points_lps_mm @ self._to_index[:3, :3].T + self._to_index[:3, 3]

    def level(self, point_levels: np.ndarray) -> float | None:
        """The level of a piece whose points are at `point_levels`; None if it lies beyond the scan."""
        levels, gap, level = self.stack.levels, self.stack.gap, float(point_levels.mean())
        if np.ptp(point_levels) < 2 * _ON_SLICE * gap:
            nearest = levels[np.abs(levels - level).argmin()]
            if abs(nearest - level) <= _ON_SLICE * gap:
                return float(nearest)
            above = np.searchsorted(levels, level)
            if above in (0, len(levels)):
                self.outside += 1
                return None
            if levels[above] - levels[above - 1] > 1.5 * gap:  # Drawn on a slice that is missing.
                return round(level, 1)
        raise InputError(f"{self.source}: its contours do not lie on the CT's slices; export the CT they were drawn on")

    def fill(self, planes: dict[float, np.ndarray]) -> np.ndarray:
        """Each grid slice takes the nearest plane. Across a gap it does so only if the region is on both sides."""
        known = np.union1d(self.stack.levels, list(planes))
        mask = np.zeros(self.stack.shape[::-1], bool)
        for index in range(len(mask)):
            nearest = known[np.abs(known - index).argmin()]
            above = min(int(np.searchsorted(known, index)), len(known) - 1)
            bridged = known[above - 1] in planes and known[above] in planes
            if nearest in planes and (bridged or abs(nearest - index) <= self.stack.gap / 2 + 1e-6):
                mask[index] = planes[nearest]
        return mask.T
