"""Builders for the files that tests feed the product, written apart from its own writers."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
import torch
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, RTStructureSetStorage, generate_uid

from lesionseg.bundles import find_bundle, workflow
from monai_ext.errors import explain
from monai_ext.files import walk
from monai_ext.io.dicom_index import index_dicom

needs_bf16 = pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="this CPU has no bf16")
TINY_LUNG = {
    "preset": "lite", "pretrained": False, "image_size": 64, "width": 64, "depth": 1, "decoder_widths": [32, 16, 8, 8],
    "skip_widths": [16, 8, 8], "epochs": 2, "epoch_size": 16, "val_interval": 1, "precision": "fp32", "device": "cpu",
}  # fmt: skip
TINY_POLYP = {
    "preset": "lite", "pretrained": False, "encoder": "test_resnet", "image_size": 64,
    "epochs": 2, "batch_size": 4, "precision": "fp32", "device": "cpu",
}  # fmt: skip


def item(**values):
    dataset = pydicom.Dataset()
    dataset.update(values)
    return dataset


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return path


def edit(path, **values):
    dataset = pydicom.dcmread(path)
    dataset.update(values)
    dataset.save_as(path)


def write_series(folder, voxels, spacing=(1.0, 1.0, 3.0), z=None, origin=(0, 0, 0), cosines=(1, 0, 0, 0, 1, 0), **tags):
    """`voxels` is (X, Y, Z) in HU. Returns the files, in slice order."""
    common = {
        "PatientID": "P1", "PatientName": "Doe^Jane", "PatientBirthDate": "19500317", "PatientSex": "F",
        "StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid(), "FrameOfReferenceUID": generate_uid(),
        "Modality": "CT", "SOPClassUID": CTImageStorage, "SeriesNumber": 2, "StudyDate": "20200101",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"], "SliceThickness": spacing[2],
        "ImageOrientationPatient": [round(float(value), 8) for value in cosines],
        "PixelSpacing": [spacing[1], spacing[0]],
        "Rows": voxels.shape[1], "Columns": voxels.shape[0], "SamplesPerPixel": 1, "PixelRepresentation": 1,
        "PhotometricInterpretation": "MONOCHROME2", "BitsAllocated": 16, "BitsStored": 16, "HighBit": 15,
        "RescaleIntercept": -1024, "RescaleSlope": 1,
    } | tags  # fmt: skip
    levels = np.arange(voxels.shape[2]) * spacing[2] if z is None else z
    return [
        save(
            item(
                **common,
                SOPInstanceUID=generate_uid(),
                InstanceNumber=(index * 7) % 11,
                ImagePositionPatient=[float(origin[0]), float(origin[1]), float(origin[2] + level)],
                PixelData=(voxels[:, :, index].T + 1024).astype("<i2").tobytes(),
            ),
            folder / f"IM{(index * 37) % 1009}",
        )
        for index, level in enumerate(levels)
    ]


def square(low, high, z):
    """Holds the pixel centres `low` to `high` inclusive, on a 1 mm grid at the origin."""
    a, b = low - 0.5, high + 0.5
    return [(a, a, z), (b, a, z), (b, b, z), (a, b, z)]


def write_rtstruct(path, ct_file, rois, references=True, **tags):
    """`rois` maps a name to its contours, each a list of LPS points."""
    ct = pydicom.dcmread(ct_file)
    series = [item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=ct.SeriesInstanceUID)])]
    frame = [item(FrameOfReferenceUID=ct.FrameOfReferenceUID, RTReferencedStudySequence=series)]

    def contour(points):
        data = [round(float(value), 4) for value in np.ravel(points)]
        return item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points), ContourData=data)

    dataset = item(
        **{key: ct.get(key) for key in ("PatientID", "PatientName", "StudyInstanceUID", "StudyDate")},
        **({"ReferencedFrameOfReferenceSequence": frame} if references else {}),
        Modality="RTSTRUCT",
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=generate_uid(),
        SeriesInstanceUID=generate_uid(),
        StructureSetROISequence=[item(ROINumber=n, ROIName=name) for n, name in enumerate(rois, 5)],
        ROIContourSequence=[
            item(ReferencedROINumber=n, **({"ContourSequence": list(map(contour, contours))} if contours else {}))
            for n, contours in reversed(list(enumerate(rois.values(), 5)))
        ],
    )
    dataset.update(tags)
    return save(dataset, path)


def only_series(folder):
    (series,) = index_dicom(walk(folder)).series
    return series


def dice(a, b):
    return 2 * np.count_nonzero((a > 0) & (b > 0)) / (np.count_nonzero(a) + np.count_nonzero(b))


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def load(path):
    return json.loads(path.read_text())


def run(bundle, config, **overrides):
    made = workflow(find_bundle(bundle), config, **overrides)
    made.run()
    return made


def refusal(call, *args, **kwargs):
    """The one line that a user would see."""
    try:
        call(*args, **kwargs)
    except Exception as error:
        if (line := explain(error)) is None:
            raise
        assert "\n" not in line
        return line
    raise AssertionError("it was accepted")


def bundle_command(run_id, config, launcher=(), **overrides):
    flags = [part for key, value in overrides.items() for part in (f"--{key}", str(value))]
    return [sys.executable, *launcher, "-m", "monai.bundle", "run", run_id, "--config_file", str(config), *flags]


def shell(command, cwd=None):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd, timeout=600)


def cut_short(path, share=0.6):
    Path(path).write_bytes(Path(path).read_bytes()[: int(Path(path).stat().st_size * share)])
