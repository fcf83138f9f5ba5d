"""Outline lung tumours in CT and polyps in colonoscopy. Importing this package is quick; calls load what they need."""

from lesionseg.loading import load
from lesionseg.segmenting import segment
from monai_ext import __version__
from monai_ext.errors import CasesFailed, InputError

__all__ = ["CasesFailed", "InputError", "__version__", "load", "segment"]
