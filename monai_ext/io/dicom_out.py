"""A mask as DICOM SEG or RTSTRUCT, in the study of the series that it was made from."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.tag import Tag

from monai_ext.io.dicom_records import Series
from monai_ext.io.dicom_series import Stack, stack_series
from monai_ext.io.dicom_source import Source, decimals, item, save
from monai_ext.io.keyholes import keyhole_outlines

_SERIES_NUMBER = 9001
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
#: One red, as RGB and in DICOM's scaling of CIELab.
_COLOUR_RGB, _COLOUR_LAB = [255, 64, 64], [37598, 51027, 44415]
#: Lesions that are coded as a neoplasm and as a gross tumour volume. Any other is coded as a lesion.
_TUMOURS = ("tumour", "tumor")


def _short_text(text: str) -> str:
    """A name has at most 64 characters on one line, and a backslash would divide it into two."""
    return " ".join(text.replace("\\", " ").split())[:50]


def structure_name(lesion: str = "tumour", edited: bool = False) -> str:
    """What viewers call the outline, such as "Tumour (automatic)"."""
    return f"{_short_text(lesion[:1].upper() + lesion[1:])} ({'edited' if edited else 'automatic'})"


ROI_NAME = structure_name()


def write_seg(path: Path, mask: np.ndarray, series: Series, lesion: str = "tumour", edited: bool = False) -> None:
    """One binary segment, with a frame for each slice of the even grid that holds any of it.

    Args:
        mask: (X, Y, Z), on the grid of `read_series(series)`.
        lesion: what it outlines, which names the segment and the algorithm.
        edited: whether a person has corrected it, which marks it semi-automatic.
    """
    source, stack = Source(series), stack_series(series)
    slices = np.flatnonzero(mask.any(axis=(0, 1))) if mask.any() else np.array([0])
    planes, positions = _stacked_square(mask.T[slices] != 0, slices, stack)
    spacing = np.linalg.norm(series.steps_lps_mm, axis=0)
    (apart,) = decimals([stack.affine_lps[:3, 2] @ series.normal])
    seg = source.new_instance(uid.SegmentationStorage, "SEG", _SERIES_NUMBER, _description(edited))
    files = {frames[0].path: source.reference(frames[0], whole_file=True) for frames in stack.slices}
    # An interpolated slice has no source image.
    sources = {
        round(level): source.reference(frames[0])
        for level, frames in zip(stack.levels, stack.slices, strict=True)
        if abs(level - round(level)) < 0.1
    }
    same_pixels = planes.shape[1:] == mask.shape[1::-1]
    shared = item(
        PixelMeasuresSequence=[
            item(PixelSpacing=decimals(spacing[::-1]), SliceThickness=apart, SpacingBetweenSlices=apart)
        ],
        PlaneOrientationSequence=[item(ImageOrientationPatient=decimals((series.steps_lps_mm / spacing).T.ravel()))],
    )
    per_frame = [
        item(
            DerivationImageSequence=[_derivation(sources[index], same_pixels)] if index in sources else [],
            FrameContentSequence=[item(DimensionIndexValues=[1, number])],
            PlanePositionSequence=[item(ImagePositionPatient=decimals(position))],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=1)],
        )
        for number, (index, position) in enumerate(zip(slices, positions, strict=True), 1)
    ]
    seg.update(_binary_frames(planes))
    seg.update(_dimensions())
    seg.ContentDate, seg.ContentTime = seg.InstanceCreationDate, seg.InstanceCreationTime
    seg.ContentLabel, seg.ContentDescription, seg.ContentCreatorName = "LESIONSEG", "", ""
    seg.SegmentSequence = [_segment(lesion, edited)]
    seg.SharedFunctionalGroupsSequence, seg.PerFrameFunctionalGroupsSequence = [shared], per_frame
    seg.ReferencedSeriesSequence = [item(SeriesInstanceUID=series.uid, ReferencedInstanceSequence=[*files.values()])]
    save(path, seg, uid.ExplicitVRLittleEndian)


def write_rtstruct(path: Path, mask: np.ndarray, series: Series, lesion: str = "tumour", edited: bool = False) -> None:
    """One ROI, outlined on the series' own slices. An empty mask gives it no contours. Arguments as for `write_seg`."""
    source, stack = Source(series), stack_series(series)
    frames = [repeats[0] for repeats in stack.slices]
    contours = [
        item(
            ContourImageSequence=[source.reference(frame)],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(points),
            ContourData=[f"{value:.3f}" for value in (frame.position_lps_mm + points @ series.steps_lps_mm.T).ravel()],
        )
        for frame, level in zip(frames, stack.levels, strict=True)
        if (plane := mask[:, :, round(level)].T).any()
        for points in keyhole_outlines(plane != 0)
    ]
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=source.study,
        RTReferencedSeriesSequence=[
            item(SeriesInstanceUID=series.uid, ContourImageSequence=list(map(source.reference, frames)))
        ],
    )
    roi = item(
        ROINumber=1,
        ReferencedFrameOfReferenceUID=source.space,
        ROIName=structure_name(lesion, edited),
        ROIGenerationAlgorithm=_algorithm_type(edited),
        ROIGenerationDescription=_algorithm_name(lesion),
    )
    kind = "GTV" if _is_tumour(lesion) else ""
    rtstruct = source.new_instance(uid.RTStructureSetStorage, "RTSTRUCT", _SERIES_NUMBER + 1, _description(edited))
    rtstruct.update(
        item(
            OperatorsName="",
            StructureSetLabel="lesionseg",
            StructureSetDate=rtstruct.InstanceCreationDate,
            StructureSetTime=rtstruct.InstanceCreationTime,
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[
                item(FrameOfReferenceUID=source.space, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=[roi],
            ROIContourSequence=[item(ReferencedROINumber=1, ROIDisplayColor=_COLOUR_RGB)],
            RTROIObservationsSequence=[
                item(ObservationNumber=1, ReferencedROINumber=1, RTROIInterpretedType=kind, ROIInterpreter="")
            ],
        )
    )
    if contours:
        rtstruct.ROIContourSequence[0].ContourSequence = contours
    save(path, rtstruct, uid.ImplicitVRLittleEndian)  # Explicit VR cannot hold a contour past 64 kB.


def _stacked_square(planes: np.ndarray, slices: np.ndarray, stack: Stack) -> tuple[np.ndarray, np.ndarray]:
    """The (slice, row, column) `planes` and their positions, with their corners in line to within half a pixel.

    dcmqi, and so 3D Slicer, cannot read frames that slide sideways as a tilted gantry's do. Those are padded by whole
    pixels and their positions moved to match, which leaves every pixel exactly where it is.
    """
    axes, origin = stack.affine_lps[:3, :3], stack.affine_lps[:3, 3]
    slide_xy = np.linalg.lstsq(axes[:, :2], axes[:, 2], rcond=None)[0]
    shifts = np.rint(np.outer(slices - slices[0], slide_xy)).astype(int)
    before = shifts - shifts.min(axis=0)
    after = before.max(axis=0) - before
    padded = [
        np.pad(plane, np.transpose([start, end])[::-1]) for plane, start, end in zip(planes, before, after, strict=True)
    ]
    return np.array(padded), origin + np.column_stack([-before, slices]) @ axes.T


def _binary_frames(planes: np.ndarray) -> Dataset:
    packed = np.packbits(planes, bitorder="little").tobytes()
    frames = item(
        ImageType=["DERIVED", "PRIMARY"], SegmentationType="BINARY", SegmentsOverlap="NO", LossyImageCompression="00",
        SamplesPerPixel=1, PhotometricInterpretation="MONOCHROME2", PixelRepresentation=0,
        BitsAllocated=1, BitsStored=1, HighBit=0,
        NumberOfFrames=len(planes), Rows=planes.shape[1], Columns=planes.shape[2],
    )  # fmt: skip
    frames.add_new("PixelData", "OB", packed + bytes(len(packed) % 2))
    return frames


def _dimensions() -> Dataset:
    """Frames are ordered by segment and then by position."""
    organisation = {"DimensionOrganizationUID": uid.generate_uid()}
    indices = [
        item(**organisation, DimensionIndexPointer=Tag(value), FunctionalGroupPointer=Tag(group))
        for value, group in (
            ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
            ("ImagePositionPatient", "PlanePositionSequence"),
        )
    ]
    return item(DimensionOrganizationSequence=[item(**organisation)], DimensionIndexSequence=indices)


def _derivation(image: Dataset, same_pixels: bool) -> Dataset:
    image.PurposeOfReferenceCodeSequence = _code("121322", "DCM", "Source image for image processing operation")
    image.SpatialLocationsPreserved = "YES" if same_pixels else "NO"
    return item(SourceImageSequence=[image], DerivationCodeSequence=_code("113076", "DCM", "Segmentation"))


def _segment(lesion: str, edited: bool) -> Dataset:
    kind = ("108369006", "SCT", "Neoplasm") if _is_tumour(lesion) else ("52988006", "SCT", "Lesion")
    return item(
        SegmentNumber=1,
        SegmentLabel=structure_name(lesion, edited),
        SegmentAlgorithmType=_algorithm_type(edited),
        SegmentAlgorithmName=_algorithm_name(lesion),
        SegmentedPropertyCategoryCodeSequence=_code("49755003", "SCT", "Morphologically Abnormal Structure"),
        SegmentedPropertyTypeCodeSequence=_code(*kind),
        RecommendedDisplayCIELabValue=_COLOUR_LAB,
    )


def _code(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _is_tumour(lesion: str) -> bool:
    return any(word in lesion.lower() for word in _TUMOURS)


def _algorithm_type(edited: bool) -> str:
    return "SEMIAUTOMATIC" if edited else "AUTOMATIC"


def _algorithm_name(lesion: str) -> str:
    return f"lesionseg {_short_text(lesion)}"


def _description(edited: bool) -> str:
    return f"lesionseg {'edited' if edited else 'automatic'} outline, for research only"
