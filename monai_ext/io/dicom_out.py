"""A mask as DICOM SEG or RTSTRUCT, on the slices of the series that it was made from and in that series' study."""

from __future__ import annotations

import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid

from monai_ext import __version__
from monai_ext.errors import InputError
from monai_ext.io.dicom_index import Frame, Series
from monai_ext.io.dicom_series import stack_series
from monai_ext.io.polygons import trace_outlines

ROI_NAME = "Tumour (automatic)"
_DESCRIPTION = "lesionseg automatic outline, for research only"
_SERIES_NUMBER = 9001
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
#: Of the patient and the study. Each must be present, even if empty, and anonymisers often remove them.
_INHERITED = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID",
    "AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator",
)  # fmt: skip


def write_seg(path: Path, mask: np.ndarray, series: Series) -> None:
    """`mask` is (X, Y, Z) on the grid of `read_series(series)`."""
    import highdicom as hd
    from pydicom.sr.codedict import codes

    frames, planes, headers = _source(mask, series)
    sources = list(headers.values())
    if len(sources) == 1 and int(sources[0].get("NumberOfFrames", 1)) > 1:
        ordered = np.zeros((int(sources[0].NumberOfFrames), *planes.shape[1:]), bool)
        ordered[[frame.index for frame in frames]] = planes
        planes = ordered
    elif len(sources) != len(frames):
        raise InputError(f"{series}: is spread over several multi-frame files, which SEG cannot refer to; use rtstruct")
    segment = hd.seg.SegmentDescription(
        segment_number=1,
        segment_label=ROI_NAME,
        segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
        segmented_property_type=codes.SCT.Neoplasm,
        algorithm_type="AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            "CPCATNet", codes.DCM.ArtificialIntelligence, __version__
        ),
    )
    seg = hd.seg.Segmentation(
        sources,
        planes,
        "BINARY",
        [segment],
        series_instance_uid=hd.UID(),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=hd.UID(),
        instance_number=1,
        manufacturer="lesionseg",
        manufacturer_model_name="CPCATNet",
        software_versions=__version__,
        device_serial_number="0",
        series_description=_DESCRIPTION,
        transfer_syntax_uid=ExplicitVRLittleEndian,
        omit_empty_frames=bool(planes.any()),
    )
    seg.SpecificCharacterSet = "ISO_IR 192"
    if seg.get("PatientIdentityRemoved") == "YES" and not seg.get("DeidentificationMethodCodeSequence"):
        seg.DeidentificationMethod = sources[0].get("DeidentificationMethod") or "As the source images"
    seg.save_as(path)


def write_rtstruct(path: Path, mask: np.ndarray, series: Series) -> None:
    """One ROI; a hole is a contour inside another. An empty mask gives an ROI without contours."""
    frames, planes, headers = _source(mask, series)
    first, now = headers[frames[0].path], datetime.datetime.now()

    def image(frame: Frame) -> Dataset:
        header = headers[frame.path]
        number = {"ReferencedFrameNumber": frame.index + 1} if "NumberOfFrames" in header else {}
        return _item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID, **number)

    contours = [
        _item(
            ContourImageSequence=[image(frame)],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(points),
            ContourData=[f"{value:.3f}" for value in (frame.position_lps_mm + points @ series.steps_lps_mm.T).ravel()],
        )
        for frame, plane in zip(frames, planes, strict=True)
        if plane.any()
        for points in trace_outlines(plane)
    ]
    source_series = _item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=list(map(image, frames)))
    study = _item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[source_series],
    )
    space = first.FrameOfReferenceUID
    rtstruct = _item(
        SpecificCharacterSet="ISO_IR 192",
        **{keyword: first.get(keyword) for keyword in (*_INHERITED, "StudyInstanceUID", "FrameOfReferenceUID")},
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=generate_uid(),
        Modality="RTSTRUCT",
        SeriesInstanceUID=generate_uid(),
        SeriesNumber=_SERIES_NUMBER + 1,
        SeriesDescription=_DESCRIPTION,
        OperatorsName="",
        Manufacturer="lesionseg",
        ManufacturerModelName="CPCATNet",
        SoftwareVersions=__version__,
        InstanceNumber=1,
        StructureSetLabel="lesionseg",
        StructureSetDate=f"{now:%Y%m%d}",
        StructureSetTime=f"{now:%H%M%S}",
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[_item(FrameOfReferenceUID=space, RTReferencedStudySequence=[study])],
        StructureSetROISequence=[
            _item(
                ROINumber=1, ReferencedFrameOfReferenceUID=space, ROIName=ROI_NAME, ROIGenerationAlgorithm="AUTOMATIC"
            )
        ],
        ROIContourSequence=[
            _item(
                ReferencedROINumber=1,
                ROIDisplayColor=[255, 64, 64],
                **({"ContourSequence": contours} if contours else {}),
            )
        ],
        RTROIObservationsSequence=[
            _item(ObservationNumber=1, ReferencedROINumber=1, RTROIInterpretedType="GTV", ROIInterpreter="")
        ],
    )
    rtstruct.ensure_file_meta()
    rtstruct.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian  # Explicit VR cannot hold a contour past 64 kB.
    rtstruct.save_as(path, enforce_file_format=True)


def _item(**values: Any) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def _source(mask: np.ndarray, series: Series) -> tuple[list[Frame], np.ndarray, dict[Path, Dataset]]:
    """The series' slices, the mask on each as (slice, row, column), and their headers with gaps filled in."""
    stack = stack_series(series)
    frames = [repeats[0] for repeats in stack.slices]
    headers: dict[Path, Dataset] = {
        path: pydicom.dcmread(path, stop_before_pixels=True, force=True)
        for path in dict.fromkeys(f.path for f in frames)
    }
    stand_in = generate_uid(entropy_srcs=[series.uid])
    for header in headers.values():
        header.decode()
        for keyword in _INHERITED:
            header.setdefault(keyword, "")
        if not all(header.get(keyword) for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")):
            raise InputError(f"{series}: has lost its UIDs, so nothing can refer to it; use --format nifti")
        header.StudyInstanceUID = series.origin.study or header.StudyInstanceUID
        header.FrameOfReferenceUID = series.origin.frame_of_reference or stand_in
        if "PixelSpacing" in header and not header.get("SliceThickness"):
            header.SliceThickness = f"{np.linalg.norm(stack.affine_lps[:3, 2]):.4f}"
    return frames, mask.T[np.rint(stack.levels).astype(int)].astype(bool, copy=False), headers
