"""The regions of an RTSTRUCT or SEG file as a mask on a series' grid. They are placed by their coordinates alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from monai_ext.errors import InputError, reading
from monai_ext.io.dicom_header import frame_attribute, frame_plane
from monai_ext.io.dicom_pixels import read_dataset, stored_frames
from monai_ext.io.dicom_series import Stack
from monai_ext.io.label_choice import Choice
from monai_ext.io.label_classes import Colour, LabelClass
from monai_ext.io.polygons import fill_outlines
from monai_ext.io.slice_placing import Placer

_CONTOUR_DATA = 0x30060050
#: Each plane of a region by its level; and their thickness in levels, if they were drawn on other slices.
_Planes = tuple[dict[float, np.ndarray], float | None]


@dataclass(frozen=True)
class Region:
    """`mask` is (X, Y, Z).

    Attributes:
        outside: how many contours or frames lie beyond the first or last slice.
        drawn_on_mm: the thickness of the slices that it was drawn on, if they were not the scan's.
    """

    name: str
    mask: np.ndarray
    outside: int
    drawn_on_mm: float | None = None

    def notes(self) -> list[str]:
        notes = [f"{self.outside} contours beyond the scan dropped"] if self.outside else []
        return notes + ([f"drawn on slices of {self.drawn_on_mm:.3g} mm"] if self.drawn_on_mm else [])


class StructureFile:
    """An RTSTRUCT or SEG file.

    Args:
        roi: the names, patterns, numbers or colours of the regions that `place` takes by default.

    Attributes:
        classes: its regions, each with its number as the value.

    Example:
        >>> mask = StructureFile(path, "GTV*").place(stack_series(series)).mask
    """

    def __init__(self, path: Path, roi: str | None = None) -> None:
        self.path, self.roi = path, roi
        with reading(path, "a structure set"):
            self.dataset = read_dataset(path)
            for element in self.dataset.elements():
                if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < 0xFFFFFFFF:
                    raise EOFError("the file ends early")
            self.is_seg = self.dataset.Modality == "SEG"
            self.classes = self._segments() if self.is_seg else self._rois()

    def place(self, stack: Stack, chosen: Sequence[LabelClass] | None = None, foreign: bool = False) -> Region:
        """The `chosen` regions joined.

        Args:
            foreign: the file does not name this series, so it may have been drawn on slices of another thickness.
        """
        name = " + ".join(map(str, chosen or ()))
        if chosen is None:
            (choice := Choice({self.path: self.classes}, self.roi, self.path)).check_found()
            name = choice.describe(chosen := choice.among(self.classes))
        placer, mask, thickest, drawn = Placer(stack, self.path), np.zeros(stack.shape[::-1], bool), 0.0, False
        with reading(self.path, "a structure set"):
            for one in chosen:
                planes, thickness = (self._segment if self.is_seg else self._contoured)(one.value, placer, foreign)
                placer.fill(mask, planes, thickness)
                thickest, drawn = max(thickest, thickness or 0), drawn or bool(planes)
        # An empty segment says that nothing is there. An ROI without contours may be a template's, never drawn.
        if chosen and not mask.any() and (placer.outside or drawn or not self.is_seg):
            cause = "lies outside the scan" if placer.outside or drawn else "has no contours"
            raise InputError(f"{self.path}: the ROI {name} {cause}; choose another with --roi")
        return Region(name, mask.T, placer.outside, thickest * placer.step_mm or None)

    @cached_property
    def slice_uids(self) -> frozenset[str]:
        """The instance UIDs of the slices that it says it was drawn on."""
        with reading(self.path, "a structure set"):
            lists = [one.get("ReferencedInstanceSequence") for one in self.dataset.get("ReferencedSeriesSequence", [])]
            for space in self.dataset.get("ReferencedFrameOfReferenceSequence", []):
                for study in space.get("RTReferencedStudySequence", []):
                    lists += [one.get("ContourImageSequence") for one in study.get("RTReferencedSeriesSequence", [])]
            contours = (contour for one in self.classes if not self.is_seg for contour in self._contours(one.value))
            return _uids(lists) or _uids(contour.get("ContourImageSequence") for contour in contours)

    def _rois(self) -> tuple[LabelClass, ...]:
        colours = {
            roi.get("ReferencedROINumber"): _colour(roi.get("ROIDisplayColor"))
            for roi in self.dataset.get("ROIContourSequence", [])
        }
        return tuple(
            LabelClass(_text(roi, "ROIName") or f"ROI {roi.ROINumber}", int(roi.ROINumber), colours.get(roi.ROINumber))
            for roi in self.dataset.get("StructureSetROISequence", [])
        )

    def _segments(self) -> tuple[LabelClass, ...]:
        """LUNG1's SEG files label a segment by its kind, and keep the ROI's name as its description."""
        return tuple(
            LabelClass(
                _text(segment, "SegmentLabel") or f"Segment {segment.SegmentNumber}",
                int(segment.SegmentNumber),
                _lab_colour(segment.get("RecommendedDisplayCIELabValue")),
                _text(segment, "SegmentDescription"),
                rough=True,
            )
            for segment in self.dataset.SegmentSequence
            if segment.SegmentNumber  # A label map describes its background as segment 0.
        )

    def _contours(self, number: int | None) -> list[Dataset]:
        rois = [roi for roi in self.dataset.get("ROIContourSequence", []) if roi.get("ReferencedROINumber") == number]
        contours = [contour for roi in rois for contour in roi.get("ContourSequence") or []]
        return [contour for contour in contours if "CLOSED" in contour.get("ContourGeometricType", "CLOSED")]

    def _outlines(self, number: int | None, placer: Placer) -> list[np.ndarray]:
        # Unparsed, since pydicom takes ten times as long.
        texts = (getattr(contour.get_item(_CONTOUR_DATA), "value", None) for contour in self._contours(number))
        outlines = (np.array(text.strip(b"\0 ").split(b"\\"), float).reshape(-1, 3) for text in texts if text)
        return [placer.to_index(points) for points in outlines if len(points) > 2]

    def _contoured(self, number: int | None, placer: Placer, foreign: bool) -> _Planes:
        outlines = self._outlines(number, placer)
        levels = [placer.level_of(points) for points in outlines]
        # Contours state no thickness. Few of them may lie evenly by chance, so the rest of the file is asked.
        spacing = placer.spacing_of(levels, repeats=2)
        if spacing is None and foreign and len(placer.planes(levels)) < 3:
            every = [points[0, 2] for one in self.classes for points in self._outlines(one.value, placer)]
            spacing = placer.spacing_of(every, repeats=1)
        thickness = spacing if placer.differs(spacing, levels) else None
        if thickness and not placer.spacing_of(levels, repeats=4) and self._names_slices_of(placer.stack):
            thickness = None
        by_plane, planes = defaultdict(list), placer.planes(levels)
        for points, level in zip(outlines, levels, strict=True):
            if (plane := placer.snap(level, planes, thickness)) is not None:
                by_plane[plane].append(points[:, :2])
        xor = any(contour.get("ContourGeometricType") == "CLOSEDPLANAR_XOR" for contour in self._contours(number))
        return {plane: fill_outlines(found, placer.shape_yx, xor) for plane, found in by_plane.items()}, thickness

    def _segment(self, number: int | None, placer: Placer, foreign: bool) -> _Planes:
        from scipy.ndimage import affine_transform

        seg, pieces = self.dataset, []
        for frame, pixels in enumerate(self._frames):
            if seg.SegmentationType == "LABELMAP":
                inside = pixels == number
            elif frame_attribute(seg, frame, "SegmentIdentificationSequence", "ReferencedSegmentNumber") == number:
                inside = pixels > seg.get("MaximumFractionalValue", 1) / 2
            else:
                continue
            if (plane := frame_plane(seg, frame)) is None:
                raise InputError(f"{self.path}: its frames have no positions; export it again")
            corners = placer.to_index(plane[0] + np.array([[0, 0], [seg.Columns, 0], [0, seg.Rows]]) @ plane[1].T)
            pieces.append((inside, corners))
        levels = [float(corners[:, 2].mean()) for _, corners in pieces]
        thickness, planes = self._frame_thickness(placer, levels, foreign), placer.planes(levels)
        placed: dict[float, np.ndarray] = {}
        for inside, corners in pieces:
            if inside.any() and (level := placer.snap(placer.level_of(corners), planes, thickness)) is not None:
                origin = corners[0, 1::-1]
                to_frame = np.linalg.inv((corners[:0:-1, 1::-1] - origin).T / inside.shape)
                moved = affine_transform(
                    inside, to_frame, -to_frame @ origin, placer.shape_yx, order=0, mode="grid-constant"
                )
                placed[level] = moved | placed[level] if level in placed else moved
        return placed, thickness

    def _frame_thickness(self, placer: Placer, levels: list[float], foreign: bool) -> float | None:
        """Some programs copy a wrong spacing from the CT, so on its own series the frames must bear it out."""
        stated_mm = next(
            (
                abs(float(value))
                for keyword in ("SpacingBetweenSlices", "SliceThickness")
                if (value := frame_attribute(self.dataset, 0, "PixelMeasuresSequence", keyword))
            ),
            None,
        )
        stated = stated_mm and stated_mm / placer.step_mm
        spacing = placer.spacing_of(levels, repeats=1 if foreign and stated else 2)
        if stated and (stated < 0.7 * spacing if spacing else foreign):
            spacing = min([stated, *np.diff(placer.planes(levels))])
        return spacing if placer.differs(spacing, levels) else None

    @cached_property
    def _frames(self) -> np.ndarray:
        seg = self.dataset
        if seg.file_meta.TransferSyntaxUID.is_transfer_syntax and not seg["PixelData"].is_undefined_length:
            # All at once: frame by frame, pydicom misreads one-bit frames that do not end on a byte.
            return seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
        if seg.BitsAllocated == 1:
            raise InputError(f"{self.path}: compressed frames of one bit are not supported; export it uncompressed")
        return np.stack(list(stored_frames(self.path, seg)))

    def _names_slices_of(self, stack: Stack) -> bool:
        return any(frame.uid in self.slice_uids for frames in stack.slices for frame in frames)


def _uids(lists: Iterable[Iterable[Dataset] | None]) -> frozenset[str]:
    return frozenset(str(item.get("ReferencedSOPInstanceUID")) for items in lists for item in items or ())


def _text(item: Dataset, keyword: str) -> str | None:
    return str(item.get(keyword) or "").strip() or None


def _colour(levels: object) -> Colour | None:
    red, green, blue = levels if isinstance(levels, Sequence) and len(levels) == 3 else (None,) * 3
    return None if red is None or green is None or blue is None else (int(red), int(green), int(blue))


def _lab_colour(stored: object) -> Colour | None:
    if (lab := _colour(stored)) is None:
        return None
    from skimage.color import lab2rgb

    return _colour((lab2rgb(np.array(lab) / 65535 * (100, 255, 255) - (0, 128, 128)) * 255).round().tolist())
