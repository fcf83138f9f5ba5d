"""What a SEG and an RTSTRUCT share: the patient and study of their source series, and references to its slices."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pydicom
from pydicom import Dataset
from pydicom.uid import UID, CTImageStorage, generate_uid

from monai_ext import __version__
from monai_ext.errors import InputError
from monai_ext.files import atomic
from monai_ext.io.dicom_records import Frame, Series

_DATE, _TIME = r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", r"([01]\d|2[0-3])([0-5]\d([0-6]\d(\.\d{1,6})?)?)?"
#: Of the patient and the study, with the form of a valid value. Each must be present, so any other is left empty.
_INHERITED = {
    "PatientName": ".*", "PatientID": ".*", "PatientBirthDate": _DATE, "PatientSex": "[MFO]", "StudyDate": _DATE,
    "StudyTime": _TIME, "StudyID": ".*", "AccessionNumber": ".*", "ReferringPhysicianName": ".*",
    "PositionReferenceIndicator": ".*",
}  # fmt: skip


def item(**values: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def decimals(values: Iterable[float]) -> list[str]:
    """Within the 16 characters that DICOM allows a number."""
    return [f"{value:.9g}" for value in values]


class Source:
    """The series that a mask was made from.

    Attributes:
        study, space: the UIDs of its study and of its frame of reference.
    """

    def __init__(self, series: Series) -> None:
        self.series = series
        self._header = header = pydicom.dcmread(series.frames[0].path, stop_before_pixels=True, force=True)
        if not all(header.get(keyword) for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")):
            raise InputError(f"{series}: has lost its UIDs, so nothing can refer to it; use --format nifti")
        self.study = header.StudyInstanceUID
        self.space = series.origin.frame_of_reference or generate_uid(entropy_srcs=[series.uid])

    def reference(self, frame: Frame, whole_file: bool = False) -> Dataset:
        sop_class = self._header.get("SOPClassUID") or CTImageStorage
        reference = item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=frame.uid)
        if int(self._header.get("NumberOfFrames") or 1) > 1 and not whole_file:
            reference.ReferencedFrameNumber = frame.index + 1
        return reference

    def new_instance(self, sop_class: UID, modality: str, series_number: int, description: str) -> Dataset:
        """The only file of a new series in the source's study. Its text is UTF-8, whatever the source's was."""
        now = datetime.datetime.now()
        dataset = item(
            SpecificCharacterSet="ISO_IR 192",
            **{keyword: self._inherited(keyword, form) for keyword, form in _INHERITED.items()},
            StudyInstanceUID=self.study,
            FrameOfReferenceUID=self.space,
            SOPClassUID=sop_class,
            SOPInstanceUID=generate_uid(),
            InstanceCreationDate=f"{now:%Y%m%d}",
            InstanceCreationTime=f"{now:%H%M%S}",
            InstanceNumber=1,
            Modality=modality,
            SeriesInstanceUID=generate_uid(),
            SeriesNumber=series_number,
            SeriesDescription=description,
            Manufacturer="lesionseg",
            ManufacturerModelName="lesionseg",
            DeviceSerialNumber="0",
            SoftwareVersions=__version__,
        )
        for keyword in ("IssuerOfPatientID", "StudyDescription"):
            if text := self._inherited(keyword, ".*"):
                setattr(dataset, keyword, text)
        if self._header.get("PatientIdentityRemoved") == "YES":
            dataset.PatientIdentityRemoved, dataset.DeidentificationMethod = "YES", "As the source images"
        return dataset

    def _inherited(self, keyword: str, form: str) -> str:
        text = str(self._header.get(keyword) or "").strip()
        if form in (_DATE, _TIME):  # Older files separate the parts.
            text = re.sub("[.-]" if form == _DATE else ":", "", text)
        return text if re.fullmatch(form, text) else ""


def save(path: Path, dataset: Dataset, syntax: UID) -> None:
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = syntax
    with atomic(path) as partial:
        dataset.save_as(partial, enforce_file_format=True)
