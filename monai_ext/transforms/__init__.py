"""The transforms that scans and frames share. Scans are (1, X, Y, Z) and frames are (3, rows, columns)."""

from monai_ext.migration import refuse_moved_name
from monai_ext.transforms.augment import RandWarpd
from monai_ext.transforms.post import Restored, Sigmoidd, Thresholdd

__all__ = ["RandWarpd", "Restored", "Sigmoidd", "Thresholdd"]
__getattr__ = refuse_moved_name
