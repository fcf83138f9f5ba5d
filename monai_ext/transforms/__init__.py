"""Transforms for the configs. Scans are (1, X, Y, Z) and frames are (3, rows, columns)."""

from monai_ext.transforms.augment import (
    RandColourd,
    RandPolypCropd,
    RandPoorViewd,
    RandScannerd,
    RandTissued,
    RandWarpd,
)
from monai_ext.transforms.clean import DropFaintPartsd, DropSpecksd, SmoothAlongBodyd
from monai_ext.transforms.ct import (
    AxialSlices,
    AxialSlicesd,
    CropLungs,
    CropLungsd,
    LoadScand,
    Orient,
    Orientd,
    ResampleIsotropic,
    ResampleIsotropicd,
    WindowHU,
    WindowHUd,
    ZScore,
    ZScored,
)
from monai_ext.transforms.frames import DropBlankd, LoadFramed, NormalizeFramed, ResizeFrame, ResizeFramed
from monai_ext.transforms.mimics import RandMimicd
from monai_ext.transforms.planes import RandResliced, plane_offsets
from monai_ext.transforms.post import Restored, Sigmoidd, Thresholdd
from monai_ext.transforms.synthetic import RandTumourd
from monai_ext.transforms.tilt import Straighten, Straightend

__all__ = [
    "AxialSlices",
    "AxialSlicesd",
    "CropLungs",
    "CropLungsd",
    "DropBlankd",
    "DropFaintPartsd",
    "DropSpecksd",
    "LoadFramed",
    "LoadScand",
    "NormalizeFramed",
    "Orient",
    "Orientd",
    "RandColourd",
    "RandMimicd",
    "RandPolypCropd",
    "RandPoorViewd",
    "RandResliced",
    "RandScannerd",
    "RandTissued",
    "RandTumourd",
    "RandWarpd",
    "ResampleIsotropic",
    "ResampleIsotropicd",
    "ResizeFrame",
    "ResizeFramed",
    "Restored",
    "Sigmoidd",
    "SmoothAlongBodyd",
    "Straighten",
    "Straightend",
    "Thresholdd",
    "WindowHU",
    "WindowHUd",
    "ZScore",
    "ZScored",
    "plane_offsets",
]
